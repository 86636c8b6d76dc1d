"""The pure decisions of failover and rescheduling."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.fleet.shapes import AGGREGATED, DYNAMIC, binding, manifest, member
from towline import Object, timestamp
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import BindingSpec
from towline.tasks.fleet.api.shapes import Taint, Toleration
from towline.tasks.fleet.api.taints import ClusterTaintPolicy
from towline.tasks.fleet.failover.by_health import UNHEALTHY_SINCE, noted
from towline.tasks.fleet.failover.evictions import Verdict, can_move, concluded, evicted, review
from towline.tasks.fleet.failover.sight import is_blind, is_returning
from towline.tasks.fleet.failover.taints import evicting_taints, eviction_time, policy_taints
from towline.tasks.fleet.rescheduling.deschedule import count_stuck, descheduled, lagging
from towline.tasks.fleet.rescheduling.rebalance import triggered

NOW = datetime(2030, 1, 1, tzinfo=UTC)
READY, DOWN = ([{"conditionType": "Ready", "operator": how, "statusValues": ["True"]}] for how in ("In", "NotIn"))
OUT = {"key": "out", "effect": "NoExecute"}


def ago(seconds):
    return timestamp(NOW - timedelta(seconds=seconds))


def seen(name, ready="True", *, turning=False, **more):
    found = member(name, syncMode="Push", **more)
    found.cluster["status"]["conditions"] = [{"type": "Ready", "status": ready}] if ready else []
    found.cluster["status"]["probeDiffersSince"] = ago(1) if turning else None
    return found


def taint_policy(name="p", age=0, taints=(OUT,), **spec):
    metadata = {"name": name, "creationTimestamp": ago(age)}
    return ClusterTaintPolicy.parse({"metadata": metadata, "spec": {"taints": taints, **spec}})


OLD, NEW = OUT | {"timeAdded": ago(50)}, OUT | {"timeAdded": ago(0)}
ADDS, REMOVES = {"addOnConditions": DOWN}, {"removeOnConditions": DOWN}


@pytest.mark.parametrize(
    ("ready", "before", "policies", "after"),
    [
        ("False", [], [taint_policy(**ADDS)], [NEW]),
        ("False", [OLD], [taint_policy(**ADDS)], [OLD]),
        ("True", [OLD], [taint_policy(**ADDS)], [OLD]),
        ("True", [OLD], [taint_policy(removeOnConditions=READY)], []),
        (None, [], [taint_policy(**ADDS)], []),
        ("False", [], [taint_policy()], []),
        ("False", [], [taint_policy(addOnConditions=DOWN + READY)], []),
        ("False", [], [taint_policy(**ADDS, **REMOVES)], []),
        ("False", [], [taint_policy(**ADDS, targetClusters={"clusterNames": ["other"]})], []),
        ("False", [OLD], [taint_policy("a", 1, **REMOVES), taint_policy("b", 2, **ADDS)], []),
        ("False", [OLD], [taint_policy("a", 2, **REMOVES), taint_policy("b", 1, **ADDS)], [OLD]),
        ("False", [], [taint_policy(taints=[{"key": marks.UNREACHABLE_TAINT, "effect": "NoSchedule"}], **ADDS)], []),
    ],
)
def test_the_taints_that_policies_leave(ready, before, policies, after):
    assert policy_taints(seen("m", ready, taints=before), policies, NOW) == after


def test_a_taint_that_a_policy_is_about_to_remove_evicts_nothing():
    recovered = seen("m", taints=[OLD, {"key": "soft", "effect": "NoSchedule"}])
    assert [taint.key for taint in evicting_taints(recovered, [], NOW)] == ["out"]
    assert evicting_taints(recovered, [taint_policy(removeOnConditions=READY)], NOW) == []


@pytest.mark.parametrize(
    ("taints", "tolerations", "seconds"),
    [
        ({}, [], None),
        ({"a": 10}, [], 0),
        ({"a": 10}, [("a", None)], None),
        ({"a": 10}, [("a", 60)], 50),
        ({"a": 90}, [("a", 60)], 0),
        ({"a": 10}, [("a", -5)], 0),
        ({"a": 10}, [("a", 60), ("a", 20)], 50),
        ({"a": 10, "b": 10}, [("a", None)], 0),
        ({"a": 10, "b": 0}, [("a", 60), ("b", 30)], 30),
        ({"a": 10, "b": 0}, [("b", None), ("", 60)], 50),
        ({"a": 10}, [("a", 2**63 - 1)], 10**9),
    ],
)
def test_when_taints_evict(taints, tolerations, seconds):
    present = [Taint(key=key, effect="NoExecute", time_added=ago(age)) for key, age in taints.items()]
    covers = [Toleration(key=key, operator="Exists", toleration_seconds=limit) for key, limit in tolerations]
    assert eviction_time(present, covers, NOW) == (None if seconds is None else NOW + timedelta(seconds=seconds))


def test_members_that_are_cut_off_or_come_back_one_after_the_other_count_as_together():
    assert is_blind([seen("a", "False"), seen("b", turning=True)])
    assert not is_blind([seen("a", "False"), seen("b")])
    assert is_returning(seen("a", "False", turning=True))
    assert not is_returning(seen("a", "False"))


def verdict(
    *,
    age=10,
    task=None,
    held=("new",),
    scheduled="True",
    since=9999,
    observed=1,
    old="Healthy",
    new="Unhealthy",
    sight="True",
    replicas=2,
    fleet=("old", "new"),
    cleared=False,
):
    entry = {"fromCluster": "old", "reason": "r", "producer": "p", "creationTimestamp": ago(age), **(task or {})}
    status = {
        "schedulerObservedGeneration": observed,
        "conditions": [{"type": "Scheduled", "status": scheduled, "lastTransitionTime": ago(since)}],
        "aggregatedStatus": [{"clusterName": "old", "health": old}, {"clusterName": "new", "health": new}],
    }
    subject = binding({}, replicas, dict.fromkeys(held, 2), status=status, gracefulEvictionTasks=[entry])
    subject["metadata"]["generation"] = 1
    spec, members = BindingSpec.parse(subject["spec"]), {name: seen(name, sight) for name in fleet}
    found = review(spec.graceful_eviction_tasks[0], subject, spec, members, NOW, cleared=cleared)
    return found.action, found.after


WAIT, FINISH, CANCEL = (("wait", None), ("finish", None), ("cancel", None))
DIRECT, BRIEF = {"purgeMode": "Directly"}, {"gracePeriodSeconds": 5}


@pytest.mark.parametrize(
    ("situation", "expected"),
    [
        ({"new": "Healthy"}, FINISH),
        ({}, ("wait", 590)),
        ({"new": "Unknown"}, ("wait", 590)),
        ({"cleared": True}, ("wait", 590)),
        ({"new": "Healthy", "observed": 0}, WAIT),
        ({"new": "Healthy", "sight": "False"}, WAIT),
        ({"task": BRIEF}, FINISH),
        ({"task": BRIEF, "since": 2}, ("wait", 3)),
        ({"task": BRIEF, "sight": "False"}, WAIT),
        ({"age": 700, "old": "Unhealthy"}, FINISH),
        ({"age": 700}, WAIT),
        ({"age": 700, "cleared": True}, CANCEL),
        ({"task": BRIEF, "scheduled": "False", "new": "Healthy"}, WAIT),
        ({"task": BRIEF, "held": ()}, WAIT),
        ({"scheduled": "False", "cleared": True}, CANCEL),
        ({"held": (), "replicas": 0}, FINISH),
        ({"scheduled": "False", "fleet": ("new",)}, FINISH),
        ({"task": {"suppressDeletion": True}, "new": "Healthy", "age": 700}, WAIT),
        ({"task": {"suppressDeletion": False}}, FINISH),
        ({"task": DIRECT, "scheduled": "False"}, ("wait", 590)),
        ({"task": DIRECT, "scheduled": "False", "cleared": True}, FINISH),
        ({"task": DIRECT, "scheduled": "False", "age": 700}, FINISH),
    ],
    ids=str,
)
def test_the_verdict_on_an_open_eviction(situation, expected):
    assert verdict(**situation) == expected


@given(st.dictionaries(st.sampled_from("abcde"), st.integers(0, 9), min_size=1), st.data())
def test_cancelling_an_eviction_gives_back_exactly_what_it_took(held, data):
    before, leaving = (
        binding({}, sum(held.values()), held),
        data.draw(st.sets(st.sampled_from(sorted(held)), min_size=1)),
    )
    during = evicted(before, leaving, {"reason": "r", "producer": "p"}, NOW)
    assert BindingSpec.parse(during["spec"]).assigned.keys() == held.keys() - leaving
    assert concluded(during, [Verdict("cancel", "")] * len(leaving), NOW) == before


def test_a_binding_that_nothing_would_schedule_again_is_not_evicted():
    assert can_move(binding({}))
    assert not can_move(binding({}, suspension={"scheduling": True}))
    assert not can_move(Object(binding({}), metadata={"name": "released"}))


@pytest.mark.parametrize("note", ["", "[]", '{"a": 3}', '{"a": "soon"}'])
def test_a_note_of_ill_health_that_cannot_be_read_starts_again(note):
    assert noted(manifest("v1", "X", "x", annotations={UNHEALTHY_SINCE: note}), ["a"], NOW) == {"a": NOW}


@pytest.mark.parametrize(
    ("scheduling", "item", "expected"),
    [
        (DYNAMIC, {"health": "Unhealthy", "status": {"readyReplicas": 1}}, {"a": 1}),
        (AGGREGATED, {"health": "Unhealthy"}, {"a": 0}),
        (DYNAMIC, {"health": "Healthy", "status": {"readyReplicas": 3}}, {}),
        (DYNAMIC, {"health": "Unknown"}, {}),
        ({}, {"health": "Unhealthy"}, {}),
    ],
)
def test_which_clusters_are_searched_for_stuck_replicas(scheduling, item, expected):
    status = {"aggregatedStatus": [{"clusterName": "a", **item}]}
    assert lagging(binding({"replicaScheduling": scheduling}, 3, {"a": 3}, status=status)) == expected


def test_only_pods_that_have_long_been_unschedulable_are_stuck():
    def pod(age, reason="Unschedulable", **metadata):
        found = {"type": "PodScheduled", "status": "False", "reason": reason, "lastTransitionTime": ago(age)}
        return Object(metadata=metadata, status={"conditions": [found]})

    pods = [pod(301), pod(299), pod(301, "SchedulingGated"), pod(301, deletionTimestamp=ago(1)), Object(metadata={})]
    assert count_stuck(pods, NOW, 300) == 1


@pytest.mark.parametrize("scheduling", [DYNAMIC, AGGREGATED])
@pytest.mark.parametrize(("room", "expected"), [(5, {"big": 1, "small": 3}), (2, {"big": 1})])
def test_stuck_replicas_are_not_handed_straight_back(scheduling, room, expected):
    before = binding({"replicaScheduling": scheduling}, 4, {"big": 4})
    after, _ = descheduled(before, {"big": 1}, [member("big", 1000), member("small", room)])
    assert BindingSpec.parse(after["spec"]).assigned == expected


@pytest.mark.parametrize(
    ("earlier", "last", "expected"),
    [(None, 5, ago(0)), (9, 5, ago(0)), (-3, 5, ago(-3)), (0, 0, ago(0)), (None, 0, ago(-1))],
)
def test_the_time_that_a_rebalancer_asks_for(earlier, last, expected):
    asked = {} if earlier is None else {"rescheduleTriggeredAt": ago(earlier)}
    before = binding({}, status={"lastScheduledTime": ago(last)}, **asked)
    assert triggered(before, NOW)["spec"]["rescheduleTriggeredAt"] == expected
