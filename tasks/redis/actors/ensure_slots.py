"""EnsureSlots: sees to it that every slot has a live primary. It never flushes or resets a server."""

from towline import Context, Outcome, actor
from towline.tasks.redis import recovery
from towline.tasks.redis.actors.join_node import hurry, open_to_replicas
from towline.tasks.redis.api import RedisCluster
from towline.tasks.redis.observe import Scene
from towline.tasks.redis.passes import run_pass
from towline.tasks.redis.rules import ENSURE_SLOTS
from towline.tasks.redis.slots import Slots


@actor(ENSURE_SLOTS, RedisCluster, succeeded=None)
def ensure_slots(cluster: RedisCluster, ctx: Context) -> Outcome:
    """Promote a replica where a primary is dead, and assign the slots of a new cluster or a lost shard."""
    steps = {"FailingOver": _promote, "Emptied": _accept_empty, "AssigningSlots": _assign}
    return run_pass(cluster, ctx, steps, live=True)


def _promote(scene: Scene) -> None:
    promotion = next(promotion for promotion in recovery.promotions(scene.snapshot) if promotion.mode)
    replica, last = promotion.replica, scene.cluster.status.last_failover
    primary = replica.server.view[replica.me.follows or ""]
    if promotion.lossy and primary.slots:
        cause = f"{promotion.why}, and its replica {replica.pod} was not in sync; recent writes may be missing"
        scene.record_loss(primary.slots, cause if replica.server.keys else f"{promotion.why}, and no copy was left")
    first = not last or last.primary_id != primary.id or scene.snapshot.since(last.at) > 6 * recovery.ELECTION_SECONDS
    if first:
        scene.record_failover(primary.id)
    scene.wire(replica).do("CLUSTER", "FAILOVER", promotion.mode or "", unless=["to a replica"])
    if first or promotion.mode == "TAKEOVER":
        scene.ctx.event("FailedOver", f"promoted {replica.pod} ({promotion.mode}): {promotion.why}", warning=True)


def _accept_empty(scene: Scene) -> None:
    for primary in recovery.emptied(scene.snapshot):
        scene.record_loss(primary.me.slots, f"{primary.pod} restarted without its data, and no replica had a copy")
        open_to_replicas(scene, primary)


def _assign(scene: Scene) -> None:
    s = scene.snapshot
    slots = recovery.ownerless(s)
    if lost := recovery.lost(s, slots):
        scene.record_loss(lost, "no copy of their data was left, so they start again empty")
    for member in s.live:
        for peer in member.server.view.values():
            if peer.id not in s.by_id and peer.slots & slots:
                scene.wire(member).do("CLUSTER", "FORGET", peer.id, unless=["Unknown node"])
    if all(member.server.blank for member in s.live):
        for epoch, member in enumerate(s.live, 1):
            scene.wire(member).do("CLUSTER", "SET-CONFIG-EPOCH", epoch, unless=["non-zero", "does not know"])

    for shard, planned in s.plan.items():
        if share := slots & planned:
            primary = s.primaries[shard]
            wire = scene.wire(primary)
            open_to_replicas(scene, primary)
            if primary.server.blank:
                hurry(scene, primary)
            if stale := share & Slots.union(p.slots for p in primary.server.view.values() if p.id in s.by_id):
                wire.do("CLUSTER", "DELSLOTSRANGE", *stale.bounds())
            wire.do("CLUSTER", "ADDSLOTSRANGE", *share.bounds())
            if not primary.server.blank:
                wire.do("CLUSTER", "BUMPEPOCH")
    scene.ctx.event("SlotsAssigned", f"assigned slots {slots.brief()}")
