"""From a policy and a template to the members' copies, and back for their status."""

import json

import pytest

from tests.tasks.fleet.driver import unique
from tests.tasks.fleet.shapes import (
    DYNAMIC,
    config_map,
    deployment,
    divided,
    manifest,
    on,
    override,
    pod_template,
    policy,
    selecting,
)
from towline import ApiError, condition_is_true, dig, find_condition
from towline.tasks.fleet import marks
from towline.tasks.fleet.names import Ref
from towline.testing import stays, wait_until

BOTH = ("member1", "member2")


def image(copy):
    return copy["spec"]["template"]["spec"]["containers"][0]["image"]


def scheduled(reason):
    return lambda binding: dig(find_condition(binding, "Scheduled"), "reason") == reason


def test_a_weighted_deployment_is_divided_overridden_summed_up_and_deleted(fleet, ns):
    web = deployment("web", ns, 3)
    mirror = [{"component": "Registry", "operator": "replace", "value": "mirror.example"}]
    fleet.apply(
        web,
        policy("web", ns, [selecting(web)], divided({"member1": 2, "member2": 1})),
        tweak := override("mirror", ns, [selecting(web)], "member2", imageOverrider=mirror),
    )
    fleet.replicas(web, {"member1": 2, "member2": 1})
    fleet.copy(web, "member2", lambda c: image(c) == "mirror.example/app:1")
    assert image(fleet.get(web, "member1")) == "registry.example/app:1"

    def rolled_out(count):
        return lambda t: (t["status"]["readyReplicas"], t["status"]["observedGeneration"]) == (count, t.generation)

    template = fleet.wait(lambda: fleet.get(web), rolled_out(3))
    assert template.annotations[marks.POLICY.name] == "web"
    binding = fleet.bound(web, lambda b: [i["health"] for i in b["status"]["aggregatedStatus"]] == ["Healthy"] * 2)
    for reason in ("ScheduleBindingSucceed", "SyncWorkSucceed", "AggregateStatusSucceed"):
        fleet.event(binding, reason)
        fleet.event(web, reason)
    fleet.event(web, "ScheduleBindingSucceed", "member1:2, member2:1")
    fleet.event(web, "ApplyPolicySucceed", f"PropagationPolicy {ns}/web")
    fleet.event(web, "ApplyOverridePolicySucceed", f"OverridePolicy {ns}/mirror for cluster member2")
    fleet.event(web, "SyncSucceed", "member1")

    explained = fleet.stack.towline("explain", "deployment", f"{ns}/web").stdout
    assert all(
        part in explained for part in (f"PropagationPolicy {ns}/web", "member1: 2 replicas", "Healthy", "mirror")
    )

    fleet.delete(tweak)
    fleet.copy(web, "member2", lambda c: image(c) == "registry.example/app:1")
    fleet.patch(web, {"spec": {"replicas": 1}})
    fleet.replicas(web, {"member1": 1})
    fleet.wait(lambda: fleet.get(web), rolled_out(1))
    fleet.delete(web)
    fleet.gone(binding)
    fleet.gone(web, "member1")


def test_each_object_is_written_about_once(fleet, ns):
    settings = fleet.apply(config_map("settings", ns))
    for member in BOTH:
        fleet.copy(manifest("v1", "Namespace", ns), member)
    before = len(fleet.stack.user.writes())
    fleet.apply(policy("all", ns, [selecting(settings)], on(*BOTH)))
    fleet.applied(settings)
    names = ("settings", "settings-configmap", Ref.of(settings).work_name)
    writes = [w for w in fleet.stack.user.writes()[before:] if w.name in names and w.resource != "events"]
    assert 5 <= len(writes) <= 9, writes


def test_a_cluster_policy_propagates_cluster_scoped_objects(fleet):
    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", unique("Shop:Reader"), rules=[])
    gold = {"clusterAffinity": {"labelSelector": {"matchLabels": {"tier": "gold"}}}}
    wide = fleet.apply(policy(unique("roles"), None, [selecting(role)], gold), role)
    binding = fleet.applied(role)
    assert (binding.kind, binding["spec"]["clusters"]) == ("ClusterResourceBinding", [{"name": "member1"}])
    assert marks.CLUSTER_POLICY.id in fleet.get(role).labels
    fleet.delete(role)
    fleet.delete(wide)
    fleet.gone(role, "member1")
    fleet.gone(wide)


