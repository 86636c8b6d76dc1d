"""A FederatedResourceQuota becomes a ResourceQuota in each member that has a share."""

import pytest

from tests.tasks.fleet.driver import unique
from tests.tasks.fleet.shapes import manifest, on, policy, selecting
from towline import ApiError, ResourceQuota, Secret
from towline.tasks.fleet.api.quota import FederatedResourceQuota
from towline.testing import stays


def quota(ns, overall, name="team", **shares):
    assignments = [{"clusterName": cluster, "hard": hard} for cluster, hard in shares.items()]
    return FederatedResourceQuota.KIND(name, ns, spec={"overall": overall, "staticAssignments": assignments})


def hard(wanted):
    return lambda copy: copy["spec"]["hard"] == wanted


def test_members_enforce_their_shares_and_the_hub_sums_what_they_use(fleet, ns):
    overall, share = {"secrets": 3, "memory": "1Gi"}, ResourceQuota("team", ns)
    team = fleet.apply(quota(ns, overall, member1={"secrets": 1, "memory": "0.5Gi"}, member2={"secrets": "2"}))
    for member in ("member1", "member2"):
        fleet.copy(share, member, lambda copy: copy["status"]["used"])
        fleet.members[member].create(Secret("first", ns))
    with pytest.raises(ApiError, match="exceeded quota"):
        fleet.members["member1"].create(Secret("second", ns))
    assert fleet.work(share, "member1").labels["federatedresourcequota.karmada.io/name"] == "team"

    summed = fleet.wait(lambda: fleet.get(team), lambda found: found["status"]["overallUsed"]["secrets"] == "2")
    assert summed["status"] == {
        "overall": overall,
        "overallUsed": {"memory": "0", "secrets": "2"},
        "aggregatedStatus": [
            {
                "clusterName": "member1",
                "hard": {"memory": "512Mi", "secrets": "1"},
                "used": {"memory": "0", "secrets": "1"},
            },
            {"clusterName": "member2", "hard": {"secrets": "2"}, "used": {"secrets": "1"}},
        ],
    }
    fleet.event(team, "SyncWorkSucceed", "member1, member2")
    fleet.event(team, "AggregateStatusSucceed")

    fleet.apply(quota(ns, overall, member1={"secrets": 3}))
    fleet.gone(share, "member2")
    fleet.wait(lambda: fleet.get(team), lambda found: found["status"]["overallUsed"] == {"secrets": "1"})
    fleet.delete(team)
    fleet.gone(share, "member1")


def test_assignments_over_the_total_are_named_and_change_nothing(fleet, ns):
    share = ResourceQuota("team", ns)
    team = fleet.apply(quota(ns, {"cpu": 2}, member1={"cpu": "500m"}))
    fleet.copy(share, "member1")
    fleet.apply(quota(ns, {"cpu": 2}, member1={"cpu": "1500m"}, member2={"cpu": 1}))
    fleet.event(team, "SyncWorkFailed", "cpu: 2500m is assigned, but overall has 2")
    stays(lambda: hard({"cpu": "500m"})(fleet.get(share, "member1")) and not fleet.work(share, "member2"), seconds=0.3)


def test_an_unknown_cluster_is_named_and_gets_its_share_when_it_joins(fleet, fleet_clusters, ns):
    late, share = unique("late"), ResourceQuota("team", ns)
    team = fleet.apply(quota(ns, {"pods": 5}, **{"member1": {"pods": 2}, late: {"pods": 3}}))
    fleet.event(team, "SyncWorkFailed", f"no Cluster is named {late}")
    fleet.copy(share, "member1", hard({"pods": "2"}))
    fleet.register(late, fleet_clusters[3], taints=[{"key": "spare", "effect": "NoSchedule"}])
    try:
        fleet.copy(share, late, hard({"pods": "3"}))
    finally:
        fleet.forget(late)


def test_refused_writes_are_reported_on_the_quota_and_retried(fleet, ns):
    with fleet.refusing(
        f"^CREATE works karmada-es-member1/refused-[^-]*$|^UPDATE federatedresourcequotas/status {ns}/"
    ):
        team = fleet.apply(quota(ns, {"pods": 2}, "refused", member1={"pods": 1}, member2={"pods": 1}))
        fleet.event(team, "SyncWorkFailed", "cluster member1")
        fleet.event(team, "AggregateStatusFailed", "refused by the test")
        fleet.copy(ResourceQuota("refused", ns), "member2")
    fleet.wait(lambda: fleet.get(team), lambda found: len(found["status"]["aggregatedStatus"]) == 2)


def test_a_quota_does_not_take_the_work_of_a_propagated_namesake(fleet, ns):
    plain = manifest("v1", "ResourceQuota", "team", ns, spec={"hard": {"pods": "9"}})
    fleet.apply(plain, policy("plain", ns, [selecting(plain)], on("member1")))
    fleet.copy(plain, "member1")
    team = fleet.apply(quota(ns, {"pods": 1}, member1={"pods": 1}))
    fleet.event(team, "SyncWorkFailed", "serves something else")
    fleet.delete(team)
    stays(lambda: hard({"pods": "9"})(fleet.get(plain, "member1")), seconds=0.3)


@pytest.mark.parametrize(
    ("overall", "more", "message"),
    [
        ({"cpu": -1}, {}, "cannot be negative"),
        ({"cpu": "-1"}, {}, "cannot be negative"),
        ({"memory": "1 GB"}, {}, "spec.overall.memory"),
        ({"cpu": 1}, {"member1": {"memory": "1Gi"}}, "also be listed in overall"),
        ({"cpu": 1}, {"name": "n" * 64}, "at most 63 characters"),
    ],
)
def test_an_invalid_quota_is_refused(fleet, overall, more, message):
    with pytest.raises(ApiError, match=message):
        fleet.apply(quota("default", overall, **more))
