"""Plans, nodes and Jobs for the tests of pure decisions."""

from datetime import UTC, datetime

from towline import Node, Object, timestamp
from towline.tasks.plans.api import Plan
from towline.tasks.plans.job import render
from towline.tasks.plans.settings import PlanSettings
from towline.tasks.plans.target import hashed_secrets, resolve

NOW = datetime(2027, 1, 2, 12, 0, tzinfo=UTC)
DEFAULTS = PlanSettings.model_construct()


def plan(name="os", /, *, metadata=None, status=None, **spec):
    spec = {"upgrade": {"image": "example/upgrade"}, "version": "v2", "concurrency": 1, "nodeSelector": {}} | spec
    metadata = {"namespace": "system-upgrade", "uid": "plan-uid", "generation": 1} | (metadata or {})
    spec = {key: value for key, value in spec.items() if value is not None}
    return Plan.parse(Plan.KIND(name, metadata=metadata, spec=spec, status=status or {}))


def node(name="n1", labels=None, *, ready=True, kubelet="v1.30.0", **fields):
    return Node(
        name,
        metadata={"uid": f"uid-{name}", "labels": {"kubernetes.io/hostname": name} | (labels or {})},
        status={"conditions": [{"type": "Ready", "status": str(ready)}], "nodeInfo": {"kubeletVersion": kubelet}},
        **fields,
    )


def secret(name, data=None, type="Opaque", **fields):
    return Object(metadata={"name": name}, type=type, **({} if data is None else {"data": data}), **fields)


def target(plan, secrets=(), plans=(), nodes=()):
    known = {each.name: each for each in secrets}
    wanted = {name: known.get(name) for name in hashed_secrets(plan)}
    return resolve(plan, wanted, {each.name: each.raw for each in plans}, nodes)


def job(plan, on=None, secrets=(), has_twin=False, **settings):
    found = target(plan, secrets)
    assert found.usable, found
    return render(plan, found, on or node(), DEFAULTS.model_copy(update=settings), has_twin=has_twin)


def stored(manifest, uid="job-uid", at=NOW):
    made = manifest.clone()
    made["metadata"] |= {"uid": uid, "creationTimestamp": timestamp(at)}
    return made


def end(job, type="Complete", reason="", at=NOW):
    job["status"] = {"conditions": [{"type": type, "status": "True", "reason": reason}]}
    job["status"]["conditions"][0]["lastTransitionTime"] = timestamp(at)
    return job
