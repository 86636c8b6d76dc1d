"""With default settings the hub may be an ordinary cluster, whose own controllers run the templates too."""

import pytest

from tests.tasks.fleet.driver import QUICK, Fleet, unique
from tests.tasks.fleet.shapes import deployment, manifest, on, pod_template, policy, selecting
from towline import Namespace, condition_is_true
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import ResourceBinding
from towline.testing import Stack


@pytest.fixture(scope="module")
def shared(lab, fleet_clusters):
    hub = lab.add_cluster(nodes=1, families=["fleet"])
    with Stack(lab, families=["fleet"], cluster=hub, env=QUICK | {"TOWLINE_FLEET_HUB": ""}, install=False) as stack:
        running = Fleet(hub, stack)
        running.register("member", fleet_clusters[2])
        running.ready("member")
        yield running
    lab.remove_cluster(hub)


def test_the_hubs_own_objects_values_and_status_stay_on_the_hub(shared):
    ns, unrelated = shared.namespace(), shared.namespace()
    web = deployment("web", ns, 1)
    pod = manifest("v1", "Pod", "solo", ns, spec=pod_template("solo", serviceAccountName="default")["spec"])
    shared.wait(lambda: shared.get(manifest("v1", "ServiceAccount", "default", ns)))
    shared.apply(web, pod)
    for running, ready in ((pod, "Ready"), (web, "Available")):
        shared.wait(lambda r=running: shared.get(r), lambda obj, ready=ready: condition_is_true(obj, ready))
    kinds = [
        ("apps/v1", "Deployment"),
        ("apps/v1", "ReplicaSet"),
        ("v1", "Pod"),
        ("v1", "ConfigMap"),
        ("v1", "ServiceAccount"),
    ]
    shared.apply(policy("everything", ns, [{"apiVersion": api, "kind": kind} for api, kind in kinds], on("member")))

    for template in (web, pod):
        shared.bound(template, lambda b: b["status"]["aggregatedStatus"][0]["health"] == "Healthy")
    assert [b.name for b in shared.hub.list(ResourceBinding.KIND, ns)] == ["solo-pod", "web-deployment"]
    sent = shared.work(pod, "member")["spec"]["workload"]["manifests"][0]["spec"]
    assert "nodeName" not in sent
    assert "kube-api-access" not in str(sent)
    shared.patch(pod, {"metadata": {"labels": {"edited": "yes"}}})
    shared.copy(pod, "member", lambda c: "edited" in c.labels)
    assert not [w for w in shared.stack.user.writes() if w.resource in ("deployments/status", "pods/status")]
    assert marks.MANAGED not in shared.get(Namespace(ns), "member").labels
    assert shared.get(Namespace(unrelated), "member") is None


def test_a_members_namespace_is_never_deleted_even_if_a_policy_sent_it(shared):
    space = Namespace(unique("sent"))
    shared.apply(space, policy(space.name, None, [selecting(space)], on("member")))
    shared.applied(space)
    shared.delete(space)
    assert not shared.copy(space, "member", lambda c: marks.MANAGED not in c.labels).deleting
