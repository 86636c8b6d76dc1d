"""HealPod: the only actor that deletes a pod which the cluster still needs."""

from towline import Context, Outcome, Pod, actor
from towline.tasks.redis import restarts
from towline.tasks.redis.api import RedisCluster
from towline.tasks.redis.observe import Scene
from towline.tasks.redis.passes import run_pass
from towline.tasks.redis.rules import HEAL_POD


@actor(HEAL_POD, RedisCluster, uses={Pod: "delete"}, succeeded=None)
def heal_pod(cluster: RedisCluster, ctx: Context) -> Outcome:
    """Replace pods whose host is gone, and roll outdated ones: replicas first, a primary after a failover."""
    return run_pass(cluster, ctx, {"HostGone": _release, "ReplacingPod": _replace, "RollingUpdate": _roll}, live=True)


def step_down(scene: Scene, step: restarts.Step) -> None:
    """Writes pause until the replica has caught up, so none is lost."""
    scene.record_failover(step.member.me.follows or "")
    scene.wire(step.member).do("CLUSTER", "FAILOVER")
    scene.ctx.event("SwitchingPrimary", step.why)


def _release(scene: Scene) -> None:
    for member in restarts.stuck(scene.snapshot):
        scene.ctx.delete(scene.pods[member.pod], guard=False, grace_seconds=0)
        scene.ctx.event("PodDeleted", f"force-deleted {member.pod}: its host {member.host} is gone", warning=True)


def _replace(scene: Scene) -> None:
    for member in restarts.stillborn(scene.snapshot):
        scene.ctx.delete(scene.pods[member.pod])
        scene.ctx.event("PodReplaced", f"replacing {member.pod}, which is outdated and serves nothing")


def _roll(scene: Scene) -> None:
    step = restarts.roll_step(scene.snapshot)
    if step and step.action == "promote":
        step_down(scene, step)
    elif step:
        scene.ctx.confirm()
        scene.ctx.delete(scene.pods[step.member.pod])
        scene.ctx.event("PodRestarted", step.why)
