"""Decisions about slots that should change hands: the plan, the moves that are left, and whether the data fits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from towline import timestamp
from towline.tasks.redis.slots import ALL, NONE, Slots, chosen_layout, even_layout, resized_layout
from towline.tasks.redis.snapshot import Member, Snapshot, pod_counts
from towline.tasks.redis.status import Migration, ShardPlan, SlotMove

_LISTED_MOVES = 64


@dataclass(frozen=True)
class Move:
    source: Member
    target: Member
    slots: Slots


@dataclass(frozen=True)
class Planning:
    shards: tuple[ShardPlan, ...]
    reason: str = ""
    obstacle: str = ""
    """Why the plan does not follow the spec."""


def next_plan(s: Snapshot) -> Planning:
    """The plan follows the spec whenever no slot is in flight, starting from who owns what at that moment."""
    spec = s.cluster.spec
    layout = [s.plan.get(index, NONE) for index in range(max(s.plan, default=-1) + 1)]
    if not layout:
        return _first_plan(s)
    if [index for index, slots in enumerate(layout) if slots] == list(range(spec.shards)):
        return _planning(s, layout)
    if not s.cluster.status.formed and _all_blank(s):
        return _first_plan(s)
    if s.covered != ALL or s.moving:
        return _planning(s, layout, "Resizing", f"resizing to {spec.shards} shards once every slot is at rest")
    resized = resized_layout(s.layout, spec.shards)
    if any(s.layout[spec.shards :]) and (obstacle := overflow(moves_towards(s, dict(enumerate(resized))))):
        # Stay as we are, rather than carry on with a plan that the spec no longer asks for.
        return _planning(s, s.layout, "DataDoesNotFit", f"cannot scale in to {spec.shards} shards: {obstacle}")
    return _planning(s, resized)


def _all_blank(s: Snapshot) -> bool:
    return all(m.answer and m.server.blank for m in s.members if m.shard < s.cluster.spec.shards) and not s.covered


def _first_plan(s: Snapshot) -> Planning:
    spec = s.cluster.spec
    if s.covered == ALL:
        return _planning(s, s.layout)
    try:
        layout = chosen_layout(spec.slots, spec.shards) if spec.slots else even_layout(spec.shards)
    except ValueError as error:
        return Planning((), "InvalidSlots", f"spec.slots: {error}")
    if _all_blank(s):
        return _planning(s, layout)
    if len(s.live) < len(s.members):
        return Planning(())
    gap = (ALL - s.covered).brief()
    return Planning(
        (),
        "SlotsMissing",
        f"the volumes hold part of an earlier cluster, without slots {gap}; "
        "set spec.shards to the size that it had, or delete its volumes",
    )


def _planning(s: Snapshot, layout: Sequence[Slots], reason: str = "", obstacle: str = "") -> Planning:
    counts = pod_counts(s.cluster, s.stateful_sets)
    shards = tuple(
        ShardPlan(index=index, slots=str(layout[index]) if index < len(layout) else "", pods=pods)
        for index, pods in counts.items()
    )
    return Planning(shards, reason, obstacle)


def moves_towards(s: Snapshot, plan: dict[int, Slots]) -> list[Move]:
    givers = {
        m: own for m, own in s.owned.items() if s.primaries.get(m.shard) is not m or own - plan.get(m.shard, NONE)
    }
    return [
        Move(source, target, slots)
        for shard, target in s.primaries.items()
        for source, owned in givers.items()
        if source is not target and (slots := owned & plan.get(shard, NONE))
    ]


def planned_moves(s: Snapshot) -> list[Move]:
    return sorted(moves_towards(s, s.plan), key=lambda move: (move.target.shard, move.source.shard))


def misplaced(s: Snapshot) -> Slots:
    """Slots that are served, but not where the plan wants them."""
    in_place = Slots.union(s.owned.get(m, NONE) & s.plan.get(shard, NONE) for shard, m in s.primaries.items())
    return (s.covered & s.planned_slots) - in_place


def share(move: Move) -> int:
    """The bytes that a move carries, if the source's data is spread evenly over its slots."""
    return move.source.server.dataset * len(move.slots) // len(move.source.me.slots) if move.source.server.keys else 0


def _fill_limit(move: Move) -> float:
    """The share of its memory that a move may fill on the target, which over its limit evicts what it receives.

    A target that ends up smaller than its source gets less margin, or a full cache could never be scaled out.
    """
    return 0.98 if len(move.target.me.slots | move.slots) < len(move.source.me.slots) else 0.9


