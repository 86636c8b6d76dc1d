from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.fleet.shapes import AGGREGATED, DYNAMIC, binding, counts, decide, divided, member, on, weights
from towline.tasks.fleet.scheduling.divide import apportion

DOWN = [{"key": "cluster.karmada.io/not-ready", "effect": "NoSchedule"}]
ABC = [member("a"), member("b"), member("c")]


def applied_for(placement):
    return decide(binding(placement, 1), ABC).applied_placement


def settled(placement, replicas, held, **more):
    return binding(placement, replicas, held, applied=applied_for(placement), **more)


@pytest.mark.parametrize(
    ("scheduling", "replicas", "free", "held", "expected"),
    [
        (weights({"a": 3, "b": 2, "c": 1}), 13, (0, 0, 0), {}, {"a": 7, "b": 4, "c": 2}),
        (weights({"a": 1, "elsewhere": 9}), 4, (0, 0, 0), {"b": 4}, {"a": 4}),
        (weights({"elsewhere": 9}), 4, (0, 0, 0), {}, {"a": 2, "b": 1, "c": 1}),
        ({"replicaSchedulingType": "Duplicated"}, 5, (0, 0, 0), {}, {"a": 5, "b": 5, "c": 5}),
        (DYNAMIC, 10, (10, 30, 60), {}, {"a": 1, "b": 3, "c": 6}),
        (DYNAMIC, 10, (0, 10, 10), {"a": 6}, {"a": 6, "b": 2, "c": 2}),
        (DYNAMIC, 4, (99, 0, 99), {"a": 2, "b": 6}, {"a": 1, "b": 3}),
        (AGGREGATED, 10, (5, 20, 9), {}, {"b": 10}),
        (AGGREGATED, 10, (7, 20, 9), {"a": 3}, {"a": 10}),
        (AGGREGATED, 5, (9, 9, 9), {"a": 2, "b": 7}, {"b": 5}),
    ],
)
def test_each_strategy_shares_out_the_replicas(scheduling, replicas, free, held, expected):
    members = [member(name, room) for name, room in zip("abc", free, strict=True)]
    assert counts(decide(binding({"replicaScheduling": scheduling}, replicas, held), members)) == expected


def test_the_odd_replica_goes_to_either_end_by_uid():
    assert {tuple(apportion(1, {"a": 1, "b": 1}, uid).values()) for uid in ("x", "y")} == {(1, 0), (0, 1)}


def test_room_is_the_scarcest_requested_resource():
    def placed(request, replicas):
        wanted = binding({"replicaScheduling": DYNAMIC}, replicas, replicaRequirements={"resourceRequest": request})
        return decide(wanted, [member("a")]).error is None

    assert placed({"cpu": "1500m"}, 5)
    assert not placed({"cpu": "1500m"}, 6)
    assert not placed({"example.com/gpu": "1"}, 1)


@pytest.mark.parametrize(
    ("affinity", "expected"),
    [
        ({}, "abc"),
        ({"exclude": ["a"], "clusterNames": ["a", "b"]}, "b"),
        ({"labelSelector": {"matchLabels": {"tier": "gold"}}}, "a"),
        ({"fieldSelector": {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["z2"]}]}}, "ab"),
        ({"fieldSelector": {"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["z1"]}]}}, "bc"),
    ],
)
def test_an_affinity_needs_every_part_to_pass(affinity, expected):
    members = [member("a", labels={"tier": "gold"}, zones=["z1", "z2"]), member("b", zone="z2"), member("c")]
    assert "".join(counts(decide(binding({"clusterAffinity": affinity}), members))) == expected


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "k", "operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": "k", "value": "v"}, True),
        ({"key": "k"}, False),
        ({"key": "other", "operator": "Exists"}, False),
    ],
)
def test_a_taint_keeps_out_what_does_not_tolerate_it(toleration, tolerated):
    tainted = member("a", taints=[{"key": "k", "value": "v", "effect": "NoSchedule"}])
    assert bool(decide(binding({"clusterTolerations": [toleration]}), [tainted]).clusters) == tolerated


def test_taints_and_missing_apis_are_waived_for_assigned_clusters_only():
    members = [member("a", taints=DOWN), member("b", serves="Other"), member("c", metadata={"deletionTimestamp": "x"})]
    assert counts(decide(binding({}, 2, {"a": 2, "b": 2, "c": 2}), members)) == {"a": 2, "b": 2}
    nowhere = decide(binding({}, 2, {"c": 2}), members)
    assert (nowhere.clusters, nowhere.error.reason) == ([], "NoClusterFit")
    assert "1 does not serve apps/v1 Deployment, 1 has the untolerated taint" in str(nowhere.error)


