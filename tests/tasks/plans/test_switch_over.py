"""Taking over from system-upgrade-controller in the middle of its rollout."""

from hashlib import sha224

from tests.tasks.plans import samples
from towline import Job, Pod, dig
from towline.tasks.plans.api import Plan


def test_finished_nodes_are_left_and_the_running_job_is_adopted(hub, plan, nodes, channel, workers_stopped):
    done, running, waiting = nodes
    hash = sha224(b"v1.30.2-k3s1system-upgrade").hexdigest()
    channel.offer("v1.30.2+k3s1")
    with workers_stopped():
        plan.hold().create(nodes, version=None, channel=channel.url, cordon=True)
        hub.patch(plan.node(done), {"metadata": {"labels": {plan.label: hash}}}, guard=False)
        conditions = [
            {"type": type, "status": status, "reason": reason, "lastUpdateTime": "2026-01-01T00:00:00Z"}
            for type, status, reason in [("LatestResolved", "True", "Channel"), ("Complete", "False", "SyncJob")]
        ]
        status = {"latestVersion": "v1.30.2-k3s1", "latestHash": hash, "conditions": conditions}
        hub.update_status(plan.object, status | {"applying": [plan.node(running).labels["kubernetes.io/hostname"]]})
        pinned = Plan.parse(plan.object)
        pinned = pinned.but(spec=pinned.spec.but(version="v1.30.2+k3s1"))
        theirs = samples.job(pinned, plan.node(running), job_image_pull_policy="Always", job_backoff_limit=99)
        theirs.annotations["objectset.rio.cattle.io/id"] = "system-upgrade-controller"
        theirs = hub.create(theirs)
        plan.wait_started()
        assert plan.is_cordoned(running)

    plan.wait_for("SyncJob", running)
    adopted = hub.get(Job, theirs.key)
    assert (adopted.uid, adopted.generation) == (theirs.uid, theirs.generation)
    plan.release()
    plan.wait_for("Complete")
    assert plan.started() == [running, waiting]
    assert all(plan.node(node).labels[plan.label] == hash and not plan.is_cordoned(node) for node in nodes)
    assert done not in [dig(pod, "spec", "nodeName") for pod in hub.search(Pod, plan.namespace, labels=plan.label)]


def test_a_digest_of_all_annotations_includes_kubectls_own(hub, plan, nodes):
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    annotations["upgrade.cattle.io/digest"] = "metadata.annotations"
    manifest = plan.manifest(nodes, suspend=True, serviceAccountName=None)
    manifest["metadata"]["annotations"] = annotations
    hub.create(manifest)
    plan.wait_for("Suspended")
    rendered = " ".join(f"{key}:{value}" for key, value in annotations.items())
    assert plan.status["latestHash"] == sha224(f"v1map[{rendered}]".encode()).hexdigest()
