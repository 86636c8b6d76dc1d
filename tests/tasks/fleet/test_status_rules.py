from datetime import UTC, datetime, timedelta

import pytest

from tests.tasks.fleet.shapes import manifest
from towline import Object, find_condition
from towline.tasks.fleet import marks
from towline.tasks.fleet.bindings.totals import template_status
from towline.tasks.fleet.clusters.readiness import Probe, after_probe, condition_taints
from towline.tasks.fleet.clusters.summary import summarise
from towline.tasks.fleet.works.health import health, reflect

APIS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    "Ingress": "networking.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
}
NOW = datetime(2026, 1, 1, tzinfo=UTC)
T1, T2, T3 = (f"2026-01-01T0{hour}:00:00Z" for hour in (1, 2, 3))


def of(kind, status=None, **more):
    spec = {"replicas": 2, "type": "LoadBalancer"}
    return manifest(APIS.get(kind, "v1"), kind, "x", metadata={"generation": 3}, spec=spec, status=status, **more)


def true(*types):
    return {"conditions": [{"type": type, "status": "True"} for type in types]}


def addresses(*ips):
    return {"loadBalancer": {"ingress": [{"ip": ip} for ip in ips]}}


UP = {"observedGeneration": 3, "updatedReplicas": 2, "availableReplicas": 2}
DAEMONS = {"observedGeneration": 3, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 2}


@pytest.mark.parametrize(
    ("kind", "well", "unwell"),
    [
        ("Deployment", UP, UP | {"observedGeneration": 2}),
        ("Deployment", UP, UP | {"updatedReplicas": 1}),
        ("StatefulSet", UP, UP | {"availableReplicas": 1}),
        ("ReplicaSet", UP | {"updatedReplicas": 0}, UP | {"availableReplicas": 1}),
        ("DaemonSet", DAEMONS, DAEMONS | {"numberAvailable": 1}),
        ("Service", addresses("1.1.1.1"), {}),
        ("Ingress", addresses("1.1.1.1"), addresses("")),
        ("Pod", {"phase": "Running", **true("Ready")}, {"phase": "Running"}),
        ("Pod", {"phase": "Succeeded"}, {"phase": "Failed"}),
        ("PersistentVolumeClaim", {"phase": "Bound"}, {"phase": "Pending"}),
        ("PodDisruptionBudget", {"currentHealthy": 1, "desiredHealthy": 1}, {"desiredHealthy": 1}),
    ],
)
def test_health_rules(kind, well, unwell):
    assert (health(of(kind, well)), health(of(kind, unwell))) == ("Healthy", "Unhealthy")


def test_what_is_reflected():
    web = of("Deployment", UP | true("Available"), annotations={marks.TEMPLATE_GENERATION: "7"})
    assert reflect(web) == UP | {"generation": 3, "resourceTemplateGeneration": 7}
    assert (reflect(of("Gadget", {"any": "thing"})), health(of("Gadget"))) == ({"any": "thing"}, "Healthy")
    assert reflect(Object(of("Service", addresses("1.1.1.1")), spec={})) is None
    with pytest.raises(ValueError, match="not an object"):
        reflect(of("Gadget", "fine"))


def state(ready):
    return {"name": "", "image": "", "imageID": "", "restartCount": 0, "lastState": {}, "ready": ready, "state": {}}


@pytest.mark.parametrize(
    ("kind", "a", "b", "total"),
    [
        ("Deployment", {"replicas": 2, "readyReplicas": 1}, {"replicas": 3}, {"replicas": 5, "readyReplicas": 1}),
        ("StatefulSet", {"currentReplicas": 2}, {"currentReplicas": 1}, {"currentReplicas": 3}),
        ("ReplicaSet", {"availableReplicas": 2}, {}, {"availableReplicas": 2}),
        ("DaemonSet", {"numberReady": 2}, {"numberReady": 1}, {"numberReady": 3}),
        ("HorizontalPodAutoscaler", {"desiredReplicas": 2}, {"desiredReplicas": 1}, {"desiredReplicas": 3}),
        ("Job", {"active": 1, "startTime": T1}, {}, {"active": 1}),
        ("Job", {"startTime": T2, **true("Complete")}, {"startTime": T1}, {"startTime": T1}),
        (
            *("CronJob", {"active": [{"name": "1"}], "lastScheduleTime": T2}, {"lastScheduleTime": T1}),
            {"active": [{"name": "1"}], "lastScheduleTime": T2},
        ),
        ("Service", addresses("2", "1"), addresses("2"), addresses("1", "2")),
        ("Ingress", addresses("2"), addresses("1"), addresses("1", "2")),
        (
            *("Pod", {"phase": "Running", "containerStatuses": [{"name": "app", "ready": True}]}, {}),
            {"phase": "Pending", "containerStatuses": [state(True)]},
        ),
        ("PersistentVolumeClaim", {"phase": "Pending"}, {"phase": "Lost"}, {"phase": "Lost"}),
        ("PersistentVolumeClaim", {"phase": "Bound"}, {"phase": "Pending"}, {"phase": "Pending"}),
        ("PersistentVolume", {"phase": "Released"}, {"phase": "Bound"}, {"phase": "Bound"}),
        (
            *("PodDisruptionBudget", {"expectedPods": 1, "disruptedPods": {"p": T1}}, {"expectedPods": 1}),
            {"expectedPods": 2, "disruptedPods": {"a/p": T1}},
        ),
        ("Gadget", {"replicas": 1}, {}, {}),
    ],
)
def test_statuses_fold_into_the_templates(kind, a, b, total):
    assert template_status(of(kind), {"a": a, "b": b}) == total
    assert template_status(of(kind, total), {"a": a, "b": b}) == total