@pytest.mark.parametrize("scheduling", [weights({"a": 1, "b": 1}), DYNAMIC, AGGREGATED])
def test_a_cluster_that_is_down_keeps_its_replicas_and_gains_none(scheduling):
    grown = settled({"replicaScheduling": scheduling}, 10, {"a": 2, "b": 2})
    assert counts(decide(grown, [member("a", taints=DOWN), member("b")])) == {"a": 2, "b": 8}


def test_the_shortfall_of_an_eviction_goes_elsewhere():
    task = {"fromCluster": "a", "reason": "TaintUntolerated", "producer": "TaintManager"}
    evicted = settled(divided({"a": 1, "b": 1}), 4, {"b": 2}, gracefulEvictionTasks=[task])
    assert counts(decide(evicted, ABC)) == {"b": 4}


def test_too_little_room_leaves_the_assignment_alone():
    decision = decide(binding({"replicaScheduling": DYNAMIC}, 9, {"a": 2}), [member("a", 3)])
    assert (counts(decision), decision.error.reason, decision.applied_placement) == ({"a": 2}, "Unschedulable", None)


def test_a_new_cluster_gets_duplicates_but_no_share_until_a_fresh_run():
    assert counts(decide(settled({}, 2, {"a": 2}), ABC)) == {"a": 2, "b": 2, "c": 2}
    placement, status = {"replicaScheduling": DYNAMIC}, {"lastScheduledTime": "2026-01-02T00:00:00Z"}
    for triggered, expected in (("2026-01-01T00:00:00Z", {"a": 6}), ("2026-01-03T00:00:00Z", dict.fromkeys("abc", 2))):
        wanted = settled(placement, 6, {"a": 6}, status=status, rescheduleTriggeredAt=triggered)
        assert counts(decide(wanted, ABC)) == expected


def test_a_workload_with_no_replicas_keeps_its_clusters_only_on_request():
    empty = binding(divided({"a": 1, "b": 1}), 0, {"a": 1}, replicaRequirements={})
    assert counts(decide(empty, ABC)) == {}
    assert counts(decide(empty, ABC, keep_empty=True)) == {"a": 0, "b": 0}


def test_affinity_terms_are_tried_forwards_and_only_a_fresh_run_goes_back():
    terms = {"clusterAffinities": [{"affinityName": name, "clusterNames": [name]} for name in "abc"]}
    first = decide(binding(terms, 1), [member("a", taints=DOWN), *ABC[1:]])
    assert (counts(first), first.affinity_name, len(first.failed_terms)) == ({"b": 1}, "b", 1)
    status = {"schedulerObservingAffinityName": "b", "lastScheduledTime": "2026-01-01T00:00:00Z"}
    assert decide(binding(terms, 1, {"b": 1}, status=status), ABC).affinity_name == "b"
    again = binding(terms, 1, {"b": 1}, status=status, rescheduleTriggeredAt="2026-02-01T00:00:00Z")
    assert decide(again, ABC).affinity_name == "a"


def test_editing_an_affinity_term_that_is_not_in_use_moves_nothing():
    def placement(spare):
        terms = [{"affinityName": "main"}, {"affinityName": "spare", "clusterNames": [spare]}]
        return {"clusterAffinities": terms, "replicaScheduling": {}}

    status = {"schedulerObservingAffinityName": "main"}
    edited = binding(placement("c"), 3, {"a": 3}, status=status, applied=applied_for(placement("b")))
    assert counts(decide(edited, ABC)) == {"a": 3}


def test_a_spread_constraint_without_max_groups_has_no_upper_limit():
    assert len(decide(binding({"spreadConstraints": [{"minGroups": 2}]}, 1), ABC).clusters) == 3


def test_too_few_groups_is_an_error_that_changes_nothing():
    decision = decide(binding(on("a", spreadConstraints=[{"minGroups": 2}]), 1, {"a": 1}), ABC)
    assert (counts(decision), decision.error.reason) == ({"a": 1}, "SchedulerError")


def test_a_chosen_cluster_is_swapped_for_a_roomier_one_only_when_it_must_be():
    placement = {"spreadConstraints": [{"maxGroups": 1}], "replicaScheduling": DYNAMIC}
    members = [member("a", 2), member("b", 50)]
    assert counts(decide(binding(placement, 4, {"a": 2}), members)) == {"a": 4}
    assert counts(decide(binding(placement, 5, {"a": 2}), members)) == {"b": 5}
    assert decide(binding(placement, 51, {"a": 2}), members).error


