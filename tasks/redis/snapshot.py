"""One look at a cluster: its object, its pods and what each server said. Every decision is a function of this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from towline import parse_time
from towline.tasks.redis.api import RedisCluster
from towline.tasks.redis.server import Peer, Server
from towline.tasks.redis.slots import NONE, Slots
from towline.tasks.redis.status import NodeAddress, ShardPlan


@dataclass(frozen=True, eq=False)
class Member:
    """A pod that exists or should. Its ordinal says nothing about its role."""

    pod: str
    shard: int
    ordinal: int
    uid: str = ""
    """Empty if the pod does not exist."""
    ip: str = ""
    host: str = ""
    running: bool = False
    ready: bool = False
    terminating: bool = False
    outdated: bool = False
    host_gone: bool = False
    """Its Kubernetes node is deleted, or marked as shut down."""
    memory_limit: int = 0
    start_settings: str = ""
    external: NodeAddress | None = None
    """The address of its own Service, once that has one."""
    trouble: str = ""
    """Why it does not answer."""
    answer: Server | None = None

    @property
    def server(self) -> Server:
        assert self.answer, f"{self.pod} did not answer"
        return self.answer

    @property
    def me(self) -> Peer:
        return self.server.me

    @property
    def stopped(self) -> bool:
        """Kubernetes confirms that no server runs here. A pod that is only silent may still be serving."""
        return not self.answer and (self.host_gone or not self.running)


@dataclass(frozen=True)
class Snapshot:
    cluster: RedisCluster
    members: tuple[Member, ...]
    at: datetime
    stateful_sets: Mapping[int, int] = field(default_factory=dict)
    """The pod count of each shard's StatefulSet."""
    stale_objects: tuple[str, ...] = ()
    """StatefulSets that lag behind the plan or the accepted settings."""
    accounts_digest: str = ""
    """Of the stored accounts; empty before there are any."""

    @cached_property
    def live(self) -> list[Member]:
        return [member for member in self.members if member.answer]

    @cached_property
    def by_id(self) -> dict[str, Member]:
        return {member.me.id: member for member in self.live}

    @cached_property
    def shards(self) -> dict[int, list[Member]]:
        shards: dict[int, list[Member]] = {}
        for member in self.members:
            shards.setdefault(member.shard, []).append(member)
        return shards

    @cached_property
    def unused(self) -> bool:
        """A new cluster whose servers are all up, and have neither met nor been given anything."""
        return not self.cluster.status.formed and all(m.answer and m.server.blank for m in self.members)

    @cached_property
    def doubts(self) -> list[tuple[Member, Member]]:
        """Each server with each one that it does not see as that one sees itself. The only walk over all pairs."""
        truths = [(other, other.me.id, other.me.standing) for other in self.live]
        views = [(member, member.server.view) for member in self.live]
        return [
            (member, other)
            for member, view in views
            for other, id, standing in truths
            if not (standing and id in view and view[id].standing == standing)
        ]

    @cached_property
    def podless(self) -> list[Peer]:
        """What each server says of the nodes whose ID no pod answers with."""
        return [m.server.view[id] for m in self.live for id in m.server.view.keys() - self.by_id.keys()]

    @cached_property
    def plan(self) -> dict[int, Slots]:
        return {shard.index: Slots.parse(shard.slots) for shard in self.cluster.status.shards}

    @cached_property
    def owned(self) -> dict[Member, Slots]:
        """The slots that each live primary claims. Where two claim one, the higher epoch wins, as it will for them."""
        owned, taken = {}, NONE
        for member in sorted(self.live, key=lambda member: -member.me.epoch):
            if slots := member.me.slots - taken:
                owned[member] = slots
                taken |= slots
        return owned

    @cached_property
    def covered(self) -> Slots:
        return Slots.union(self.owned.values())

    @cached_property
    def layout(self) -> list[Slots]:
        """The slots that each shard serves now."""
        layout = [NONE] * (max(self.shards, default=-1) + 1)
        for member, slots in self.owned.items():
            layout[member.shard] |= slots
        return layout

    @cached_property
    def marking(self) -> list[Member]:
        """The primaries with a classic move open. A Valkey replica only mirrors its primary's marks."""
        return [m for m in self.live if m.me.is_primary and (m.me.importing or m.me.migrating)]

    @cached_property
    def marked(self) -> Slots:
        """The slots that a classic move has left open."""
        return Slots.of(slot for member in self.marking for slot in (*member.me.importing, *member.me.migrating))

    @cached_property
    def moving(self) -> Slots:
        return self.marked | Slots.union(member.server.jobs for member in self.live)

    @cached_property
    def primaries(self) -> dict[int, Member]:
        """Each shard's primary, for the shards where it is beyond doubt."""
        found = {shard: self._primary(members) for shard, members in self.shards.items()}
        return {shard: member for shard, member in found.items() if member}

    def _primary(self, members: list[Member]) -> Member | None:
        if owners := [member for member in members if member in self.owned]:
            return max(owners, key=lambda member: (len(self.owned[member]), member.me.epoch))
        # An empty server leads only if no other pod of the shard can have anything better.
        asked = [member for member in members if not self.surplus_pod(member) or member.answer]
        if not all(member.answer for member in asked) or any(self.unserved(member) for member in asked):
            return None
        followed = {member.me.follows for member in asked}
        return min(
            (member for member in asked if member.me.is_primary and not member.terminating),
            key=lambda m: (not m.me.importing, not m.server.keys, m.me.id not in followed, m.ordinal),
            default=None,
        )

    def unserved(self, replica: Member) -> Slots:
        """The slots of which this is a copy, and which no live primary serves."""
        followed = replica.server.view.get(replica.me.follows or "")
        if not followed or (followed.id in self.by_id and self.by_id[followed.id].me.is_primary):
            return NONE
        return followed.slots - self.covered

    def surplus_pod(self, member: Member) -> bool:
        return member.ordinal > self.cluster.spec.replicas_per_shard

    def leaving(self, shard: int) -> bool:
        """The shard is neither in the spec nor has slots in the plan."""
        return shard >= self.cluster.spec.shards and not self.plan.get(shard)

    def drained(self, shard: int) -> bool:
        """A leaving shard that nothing depends on any more."""
        idle = not any(member.answer and (member.me.slots or member.server.keys) for member in self.shards[shard])
        return self.leaving(shard) and idle and not self.moving and len(self.covered) == len(self.planned_slots) > 0

    @cached_property
    def planned_slots(self) -> Slots:
        return Slots.union(self.plan.values())

    @cached_property
    def needed(self) -> list[Member]:
        """The members that must be well before a planned change. One that is on its way out need not come back."""
        drained = {shard for shard in self.shards if self.drained(shard)}
        return [
            member
            for member in self.members
            if member.shard not in drained and (member in self.owned or not self.surplus_pod(member))
        ]

    def since(self, moment: str) -> float:
        return (self.at - parse_time(moment)).total_seconds()


def pod_counts(cluster: RedisCluster, stateful_sets: Mapping[int, int]) -> dict[int, int]:
    """How many pods each shard should have now. Nothing that exists shrinks or goes before CleanResource says so."""
    planned: dict[int, ShardPlan] = {shard.index: shard for shard in cluster.status.shards}
    return {
        index: max(
            cluster.spec.replicas_per_shard + 1,
            planned[index].pods if index in planned else stateful_sets.get(index, 0),
        )
        for index in sorted({*range(cluster.spec.shards), *planned, *stateful_sets})
    }
