"""A workload that stays unhealthy in one cluster is moved to another."""

import json

import pytest

from tests.tasks.fleet.failover.scenes import (
    MEMBERS,
    health,
    healthy,
    is_stranded,
    run,
    shares,
    start_afresh,
    tasks,
    welcome,
)
from tests.tasks.fleet.shapes import on
from towline import parse_time
from towline.tasks.fleet.failover.by_health import UNHEALTHY_SINCE
from towline.testing import stays

IN_TURN = {"clusterAffinities": [{"affinityName": name, "clusterNames": [name]} for name in MEMBERS]}


def guarded(fleet, ns, placement, seconds, **rule):
    failover = {"application": {"decisionConditions": {"tolerationSeconds": seconds}, **rule}}
    return run(fleet, ns, placement, 1, picky=True, propagateDeps=True, failover=failover)


def tolerate(fleet, web, seconds):
    rule = {"application": {"decisionConditions": {"tolerationSeconds": seconds}}}
    held_by = {"apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": web["metadata"]}
    fleet.patch(held_by, {"spec": {"failover": rule}})


def test_an_unhealthy_copy_is_replaced_and_with_never_is_kept_until_a_user_lets_it_go(fleet, ns):
    welcome(fleet, ns, "member2")
    web = guarded(fleet, ns, IN_TURN, 2, purgeMode="Never")
    binding = fleet.bound(web, lambda b: health(b) == {"member1": "Unhealthy", "member2": "Healthy"} and shares(b))
    task = tasks(binding)["member1"]
    assert (task["reason"], task["suppressDeletion"]) == ("ApplicationFailure", True)
    assert task["producer"] == "resource-binding-application-failover-controller"
    stays(lambda: fleet.get(web, "member1"))
    fleet.patch(binding, {"spec": {"gracefulEvictionTasks": [task | {"suppressDeletion": False}]}})
    fleet.gone(web, "member1")
    fleet.event(web, "EvictWorkloadFromClusterSucceed", "suppressDeletion")


@pytest.mark.long
def test_a_copy_that_recovers_in_time_is_forgiven(fleet, ns):
    web = guarded(fleet, ns, IN_TURN, 600)
    fleet.bound(web, lambda b: "member1" in b.annotations[UNHEALTHY_SINCE])
    welcome(fleet, ns, "member1")
    binding = fleet.bound(web, lambda b: UNHEALTHY_SINCE not in b.annotations)
    assert (shares(binding), tasks(binding)) == ({"member1": 1}, {})


@pytest.mark.long
def test_a_workload_that_is_broken_everywhere_can_still_be_mended(fleet, ns):
    web = guarded(fleet, ns, on("member1"), 1)
    fleet.bound(web, is_stranded)
    uid = fleet.get(web, "member1").uid
    tolerate(fleet, web, 600)
    fleet.patch(web, {"spec": {"template": {"spec": {"nodeSelector": None}}}})
    assert not tasks(healthy(fleet, web, "member1"))
    assert fleet.get(web, "member1").uid == uid


@pytest.mark.long
def test_an_eviction_with_nowhere_to_go_is_cancelled_when_the_copy_recovers(fleet, ns):
    web = guarded(fleet, ns, on("member1"), 1)
    fleet.bound(web, is_stranded)
    welcome(fleet, ns, "member1")
    fleet.bound(web, lambda b: (shares(b), tasks(b)) == ({"member1": 1}, {}))


@pytest.mark.long
def test_the_toleration_and_the_grace_period_outlast_restarts_and_flushes(fleet, ns):
    web = guarded(fleet, ns, IN_TURN, 20, gracePeriodSeconds=15)
    note = json.loads(fleet.bound(web, lambda b: UNHEALTHY_SINCE in b.annotations).annotations[UNHEALTHY_SINCE])
    start_afresh(fleet.stack)
    binding = fleet.binding(web)
    assert tasks(binding) or json.loads(binding.annotations[UNHEALTHY_SINCE]) == note
    task = tasks(fleet.bound(web, tasks))["member1"]
    assert (parse_time(task["creationTimestamp"]) - parse_time(note["member1"])).total_seconds() > 19
    tolerate(fleet, web, 600)
    fleet.copy(web, "member2")
    start_afresh(fleet.stack)
    fleet.gone(web, "member1")
    fleet.event(web, "EvictWorkloadFromClusterSucceed", "the grace period of 15 s is over")


@pytest.mark.long
def test_a_copy_that_recovered_while_towline_was_down_is_not_evicted(fleet, ns):
    web = guarded(fleet, ns, IN_TURN, 600, purgeMode="Directly")
    binding = fleet.bound(web, lambda b: UNHEALTHY_SINCE in b.annotations)

    def recover_and_let_time_pass():
        welcome(fleet, ns, "member1")
        fleet.copy(web, "member1", lambda copy: copy["status"]["availableReplicas"])
        fleet.patch(binding, {"metadata": {"annotations": {UNHEALTHY_SINCE: '{"member1": "2020-01-01T00:00:00Z"}'}}})

    start_afresh(fleet.stack, recover_and_let_time_pass)
    binding = fleet.bound(web, lambda b: UNHEALTHY_SINCE not in b.annotations)
    assert (shares(binding), tasks(binding)) == ({"member1": 1}, {})
