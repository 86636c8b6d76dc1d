"""A key runs on one worker at a time, and no change is missed."""

import os
import signal
import time

from tests.workers.rig import overlaps
from towline import ConfigMap
from towline.testing import stays, wait_until


def test_changes_during_a_run_collapse_into_one_more(rig):
    with rig.flag("hold", "burst"):
        rig.create("burst", value=1)
        wait_until(lambda: rig.runs("burst"))
        for value in range(2, 30):
            rig.edit("burst", value=value)
        rig.create("burst-marker")
        rig.ready("burst-marker")
    rig.ready("burst")
    rig.idle()
    assert [run["value"] for run in rig.runs("burst")] == [1, 29]


def test_a_tasks_own_writes_do_not_wake_it(rig):
    rig.create("quiet", children={"quiet-child": {"a": "b"}})
    rig.ready("quiet")
    rig.idle()
    assert len(rig.runs("quiet")) == 1


def test_an_actor_waits_for_the_lease_of_a_run_that_outlasts_its_first_term(rig):
    with rig.flag("hold", "long"):
        rig.create("long")
        wait_until(lambda: rig.runs("long"))
        rig.stack.towline("enqueue", "PokeProbe", rig.key("long"))
        stays(lambda: not rig.runs("long", "PokeProbe") and len(rig.runs("long")) == 1, seconds=7)
    wait_until(lambda: rig.runs("long", "PokeProbe", "end"))
    assert not overlaps(rig.journal())


def test_a_second_worker_shares_the_work_and_takes_over_from_a_killed_one(start_rig):
    rig = start_rig(worker_args=["--concurrency=2"])
    first, second = rig.stack.workers[0], rig.stack.start("worker")
    names = [f"p{number}" for number in range(24)]
    for name in names:
        rig.create(name, seconds=0.1)
    for name in names:
        rig.ready(name)
    assert {entry["pid"] for entry in rig.journal()} == {first.pid, second.pid}
    assert not overlaps(rig.journal())

    with rig.flag("hold", "victim"):
        rig.create("victim")
        (run,) = wait_until(lambda: rig.runs("victim"))
        doomed, survivor = (first, second) if run["pid"] == first.pid else (second, first)
        doomed.kill()
        killed = time.time()
    rig.create("bystander")
    rig.ready("victim")
    rig.ready("bystander")
    again = rig.runs("victim")[1]
    assert rig.runs("bystander")[0]["time"] < again["time"]
    assert again["pid"] == survivor.pid
    assert again["time"] - killed < 10


def test_a_run_that_lost_its_lease_writes_nothing(start_rig):
    rig = start_rig()
    rig.create("zombie", tag="write")
    rig.ready("zombie")
    frozen = rig.stack.workers[0]
    with rig.flag("hold", "zombie"):
        rig.stack.towline("enqueue", "PokeProbe", rig.key("zombie"))
        wait_until(lambda: rig.runs("zombie", "PokeProbe"))
        frozen.freeze()
    successor = rig.stack.start("worker")
    wait_until(lambda: rig.get(f"zombie-{successor.pid}", ConfigMap))
    frozen.resume()
    wait_until(lambda: "lost its lease" in frozen.output())
    assert rig.get(f"zombie-{frozen.pid}", ConfigMap) is None


def test_a_prefork_worker_recovers_the_key_of_a_killed_child(start_rig):
    rig = start_rig(worker_args=["--pool=prefork", "--concurrency=2"])
    with rig.flag("hold", "child"):
        rig.create("child")
        (run,) = wait_until(lambda: rig.runs("child"))
        assert run["pid"] != rig.stack.workers[0].pid
        os.kill(run["pid"], signal.SIGKILL)
    rig.ready("child")
    wait_until(lambda: rig.events("child", "SyncProbeSucceed"))
