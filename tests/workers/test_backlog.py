"""Under a backlog, messages carry many keys, fresh changes go first, and one bad key stalls no other."""

import ast

import pytest

from tests.workers.rig import Rig
from towline.testing import wait_until

NAMES = [f"p{number:03}" for number in range(150)]


@pytest.fixture(scope="module")
def busy(lab, module_namespace, tmp_path_factory):
    with Rig(lab, module_namespace, tmp_path_factory.mktemp("backlog"), flower=True) as rig:
        for name in NAMES:
            rig.create(name)
        rig.ready(NAMES[-1])
        rig.idle()
        yield rig


def backlog_of_everything(rig):
    """With no worker running, a restarted watcher puts every key in line."""
    rig.stack.workers[0].stop()
    rig.stack.restart(rig.stack.watchers[0])
    wait_until(lambda: rig.json("status")["backlog"].get("SyncProbe", 0) >= len(NAMES))
    assert "SyncProbe" in rig.stack.towline("status", env={"TOWLINE_INCLUDE": ""}).stdout.partition("Backlog:")[2]
    return len(rig.journal())


def test_a_restart_writes_nothing_and_a_fresh_change_passes_the_resync(busy):
    wait_until(lambda: sum(write.resource == "events" for write in busy.stack.user.writes()) > len(NAMES))
    writes, seen = len(busy.stack.user.writes()), backlog_of_everything(busy)
    busy.edit(NAMES[-1], value=1)
    with busy.stack.broker.client() as broker:
        (line,) = broker.keys("tl:ready:*|SyncProbe|*")
        wait_until(lambda: broker.zrange(line, 0, 0) == [busy.key(NAMES[-1]).encode()])
    busy.stack.start("worker", "--concurrency=1")
    wait_until(lambda: len({entry["key"] for entry in busy.journal()[seen:]}) >= len(NAMES))
    wait_until(lambda: len(busy.events(NAMES[-1], "SyncProbeSucceed")) == 2)
    order = [entry["key"] for entry in busy.journal()[seen:] if entry["edge"] == "start"]
    # Only the four messages that had been sent already are ahead of it.
    assert order.index(busy.key(NAMES[-1])) < len(NAMES) * 0.6
    made = [(write.resource, write.name) for write in busy.stack.user.writes()[writes:] if write.resource != "events"]
    assert made == [("probes/status", NAMES[-1])]


def test_keys_share_messages_but_fail_and_stall_on_their_own(busy):
    seen = backlog_of_everything(busy)
    with busy.flag("fail", NAMES[3]), busy.flag("hold", NAMES[40]):
        busy.stack.start("worker", "--concurrency=3")
        rest = {busy.key(name) for name in NAMES if name != NAMES[40]}
        wait_until(lambda: rest <= {entry["key"] for entry in busy.journal()[seen:] if entry["edge"] == "end"})
        assert [each["key"] for each in busy.json("status")["failing"]] == [busy.key(NAMES[3])]
    tasks = busy.stack.flower("/api/tasks?taskname=SyncProbe").values()
    assert 4 <= max(len(ast.literal_eval(task["args"])) for task in tasks) <= 32
