"""Tasks can be started from the command line, Celery's own and Flower, and each of them shows in Flower."""

import subprocess
import sys

import pytest

from tests.workers.probes import Probe
from tests.workers.rig import overlaps
from towline.testing import wait_until
from towline.testing.commands import isolated_env


def by_towline(rig, key):
    rig.stack.towline("enqueue", "PokeProbe", key)


def by_celery(rig, key):
    command = [sys.executable, "-m", "celery", "-A", "towline", "call", "PokeProbe", f'--args=["{key}"]']
    subprocess.run(command, env=isolated_env(rig.stack.env), check=True, capture_output=True)


def by_flower(rig, key):
    rig.stack.flower("/api/task/async-apply/PokeProbe", {"args": [key]})


@pytest.mark.parametrize("send", [by_towline, by_celery, by_flower])
def test_a_task_sent_by_hand_waits_for_the_lease(rig, send):
    name = send.__name__.replace("_", "-")
    with rig.flag("hold", name), rig.stack.broker.client() as broker:
        rig.create(name)
        wait_until(lambda: rig.runs(name))
        send(rig, rig.key(name))
        wait_until(lambda: broker.keys(f"tl:parked:*{name}"))
        assert not rig.runs(name, "PokeProbe")
    wait_until(lambda: rig.runs(name, "PokeProbe", "end"))
    assert rig.key(name) not in overlaps(rig.journal())


def test_flower_lists_a_task_by_name_with_its_key_result_and_run_time(rig):
    rig.create("shown", value=42)

    def listed():
        tasks = rig.stack.flower("/api/tasks?state=SUCCESS").values()
        return [task for task in tasks if task["args"] == repr([rig.key("shown")])]

    task = wait_until(listed)[0]
    assert (task["name"], task["result"]) == ("SyncProbe", repr({rig.key("shown"): "saw 42"}))
    assert task["runtime"] > 0


def test_waiting_shows_progress_and_exits_by_the_result(rig):
    rig.create("counted")
    rig.ready("counted")
    done = rig.stack.towline("enqueue", "countdown", "counted", "-n", rig.namespace, "--wait")
    assert done.stdout.splitlines() == [f"CountDown {rig.key('counted')}: {left} left" for left in (2, 1, 0)]
    with rig.flag("fail", "counted"):
        failed = rig.stack.towline("enqueue", "PokeProbe", rig.key("counted"), "--wait", check=False)
    assert (failed.returncode, failed.stderr) == (1, f"PokeProbe {rig.key('counted')}: failed: told to fail\n")


def test_a_selector_picks_the_keys(rig):
    for name, team in (("red-1", "red"), ("red-2", "red"), ("blue-1", "blue")):
        rig.hub.create(Probe.KIND(name, rig.namespace, metadata={"labels": {"team": team}}))
    results = rig.json("enqueue", "PokeProbe", "--selector", "team in (red)", "--wait")
    assert {key: run["text"] for key, run in results.items()} == {rig.key("red-1"): "poked", rig.key("red-2"): "poked"}


def test_malformed_messages_are_dropped_with_a_log_line(rig):
    junk = ["not json", "{}", "[1]", '{"body": "x", "properties": {}}']
    with rig.stack.broker.client() as broker:
        broker.lpush("towline.tests", *junk)
    for arguments in ([], [7], [{"key": "a"}], ["x" * 5000]):
        rig.stack.flower("/api/task/async-apply/PokeProbe", {"args": arguments})
    rig.stack.flower("/api/task/send-task/Unheard", {"args": ["a/b"], "queue": "towline.tests"})
    wait_until(lambda: rig.stack.logs().count("dropped a malformed message") == 8)
    wait_until(lambda: "dropped a message for an unknown task" in rig.stack.logs())
    rig.idle()
    assert len(rig.stack.workers) == 2


def test_an_object_that_does_not_parse_is_reported_and_stalls_nothing(rig):
    rig.create("malformed", number="none")
    assert rig.ready("malformed", "False")["message"] == "spec.number: must be digits"
    rig.idle()
