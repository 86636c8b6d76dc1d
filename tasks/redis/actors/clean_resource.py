"""CleanResource: removes what the cluster no longer needs, each thing only once nothing depends on it."""

from collections.abc import Iterable

from towline import Context, Outcome, PersistentVolumeClaim, actor
from towline.tasks.redis import membership, pod, restarts
from towline.tasks.redis.actors.heal_pod import step_down
from towline.tasks.redis.api import RETIRED, RedisCluster
from towline.tasks.redis.observe import Scene
from towline.tasks.redis.passes import run_pass
from towline.tasks.redis.rules import CLEAN_RESOURCE
from towline.tasks.redis.snapshot import Member


@actor(CLEAN_RESOURCE, RedisCluster, succeeded=None)
def clean_resource(cluster: RedisCluster, ctx: Context) -> Outcome:
    """Remove drained shards and surplus replicas, and make the servers forget nodes that no pod has any more."""
    steps = {"Forgetting": _forget, "RemovingShard": _remove_shards, "RemovingReplicas": _remove_replicas}
    return run_pass(cluster, ctx, steps, live=True)


def _forget(scene: Scene) -> None:
    dead = membership.to_forget(scene.snapshot)
    for member in scene.snapshot.live:
        for id in dead:
            if id in member.server.view:
                scene.wire(member).do("CLUSTER", "FORGET", id, unless=["Unknown node"])
    scene.ctx.event("NodesForgotten", f"forgot {', '.join(id[:8] for id in dead)}")


def _remove_shards(scene: Scene) -> None:
    s = scene.snapshot
    drained = [shard for shard in s.shards if s.drained(shard)]
    scene.ctx.confirm()
    scene.record(shards=tuple(plan for plan in s.cluster.status.shards if plan.index not in drained))
    for shard in drained:
        _retire_claims(scene, s.shards[shard])
        # These hold no key. A volume that is kept must not bring back an ID that the others have banned.
        for member in sorted((m for m in s.shards[shard] if m.answer), key=lambda member: member.me.is_primary):
            scene.wire(member).do("CLUSTER", "RESET", "HARD")
        if shard in scene.stateful_sets:
            scene.ctx.delete(scene.stateful_sets[shard], guard=False)
        scene.ctx.event("ShardRemoved", f"removed shard {shard}, which had been drained")


def _remove_replicas(scene: Scene) -> None:
    s, step = scene.snapshot, restarts.shrink_step(scene.snapshot)
    if step and step.action == "promote":
        step_down(scene, step)
    elif step:
        shard, pods = step.member.shard, s.cluster.spec.replicas_per_shard + 1
        scene.record(shards=tuple(p.but(pods=pods) if p.index == shard else p for p in s.cluster.status.shards))
        _retire_claims(scene, filter(s.surplus_pod, s.shards[shard]))
        scene.ctx.event("ReplicasRemoved", step.why)


def _retire_claims(scene: Scene, members: Iterable[Member]) -> None:
    """EnsureResource deletes them, if the spec says so, once it has let their pods go."""
    for member in members:
        if claim := scene.ctx.get(PersistentVolumeClaim, scene.cluster.key_of(f"{pod.DATA}-{member.pod}")):
            scene.ctx.patch(claim, {"metadata": {"annotations": {RETIRED: "true"}}}, guard=False)
