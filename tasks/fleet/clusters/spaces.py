"""Which members can be sent a Work: those that are staying, once they have an execution space."""

from towline import Client, Namespace, Watch, everyone
from towline.tasks.fleet.lookups import all_members
from towline.tasks.fleet.names import cluster_of, execution_space
from towline.tasks.fleet.scheduling.members import Member

SPACES = Watch(
    Namespace, to=lambda space: everyone(space) if cluster_of(space.name) else (), when=lambda space: space.deleting
)
"""Wakes every key of a task when an execution space comes or goes."""


def is_open(hub: Client, member: Member) -> bool:
    space = hub.get(Namespace, execution_space(member.name))
    return not (member.terminating or space is None or space.deleting)


def open_members(hub: Client) -> dict[str, Member]:
    return {member.name: member for member in all_members(hub) if is_open(hub, member)}