def test_a_kind_that_is_installed_later_is_noticed_and_only_needed_kinds_are_watched(fleet, ns):
    group = f"{unique('g')}.example"
    gadget = manifest(f"{group}/v1", "Gadget", "g", ns, spec={"size": 1})
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names = {"kind": "Gadget", "plural": "gadgets"}
    versions = [
        {"name": version, "served": True, "storage": version == "v1", "schema": schema} for version in ("v1", "v2")
    ]
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": versions}
    crd = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"gadgets.{group}", spec=spec)

    def watched():
        return {
            store.decode()
            for store in fleet.stack.broker.client().hvals("tl:stores")
            if b"hub " + group.encode() in store
        }

    never = fleet.apply(policy("never", ns, [{"apiVersion": "absent.example/v1", "kind": "Absent"}]))
    gadgets = fleet.apply(policy("gadgets", ns, [selecting(gadget)], on("member1")))
    other_version = fleet.apply(policy("v2", ns, [selecting(gadget, name="other", apiVersion=f"{group}/v2")]))
    fleet.wait(lambda: fleet.get(never), lambda p: p.finalizers)
    fleet.delete(never)
    fleet.gone(never)

    fleet.apply(crd, policy(group, None, [selecting(crd)], on("member1")))
    wait_until(lambda: fleet.apply(gadget), ignore=(ApiError,))
    fleet.applied(gadget)
    wait_until(lambda: len(watched()) == 2)
    fleet.patch(gadget, {"status": {"mood": "fine"}}, "member1")
    fleet.bound(gadget, lambda b: b["status"]["aggregatedStatus"][0]["status"] == {"mood": "fine"})
    claimed = fleet.get(gadget)
    fleet.run("Propagate", f"Gadget.v2.{group}/{ns}/g")
    assert fleet.get(gadget) == claimed
    fleet.delete(gadgets)
    fleet.delete(other_version)
    wait_until(lambda: not watched())


def test_a_failure_to_schedule_is_shown_and_takes_no_replica_away(fleet, ns):
    web = deployment("web", ns, 1)
    fleet.apply(web, rules := policy("web", ns, [selecting(web)], on("member1", replicaScheduling=DYNAMIC)))
    fleet.replicas(web, {"member1": 1})
    fleet.patch(web, {"spec": {"replicas": 100_000}})
    binding = fleet.bound(web, scheduled("Unschedulable"))
    for subject in (web, binding):
        fleet.event(subject, "ScheduleBindingFailed", "99999 more replicas are needed")
    assert fleet.get(web, "member1")["spec"]["replicas"] == 1

    fleet.patch(web, {"spec": {"replicas": 1}})
    fleet.bound(web, scheduled("Success"))
    fleet.patch(rules, {"spec": {"placement": on("misspelt")}})
    nowhere = fleet.bound(web, scheduled("NoClusterFit"))
    assert "does not match the cluster affinity" in find_condition(nowhere, "Scheduled")["message"]
    fleet.replicas(web, {})


def test_affinity_terms_fall_back_and_a_fresh_run_returns(fleet, ns):
    settings, label = config_map("settings", ns), unique("primary")
    terms = [
        {"affinityName": "primary", "labelSelector": {"matchLabels": {label: "yes"}}},
        {"affinityName": "backup", "clusterNames": ["member2"]},
    ]
    fleet.apply(settings, policy("p", ns, [selecting(settings)], {"clusterAffinities": terms}))
    binding = fleet.applied(settings)
    assert binding["status"]["schedulerObservingAffinityName"] == "backup"
    fleet.event(binding, "ScheduleBindingFailed", "affinity primary")
    fleet.patch(manifest("cluster.karmada.io/v1alpha1", "Cluster", "member1"), {"metadata": {"labels": {label: "yes"}}})
    fleet.patch(binding, {"spec": {"rescheduleTriggeredAt": "2100-01-01T00:00:00Z"}})
    fleet.copy(settings, "member1")
    fleet.gone(settings, "member2")
    assert fleet.applied(settings)["status"]["lastScheduledTime"] == "2100-01-01T00:00:00Z"


