"""Filtering: which clusters may take a binding, why the others may not, and the order of preference."""

from collections.abc import Iterable
from dataclasses import dataclass

from towline import parse_quantity
from towline.tasks.fleet.api import BindingSpec
from towline.tasks.fleet.api.placement import Placement
from towline.tasks.fleet.api.shapes import MAX_REPLICAS, Affinity
from towline.tasks.fleet.scheduling.members import Member


class SchedulingError(Exception):
    """A run that placed nothing. `reason` is that of the Scheduled condition."""

    reason = "SchedulerError"


class UnschedulableError(SchedulingError):
    reason = "Unschedulable"


class NoClusterFitError(SchedulingError):
    reason = "NoClusterFit"


@dataclass(frozen=True)
class Candidate:
    member: Member
    free: int
    """How many more replicas fit."""
    held: int | None = None
    """The replicas that this binding has there; None when the cluster is not assigned."""
    tainted: bool = False
    """It stays only because it is already assigned, so it must gain nothing."""

    @property
    def name(self) -> str:
        return self.member.name

    @property
    def capacity(self) -> int:
        return self.free + (self.held or 0)

    @property
    def score(self) -> int:
        return 0 if self.held is None else 100


def in_order(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda c: (-c.score, -c.capacity, c.name))


def filter_clusters(
    spec: BindingSpec, placement: Placement, affinity: Affinity | None, members: Iterable[Member]
) -> tuple[list[Candidate], dict[str, str]]:
    """The candidates, best first, and the cause for each cluster that was dropped."""
    assigned = spec.assigned
    evicted = {task.from_cluster for task in spec.graceful_eviction_tasks}
    asked = spec.replica_requirements.resource_request if spec.replica_requirements else None
    request = {resource: parse_quantity(amount) for resource, amount in (asked or {}).items()}
    candidates, dropped = [], {}
    for member in members:
        taint = _untolerated(member, placement)
        held = assigned.get(member.name)
        if member.terminating:
            dropped[member.name] = "is being removed"
        elif member.name in evicted:
            dropped[member.name] = "is being evicted from"
        elif not member.matches(affinity):
            dropped[member.name] = "does not match the cluster affinity"
        elif held is None and taint:
            dropped[member.name] = f"has the untolerated taint {taint}"
        elif held is None and not member.serves(spec.resource.api_version, spec.resource.kind):
            dropped[member.name] = f"does not serve {spec.resource.api_version} {spec.resource.kind}"
        elif missing := _missing_topology(member, placement):
            dropped[member.name] = f"has no {missing} to spread by"
        else:
            free = member.room_for(request) if spec.replicas else MAX_REPLICAS
            candidates.append(Candidate(member, 0 if taint else free, held, tainted=bool(taint)))
    return in_order(candidates), dropped


def _untolerated(member: Member, placement: Placement) -> str | None:
    for taint in member.taints:
        if taint.effect != "PreferNoSchedule" and not any(t.covers(taint) for t in placement.cluster_tolerations):
            return f"{taint.key}:{taint.effect}"
    return None


def _missing_topology(member: Member, placement: Placement) -> str | None:
    for constraint in placement.spread_constraints:
        if constraint.spread_by_label and constraint.spread_by_label not in member.labels:
            return f"label {constraint.spread_by_label}"
        if constraint.field and constraint.field != "cluster" and not member.values(constraint.field):
            return constraint.field
    return None
