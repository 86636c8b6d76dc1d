"""Workloads leave a tainted cluster, and their old copies go only when that is safe."""

import pytest

from tests.tasks.fleet.failover.scenes import (
    EVEN,
    MEMBERS,
    WHEN_DOWN,
    healthy,
    is_stranded,
    run,
    shares,
    start_afresh,
    taint,
    taints,
    tasks,
    welcome,
)
from tests.tasks.fleet.shapes import on
from towline import ApiError, condition_is_true, now, parse_time
from towline.tasks.fleet.api import Cluster, PropagationPolicy
from towline.testing import stays, wait_until


def test_a_stopped_members_replicas_move_and_its_stale_copy_goes_when_it_returns(fleet, ns):
    fleet.apply(WHEN_DOWN)
    web = run(fleet, ns, EVEN, 4)
    healthy(fleet, web, *MEMBERS)
    fleet.clusters["member2"].stop_api()
    try:
        fleet.copy(web, "member1", lambda copy: copy["spec"]["replicas"] == 4)
        fleet.event(Cluster.KIND("member2"), "TaintClusterSucceed", "down:NoExecute")
        for subject in (fleet.binding(web), web):
            fleet.event(subject, "EvictWorkloadFromClusterSucceed", "member2: it is healthy in member1")
        fleet.wait(lambda: fleet.work(web, "member2"), lambda work: work.deleting)
    finally:
        fleet.clusters["member2"].start_api()
    fleet.gone(web, "member2")
    wait_until(lambda: not taints(fleet, "member2"))
    assert shares(fleet.binding(web)) == {"member1": 4}


def test_the_old_copy_stays_until_its_replacement_is_healthy(fleet, ns):
    welcome(fleet, ns, "member1")
    groups = [{"affinityName": name, "clusterNames": [name]} for name in MEMBERS]
    web = run(fleet, ns, {"clusterAffinities": groups}, picky=True)
    healthy(fleet, web, "member1")
    old = fleet.get(web, "member1")

    with fleet.refusing(f"^UPDATE resourcebindings {ns}/"):
        taint(fleet, "member1")
        for subject in (fleet.binding(web), web):
            fleet.event(subject, "EvictWorkloadFromClusterFailed", "refused by the test")
        assert shares(fleet.binding(web)) == {"member1": 2}

    fleet.copy(web, "member2")
    task = tasks(fleet.binding(web))["member1"]
    assert task.pop("creationTimestamp")
    expected = {"reason": "TaintUntolerated", "producer": "TaintManager", "purgeMode": "Gracefully", "replicas": 2}
    assert task == {"fromCluster": "member1", **expected}
    fleet.bound(web, lambda b: [item["health"] for item in b["status"]["aggregatedStatus"]] == ["Healthy", "Unhealthy"])
    stays(lambda: fleet.get(web, "member1")["spec"] == old["spec"])
    welcome(fleet, ns, "member2")
    fleet.gone(web, "member1")
    assert fleet.get(web, "member2")["status"]["availableReplicas"] == 2


def test_with_nowhere_to_go_the_copy_stays_for_good_and_recovery_cancels_the_eviction(fleet, ns):
    web = run(fleet, ns, on("member1"))
    healthy(fleet, web, "member1")
    uid = fleet.get(web, "member1").uid
    taint(fleet, "member1")
    binding = fleet.bound(web, is_stranded)
    long_ago = tasks(binding)["member1"] | {"creationTimestamp": "2020-01-01T00:00:00Z", "gracePeriodSeconds": 1}
    fleet.patch(binding, {"spec": {"gracefulEvictionTasks": [long_ago]}})
    assert (
        "member1: being evicted (TaintUntolerated)" in fleet.stack.towline("explain", "deployment", f"{ns}/web").stdout
    )
    stays(lambda: tasks(fleet.binding(web)) and not fleet.work(web, "member1").deleting)

    taint(fleet, "member1", None)
    binding = fleet.bound(web, lambda b: not tasks(b) and condition_is_true(b, "Scheduled"))
    assert shares(binding) == {"member1": 2}
    fleet.patch(web, {"spec": {"replicas": 3}})
    assert fleet.copy(web, "member1", lambda copy: copy["spec"]["replicas"] == 3).uid == uid