def test_regions_are_chosen_by_score_and_each_gives_its_best_cluster():
    members = [
        *(member("e1", 9, region="east"), member("e2", 8, region="east"), member("n1", 1, region="north")),
        *(member("w1", 5, region="west"), member("nowhere", 99)),
    ]
    regions = {"spreadByField": "region", "minGroups": 2, "maxGroups": 2}
    for most, expected in ((2, ["e1", "w1"]), (3, ["e1", "e2", "w1"])):
        placement = {"spreadConstraints": [regions, {"spreadByField": "cluster", "maxGroups": most}]}
        assert list(counts(decide(binding(placement, 3), members))) == expected


def test_clusters_can_be_grouped_by_a_label():
    racks = {"a": "r1", "b": "r1", "c": "r2", "d": "r3"}
    members = [*(member(name, labels={"rack": rack}) for name, rack in racks.items()), member("unlabelled")]
    placement = {"spreadConstraints": [{"spreadByLabel": "rack", "minGroups": 2, "maxGroups": 2}]}
    assert list(counts(decide(binding(placement, 1), members))) == ["a", "b", "c"]


def test_a_choice_among_very_many_groups_ends():
    members = [member(f"m{n}", labels={"rack": f"r{n}"}) for n in range(60)]
    placement = {"spreadConstraints": [{"spreadByLabel": "rack", "minGroups": 30}]}
    assert len(decide(binding(placement, 1), members).clusters) == 30


@given(st.integers(0, 120), st.dictionaries(st.sampled_from("abcdef"), st.integers(1, 40), min_size=1))
def test_apportioning_equals_handing_out_one_replica_at_a_time(amount, by_weight):
    slow = dict.fromkeys(by_weight, 0)
    for _ in range(amount):
        slow[min(slow, key=lambda name: (-Fraction(by_weight[name], 2 * slow[name] + 1), slow[name], name))] += 1
    assert apportion(amount, by_weight) == slow


def test_apportioning_the_largest_replica_count_ends():
    assert sum(apportion(2**31 - 1, {"a": 3, "b": 7}).values()) == 2**31 - 1


fleets = st.dictionaries(st.sampled_from("abcde"), st.tuples(st.integers(0, 30), st.integers(0, 9)), min_size=1)


def run_on(fleet, scheduling, replicas, order=list, **placement):
    members = order([member(name, free, region="xy"[free % 2]) for name, (free, _) in fleet.items()])
    held = {name: count for name, (_, count) in fleet.items() if count}
    wanted = binding({"replicaScheduling": scheduling, **placement}, replicas, held)
    wanted["spec"]["clusters"] = order(wanted["spec"]["clusters"])
    return held, decide(wanted, members)


@given(fleets, st.sampled_from([DYNAMIC, AGGREGATED, weights({"a": 3, "b": 1})]), st.integers(1, 60))
def test_replicas_add_up_or_nothing_changes(fleet, scheduling, replicas):
    held, decision = run_on(fleet, scheduling, replicas)
    if decision.error:
        assert counts(decision) == held
        assert sum(free + count for free, count in fleet.values()) < replicas
    else:
        assert sum(counts(decision).values()) == replicas


@given(fleets, st.sampled_from([DYNAMIC, AGGREGATED]), st.integers(1, 60))
def test_a_steady_run_moves_no_replica_needlessly_and_overfills_no_cluster(fleet, scheduling, replicas):
    held, decision = run_on(fleet, scheduling, replicas)
    changes = {name: counts(decision).get(name, 0) - held.get(name, 0) for name in fleet}
    assert min(changes.values()) >= 0 or max(changes.values()) <= 0
    assert all(change <= fleet[name][0] for name, change in changes.items())


@given(
    fleets,
    st.sampled_from([DYNAMIC, AGGREGATED, {}]),
    st.integers(1, 40),
    st.sampled_from([[], [{"maxGroups": 2}], [{"spreadByField": "region"}, {"maxGroups": 3}]]),
    st.randoms(use_true_random=False),
)
def test_the_order_of_the_input_does_not_matter(fleet, scheduling, replicas, spread, random):
    _, straight = run_on(fleet, scheduling, replicas, spreadConstraints=spread)
    _, shuffled = run_on(fleet, scheduling, replicas, lambda xs: random.sample(xs, len(xs)), spreadConstraints=spread)
    assert counts(straight) == counts(shuffled)
