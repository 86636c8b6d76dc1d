"""Reads all that a Plan's next step depends on. It writes nothing, so the commands use it too."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from towline import Client, Job, Node, Object, Pod, Secret, condition_is_true, dig, join_key, now
from towline.tasks.plans import names
from towline.tasks.plans.api import Plan
from towline.tasks.plans.hashing import digest_entries
from towline.tasks.plans.settings import PlanSettings, plan_settings
from towline.tasks.plans.stalls import is_drain, left_to_drain, stage
from towline.tasks.plans.target import Target, hashed_secrets, resolve


@dataclass(frozen=True)
class Snapshot:
    plan: Plan
    target: Target
    nodes: Sequence[Object]
    """All of the cluster's."""
    jobs: Sequence[Object]
    plans: Mapping[str, Object]
    """All in its namespace, by name."""
    now: datetime
    settings: PlanSettings
    stalls: Mapping[str, str] = field(default_factory=dict)
    """For each Job that has a pod, by UID: what keeps that from its work, if anything."""
    draining: bool = False


def take(client: Client, plan: Plan, read_secret: Callable[[str], Object | None] | None = None) -> Snapshot:
    def secret(name: str) -> Object | None:
        if "/" in name or not name.strip("."):
            return None
        key = join_key(plan.namespace, name)
        return read_secret(key) if read_secret else client.get(Secret, key)

    secrets = {name: secret(name) for name in hashed_secrets(plan)}
    plans = plans_in(client, plan.namespace)
    jobs, nodes = jobs_of(client, plan.raw), client.list(Node)
    target = resolve(_as_hashed(client, plan), secrets, plans, nodes)
    stalls, draining = {}, False
    for uid, pod in _latest_pods(client, plan, jobs).items():
        stalls[uid] = stage(pod)
        if plan.spec.drain and is_drain(stalls[uid]):
            stalls[uid] += left_to_drain(client, pod["spec"]["nodeName"], plan.spec.drain)
            draining = True
    return Snapshot(plan, target, nodes, jobs, plans, now(), plan_settings(), stalls, draining)


def plans_in(client: Client, namespace: str) -> dict[str, Object]:
    return {plan.name: plan for plan in client.list(Plan.KIND, namespace)}


def jobs_of(client: Client, plan: Object) -> list[Object]:
    return client.list(Job, plan.namespace, labels=_labels(plan)) if len(plan.name) < 64 else []


def _labels(plan: Object) -> dict[str, str]:
    return {names.CONTROLLER: plan_settings().controller_name, names.PLAN: plan.name}


def _latest_pods(client: Client, plan: Plan, jobs: Sequence[Object]) -> dict[str, Object]:
    """By their Job's UID, for the Jobs whose outcome is not on record yet."""
    running = {slot.job for slot in plan.status.nodes if slot.phase == "Running"}
    followed = {job.uid: job for job in jobs if job.name in running}
    # A failure's cause is recorded once, so it must not be read from a cache that is behind.
    live = any(condition_is_true(job, "Failed") for job in followed.values())
    pods = client.list(Pod, plan.namespace, labels=_labels(plan.raw), live=live) if followed else []
    pods.sort(key=lambda pod: pod["metadata"]["creationTimestamp"])
    latest = {dig(pod, "metadata", "ownerReferences", 0, "uid"): pod for pod in pods if not pod.deleting}
    return {uid: pod for uid, pod in latest.items() if uid in followed}


def _as_hashed(client: Client, plan: Plan) -> Plan:
    """Objects are read without kubectl's last-applied annotation, which a digest of all annotations includes."""
    if "metadata.annotations" not in digest_entries(plan) or not plan.raw.resource_version:
        return plan
    whole = client.request("GET", Plan.KIND.path(plan.namespace, plan.name))
    return Plan.parse(plan.raw | {"metadata": plan.metadata | {"annotations": whole["metadata"].get("annotations")}})
