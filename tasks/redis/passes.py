"""One pass over a cluster: snapshot, plan, rules, status, and then one actor's step or a call for others.

A task may run twice, late or by hand, so an actor never trusts whoever enqueued it. It takes a snapshot of its own
and acts only on a need that the rules find in it.
"""

import time
from collections.abc import Callable, Mapping, Sequence

from towline import Conflict, Context, Failure, Outcome, find_condition
from towline.tasks.redis.api import RedisCluster
from towline.tasks.redis.observe import Scene, observe, read_internal
from towline.tasks.redis.report import FAILING, clear_failure, note_progress, report
from towline.tasks.redis.rules import ENSURE_RESOURCE, Need, decide
from towline.tasks.redis.snapshot import Snapshot

INSPECT = "InspectCluster"
_QUICKEST, _SLOWEST = 0.015, 5.0

Step = Callable[[Scene], str | None]
"""Meets one need, or begins to. It may return a better account of what it did than the need's message."""


def run_pass(cluster: RedisCluster, ctx: Context, steps: Mapping[str, Step], *, live: bool = False) -> Outcome:
    """`steps` are the running actor's, by the reason of the need that each meets."""
    if cluster.spec.suspend:
        ctx.set_condition("Ready", False, "Suspended", "spec.suspend is set")
        ctx.set_condition("Available", None, "Suspended", "spec.suspend is set")
        return Outcome("suspended, so nothing was done")
    began = time.monotonic()
    with observe(cluster, ctx, read_internal(cluster, ctx), live=live) as scene:
        look = time.monotonic() - began
        note_progress(scene)
        needs = decide(scene.snapshot)
        message = report(scene, needs)
        delay = _pace(scene.snapshot, message, look)
        try:
            if own := next((need for need in needs if need.actor == ctx.task.name), None):
                return Outcome(_take_step(scene, steps[own.reason]) or own.message, requeue_after=delay, done=False)
            return _hand_on(scene.snapshot, ctx, needs, message, delay)
        finally:
            if _manifest_inputs(scene.cluster) != _manifest_inputs(cluster):
                ctx.enqueue(ENSURE_RESOURCE)


def _take_step(scene: Scene, step: Step) -> str | None:
    # The plan is on record before any slot moves, and a spec that has changed meanwhile ends the run here.
    scene.record()
    try:
        done = step(scene)
    except Conflict:
        raise
    except Failure as error:
        scene.ctx.set_condition(FAILING, True, error.reason or "Error", f"{scene.ctx.task.name}: {error}")
        raise
    clear_failure(scene)
    return done


def _hand_on(s: Snapshot, ctx: Context, needs: Sequence[Need], message: str, delay: float) -> Outcome:
    actors = list(dict.fromkeys(need.actor for need in needs if need.actor))
    for actor in actors:
        ctx.enqueue(actor)
    result = message if ctx.task.name == INSPECT else f"nothing to do now; the cluster's status is: {message}"
    if all(need.held for need in needs):
        return Outcome(result)
    if not all(member.running for member in s.members):
        # The pod's next change wakes InspectCluster anyway.
        delay = max(delay, 0.5)
    if ctx.task.name != INSPECT:
        ctx.enqueue(INSPECT, after=max(delay, 1) if actors else delay)
        return Outcome(result)
    # An actor at work looks again by itself, and hands on when it is done.
    return Outcome(result, requeue_after=max(delay, 1) if actors else delay, done=False)


def _pace(s: Snapshot, message: str, look: float) -> float:
    """Look again soon after any progress, and less often the longer nothing changes and the longer a `look` takes."""
    # A silent pod makes every look slow, and must not keep a worker to itself.
    quickest = 1.0 if look > 1 else _QUICKEST
    ready = find_condition(s.cluster, "Ready") or {}
    if ready.get("message") != message:
        return quickest
    # The condition's time is cut to whole seconds.
    idle = s.since(ready["lastUpdateTime"]) - 1
    if s.cluster.status.migration:
        idle = min(idle, s.since(s.cluster.status.migration.progressed_at))
    # The servers' own timers run for a few seconds.
    return min(max(idle / (50 if idle < 3 else 10), min(2 * look, idle, 1), quickest), _SLOWEST)


def _manifest_inputs(cluster: RedisCluster) -> object:
    status = cluster.status
    announced = [(node.pod, node.announced) for node in status.nodes if node.announced]
    return [(shard.index, shard.pods) for shard in status.shards], status.settings, status.formed, announced
