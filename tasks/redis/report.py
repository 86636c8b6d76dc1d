"""Turns a snapshot and its needs into the cluster's status and conditions."""

from collections.abc import Sequence

from towline import find_condition
from towline.tasks.redis import exposure, moves
from towline.tasks.redis.observe import Scene
from towline.tasks.redis.rules import Need
from towline.tasks.redis.slots import ALL, Slots
from towline.tasks.redis.snapshot import Member, Snapshot
from towline.tasks.redis.status import NodeStatus

FAILING = "Failing"
_HARMLESS = ("Hibernated", "GrowingVolumes", "NoExternalAddress")
_LOSS_SHOWN_SECONDS = 24 * 3600


def available(s: Snapshot) -> bool:
    return s.covered == ALL and all(owner.server.ok for owner in s.owned)


def note_progress(scene: Scene) -> None:
    """The parts of the status that the rules read."""
    if not scene.cluster.spec.hibernate:
        before = scene.cluster.status.shards
        scene.note(shards=moves.next_plan(scene.snapshot).shards or before)
        migration = moves.migration_status(scene.snapshot)
        if scene.cluster.status.migration and not migration:
            scene.ctx.event("Rebalanced", f"all {scene.cluster.status.migration.total} slots have moved")
        scene.note(formed=scene.cluster.status.formed or available(scene.snapshot), migration=migration)


def report(scene: Scene, needs: Sequence[Need]) -> str:
    """Returns the message of the Ready condition."""
    s, ctx = scene.snapshot, scene.ctx
    if available(s):
        ctx.set_condition("Available", True, "Serving", "every slot is served")
    elif s.covered == ALL:
        ctx.set_condition("Available", False, "ClusterDown", "some primaries do not see the cluster as up")
    else:
        ctx.set_condition("Available", False, "SlotsDown", f"no primary serves slots {(ALL - s.covered).brief()}")

    if needs:
        # What a person has to mend goes first, or a passing state could hide it.
        faults = [need for need in needs if need.held and need.reason != "PodsNotReady"]
        shown = list(dict.fromkeys([*faults, needs[0]]))
        reason, message = shown[0].reason, "; ".join(need.message for need in shown)
    else:
        reason, message = "Healthy", f"{len(s.owned)} shards serve every slot, on {len(s.live)} pods"
    before = find_condition(s.cluster, "Ready") or {}
    ctx.set_condition("Ready", not needs, reason, message)
    if before.get("reason") != reason and (not needs or faults):
        ctx.event(reason, message, warning=bool(needs) and reason not in _HARMLESS)

    if not any(need.actor for need in needs):
        clear_failure(scene)
    if losses := s.cluster.status.losses:
        last = losses[-1]
        recent = s.since(last.at) < _LOSS_SHOWN_SECONDS
        text = f"at {last.at}, slots {Slots.parse(last.slots).brief()}: {last.cause}"
        ctx.set_condition("DataLost", recent, "DataLost" if recent else "NoRecentLoss", text)
    nodes = tuple(_node(s, member) for member in s.members if member.uid)
    scene.note(nodes=nodes, ready_shards=len({owner.shard for owner in s.owned}))
    return message


def clear_failure(scene: Scene) -> None:
    if find_condition(scene.cluster, FAILING):
        scene.ctx.set_condition(FAILING, False, "Recovered")


def _node(s: Snapshot, member: Member) -> NodeStatus:
    node = NodeStatus(pod=member.pod, shard=member.shard, ip=member.ip or None, host=member.host or None)
    if not member.answer:
        return node
    return node.but(
        id=member.me.id,
        port=s.cluster.spec.port,
        role="primary" if member.me.is_primary else "replica",
        slots=str(member.me.slots),
        primary_id=member.me.follows,
        version=member.server.version,
        announced=exposure.announced(s.cluster, member),
    )
