"""Rebalance: moves slots until each is where the plan wants it."""

import time

from towline import Context, Failure, Outcome, actor
from towline.tasks.redis import membership, moves, transfer
from towline.tasks.redis.api import RedisCluster
from towline.tasks.redis.moves import Move
from towline.tasks.redis.observe import Scene
from towline.tasks.redis.passes import run_pass
from towline.tasks.redis.rules import REBALANCE
from towline.tasks.redis.slots import NONE

_TURN_SECONDS = 2
"""After this long a run of classic moves ends, to report its progress and to let other tasks have the lease."""
_RETRY_SECONDS = 30
"""How long a server may go on retrying an atomic move."""


@actor(REBALANCE, RedisCluster, succeeded=None)
def rebalance(cluster: RedisCluster, ctx: Context) -> Outcome:
    """Move slots, with their keys, to the shards that the plan gives them, and finish any move left half-done."""
    return run_pass(cluster, ctx, {"FinishingMoves": _finish, "TracingMoves": _trace, "Rebalancing": _advance})


def _finish(scene: Scene) -> None:
    s = scene.snapshot
    for move in moves.open_moves(s):
        if not (membership.knows(move.source, move.target) and membership.knows(move.target, move.source)):
            continue
        while move.slots:
            batch = move.slots.lowest(transfer.BATCH)
            transfer.move_classic(move, batch, scene.wire(move.source), scene.wire(move.target))
            move = Move(move.source, move.target, move.slots - batch)
        scene.ctx.event("MoveResumed", f"finished a half-done move from {move.source.pod} to {move.target.pod}")


def _trace(scene: Scene) -> None:
    """Leaves an import mark wherever moved keys are, for `_finish`, and closes the slots that have none elsewhere."""
    s = scene.snapshot
    for owner, slots in moves.adrift(s).items():
        untraced = slots
        for shard, primary in s.primaries.items():
            if primary is owner:
                continue
            if not primary.server.keys and (lost := slots & s.plan.get(shard, NONE)):
                scene.record_loss(lost, "the target of their move was lost, with any keys that had already reached it")
            untraced -= transfer.reopen_held(Move(owner, primary, slots), scene.wire(primary))
        transfer.move_classic(Move(owner, owner, untraced), untraced, scene.wire(owner), scene.wire(owner))


def _advance(scene: Scene) -> str:
    s, migration = scene.snapshot, scene.cluster.status.migration
    progress = f"moved {migration.progress} slots" if migration else "moving slots"
    stalled = migration is not None and s.since(migration.progressed_at) > _RETRY_SECONDS
    if busy := [member for member in s.live if member.server.jobs]:
        for member in busy:
            if stalled and member.server.job_error:
                transfer.cancel_atomic(member.server.atomic, scene.wire(member))
                raise Failure(f"gave up a slot move on {member.pod}: {member.server.job_error}", reason="MoveFailed")
        return progress

    planned, deadline = moves.planned_moves(s), time.monotonic() + _TURN_SECONDS
    started: list[Move] = []
    for move in planned:
        if time.monotonic() < deadline and _can_run_beside(move, started):
            _start(scene, move, deadline)
            started.append(move)
    if stalled and (error := next(filter(None, (move.source.server.job_error for move in started)), "")):
        raise Failure(f"a slot move failed, and is being tried again: {error}", reason="MoveFailed")
    return progress


def _can_run_beside(move: Move, started: list[Move]) -> bool:
    """The snapshot's memory figures hold for a second move to one target only if both sources would fit whole."""
    rivals = [other for other in started if other.target is move.target]
    if rivals and sum(each.source.server.dataset for each in (move, *rivals)) > moves.room(move):
        return False
    running = [other for other in started if transfer.is_atomic(other)]
    if move.source.server.atomic == "valkey" and transfer.is_atomic(move):
        return all(move.source is not other.target and move.target is not other.source for other in running)
    return not any({move.source, move.target} & {other.source, other.target} for other in running)


def _start(scene: Scene, move: Move, deadline: float) -> None:
    source, target = scene.wire(move.source), scene.wire(move.target)
    transfer.copy_functions(source, target)
    slots = transfer.next_slots(move, source)
    kind = "atomically" if transfer.is_atomic(move) else "key by key"
    scene.ctx.event("MovingSlots", f"moving slots from shard {move.source.shard} to shard {move.target.shard} {kind}")
    if transfer.is_atomic(move):
        transfer.start_atomic(move, slots, source, target)
        return
    roomy = move.source.server.dataset <= moves.room(move)
    while slots:
        transfer.move_classic(move, slots, source, target)
        move = Move(move.source, move.target, move.slots - slots)
        slots = move.slots.lowest(transfer.BATCH if roomy and time.monotonic() < deadline else 0)
