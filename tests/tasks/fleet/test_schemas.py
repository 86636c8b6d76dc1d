"""Invalid manifests are refused by the hub itself, with no webhook."""

import pytest

from tests.tasks.fleet.shapes import manifest, override, policy
from towline import ApiError, connect
from towline.tasks.fleet.api import Cluster

ANY = [{"apiVersion": "v1", "kind": "ConfigMap"}]
APPLICATION = {"decisionConditions": {}}


def placed(**placement):
    return policy("p", "default", ANY, placement)


def spread(*constraints):
    return placed(spreadConstraints=list(constraints))


def cluster(name="c", **spec):
    return Cluster.KIND(name, spec={"syncMode": "Push", **spec})


def both_forms():
    made = override("o", "default", [], plaintext=[])
    made["spec"]["targetCluster"] = {}
    return made


@pytest.fixture(scope="module")
def dry_run(fleet_clusters):
    hub = connect(fleet_clusters[0].kubeconfig)

    def create(obj):
        path = hub.resolve(obj["apiVersion"], obj.kind).path(obj.namespace)
        return hub.request("POST", path, obj, query={"dryRun": "All", "fieldValidation": "Strict"})

    return create


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (policy("p", "default", []), "resourceSelectors in body should have at least 1 items"),
        (policy("p", None, ANY, preemption="Always"), "every resource selector needs a name"),
        (policy("p", None, ANY, conflictResolution="overwrite"), 'supported values: "Abort", "Overwrite"'),
        (policy("p", None, ANY, failover={"application": APPLICATION}), "needs propagateDeps"),
        (
            policy(
                "p", None, ANY, failover={"application": APPLICATION | {"purgeMode": "Never", "gracePeriodSeconds": 1}}
            ),
            "only with purgeMode: Gracefully",
        ),
        (
            policy("p", None, ANY, suspension={"dispatching": True, "dispatchingOnClusters": {"clusterNames": ["a"]}}),
            "everywhere or on named clusters",
        ),
        (placed(clusterAffinity={}, clusterAffinities=[{"affinityName": "a"}]), "not both"),
        (placed(clusterAffinities=[{"affinityName": "a"}] * 2), "must be unique"),
        (placed(clusterAffinities=[{"affinityName": "a b"}]), "affinityName in body should match"),
        (
            placed(clusterAffinity={"fieldSelector": {"matchExpressions": [{"key": "rack", "operator": "In"}]}}),
            '"zone"',
        ),
        (placed(clusterAffinity={"clusterNames": ["a"] * 1001}), "at most 1000"),
        (placed(clusterTolerations=[{"operator": "Gt"}]), '"Exists"'),
        (spread({"spreadByField": "cluster", "spreadByLabel": "a"}), "not both"),
        (spread({"minGroups": 3, "maxGroups": 2}), "must not be below minGroups"),
        (spread({}, {"spreadByField": "cluster"}), "only once"),
        (spread({"spreadByField": "region"}), "also needs a constraint with spreadByField: cluster"),
        (
            placed(replicaScheduling={"weightPreference": {"staticWeightList": [{"targetCluster": {}, "weight": 0}]}}),
            "greater than or equal to 1",
        ),
        (both_forms(), "set overrideRules, or the older"),
        (override("o", None, [], fieldOverrider=[{"fieldPath": "/data/a"}]), "exactly one of json and yaml"),
        (override("o", None, [], fieldOverrider=[{"fieldPath": "data.a"}]), "fieldPath in body should match"),
        (cluster("a.b"), "DNS label"),
        (cluster("a" * 49), "at most 48 characters"),
        (cluster(apiEndpoint="https://admin:pw@10.0.0.1"), "no user, query or fragment"),
        (cluster(proxyURL="ftp://proxy"), "socks5://"),
        (cluster(zone="a", zones=["b"]), "not both"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_manifest_is_refused_with_its_cause(dry_run, bad, message):
    with pytest.raises(ApiError) as refusal:
        dry_run(bad)
    assert message in str(refusal.value)


def test_karmadas_defaults_are_filled_in_and_its_other_fields_accepted(dry_run):
    unused = {"association": True, "schedulePriority": {"priorityClassName": "high"}}
    placement = {"replicaScheduling": {}, "workloadAffinity": {"affinity": {}}, "spreadConstraints": [{}]}
    failover = {"cluster": {"purgeMode": "Graciously", "statePreservation": {"rules": []}}}
    spec = dry_run(policy("p", "default", ANY, placement, failover=failover, **unused))["spec"]
    assert (spec["priority"], spec["preemption"], spec["conflictResolution"]) == (0, "Never", "Abort")
    assert spec["placement"]["replicaScheduling"]["replicaSchedulingType"] == "Divided"
    assert spec["placement"]["spreadConstraints"] == [{"minGroups": 1}]
    older = {"targetCluster": {}, "overriders": {"plaintext": [{"path": "/a", "operator": "add", "value": [1, "x"]}]}}
    assert (
        dry_run(manifest("policy.karmada.io/v1alpha1", "OverridePolicy", "o", "default", spec=older))["spec"] == older
    )


def test_the_scheduler_of_a_policy_cannot_be_changed(fleet, ns):
    rules = fleet.apply(policy("p", ns, ANY, schedulerName="another"))
    with pytest.raises(ApiError, match="schedulerName cannot be changed"):
        fleet.patch(rules, {"spec": {"schedulerName": None}})