def room(move: Move) -> float:
    limit = move.target.server.max_memory or move.target.memory_limit
    return limit * _fill_limit(move) - move.target.server.used_memory if limit else float("inf")


def overflow(moves: Sequence[Move]) -> str:
    incoming: dict[Member, int] = {}
    for move in moves:
        incoming[move.target] = incoming.get(move.target, 0) + share(move)
    tight = (move for move in moves if incoming[move.target] > max(0, room(move)))
    return next((too_much(move, incoming[move.target]) for move in tight), "")


def too_much(move: Move, size: int) -> str:
    target = move.target
    limit = target.server.max_memory or target.memory_limit
    return (
        f"{target.pod} uses {mebibytes(target.server.used_memory)} and would receive {mebibytes(size)}, "
        f"but may fill only {_fill_limit(move):.0%} of {mebibytes(limit)}; raise its memory or delete data"
    )


def mebibytes(size: float) -> str:
    return f"{size / 2**20:.0f} MiB"


def open_moves(s: Snapshot) -> list[Move]:
    """The classic moves that were left half-done, between the shards' present primaries.

    Each is finished, wanted or not: closing it instead would hide the keys that have already moved. A move
    whose source is its target has no other end, and only its marks are left to clear.
    """
    groups: dict[tuple[Member, Member], list[int]] = {}
    for slot in s.marked:
        if ends := _ends(s, slot):
            groups.setdefault(ends, []).append(slot)
    return [Move(source, target, Slots.of(slots)) for (source, target), slots in groups.items()]


def _ends(s: Snapshot, slot: int) -> tuple[Member, Member] | None:
    owner = next((member for member, slots in s.owned.items() if slot in slots), None)
    importers = [m for m in s.marking if slot in m.me.importing]
    exporters = [m for m in s.marking if slot in m.me.migrating]
    if owner is None:
        # The source has let go, and the target has not taken it yet.
        given = importers and any(slot in m.server.view.get(importers[0].me.id, m.me).slots for m in s.owned)
        return (importers[0], importers[0]) if given else None
    if former := next((m for m in exporters if m is not owner), None):
        return former, owner
    if importers:
        return owner, next((m for m in importers if m is not owner), owner)
    named = s.by_id.get(owner.me.migrating.get(slot, ""))
    target = s.primaries.get(named.shard) if named else None
    return (owner, target) if target else None


def adrift(s: Snapshot) -> dict[Member, Slots]:
    """By owner, the open slots whose target has died. Any other primary may be its heir, and hold the moved keys."""
    if s.covered != ALL or any(shard not in s.primaries for shard, slots in s.plan.items() if slots):
        return {}
    imported = Slots.of(slot for member in s.marking for slot in member.me.importing)
    found = {
        owner: (Slots.of(slot for slot, id in owner.me.migrating.items() if id not in s.by_id) & slots) - imported
        for owner, slots in s.owned.items()
    }
    return {owner: slots for owner, slots in found.items() if slots}


def migration_status(s: Snapshot) -> Migration | None:
    before = s.cluster.status.migration
    if s.covered != ALL:
        return before
    left = misplaced(s) | s.marked
    if not left:
        return None
    total = max(before.total if before else 0, len(left))
    moved = total - len(left)
    stalled = before and (before.moved, before.total) == (moved, total)
    return Migration(
        moved=moved,
        total=total,
        progress=f"{moved}/{total}",
        progressed_at=before.progressed_at if before and stalled else timestamp(s.at, micro=True),
        moves=tuple(islice(_slot_moves(s), _LISTED_MOVES)),
    )


def _slot_moves(s: Snapshot) -> Iterator[SlotMove]:
    for move in open_moves(s):
        out, into = Slots.of(move.source.me.migrating), Slots.of(move.target.me.importing)
        for slots, source, target in ((out & into, True, True), (out - into, True, False), (into - out, False, True)):
            if slots := slots & move.slots:
                yield SlotMove(
                    slots=str(slots),
                    source=move.source.shard,
                    destination=move.target.shard,
                    source_marked=source,
                    destination_marked=target,
                )
    for destination, planned in s.plan.items():
        if lacking := planned - s.layout[destination] - s.marked:
            for source_shard, owned in enumerate(s.layout):
                if slots := owned & lacking:
                    yield SlotMove(slots=str(slots), source=source_shard, destination=destination)
