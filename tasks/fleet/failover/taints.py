"""Which taints the policies give a cluster, and when its taints evict a workload. Pure."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from towline import Json, Object, dig, find_condition, parse_time, timestamp
from towline.tasks.fleet import marks
from towline.tasks.fleet.api.placement import Placement
from towline.tasks.fleet.api.shapes import Taint, Toleration
from towline.tasks.fleet.api.taints import ClusterTaintPolicy, ConditionMatch
from towline.tasks.fleet.scheduling.members import Member

_FAR_OFF = 10**9
"""Seconds. A toleration may be longer than a date can express."""
# These follow the Ready condition. A policy that disagreed would trade writes with SyncCluster without end.
_BUILT_IN = {(marks.NOT_READY_TAINT, "NoSchedule"), (marks.UNREACHABLE_TAINT, "NoSchedule")}


def policy_taints(member: Member, policies: Iterable[ClusterTaintPolicy], moment: datetime) -> list[Json]:
    """The cluster's taints once the policies have had their say. One that it keeps also keeps its time."""
    present = {(taint["key"], taint["effect"]): taint for taint in dig(member.cluster, "spec", "taints", default=())}
    wanted = dict(present)
    for policy in sorted(policies, key=lambda each: (each.metadata.get("creationTimestamp", ""), each.name)):
        if not member.matches(policy.spec.target_clusters):
            continue
        adds, removes = _hold(policy.spec.add_on_conditions, member), _hold(policy.spec.remove_on_conditions, member)
        for taint in policy.spec.taints:
            identity = (taint.key, taint.effect)
            if identity in _BUILT_IN:
                continue
            if removes:
                wanted.pop(identity, None)
            elif adds:
                wanted.setdefault(identity, taint.dump() | {"timeAdded": timestamp(moment)})
    kept = [taint for identity, taint in present.items() if identity in wanted]
    return kept + [taint for identity, taint in wanted.items() if identity not in present]


def _hold(matches: Sequence[ConditionMatch], member: Member) -> bool:
    def holds(match: ConditionMatch) -> bool:
        found = find_condition(member.cluster, match.condition_type)
        return found is not None and (found["status"] in match.status_values) == (match.operator == "In")

    return bool(matches) and all(map(holds, matches))


def evicting_taints(member: Member, policies: Iterable[ClusterTaintPolicy], moment: datetime) -> list[Taint]:
    """Its NoExecute taints, without those that a policy is about to remove."""
    taints = [taint for taint in member.taints if taint.effect == "NoExecute"]
    staying = policy_taints(member, policies, moment) if taints else []
    keys = {taint["key"] for taint in staying if taint["effect"] == "NoExecute"}
    return [taint for taint in taints if taint.key in keys]


def tolerations_of(binding: Object) -> Sequence[Toleration]:
    """Those of the placement that was last scheduled."""
    try:
        placement = Placement.model_validate_json(binding.annotations.get(marks.APPLIED_PLACEMENT, ""))
    except ValueError:
        placement = Placement.parse(binding["spec"].get("placement") or {})
    return placement.cluster_tolerations


def eviction_time(taints: Iterable[Taint], tolerations: Sequence[Toleration], moment: datetime) -> datetime | None:
    """When these NoExecute taints evict a workload with these tolerations; None for never."""
    times = []
    for taint in taints:
        toleration = next((each for each in tolerations if each.covers(taint)), None)
        if toleration is None:
            return moment
        if toleration.toleration_seconds is not None:
            added = parse_time(taint.time_added) if taint.time_added else moment
            left = max(toleration.toleration_seconds, 0) - (moment - added).total_seconds()
            times.append(moment + timedelta(seconds=min(max(left, 0), _FAR_OFF)))
    return min(times, default=None)
