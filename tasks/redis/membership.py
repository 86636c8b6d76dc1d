"""Decisions about who knows and follows whom: introductions, replicas to attach, and dead nodes to forget."""

from towline import some
from towline.tasks.redis.settings import hurried
from towline.tasks.redis.slots import ALL
from towline.tasks.redis.snapshot import Member, Snapshot


def joinable(s: Snapshot) -> list[Member]:
    # A blank server that has met a peer can no longer be given an epoch, so a new cluster gets its slots first.
    if not s.cluster.status.formed and s.covered != ALL and all(len(m.server.view) == 1 for m in s.live):
        return []
    needed = set(s.needed)
    return [m for m in s.live if not m.terminating and (m in needed or len(m.server.view) > 1)]


def introductions(s: Snapshot) -> list[tuple[Member, Member]]:
    """Who should send MEET to whom. A MEET carries the sender's address and role, which gossip is slow to spread."""
    doubts = [(a, b) for a, b in _doubts_among(s, joinable(s)) if a is not b]
    pairs = [(a, b) for a, b in doubts if not knows(a, b)] + [(b, a) for a, b in doubts if not _knows_role(a, b)]
    return list(dict.fromkeys(pairs))


def _doubts_among(s: Snapshot, members: list[Member]) -> list[tuple[Member, Member]]:
    among = set(members)
    return [(member, other) for member, other in s.doubts if member in among and other in among]


def knows(member: Member, other: Member) -> bool:
    seen = member.server.view.get(other.me.id)
    return seen is not None and seen.address == other.me.address and "noaddr" not in seen.flags


def _knows_role(member: Member, other: Member) -> bool:
    seen = member.server.view.get(other.me.id)
    return seen is not None and (seen.is_primary, seen.follows) == (other.me.is_primary, other.me.follows)


def to_hurry(s: Snapshot) -> list[Member]:
    """New primaries. With the usual node timeout each would refuse commands for five seconds after joining."""
    return [m for m in joinable(s) if m.server.blank and s.primaries.get(m.shard) is m and not hurried(s, m)]


def to_calm(s: Snapshot) -> list[Member]:
    """Hurried servers that are up. One that suspects a peer waits, since a longer timeout prolongs that too."""
    return [
        m
        for m in s.live
        if hurried(s, m)
        and (m.server.ok or not m.me.is_primary)
        and not any(peer.failing and peer.id in s.by_id for peer in m.server.view.values())
    ]


def attachments(s: Snapshot) -> list[tuple[Member, Member]]:
    """Servers that should replicate their shard's primary, which replaces whatever they hold."""
    return [
        (member, primary)
        for member in joinable(s)
        if (primary := s.primaries.get(member.shard)) not in (None, member)
        and primary
        and member.me.follows != primary.me.id
        and _expendable(s, member, primary)
        and primary.server.ok
        and primary.server.feeds_replicas
        and knows(member, primary)
        and _knows_role(member, primary)
    ]


def _expendable(s: Snapshot, member: Member, primary: Member) -> bool:
    if member.me.is_primary:
        return not (member.me.slots or member.me.importing or member.server.keys or member.server.jobs)
    return not s.unserved(member) and (primary in s.owned or not member.server.keys)


def to_open(s: Snapshot) -> list[Member]:
    """Servers that started empty, and from which a copy can now do no harm."""
    return [
        m
        for m in joinable(s)
        if not m.server.feeds_replicas
        and (
            not m.me.is_primary
            or (
                s.primaries.get(m.shard) is m
                and not m.me.slots
                and not any(other.answer and other.server.keys for other in s.shards[m.shard] if other is not m)
            )
        )
    ]


def to_forget(s: Snapshot) -> list[str]:
    """IDs that no pod has. While any pod is silent it may be one of them, so none is forgotten."""
    if len(s.live) < len(s.members):
        return []
    peers = s.podless
    wanted = {peer.id for peer in peers if peer.slots} | {member.me.follows for member in s.live}
    # Forgetting a node drops the marks that name it, and with them the last trace of a half-done move.
    wanted |= {id for member in s.marking for id in (*member.me.importing.values(), *member.me.migrating.values())}
    return sorted({peer.id for peer in peers} - wanted)


def unsettled(s: Snapshot) -> str:
    """The first reason why the cluster is not whole and at one with itself; empty if it is."""
    if silent := [member.trouble for member in s.needed if not member.answer]:
        return some(silent, "; ")
    if s.covered != ALL:
        return f"no primary serves slots {(ALL - s.covered).brief()}"
    for member in s.needed:
        primary = s.primaries.get(member.shard)
        if member.terminating:
            return f"{member.pod} is stopping"
        if not member.server.ok:
            return f"{member.pod} does not see the cluster as up yet"
        if member is primary or member in s.owned:
            continue
        if member.me.is_primary and member.server.keys:
            return f"{member.pod} holds keys but no slots; save what you need of them, then delete its volume and pod"
        if not (primary and member.me.follows == primary.me.id and member.server.link_up):
            return f"{member.pod} is not in sync with its primary yet"
    return disagreement(s, s.needed)


def disagreement(s: Snapshot, members: list[Member]) -> str:
    for member, other in _doubts_among(s, members):
        seen = member.server.view.get(other.me.id)
        if not (seen and seen.standing and knows(member, other)):
            return f"{member.pod} is not in touch with {other.pod}"
        if not _knows_role(member, other) or (seen.slots != other.me.slots and not s.moving):
            return f"{member.pod} has not learnt the role and slots of {other.pod} yet"
    return ""