def test_an_override_that_cannot_apply_leaves_the_running_copy_as_it_was(fleet, ns):
    settings = config_map("settings", ns)
    fleet.apply(settings, policy("p", ns, [selecting(settings)], on(*BOTH)))
    binding, before = fleet.applied(settings), fleet.get(settings, "member2")
    patch = [{"path": "/data/absent", "operator": "replace", "value": "x"}]
    broken = fleet.apply(override("broken", ns, [], "member2", plaintext=patch))
    message = fleet.event(settings, "ApplyOverridePolicyFailed").message
    assert all(part in message for part in (f"OverridePolicy {ns}/broken", "member2", "/data/absent"))
    fleet.event(binding, "SyncWorkFailed")
    fleet.event(settings, "SyncWorkFailed")
    fleet.patch(settings, {"data": {"colour": "red"}})
    fleet.copy(settings, "member1", lambda c: c["data"]["colour"] == "red")
    assert fleet.get(settings, "member2") == before
    fleet.delete(broken)
    fleet.copy(settings, "member2", lambda c: c["data"]["colour"] == "red")


def test_a_policy_waits_for_the_overrides_that_it_depends_on(fleet, ns):
    settings = config_map("settings", ns)
    fleet.apply(settings, policy("p", ns, [selecting(settings)], on("member1"), dependentOverrides=["colour"]))
    stays(lambda: fleet.binding(settings) is None, seconds=0.5)
    fleet.apply(override("colour", ns, [], plaintext=[{"path": "/data/colour", "operator": "replace", "value": "red"}]))
    assert fleet.copy(settings, "member1")["data"] == {"colour": "red"}


def test_a_members_own_object_is_adopted_only_under_overwrite(fleet, ns):
    fleet.copy(manifest("v1", "Namespace", ns), "member1")
    theirs = fleet.members["member1"].create(config_map("settings", ns, {"owner": "member"}))
    settings = config_map("settings", ns)
    fleet.apply(settings, rules := policy("p", ns, [selecting(settings)], on("member1")))
    fleet.event(settings, "SyncFailed", "is not a copy")
    refused = fleet.bound(settings, lambda b: "not a copy" in b["status"]["aggregatedStatus"][0]["appliedMessage"])
    assert not condition_is_true(refused, "FullyApplied")
    fleet.patch(rules, {"spec": {"conflictResolution": "Overwrite"}})
    assert fleet.copy(settings, "member1", lambda c: c["data"] == settings["data"]).uid == theirs.uid
    fleet.applied(settings)


def test_a_preserved_copy_outlives_its_template(fleet, ns):
    settings = config_map("settings", ns)
    fleet.apply(settings, policy("p", ns, [selecting(settings)], on("member1"), preserveResourcesOnDeletion=True))
    fleet.applied(settings)
    fleet.delete(settings)
    assert fleet.copy(settings, "member1", lambda c: not c.labels).annotations == {}


def test_a_suspended_cluster_keeps_its_copy_through_a_scale_down_until_the_resume(fleet, ns):
    web = deployment("web", ns, 3)
    fleet.apply(web, rules := policy("web", ns, [selecting(web)], divided({"member1": 2, "member2": 1})))
    fleet.replicas(web, {"member1": 2, "member2": 1})
    fleet.patch(rules, {"spec": {"suspension": {"dispatchingOnClusters": {"clusterNames": ["member2"]}}}})
    fleet.wait(lambda: fleet.work(web, "member2"), lambda w: w["spec"]["suspendDispatching"])
    fleet.patch(web, {"spec": {"replicas": 1, "minReadySeconds": 1}})
    fleet.copy(web, "member1", lambda c: c["spec"]["minReadySeconds"] == 1)
    assert fleet.binding(web)["spec"]["clusters"] == [{"name": "member1", "replicas": 1}]
    assert not fleet.work(web, "member2").deleting
    assert "minReadySeconds" not in fleet.get(web, "member2")["spec"]
    fleet.patch(rules, {"spec": {"suspension": None}})
    fleet.replicas(web, {"member1": 1})


def job(ns, **spec):
    # No controller takes a Job that names another manager, so its status is the fleet's and the test's to write.
    template = pod_template("sum", restartPolicy="Never")
    return manifest(
        "batch/v1", "Job", "sum", ns, spec={"template": template, "managedBy": "tests.example/none", **spec}
    )


def test_a_divided_job_that_loses_a_cluster_keeps_its_completions(fleet, ns):
    total = job(ns, parallelism=2, completions=6)
    fleet.apply(total, rules := policy("p", ns, [selecting(total)], divided({"member1": 1, "member2": 1})))
    fleet.applied(total)
    fleet.patch(rules, {"spec": {"placement": divided({"member1": 1})}})
    assert fleet.copy(total, "member1", lambda c: c["spec"]["parallelism"] == 2)["spec"]["completions"] == 3
    fleet.gone(total, "member2")
    fleet.wait(
        lambda: fleet.work(total, "member1"),
        lambda w: (
            condition_is_true(w, "Applied") and find_condition(w, "Applied")["observedGeneration"] == w.generation
        ),
    )


