"""EvictByTaint: moves workloads off the clusters whose NoExecute taints they do not tolerate, one at a time.

It has one key for the whole fleet, because the pace is the whole fleet's.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from towline import (
    Conflict,
    Context,
    Failure,
    Object,
    Outcome,
    Watch,
    controller,
    dig,
    now,
    parse_time,
    settings,
    spec_changed,
    timestamp,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Cluster
from towline.tasks.fleet.api.placement import purge_mode
from towline.tasks.fleet.api.shapes import Taint
from towline.tasks.fleet.api.taints import ClusterTaintPolicy
from towline.tasks.fleet.failover.evictions import BY_TAINT, can_move, evicted
from towline.tasks.fleet.failover.sight import is_blind, is_returning, sight_of
from towline.tasks.fleet.failover.taints import evicting_taints, eviction_time, tolerations_of
from towline.tasks.fleet.failover.writing import WRITES_BINDINGS, write_move
from towline.tasks.fleet.lookups import BINDING_KINDS, all_members, binding_keys_in
from towline.tasks.fleet.scheduling.members import Member

_LAST_EVICTION = "fleet.towline.dev/last-eviction"


def _fleet(_: object) -> list[str]:
    return ["fleet"]


def _exposure(binding: Object) -> object:
    return [binding["spec"].get("clusters"), binding.annotations.get(marks.APPLIED_PLACEMENT), can_move(binding)]


@controller(
    "EvictByTaint",
    watches=[
        Watch(Cluster, to=_fleet, when=lambda cluster: [cluster.generation, sight_of(cluster)]),
        Watch(ClusterTaintPolicy, to=_fleet, when=spec_changed),
        *(Watch(kind, to=_fleet, when=_exposure, delay=1) for kind in BINDING_KINDS),
    ],
    uses={Cluster: "patch", **WRITES_BINDINGS},
    keys=_fleet,
)
def evict_by_taint(key: str, ctx: Context) -> Outcome:
    """Evict the next workload that is due to leave a tainted cluster."""
    members, moment = all_members(ctx), now()
    tainted = _tainted(ctx, members, moment)
    if not tainted:
        return Outcome("no cluster is to be left")
    if is_blind(members):
        return Outcome("no member is in sight, so nothing is evicted")
    gap = 1 / settings().fleet_evictions_per_second
    if (pause := gap - _since_last_eviction(members, moment)) > 0:
        return Outcome("keeping the pace", requeue_after=pause)

    later: list[datetime] = []
    faults: list[Failure] = []
    for binding in _exposed(ctx, tainted):
        times = _times(binding, tainted, moment)
        later += [time for time in times.values() if time > moment]
        if not any(time <= moment for time in times.values()):
            continue
        try:
            done = _evict(ctx, binding, list(times), moment)
        except Conflict:
            raise
        except Failure as error:
            faults.append(error)  # One binding that cannot be written must not hold up the others.
        else:
            return Outcome(done, requeue_after=gap)
    soonest = (min(later) - now()).total_seconds() if later else None
    if faults and soonest is None:
        raise faults[0]
    if faults:
        return Outcome(str(faults[0]), requeue_after=max(min(soonest or 0, 10), 0))
    return Outcome("no eviction is due", requeue_after=soonest and max(soonest, 0))


def _tainted(ctx: Context, members: Sequence[Member], moment: datetime) -> dict[str, list[Taint]]:
    policies = ctx.list(ClusterTaintPolicy)
    found = {each.name: evicting_taints(each, policies, moment) for each in members if not is_returning(each)}
    return {name: taints for name, taints in found.items() if taints}


def _since_last_eviction(members: Sequence[Member], moment: datetime) -> float:
    ages = [float("inf")]
    for member in members:
        with suppress(ValueError):
            last = parse_time(dig(member.cluster, "metadata", "annotations", _LAST_EVICTION, default=""))
            ages.append(abs((moment - last).total_seconds()))
    return min(ages)


def _exposed(ctx: Context, tainted: Mapping[str, object]) -> Iterator[Object]:
    """Read one by one, since a run ends at the first that is due."""
    for kind, key in dict.fromkeys(entry for cluster in tainted for entry in binding_keys_in(ctx, cluster)):
        if (binding := ctx.get(kind, key)) and can_move(binding):
            yield binding


def _times(binding: Object, tainted: Mapping[str, list[Taint]], moment: datetime) -> dict[str, datetime]:
    tolerations, names = tolerations_of(binding), (each["name"] for each in binding["spec"].get("clusters") or ())
    return {name: time for name in names if (time := eviction_time(tainted.get(name, ()), tolerations, moment))}


def _evict(ctx: Context, binding: Object, clusters: list[str], moment: datetime) -> str:
    live = {name: Member(cluster) for name in clusters if (cluster := ctx.get(Cluster.KIND, name, live=True))}
    times = _times(binding, _tainted(ctx, list(live.values()), moment), moment)
    due = [name for name, time in times.items() if time <= moment]
    if not due:
        raise Conflict(f"the taints of {', '.join(clusters)} changed during the run", 409)
    mode = purge_mode(dig(binding, "spec", "failover", "cluster", "purgeMode"))
    task = {"reason": BY_TAINT, "producer": "TaintManager", "purgeMode": mode}
    what = f"{binding.kind} {binding.key} from {', '.join(due)}"
    write_move(ctx, evicted(binding, due, task, moment), "EvictWorkloadFromClusterFailed", f"evict {what}")
    stamp = {"annotations": {_LAST_EVICTION: timestamp(micro=True)}}
    ctx.patch(live[due[0]].cluster, {"metadata": stamp}, guard=False)
    return f"evicting {what}"
