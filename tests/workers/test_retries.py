"""Failures back off, show everywhere, and never hold up a change or another key."""

from itertools import pairwise

from tests.workers.probes import Held
from towline import dig
from towline.testing import stays, wait_until


def test_a_failure_backs_off_and_shows_in_an_event_a_condition_flower_and_status(rig):
    with rig.flag("fail", "flaky"):
        rig.create("flaky")
        condition = rig.ready("flaky", "False")
        wait_until(lambda: len(rig.runs("flaky")) >= 6)
        gaps = [later["time"] - earlier["time"] for earlier, later in pairwise(rig.runs("flaky")[:6])]
        assert all(gap >= 0.05 * 2**number * 0.75 for number, gap in enumerate(gaps)), gaps
        assert (condition["reason"], condition["message"]) == ("Error", "told to fail")
        (event,) = wait_until(lambda: [each for each in rig.events("flaky", "SyncProbeFailed") if each.count > 1])
        assert (event.type, event.message) == ("Warning", "told to fail")
        failed = wait_until(lambda: rig.stack.flower("/api/tasks?state=FAILURE&search=flaky"))
        assert all(f"{rig.key('flaky')}: told to fail" in task["exception"] for task in failed.values())
        (failing,) = [each for each in rig.json("status")["failing"] if each["key"] == rig.key("flaky")]
        assert (failing["task"], failing["error"]) == ("SyncProbe", "told to fail")
        assert failing["retryInSeconds"] is not None
    rig.ready("flaky")
    assert not [each for each in rig.json("status")["failing"] if each["key"] == rig.key("flaky")]


def test_a_change_does_not_wait_for_the_backoff(rig):
    with rig.flag("fail", "eager"):
        rig.create("eager")
        # Each edit adds a failure, until the backoff is minutes long.
        for value in range(1, 14):
            rig.edit("eager", value=value)
            wait_until(lambda: rig.runs("eager", edge="end")[-1]["value"] == value)  # noqa: B023
    rig.edit("eager", value=100)
    wait_until(lambda: dig(rig.get("eager"), "status", "value") == 100, timeout=30)


def test_a_terminal_error_waits_for_a_change(rig):
    rig.create("hopeless", outcome="terminal")
    assert rig.ready("hopeless", "False")["reason"] == "Hopeless"
    stays(lambda: len(rig.runs("hopeless")) == 1)
    assert [event.type for event in wait_until(lambda: rig.events("hopeless", "Hopeless"))] == ["Warning"]
    assert "next retry on a change" in rig.stack.towline("explain", "probe", rig.key("hopeless")).stdout
    rig.edit("hopeless", outcome="succeed")
    rig.ready("hopeless")


def test_waiting_is_no_failure(rig):
    rig.create("patient", outcome="wait")
    assert rig.ready("patient", "False")["reason"] == "Patience"
    rig.idle()
    assert not rig.events("patient", "SyncProbeFailed")
    assert len(rig.runs("patient")) == 1


def test_a_delay_runs_the_key_once_each_time(rig):
    rig.create("timer", requeue=0.3)
    wait_until(lambda: len(rig.runs("timer")) >= 4)
    rig.edit("timer", requeue=None)
    assert all(later["time"] - earlier["time"] >= 0.29 for earlier, later in pairwise(rig.runs("timer")[:4]))


def test_beat_runs_a_periodic_task_and_a_second_beat_adds_nothing(rig):
    second = rig.stack.start("beat")
    held = rig.hub.create(Held.KIND("ticking", rig.namespace, metadata={"labels": {"tick": "yes"}}))
    wait_until(lambda: len(rig.runs("ticking", "Tick")) >= 7)
    times = [run["time"] for run in rig.runs("ticking", "Tick")]
    second.kill()
    rig.hub.delete(held, guard=False)
    assert times[6] - times[0] > 4 * 0.45


def test_an_actors_failure_and_links_go_with_its_object(rig):
    probe = rig.create("touchy", tag="refuse")
    assert rig.stack.towline("enqueue", "PokeProbe", probe.key, "--wait", check=False).returncode == 1
    with rig.stack.broker.client() as broker:

        def leftovers():
            return [name for name in broker.hkeys("tl:failing") + broker.keys("tl:links:*") if name.endswith(b"touchy")]

        assert len(leftovers()) == 2
        rig.hub.delete(probe, guard=False)
        wait_until(lambda: not leftovers())
