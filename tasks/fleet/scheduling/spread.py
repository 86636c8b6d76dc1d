"""Spread constraints: narrow the candidates to a bounded number of clusters, regions or label values."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from towline.tasks.fleet.api.placement import Placement, SpreadConstraint
from towline.tasks.fleet.scheduling.candidates import Candidate, SchedulingError, in_order

# The ways to combine groups grow exponentially, so the search is cut off here.
MAX_COMBINATIONS = 20_000


@dataclass(frozen=True)
class Group:
    name: str
    clusters: tuple[Candidate, ...]
    score: int


def spread(candidates: Sequence[Candidate], placement: Placement, replicas: int) -> list[Candidate]:
    """Select from `candidates`, which are in order of preference."""
    constraints = placement.spread_constraints
    if not constraints or placement.strategy == "StaticWeight":
        return list(candidates)
    by_field = {constraint.field: constraint for constraint in reversed(constraints)}
    clusters = by_field.get("cluster") or SpreadConstraint()
    divided = placement.strategy != "Duplicated"
    # Label constraints are filed under None.
    if groups := by_field.get("region") or by_field.get(None):
        return _by_group(candidates, groups, clusters, replicas, divided)
    return _by_cluster(candidates, clusters, replicas if divided else 0)


def _by_cluster(candidates: Sequence[Candidate], bounds: SpreadConstraint, needed: int) -> list[Candidate]:
    if len(candidates) < bounds.least:
        raise SchedulingError(f"the spread constraint needs {bounds.least} clusters, and {len(candidates)} fit")
    limit = bounds.max_groups or len(candidates)
    chosen, rest = list(candidates[:limit]), list(candidates[limit:])
    for position in reversed(range(len(chosen))):
        if not rest or sum(c.capacity for c in chosen) >= needed:
            break
        roomiest = max(range(len(rest)), key=lambda index: rest[index].capacity)
        if rest[roomiest].capacity > chosen[position].capacity:
            chosen[position], rest[roomiest] = rest[roomiest], chosen[position]
    if (room := sum(c.capacity for c in chosen)) < needed:
        raise SchedulingError(f"the best {len(chosen)} clusters have room for {room} of {needed} replicas")
    return in_order(chosen)


def _by_group(
    candidates: Sequence[Candidate], bounds: SpreadConstraint, clusters: SpreadConstraint, replicas: int, divided: bool
) -> list[Candidate]:
    label = bounds.spread_by_label
    what = f"values of the label {label}" if label else "regions"
    grouped: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        grouped[candidate.member.labels[label] if label else candidate.member.values("region")[0]].append(candidate)
    if len(grouped) < bounds.least:
        raise SchedulingError(f"the spread constraint needs {bounds.least} {what}, and {len(grouped)} fit")

    share, least_seen = -(-replicas // bounds.least), max(clusters.least, bounds.least)
    groups = [
        Group(name, tuple(its), _divided_score(its, share, least_seen) if divided else _duplicated_score(its, replicas))
        for name, its in grouped.items()
    ]
    chosen = _best_combination(groups, bounds, clusters.least)
    if not chosen:
        raise SchedulingError(f"no allowed choice of {what} holds the {clusters.least} clusters that are needed")
    others = in_order(candidate for group in chosen for candidate in group.clusters[1:])
    spare = max(0, clusters.max_groups - len(chosen)) if clusters.max_groups else len(others)
    return in_order([group.clusters[0] for group in chosen] + others[:spare])


def _duplicated_score(clusters: Sequence[Candidate], replicas: int) -> int:
    able = [c.score for c in clusters if c.capacity >= replicas]
    return 1000 * len(able) + sum(able) // len(able) if able else 0


def _divided_score(clusters: Sequence[Candidate], share: int, least_seen: int) -> int:
    room = scores = seen = 0
    for cluster in clusters:
        room, scores, seen = room + cluster.capacity, scores + cluster.score, seen + 1
        if room >= share and seen >= least_seen:
            break
    return 1000 * min(share, room) + scores // seen


def _best_combination(groups: list[Group], bounds: SpreadConstraint, least_clusters: int) -> list[Group]:
    groups = sorted(groups, key=lambda group: (len(group.clusters), -group.score, group.name))
    most = bounds.max_groups or len(groups)
    sizes = [len(group.clusters) for group in groups]

    def extend(path: list[Group], held: int, start: int) -> Iterator[list[Group]]:
        if len(path) >= bounds.least and held >= least_clusters:
            yield sorted(path, key=lambda group: (-group.score, group.name))
            return
        # The largest groups come last, so this bound is exact and no dead end is ever walked.
        slots = min(most - len(path), len(groups) - start)
        if slots <= 0 or len(path) + slots < bounds.least or held + sum(sizes[-slots:]) < least_clusters:
            return
        for index in range(start, len(groups)):
            yield from extend([*path, groups[index]], held + sizes[index], index + 1)

    ranking = sorted(
        islice(extend([], 0, 0), MAX_COMBINATIONS),
        key=lambda path: (-sum(group.score for group in path), -sum(len(group.clusters) for group in path)),
    )
    leader = ranking[0] if ranking else []
    for path in ranking:
        if len(path) < len(leader) and all(a is b for a, b in zip(path, leader, strict=False)):
            leader = path
    return leader
