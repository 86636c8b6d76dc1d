"""Share a workload's replicas among the selected clusters."""

import heapq
from collections.abc import Mapping, Sequence
from fractions import Fraction

from towline.tasks.fleet.api.placement import Placement
from towline.tasks.fleet.names import fnv
from towline.tasks.fleet.scheduling.candidates import Candidate, UnschedulableError


def apportion(amount: int, weights: Mapping[str, int], uid: str | None = None) -> dict[str, int]:
    """Webster's method. The last tie goes by name, in an order set by `uid`, so that odd replicas even out."""
    total = sum(weights.values())
    if total == 0:
        return dict.fromkeys(weights, 0)
    # Each cluster is sure of its exact share of all but one replica per cluster. Starting from there gives the
    # same result as starting from nothing, in a time that does not grow with the amount.
    sure = max(0, amount - len(weights))
    counts = {name: sure * weight // total for name, weight in weights.items()}
    names = sorted(weights, reverse=bool(uid and fnv(uid) % 2))

    def claim(position: int) -> tuple[Fraction, int, int]:
        count = counts[names[position]]
        return -Fraction(weights[names[position]], 2 * count + 1), count, position

    claims = sorted(claim(position) for position in range(len(names)))
    for _ in range(amount - sum(counts.values())):
        position = claims[0][2]
        counts[names[position]] += 1
        heapq.heapreplace(claims, claim(position))
    return counts


def divide(
    selected: Sequence[Candidate], placement: Placement, replicas: int, *, fresh: bool = False, uid: str | None = None
) -> dict[str, int]:
    """Replicas by cluster. `selected` is in order of preference; a cluster that gets none may be left out."""
    if placement.strategy == "Duplicated":
        return {candidate.name: replicas for candidate in selected}
    if placement.strategy == "StaticWeight":
        return _by_static_weight(selected, placement, replicas, uid)

    kept = {c.name: c.held for c in sorted(selected, key=lambda c: c.name) if c.held}
    held = sum(kept.values())
    base: dict[str, int] = {}
    if fresh:
        amount, weights = replicas, {c.name: c.capacity for c in selected}
    elif held == replicas:
        return kept
    elif held < replicas:
        base, amount, weights = kept, replicas - held, {c.name: c.free for c in selected}
    else:
        amount, weights = replicas, kept
    if (room := sum(weights.values())) < amount:
        raise UnschedulableError(f"{amount} more replicas are needed, and the selected clusters have room for {room}")
    if placement.strategy == "Aggregated":
        weights = _fewest(weights, amount, first=base)
    split = apportion(amount, weights, uid)
    return {name: base.get(name, 0) + split.get(name, 0) for name in base.keys() | split.keys()}


def _fewest(weights: Mapping[str, int], amount: int, first: Mapping[str, int]) -> dict[str, int]:
    chosen: dict[str, int] = {}
    for name in sorted(weights, key=lambda name: (name not in first, -weights[name])):
        if amount <= 0:
            break
        chosen[name] = weights[name]
        amount -= weights[name]
    return chosen


def _by_static_weight(
    selected: Sequence[Candidate], placement: Placement, replicas: int, uid: str | None
) -> dict[str, int]:
    preference = placement.replica_scheduling.weight_preference if placement.replica_scheduling else None
    entries = preference.static_weight_list if preference else ()
    weights = {
        candidate.name: max(matching)
        for candidate in selected
        if (matching := [entry.weight for entry in entries if candidate.member.matches(entry.target_cluster)])
    } or {candidate.name: 1 for candidate in selected}

    limits = {candidate.name: candidate.held or 0 for candidate in selected if candidate.tainted}
    pinned: dict[str, int] = {}
    while True:
        split = apportion(replicas - sum(pinned.values()), weights, uid)
        over = {name: limit for name, limit in limits.items() if split.get(name, 0) > limit}
        if not over or weights.keys() <= limits.keys():
            return pinned | split
        pinned |= over
        weights = {name: weight for name, weight in weights.items() if name not in over}