@pytest.mark.parametrize(("lag", "observed"), [({}, 3), ({"generation": 6}, 1), ({"resourceTemplateGeneration": 2}, 1)])
def test_the_observed_generation_waits_for_every_copy(lag, observed):
    done = {"generation": 5, "observedGeneration": 5, "resourceTemplateGeneration": 3}
    status = template_status(of("StatefulSet", {"observedGeneration": 1}), {"a": done, "b": done | lag})
    assert status["observedGeneration"] == observed


def test_a_job_ends_once_and_stays_ended():
    done = {"succeeded": 1, "startTime": T1, "completionTime": T2, **true("Complete")}
    complete = template_status(of("Job"), {"a": done, "b": done | {"completionTime": T3}})
    assert [c["type"] for c in complete["conditions"]] == ["SuccessCriteriaMet", "Complete"]
    assert (complete["succeeded"], complete["completionTime"]) == (2, T3)
    assert template_status(of("Job", complete), {}) == complete
    failed = template_status(of("Job"), {"a": {"active": 2, "startTime": T1}, "b": true("Failed")})
    assert (failed["conditions"][1]["message"], failed.get("active")) == ("The Job failed in b", None)


def test_ready_is_written_at_once_and_then_flips_only_when_the_change_lasts():
    cluster, shown = of("Cluster"), []
    for second, ready in ((0, True), (10, False), (20, True), (30, False), (50, False), (60, False), (70, True)):
        cluster["status"] = after_probe(cluster, Probe(ready, "Why", ""), NOW + timedelta(seconds=second), 30)
        shown.append(find_condition(cluster, "Ready")["status"])
    assert shown == ["True"] * 5 + ["False"] * 2


@pytest.mark.parametrize(("ready", "key"), [("True", None), ("False", "not-ready"), ("Unknown", "unreachable")])
def test_the_taint_follows_the_ready_condition(ready, key):
    evicting = {"key": marks.NOT_READY_TAINT, "effect": "NoExecute"}
    cluster = of("Cluster", {"conditions": [{"type": "Ready", "status": ready}]})
    cluster["spec"] = {"taints": [evicting, {"key": marks.UNREACHABLE_TAINT, "effect": "NoSchedule"}]}
    kept, *rest = condition_taints(cluster, NOW)
    assert kept == evicting | {"timeAdded": "2026-01-01T00:00:00Z"}
    assert [taint["key"] for taint in rest] == ([f"cluster.karmada.io/{key}"] if key else [])


def test_the_summary_counts_running_and_waiting_pods_apart():
    def pod(node, phase):
        spec = {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": "250m"}}}]}
        return Object(spec=spec, status={"phase": phase})

    room = {"allocatable": {"cpu": "2", "memory": "1Gi", "pods": "500"}}
    nodes = [Object(status=room | true("Ready")), Object(status=room)]
    assert summarise(nodes, [pod("n", "Running"), pod("n", "Pending"), pod("n", "Failed"), pod(None, "Pending")]) == {
        "nodeSummary": {"totalNum": 2, "readyNum": 1},
        "resourceSummary": {
            "allocatable": {"cpu": "4", "memory": "2Gi", "pods": "1000"},
            "allocated": {"cpu": "500m", "pods": "2"},
            "allocating": {"cpu": "250m", "pods": "1"},
        },
    }
