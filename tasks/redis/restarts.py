"""Decisions about stopping pods on purpose: rolling updates, and removing replicas."""

from dataclasses import dataclass
from typing import Literal

from towline.tasks.redis.moves import mebibytes
from towline.tasks.redis.pod import memory_limit
from towline.tasks.redis.snapshot import Member, Snapshot

FAILOVER_PAUSE = 30
"""Seconds before the same primary is asked to step down again: a failover that fails blocks its writes for ten."""
_FULL = 0.8


@dataclass(frozen=True)
class Step:
    action: Literal["restart", "promote", "remove", "wait", "hold"]
    """To hold is to wait for something that may never come, so other work goes on."""
    member: Member
    why: str


def stuck(s: Snapshot) -> list[Member]:
    """Pods that no kubelet will ever confirm as stopped."""
    return [member for member in s.members if member.uid and member.host_gone and not member.answer]


def stillborn(s: Snapshot) -> list[Member]:
    """Outdated pods that serve nothing. Replacing one risks nothing, and is how a bad image or request is undone."""
    return [m for m in s.members if m.outdated and (m.stopped or s.unused) and not (m.terminating or m.host_gone)]


def roll_step(s: Snapshot) -> Step | None:
    """For a settled cluster: one shard at a time, replicas first, and a primary only after it has stepped down."""
    outdated = [member for member in s.needed if member.outdated and not s.leaving(member.shard)]
    if not outdated:
        return None
    limit = memory_limit(s.cluster.spec)
    for member in outdated:
        shrinks = limit and (not member.memory_limit or limit < member.memory_limit)
        if shrinks and member.server.used_memory > limit * _FULL:
            sizes = f"{mebibytes(member.server.used_memory)}, over {_FULL:.0%} of the new limit of {mebibytes(limit)}"
            return Step("hold", member, f"{member.pod} uses {sizes}; raise the limit or delete data")

    shard = outdated[0].shard
    members = [member for member in s.needed if member.shard == shard]
    if busy := next((member for member in members if member.server.persisting), None):
        return Step("wait", busy, f"{busy.pod} is writing its data to disk")
    if replica := next((m for m in outdated if m.shard == shard and not m.me.is_primary), None):
        return Step("restart", replica, f"restarting the replica {replica.pod} to update it")
    primary = outdated[0]
    if not primary.me.slots:
        return Step("restart", primary, f"restarting the empty primary {primary.pod} to update it")
    if len(members) > 1:
        return _step_down(s, primary, "it can be updated")
    if primary.server.keys and s.cluster.spec.storage.ephemeral:
        why = f"restarting {primary.pod} would lose its data, as it has no volume and no replica; add a replica"
        return Step("hold", primary, why)
    return Step("restart", primary, f"restarting {primary.pod} to update it; with no replica, its slots pause")


def shrink_step(s: Snapshot) -> Step | None:
    """For a settled cluster. A StatefulSet drops its highest ordinals, so the primary must not be among them."""
    for plan in s.cluster.status.shards:
        primary = s.primaries.get(plan.index)
        if primary and plan.pods > s.cluster.spec.replicas_per_shard + 1 and not s.leaving(plan.index):
            if s.surplus_pod(primary) and primary.me.slots:
                return _step_down(s, primary, "its pod can be removed")
            return Step("remove", primary, f"removing the surplus replicas of shard {plan.index}")
    return None


def _step_down(s: Snapshot, primary: Member, purpose: str) -> Step:
    last = s.cluster.status.last_failover
    if last and last.primary_id == primary.me.id and s.since(last.at) < FAILOVER_PAUSE:
        return Step("wait", primary, f"{primary.pod} has been asked to step down, so that {purpose}")
    heirs = [m for m in s.needed if m.me.follows == primary.me.id and m.server.link_up]
    if not heirs:
        return Step("hold", primary, f"{primary.pod} has no synced replica to take its place")
    heir = max(heirs, key=lambda member: member.server.offset)
    return Step("promote", heir, f"promoting {heir.pod} over {primary.pod}, so that {purpose}")
