"""An eviction from start to end: the binding that starts one, and the verdict on one that is open. Pure."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from towline import Json, Object, dig, find_condition, parse_time, timestamp
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import BindingSpec
from towline.tasks.fleet.api.binding import EvictionTask
from towline.tasks.fleet.api.placement import DEFAULT_GRACE_SECONDS, purge_mode
from towline.tasks.fleet.bindings.desired import with_spec
from towline.tasks.fleet.failover.sight import in_sight
from towline.tasks.fleet.policies.choice import is_claimed, with_marks
from towline.tasks.fleet.scheduling.members import Member

BY_TAINT = "TaintUntolerated"
BY_HEALTH = "ApplicationFailure"


def can_move(binding: Object) -> bool:
    """An eviction from a binding that nothing schedules would never be made good."""
    followed = is_claimed(binding) or marks.MANAGED_BY in binding.labels
    return followed and not (binding.deleting or dig(binding, "spec", "suspension", "scheduling"))


def health_by_cluster(binding: Object) -> dict[str, str]:
    items = dig(binding, "status", "aggregatedStatus", default=())
    return {item["clusterName"]: item.get("health", "Unknown") for item in items}


def evicted(binding: Object, clusters: Collection[str], task: Json, moment: datetime) -> Object:
    """The binding without these clusters, and with a task like `task` for each."""
    assigned = binding["spec"].get("clusters") or []
    tasks = {each["fromCluster"]: each for each in binding["spec"].get("gracefulEvictionTasks") or ()}
    for target in assigned:
        if target["name"] in clusters:
            share = {"replicas": target["replicas"]} if "replicas" in target else {}
            stamped = {"fromCluster": target["name"], "creationTimestamp": timestamp(moment), **share, **task}
            tasks.setdefault(target["name"], stamped)
    staying = [target for target in assigned if target["name"] not in clusters]
    return with_spec(binding, clusters=staying, gracefulEvictionTasks=list(tasks.values()))


class Verdict(NamedTuple):
    action: Literal["wait", "finish", "cancel"]
    why: str
    after: float | None = None
    """Seconds until time alone can change it."""


def review(
    task: EvictionTask,
    binding: Object,
    spec: BindingSpec,
    members: Mapping[str, Member],
    moment: datetime,
    *,
    cleared: bool,
) -> Verdict:
    """`cleared` says that whatever caused the eviction is over."""
    source = members.get(task.from_cluster)
    if source is None or source.terminating:
        return Verdict("finish", "the cluster has left the fleet")
    if task.suppress_deletion is not None:
        if task.suppress_deletion:
            return Verdict("wait", "its copy is kept until suppressDeletion is set to false")
        return Verdict("finish", "suppressDeletion was set to false")

    health, scheduled = health_by_cluster(binding), find_condition(binding, "Scheduled") or {}
    observed = dig(binding, "status", "schedulerObservedGeneration") == binding.generation
    placed = observed and scheduled.get("status") == "True"
    replaced = placed and any(in_sight(members[name]) for name in spec.assigned if name in members)
    if placed and not spec.clusters and not spec.replicas:
        return Verdict("finish", "the workload is scaled to zero")
    if replaced and all(health.get(name) == "Healthy" for name in spec.assigned):
        return Verdict("finish", f"it is healthy in {', '.join(spec.assigned)}")

    grace = DEFAULT_GRACE_SECONDS if task.grace_period_seconds is None else task.grace_period_seconds
    began = parse_time(task.creation_timestamp) if task.creation_timestamp else moment
    stranded = scheduled.get("status") == "False" or not spec.clusters
    if purge_mode(task.purge_mode) == "Directly":
        # There is no copy to protect; the task only keeps the scheduler away from the cluster.
        left = grace - (moment - began).total_seconds()
        if left <= 0 or (stranded and cleared):
            return Verdict("finish", "the cluster may be used again")
        return Verdict("wait", "no replacement is healthy yet", left)
    if stranded and cleared:
        return Verdict("cancel", "no other cluster fits, and the cause is gone")
    if not replaced:
        return Verdict("wait", "no other cluster fits, so its copy stays" if stranded else "no replacement is in sight")

    # A replacement that was found late gets the whole period too.
    began = max(began, parse_time(scheduled.get("lastTransitionTime") or timestamp(began)))
    if (left := grace - (moment - began).total_seconds()) > 0:
        return Verdict("wait", "no replacement is healthy yet", left)
    if health.get(task.from_cluster) == "Healthy":
        if cleared:
            return Verdict("cancel", "no replacement became healthy, and the cause is gone")
        if task.grace_period_seconds is None:
            return Verdict("wait", "its copy is healthy and the replacement is not, so it stays")
    return Verdict("finish", f"the grace period of {grace} s is over")


def concluded(binding: Object, verdicts: Sequence[Verdict], moment: datetime) -> Object:
    """The binding after one verdict for each of its tasks. A cancelled task gives its cluster its replicas back."""
    clusters = {target["name"]: target for target in binding["spec"].get("clusters") or ()}
    tasks, annotations = [], dict(binding.annotations)
    for task, verdict in zip(binding["spec"]["gracefulEvictionTasks"], verdicts, strict=True):
        if verdict.action == "wait":
            tasks.append({"creationTimestamp": timestamp(moment)} | task)
        elif verdict.action == "cancel":
            share = {"replicas": task["replicas"]} if "replicas" in task else {}
            clusters = dict(sorted(({task["fromCluster"]: {"name": task["fromCluster"], **share}} | clusters).items()))
            # The placement may have changed meanwhile, so the scheduler must not take the binding as settled.
            annotations.pop(marks.APPLIED_PLACEMENT, None)
    marked = with_marks(binding, annotations=annotations)
    return with_spec(marked, clusters=list(clusters.values()), gracefulEvictionTasks=tasks)
