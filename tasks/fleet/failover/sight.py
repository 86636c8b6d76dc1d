"""What the hub can see of its members. When it sees none, the fault is more likely its own than theirs."""

from collections.abc import Iterable

from towline import condition_is_true, dig
from towline.tasks.fleet.scheduling.members import Member


def is_ready(member: Member) -> bool:
    return member.cluster["spec"].get("syncMode") == "Push" and condition_is_true(member.cluster, "Ready")


def _is_turning(member: Member) -> bool:
    return dig(member.cluster, "status", "probeDiffersSince") is not None


def in_sight(member: Member) -> bool:
    """Ready, and its last probe agreed. Members that are cut off together do not lose Ready at the same instant."""
    return is_ready(member) and not _is_turning(member)


def is_returning(member: Member) -> bool:
    """It answers again, and will be Ready if that lasts."""
    return not is_ready(member) and _is_turning(member)


def is_blind(members: Iterable[Member]) -> bool:
    return not any(map(in_sight, members))


def sight_of(cluster: dict[str, object]) -> list[bool]:
    """A predicate for watches on Clusters."""
    member = Member(cluster)
    return [is_ready(member), _is_turning(member), member.terminating]
