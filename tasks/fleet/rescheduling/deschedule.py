"""DescheduleBinding: takes back the replicas for which a member's own scheduler finds no node."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from towline import (
    Client,
    Context,
    Deployment,
    Failure,
    LabelSelector,
    Object,
    Pod,
    ReplicaSet,
    Secret,
    Wait,
    actor,
    dig,
    find_condition,
    now,
    parse_time,
    settings,
)
from towline.tasks.fleet.api import BindingSpec, Cluster
from towline.tasks.fleet.api.placement import Placement
from towline.tasks.fleet.bindings.desired import with_decision, with_spec
from towline.tasks.fleet.bindings.groups import BindingGroup, binding_of
from towline.tasks.fleet.bindings.propagate import explained_key
from towline.tasks.fleet.clusters.access import MEMBERS
from towline.tasks.fleet.failover.sight import in_sight
from towline.tasks.fleet.failover.writing import WRITES_BINDINGS, write_move
from towline.tasks.fleet.hub import this_hub
from towline.tasks.fleet.lookups import BINDING_KINDS, TEMPLATE_LEASE, all_members, announce
from towline.tasks.fleet.names import Ref
from towline.tasks.fleet.scheduling.members import Member
from towline.tasks.fleet.scheduling.schedule import Decision, is_scheduled_here, schedule


def lagging(binding: Object) -> dict[str, int]:
    """For a Deployment that is divided by capacity: the ready replicas of each cluster that has too few."""
    spec = binding["spec"]
    if (spec["resource"]["apiVersion"], spec["resource"]["kind"]) != (Deployment.api_version, Deployment.kind):
        return {}
    # While health is Unknown the member may not have its present share yet, and pods would be counted twice.
    items = [item for item in dig(binding, "status", "aggregatedStatus", default=()) if item.get("health") != "Unknown"]
    ready = {item["clusterName"]: dig(item, "status", "readyReplicas", default=0) for item in items}
    shares = {target["name"]: target.get("replicas", 0) for target in spec.get("clusters") or ()}
    short = {name: count for name, count in ready.items() if count < shares.get(name, 0)}
    by_capacity = short and Placement.parse(spec.get("placement") or {}).strategy in ("DynamicWeight", "Aggregated")
    return short if by_capacity else {}


_LAGGING = BindingGroup("lagging", lambda binding: bool(lagging(binding)))


@actor(
    "DescheduleBinding",
    lease=TEMPLATE_LEASE,
    every=settings().fleet_deschedule_seconds,
    reads=[Cluster, *BINDING_KINDS],
    uses={Secret: "get", **WRITES_BINDINGS},
    keys=_LAGGING.keys,
    key_for=explained_key,
)
def deschedule_binding(key: str, ctx: Context) -> str:
    """Take back the replicas of a Deployment whose pods have long been unschedulable, to be placed elsewhere."""
    binding = binding_of(ctx, key)
    if binding is None or not is_scheduled_here(binding, spec := BindingSpec.parse(binding["spec"])):
        return "it has no binding that is scheduled here"
    members, short, counts = all_members(ctx), lagging(binding), {}
    for member in members:
        if member.name in short and in_sight(member):
            share, stuck = spec.assigned[member.name], _count_stuck(ctx, member.name, Ref.parse(key))
            if 0 < stuck <= share:
                counts[member.name] = max(share - stuck, short[member.name])
    if not counts:
        return "no replica is stuck"

    taken = ", ".join(f"{spec.assigned[name] - count} from {name}" for name, count in counts.items())
    wanted, decision = descheduled(binding, counts, members, keep_empty=this_hub().keeps_empty_workloads)
    write_move(ctx, wanted, "DescheduleBindingFailed", f"take back unschedulable replicas ({taken})")
    announce(ctx, binding, "DescheduleBindingSucceed", summary := f"took back unschedulable replicas: {taken}")
    if decision:
        announce(ctx, binding, "ScheduleBindingSucceed", f"scheduled to {decision.summary}")
    return summary


def descheduled(
    binding: Object, counts: Mapping[str, int], members: Sequence[Member], *, keep_empty: bool = False
) -> tuple[Object, Decision | None]:
    """The binding with these lower counts, and the shortfall placed in other clusters if they have room.

    A cluster's totals may show room that no single node has, so a plain run could hand the replicas straight back.
    """
    clusters = [
        target | {"replicas": counts[target["name"]]} if target["name"] in counts else target
        for target in binding["spec"]["clusters"]
    ]
    lowered = with_spec(binding, clusters=clusters)
    as_full = [
        Member({**each.cluster, "status": each.cluster["status"] | {"resourceSummary": None}})
        if each.name in counts
        else each
        for each in members
    ]
    decision = schedule(lowered, BindingSpec.parse(lowered["spec"]), as_full, keep_empty=keep_empty)
    same_term = decision.affinity_name == dig(binding, "status", "schedulerObservingAffinityName")
    if decision.error or decision.fresh or not same_term:
        return lowered, None
    return with_decision(lowered, decision), decision


def _count_stuck(ctx: Context, cluster: str, ref: Ref) -> int:
    try:
        pods = _newest_pods(ctx.cluster(MEMBERS, cluster), ref)
    except (Failure, Wait) as error:
        ctx.log.warning(f"cannot count the pods in cluster {cluster}: {ctx.scrub(str(error))}")
        return 0
    return count_stuck(pods, now(), settings().fleet_unschedulable_seconds)


def _newest_pods(member: Client, ref: Ref) -> list[Object]:
    copy = member.get(Deployment, ref.object_key, live=True)
    if copy is None or not _is_observed(copy):
        return []
    selector = LabelSelector.parse(copy["spec"]["selector"]).text()
    sets = [each for each in member.search(ReplicaSet, ref.namespace, labels=selector) if _is_owned(each, copy)]
    newest = max(sets, key=lambda each: int(each.annotations.get("deployment.kubernetes.io/revision", 0)), default=None)
    if newest is None or not _is_observed(newest):
        return []
    pending = member.search(Pod, ref.namespace, labels=selector, fields="status.phase=Pending")
    return [pod for pod in pending if _is_owned(pod, newest)]


def _is_observed(obj: Object) -> bool:
    return bool(dig(obj, "status", "observedGeneration") == obj.generation)


def _is_owned(obj: Object, parent: Object) -> bool:
    return any(each["uid"] == parent.uid for each in obj["metadata"].get("ownerReferences") or ())


def count_stuck(pods: Iterable[Object], moment: datetime, seconds: float) -> int:
    def is_stuck(pod: Object) -> bool:
        found = find_condition(pod, "PodScheduled") or {}
        since = found.get("lastTransitionTime")
        if pod.deleting or not since or (found["status"], found.get("reason")) != ("False", "Unschedulable"):
            return False
        return (moment - parse_time(since)).total_seconds() > seconds

    return sum(map(is_stuck, pods))