def test_without_a_taint_policy_a_scale_up_avoids_a_member_that_is_down_and_takes_nothing_from_it(fleet, ns):
    web = run(fleet, ns, EVEN, 4)
    fleet.replicas(web, {"member1": 2, "member2": 2})
    fleet.lines["member2"].cut()
    fleet.ready("member2", False)
    fleet.patch(web, {"spec": {"replicas": 8}})
    fleet.replicas(web, {"member1": 6, "member2": 2})
    binding = fleet.binding(web)
    assert (shares(binding), tasks(binding)) == ({"member1": 6, "member2": 2}, {})


def test_nothing_is_evicted_when_the_hub_loses_sight_of_every_member(fleet, ns):
    fleet.apply(WHEN_DOWN)
    web = run(fleet, ns, EVEN, failover={"cluster": {"purgeMode": "Directly"}})
    generation = healthy(fleet, web, *MEMBERS).generation
    for line in fleet.lines.values():
        line.cut()
    wait_until(lambda: all("down" in taints(fleet, name) for name in MEMBERS))
    assert "no member is in sight" in fleet.run("EvictByTaint", "fleet").stdout
    for line in fleet.lines.values():
        line.resume()
    wait_until(lambda: not any(taints(fleet, name) for name in MEMBERS))
    stays(lambda: fleet.binding(web).generation == generation)
    fleet.replicas(web, {"member1": 1, "member2": 1})


@pytest.mark.long
def test_evictions_keep_their_pace_and_spare_what_tolerates_the_taint(fleet, ns):
    tolerant = run(fleet, ns, EVEN | {"clusterTolerations": [{"key": "drain", "operator": "Exists"}]}, name="tolerant")
    movers = [run(fleet, ns, on("member2"), 1, name=name) for name in ("a", "b")]
    for each in (tolerant, *movers):
        fleet.applied(each)
    taint(fleet, "member2")
    first, second = (parse_time(tasks(fleet.bound(each, tasks))["member2"]["creationTimestamp"]) for each in movers)
    assert abs((second - first).total_seconds()) >= 2
    assert shares(fleet.binding(tolerant)) == {"member1": 1, "member2": 1}

    fleet.patch(PropagationPolicy.KIND("tolerant", ns), {"spec": {"placement": {"clusterTolerations": None}}})
    fleet.replicas(tolerant, {"member1": 2})


@pytest.mark.long
def test_a_direct_purge_removes_the_old_copy_before_the_new_one_is_made(fleet, ns):
    groups = [{"affinityName": name, "clusterNames": [name]} for name in MEMBERS]
    web = run(fleet, ns, {"clusterAffinities": groups}, picky=True, failover={"cluster": {"purgeMode": "Immediately"}})
    fleet.copy(web, "member1")
    with fleet.refusing("^DELETE works karmada-es-member1/web-"):
        taint(fleet, "member1")
        assert tasks(fleet.bound(web, lambda b: shares(b) == {"member2": 2}))["member1"]["purgeMode"] == "Directly"
        stays(lambda: fleet.work(web, "member2") is None)
    fleet.copy(web, "member2")
    assert fleet.get(web, "member1") is None


@pytest.mark.long
def test_a_toleration_runs_out_on_time_across_a_restart_and_a_flush(fleet, ns):
    tolerations = [{"key": "drain", "operator": "Exists", "tolerationSeconds": 25}]
    web = run(fleet, ns, EVEN | {"clusterTolerations": tolerations}, picky=True)
    fleet.applied(web)
    taint(fleet, "member2")
    added = wait_until(lambda: parse_time(fleet.get(Cluster.KIND("member2"))["spec"]["taints"][0]["timeAdded"]))
    start_afresh(fleet.stack)
    assert (now() - added).total_seconds() >= 25 or not tasks(fleet.binding(web))
    began = parse_time(tasks(fleet.bound(web, tasks))["member2"]["creationTimestamp"])
    assert (began - added).total_seconds() >= 25


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"taints": WHEN_DOWN["spec"]["taints"] * 2}, "may appear only once"),
        ({"taints": []}, "at least 1"),
        ({"addOnConditions": [{"conditionType": "Ready", "operator": "In", "statusValues": ["true"]}]}, '"True"'),
    ],
)
def test_an_invalid_taint_policy_is_refused(fleet, change, message):
    with pytest.raises(ApiError, match=message):
        fleet.apply(WHEN_DOWN | {"spec": WHEN_DOWN["spec"] | change})
