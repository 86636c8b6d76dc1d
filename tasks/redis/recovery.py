"""Decisions about slots that nobody serves: which copy to promote, when to wait, and what is lost for good."""

from dataclasses import dataclass
from typing import Literal

from towline.tasks.redis.membership import disagreement
from towline.tasks.redis.slots import ALL, NONE, Slots
from towline.tasks.redis.snapshot import Member, Snapshot

FRESH_SECONDS = 30
"""A replica that lost its link longer ago may be far behind a primary that can still return."""
ELECTION_SECONDS = 10


@dataclass(frozen=True)
class Promotion:
    replica: Member
    mode: Literal["FORCE", "TAKEOVER"] | None
    """`None` to wait."""
    why: str
    lossy: bool = False
    """The copy was not in sync, so more than the last moments' writes may be missing."""


def promotions(s: Snapshot) -> list[Promotion]:
    """For each shard whose primary is dead or came back empty. Act on one at a time: it may restore the majority."""
    found = []
    for shard, members in s.shards.items():
        replicas = [member for member in members if member.answer and not member.me.is_primary]
        primary = s.primaries.get(shard)
        if primary and came_back_empty(primary):
            fuller = [m for m in replicas if m.server.keys and m.server.offset >= primary.server.offset]
            if fuller := [m for m in fuller if m.me.follows == primary.me.id]:
                why = f"{primary.pod} came back without its data"
                found.append(Promotion(_best(fuller), "TAKEOVER", why, lossy=not _synced(_best(fuller))))
        elif orphans := [m for m in replicas if s.unserved(m) and m.me.follows not in s.by_id]:
            found.append(_replace(s, _best(orphans), members))
        elif not primary and len(replicas) == len(members) and s.covered == ALL and not s.leaving(shard):
            found.append(Promotion(_best(replicas), "TAKEOVER", f"shard {shard} has only replicas"))
    return found


def came_back_empty(primary: Member) -> bool:
    return bool(primary.me.slots) and not primary.server.feeds_replicas


def _synced(replica: Member) -> bool:
    return replica.server.link_up or replica.server.link_down_seconds is not None


def _best(replicas: list[Member]) -> Member:
    # The start script ranks by offset and ID too, so that the two never set up rival candidates.
    return max(replicas, key=lambda m: (_synced(m), bool(m.server.keys), m.server.offset, m.me.id))


def _replace(s: Snapshot, replica: Member, members: list[Member]) -> Promotion:
    dead = replica.server.view[replica.me.follows or ""]
    silent = [member for member in members if not member.answer]
    subject = f"the primary of shard {replica.shard}"
    overridden = dead.id in s.cluster.spec.take_over_from
    override = f"to promote {replica.pod} without it, add {dead.id} to spec.takeOverFrom"

    stopped = all(member.stopped for member in silent) and (dead.failing or not replica.server.link_up)
    if not (stopped or (overridden and dead.failing)):
        return Promotion(replica, None, f"{subject} is silent but may be alive; {override}")
    gone = not silent or overridden or s.cluster.spec.storage.ephemeral or all(m.host_gone for m in silent)
    fresh = _synced(replica) and (replica.server.link_down_seconds or 0) <= FRESH_SECONDS
    if not (gone if _synced(replica) else not silent or overridden) and not fresh:
        return Promotion(replica, None, f"{subject} may return with newer data than any replica has; {override}")

    why, lossy = f"{subject} is dead", not _synced(replica)
    last = s.cluster.status.last_failover
    election_failed = last is not None and last.primary_id == dead.id and s.since(last.at) > ELECTION_SECONDS
    voters = list(s.owned)
    if 2 * len(voters) > sum(bool(peer.slots) for peer in replica.server.view.values()):
        if gone and election_failed:
            return Promotion(replica, "TAKEOVER", f"{why} and the election failed", lossy)
        # A lost election bars another for four node timeouts, so ask only once it can be won.
        if obstacle := disagreement(s, [replica, *voters]):
            return Promotion(replica, "TAKEOVER" if overridden else None, f"{why}, and {obstacle}", lossy)
        return Promotion(replica, "FORCE", why, lossy)
    if gone:
        return Promotion(replica, "TAKEOVER", f"{why}, and so are too many others for an election", lossy)
    return Promotion(replica, None, f"too few primaries live for an election, and {subject} may return; {override}")


def emptied(s: Snapshot) -> list[Member]:
    """Primaries that came back empty, in shards where every pod has answered and none has a copy."""
    waiting = {promotion.replica.shard for promotion in promotions(s)}
    return [
        primary
        for shard, primary in s.primaries.items()
        if came_back_empty(primary) and shard not in waiting and all(member.answer for member in s.shards[shard])
    ]


def ownerless(s: Snapshot) -> Slots:
    """Slots to hand out: those of a new cluster, and those of which no copy can return."""
    if s.covered == ALL or not s.plan or any(s.unserved(member) for member in s.live):
        return NONE
    for shard, members in s.shards.items():
        serving = shard in s.primaries and s.primaries[shard] in s.owned
        if not serving and not all(member.answer for member in members):
            return NONE
        if s.plan.get(shard) and shard not in s.primaries:
            return NONE
    # Servers are not read at one instant, so a slot in mid-move can seem to be nobody's. Every view then has it.
    agreed = ALL if s.owned else NONE
    for owner in s.owned:
        agreed &= Slots.union(peer.slots for peer in owner.server.view.values() if peer.id in s.by_id)
    return ALL - s.covered - agreed


def lost(s: Snapshot, slots: Slots) -> Slots:
    """Those of the ownerless slots that had a server which is no more."""
    if not s.cluster.status.formed:
        return NONE
    of_dead = Slots.union(peer.slots for peer in s.podless)
    of_new = Slots.union(planned for shard, planned in s.plan.items() if s.primaries.get(shard) not in s.owned)
    return slots & (of_dead | of_new)
