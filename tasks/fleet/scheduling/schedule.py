"""One look at a binding: whether it needs a run, and what the run decides."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from towline import parse_time
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import BindingSpec
from towline.tasks.fleet.api.placement import DEFAULT_SCHEDULER, AffinityTerm, Placement
from towline.tasks.fleet.scheduling.candidates import NoClusterFitError, SchedulingError, filter_clusters
from towline.tasks.fleet.scheduling.divide import divide
from towline.tasks.fleet.scheduling.members import Member
from towline.tasks.fleet.scheduling.spread import spread

Clusters = list[dict[str, Any]]
"""The value of a binding's `spec.clusters`."""


@dataclass(frozen=True)
class Decision:
    clusters: Clusters
    applied_placement: str | None = None
    """The new value of the applied-placement annotation, when it changes."""
    affinity_name: str | None = None
    fresh: bool = False
    error: SchedulingError | None = None
    failed_terms: tuple[str, ...] = ()
    """What went wrong with each affinity term that was passed over."""
    dropped: Mapping[str, str] = field(default_factory=dict)
    """Why each cluster that has no copy was left out."""

    @property
    def summary(self) -> str:
        names = [f"{c['name']}:{c['replicas']}" if "replicas" in c else c["name"] for c in self.clusters]
        return ", ".join(names) or "no cluster"


def is_scheduled_here(binding: Mapping[str, Any], spec: BindingSpec) -> bool:
    metadata = binding["metadata"]
    labels = metadata.get("labels") or {}
    return (
        any(label in labels for label in (*marks.CLAIM_LABELS, marks.MANAGED_BY))
        and spec.placement is not None
        and (spec.scheduler_name or DEFAULT_SCHEDULER) == DEFAULT_SCHEDULER
        and not (spec.suspension and spec.suspension.scheduling)
        and "deletionTimestamp" not in metadata
    )


def schedule(
    binding: Mapping[str, Any], spec: BindingSpec, members: Sequence[Member], *, keep_empty: bool = False
) -> Decision:
    """Decide where `binding`, whose parsed spec is `spec`, belongs. A settled binding keeps its clusters."""
    placement = spec.placement or Placement()
    status = binding.get("status") or {}
    current: Clusters = binding["spec"].get("clusters") or []
    observed = status.get("schedulerObservingAffinityName")
    applied = (binding["metadata"].get("annotations") or {}).get(marks.APPLIED_PLACEMENT)
    wanted = orjson.dumps(binding["spec"].get("placement") or {}, option=orjson.OPT_SORT_KEYS).decode()
    record = wanted if wanted != applied else None
    triggered, last = spec.reschedule_triggered_at, status.get("lastScheduledTime")
    fresh = bool(triggered and last and parse_time(triggered) > parse_time(last))

    settled = (
        not fresh
        and spec.is_workload
        and placement.strategy != "Duplicated"
        and sum(spec.assigned.values()) == (spec.replicas or 0)
        and without_departed(current, members) == current
        and (record is None or _same_in_effect(applied, placement, observed))
    )
    if settled:
        return Decision(current, record, observed)

    terms: Sequence[AffinityTerm | None] = placement.cluster_affinities or (None,)
    names = [term.affinity_name for term in placement.cluster_affinities]
    start = names.index(observed) if observed in names and not fresh else 0
    failures: list[Decision] = []
    passed_over: list[str] = []
    for term in terms[start:]:
        run = _run(spec, placement, term, members, fresh, keep_empty)
        if run.error is None:
            return replace(run, applied_placement=record, failed_terms=tuple(passed_over))
        failures.append(run)
        if term:
            passed_over.append(f"affinity {term.affinity_name}: {run.error}")

    first = replace(failures[0], affinity_name=observed, failed_terms=tuple(passed_over[1:]))
    if isinstance(first.error, NoClusterFitError):
        return replace(first, applied_placement=record)
    return replace(first, clusters=without_departed(current, members))


def without_departed(clusters: Clusters, members: Sequence[Member]) -> Clusters:
    """A Cluster's deletion waits until no binding lists it, so even one that cannot be scheduled lets it go."""
    staying = {member.name for member in members if not member.terminating}
    return [cluster for cluster in clusters if cluster["name"] in staying]


def _same_in_effect(applied: str | None, placement: Placement, term_in_use: str | None) -> bool:
    def in_effect(whole: Placement) -> Placement:
        terms = whole.cluster_affinities
        in_use = tuple(term for term in terms if term.affinity_name == term_in_use)
        return whole.model_copy(update={"cluster_affinities": in_use or terms})

    try:
        return in_effect(Placement.model_validate_json(applied or "")) == in_effect(placement)
    except ValueError:
        return False


def _run(
    spec: BindingSpec,
    placement: Placement,
    term: AffinityTerm | None,
    members: Sequence[Member],
    fresh: bool,
    keep_empty: bool,
) -> Decision:
    candidates, dropped = filter_clusters(spec, placement, term or placement.cluster_affinity, members)
    run = Decision([], affinity_name=term.affinity_name if term else None, fresh=fresh, dropped=dropped)
    replicas = spec.replicas or 0
    try:
        if not candidates:
            causes = ", ".join(f"{count} {cause}" for cause, count in sorted(Counter(dropped.values()).items()))
            raise NoClusterFitError(f"0/{len(members)} clusters fit: {causes or 'none has joined'}")
        selected = spread(candidates, placement, replicas)
        names = sorted(candidate.name for candidate in selected)
        dropped |= {c.name: "is beyond the spread constraints" for c in candidates if c.name not in names}
        if not spec.is_workload:
            return replace(run, clusters=[{"name": name} for name in names])
        counts = divide(selected, placement, replicas, fresh=fresh, uid=spec.resource.uid)
    except SchedulingError as error:
        return replace(run, error=error)
    kept = [name for name in names if keep_empty or counts.get(name)]
    dropped |= {name: "gets no replicas" for name in names if name not in kept}
    return replace(run, clusters=[{"name": name, "replicas": counts.get(name, 0)} for name in kept])