def finished(*types, **fields):
    return {"startTime": "2026-01-01T00:00:00Z", "conditions": [{"type": t, "status": "True"} for t in types], **fields}


DONE = finished("SuccessCriteriaMet", "Complete", succeeded=1, completionTime="2026-01-01T00:01:00Z")


@pytest.mark.parametrize(("second", "end"), [(DONE, "Complete"), (finished("FailureTarget", "Failed"), "Failed")])
def test_the_hub_accepts_a_jobs_summed_end(fleet, ns, second, end):
    total = job(ns)
    fleet.apply(total, policy("p", ns, [selecting(total)], on(*BOTH)))
    for member, status in zip(BOTH, (DONE, second), strict=True):
        fleet.patch(fleet.copy(total, member), {"status": status}, member, "status")
    fleet.wait(lambda: fleet.get(total), lambda t: condition_is_true(t, end))


def test_other_kinds_are_applied_without_drift_and_their_status_is_accepted(fleet, ns):
    pods = {"selector": {"matchLabels": {"app": "set"}}, "template": pod_template("set")}
    ports = [{"port": 80}]
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    backend = {"defaultBackend": {"service": {"name": "front", "port": {"number": 80}}}}
    templates = [
        daemons := manifest("apps/v1", "DaemonSet", "agent", ns, spec=pods),
        front := manifest("v1", "Service", "front", ns, spec={"type": "LoadBalancer", "ports": ports}),
        door := manifest("networking.k8s.io/v1", "Ingress", "door", ns, spec=backend),
        manifest("v1", "Service", "back", ns, spec={"ports": ports}),
        manifest("v1", "ServiceAccount", "runner", ns),
        manifest("v1", "PersistentVolumeClaim", "data", ns, spec=claim),
    ]
    fleet.apply(*templates, policy("p", ns, [selecting(each) for each in templates], on(*BOTH)))
    for template in (front, door):
        for number, member in enumerate(BOTH):
            status = {"loadBalancer": {"ingress": [{"ip": f"192.0.2.{number + 1}"}]}}
            fleet.patch(fleet.copy(template, member), {"status": status}, member, "status")
        fleet.wait(lambda t=template: fleet.get(t), lambda t: len(t["status"]["loadBalancer"]["ingress"]) == 2)
    fleet.wait(lambda: fleet.get(daemons), lambda t: t["status"]["numberReady"] == 2)
    for template in templates:
        fleet.applied(template)
        fleet.patch(template, {"metadata": {"labels": {"edited": "yes"}}})
        fleet.copy(template, "member2", lambda c: "edited" in c.labels)


def test_an_eviction_task_spares_the_old_copy_and_hides_stale_health(fleet, ns):
    web = deployment("web", ns, 2)
    fleet.apply(web, policy("web", ns, [selecting(web)], divided({"member1": 1, "member2": 1})))
    binding = fleet.applied(web)
    task = {"fromCluster": "member1", "reason": "ByHand", "producer": "tests", "suppressDeletion": True}
    fleet.patch(binding, {"spec": {"clusters": binding["spec"]["clusters"][1:], "gracefulEvictionTasks": [task]}})
    fleet.replicas(web, {"member1": 1, "member2": 2})

    def healthy_means_ready(b):
        item = b["status"]["aggregatedStatus"][1]
        if b["status"]["schedulerObservedGeneration"] == b.generation and item["health"] == "Healthy":
            return item

    assert healthy_means_ready(fleet.bound(web, healthy_means_ready))["status"]["readyReplicas"] == 2
    fleet.patch(binding, {"spec": {"gracefulEvictionTasks": None}})
    fleet.replicas(web, {"member2": 2})


def test_each_step_can_be_run_alone(fleet, ns):
    settings = config_map("settings", ns)
    fleet.apply(settings, policy("p", ns, [selecting(settings)], on("member1")))
    placement = fleet.applied(settings).annotations[marks.APPLIED_PLACEMENT]
    assert json.loads(placement) == on("member1")
    for task in ("ApplyPolicy", "ScheduleBinding", "SyncBinding", "AggregateStatus"):
        assert fleet.run(task, Ref.of(settings).key).returncode == 0
    refused = fleet.run("ScheduleBinding", f"{ns}/settings")
    assert refused.returncode != 0
    assert "Deployment.v1.apps/default/nginx" in refused.stdout + refused.stderr
