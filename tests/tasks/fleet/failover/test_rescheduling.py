"""Replicas that are stuck are taken back, and a WorkloadRebalancer has a workload placed afresh."""

import pytest

from tests.tasks.fleet.failover.scenes import EVEN, healthy, run, shares, start_afresh, taint, welcome
from tests.tasks.fleet.shapes import DYNAMIC, on
from towline import dig
from towline.tasks.fleet.api.rebalancer import WorkloadRebalancer
from towline.testing import stays


def rebalancer(ns, *names, **spec):
    workloads = [{"apiVersion": "apps/v1", "kind": "Deployment", "namespace": ns, "name": name} for name in names]
    return WorkloadRebalancer.KIND(ns, spec={"workloads": workloads, **spec})


def results(found):
    return [(e["workload"]["name"], e.get("result"), e.get("reason")) for e in found["status"]["observedWorkloads"]]


def test_replicas_that_a_member_cannot_schedule_go_to_another(fleet, ns):
    welcome(fleet, ns, "member1")
    with fleet.refusing(f"^UPDATE resourcebindings {ns}/"):
        web = run(fleet, ns, on("member1", "member2", replicaScheduling=DYNAMIC), 4, picky=True)
        for subject in (fleet.bound(web), web):
            fleet.event(subject, "DescheduleBindingFailed", "refused by the test")
        assert shares(fleet.binding(web)) == {"member1": 2, "member2": 2}
    fleet.replicas(web, {"member1": 4})
    for subject in (fleet.binding(web), web):
        fleet.event(subject, "DescheduleBindingSucceed", "from member2")


def test_a_rebalancer_brings_replicas_back_to_a_cluster_that_has_recovered(fleet, ns):
    web = run(fleet, ns, EVEN)
    fleet.applied(web)
    taint(fleet, "member2")
    fleet.replicas(web, {"member1": 2})
    taint(fleet, "member2", None)
    healthy(fleet, web, "member1")

    with fleet.refusing(f"^UPDATE resourcebindings {ns}/"):
        request = fleet.apply(rebalancer(ns, "web", "absent", "../odd"))
        found = fleet.wait(lambda: fleet.get(request), lambda each: "status" in each)
        missing = [(name, "Failed", "ReferencedBindingNotFound") for name in ("../odd", "absent")]
        assert results(found) == [*missing, ("web", None, None)]
        assert "finishTime" not in found["status"]
    fleet.replicas(web, {"member1": 1, "member2": 1})
    found = fleet.wait(lambda: fleet.get(request), lambda each: each["status"]["finishTime"])
    assert results(found) == [*missing, ("web", "Successful", None)]

    fleet.apply(rebalancer(ns, "absent"))
    found = fleet.wait(lambda: fleet.get(request), lambda each: each["status"]["observedGeneration"] == 2)
    assert results(found) == [missing[1], ("web", "Successful", None)]
    fleet.apply(rebalancer(ns, "absent", ttlSecondsAfterFinished=1))
    fleet.gone(request)


@pytest.mark.long
def test_a_rebalancers_time_to_live_outlasts_a_restart_and_a_flush(fleet, ns):
    request = fleet.apply(rebalancer(ns, "absent", ttlSecondsAfterFinished=20))
    fleet.wait(lambda: fleet.get(request), lambda each: dig(each, "status", "finishTime"))
    stays(lambda: fleet.get(request))
    start_afresh(fleet.stack)
    fleet.gone(request)
