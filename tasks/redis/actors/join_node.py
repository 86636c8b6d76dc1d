"""JoinNode: makes servers know each other at their present addresses, and attaches replicas."""

from towline import Context, Outcome, actor
from towline.tasks.redis import membership, settings
from towline.tasks.redis.api import BUS_OFFSET, RedisCluster
from towline.tasks.redis.observe import Scene
from towline.tasks.redis.passes import run_pass
from towline.tasks.redis.rules import JOIN_NODE
from towline.tasks.redis.server import replication_user
from towline.tasks.redis.snapshot import Member
from towline.tasks.redis.wire import Command


@actor(JOIN_NODE, RedisCluster, succeeded=None)
def join_node(cluster: RedisCluster, ctx: Context) -> Outcome:
    """Introduce new and moved servers to the cluster, and make each shard's other pods replicate its primary."""
    return run_pass(cluster, ctx, {"Joining": _join})


def open_to_replicas(scene: Scene, member: Member) -> None:
    scene.wire(member).do("ACL", "SETUSER", replication_user(member.shard), "on")


def hurry(scene: Scene, member: Member) -> None:
    scene.wire(member).configure({settings.NODE_TIMEOUT: settings.HURRIED_TIMEOUT})


def _join(scene: Scene) -> None:
    s, port = scene.snapshot, scene.cluster.spec.port
    for member in membership.to_open(s):
        open_to_replicas(scene, member)
    for member in membership.to_hurry(s):
        hurry(scene, member)
    for member in membership.to_calm(s):
        scene.wire(member).configure({settings.NODE_TIMEOUT: settings.stored(s.cluster)[settings.NODE_TIMEOUT]})

    # Each address has just answered to this cluster's own password, so a reused IP cannot merge two clusters.
    meetings: dict[Member, list[Command]] = {}
    introductions = membership.introductions(s)
    for member, other in introductions:
        meetings.setdefault(member, []).append(("CLUSTER", "MEET", other.ip, port, port + BUS_OFFSET))
    for member, commands in meetings.items():
        scene.wire(member).do_all(commands)
    if strangers := {other.pod for a, other in introductions if not membership.knows(a, other)}:
        scene.ctx.event("Introduced", f"introduced {len(strangers)} servers to each other")

    for member, primary in membership.attachments(s):
        if scene.wire(member).do("CLUSTER", "REPLICATE", primary.me.id, unless=["Unknown node"]):
            open_to_replicas(scene, member)
            scene.ctx.event("ReplicaAttached", f"{member.pod} now replicates {primary.pod}")
