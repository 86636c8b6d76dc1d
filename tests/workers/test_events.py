"""Events mark transitions, aggregate as client-go's do, and give way in a fixed order."""

from towline.testing import wait_until
from towline.workers.events import Backlog, Correlator, Event, shorten


def event(message="m", *, warning=False, reason="Said", uid="u"):
    return Event({"uid": uid, "name": "n"}, "Task", warning, reason, message)


def test_success_is_reported_once_for_each_transition(rig):
    rig.create("reported", value=1)
    rig.ready("reported")
    rig.stack.towline("enqueue", "SyncProbe", rig.key("reported"), "--wait")
    rig.edit("reported", value=2)
    wait_until(lambda: len(rig.events("reported", "SyncProbeSucceed")) == 2)
    found = {(each.type, each.message, each.count) for each in rig.events("reported", "SyncProbeSucceed")}
    assert found == {("Normal", "saw 1", 1), ("Normal", "saw 2", 1)}


def test_repeats_are_counted_and_similar_ones_combined_up_to_the_burst(rig):
    rig.create("parrot", value=5, tag="again")
    rig.create("talker", value=40)
    rig.stack.towline("enqueue", "Chatter", rig.key("parrot"), rig.key("talker"), "--wait")
    wait_until(lambda: [(each.message, each.count) for each in rig.events("parrot", "Said")] == [("again", 5)])
    wait_until(lambda: sum(each.count for each in rig.events("talker", "Said")) == 25)
    combined = [each for each in rig.events("talker", "Said") if each.message.startswith("(combined from similar")]
    assert (len(rig.events("talker", "Said")), [each.count for each in combined]) == (10, [16])


def test_the_spam_filter_refills_and_keeps_objects_and_types_apart():
    correlator = Correlator()
    assert [bool(correlator.observe(event(), 0)) for _ in range(26)] == [True] * 25 + [False]
    assert correlator.observe(event(warning=True), 0)
    assert correlator.observe(event(uid="other"), 0)
    assert not correlator.observe(event(), 299)
    assert correlator.observe(event(), 301)[0].count == 28


def test_a_full_backlog_drops_the_oldest_normal_events_before_any_warning():
    backlog = Backlog(limit=3)
    for message in ["W1", "n1", "n2", "n3", "W2"]:
        backlog.put(event(message, warning=message.startswith("W")))
    assert (backlog.dropped, [backlog.take().message for _ in range(3)]) == (2, ["W1", "W2", "n3"])
    for number in range(4):
        backlog.put(event(f"W{number}", warning=True))
    assert (backlog.dropped, backlog.take().message) == (3, "W1")


def test_a_long_message_is_cut_between_characters():
    assert shorten("é" * 1000) == "é" * 510 + "..."
