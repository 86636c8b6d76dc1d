"""The rule table, on made-up snapshots of states that are hard to hold a real cluster in."""

from dataclasses import replace
from datetime import timedelta

import pytest

from towline import condition, now, timestamp
from towline.tasks.redis import RedisCluster, membership, moves, recovery, restarts, settings
from towline.tasks.redis.rules import decide
from towline.tasks.redis.server import Peer, Server
from towline.tasks.redis.slots import NONE, Slots, even_layout
from towline.tasks.redis.snapshot import Member, Snapshot
from towline.tasks.redis.status import Failover, ShardPlan

PRIMARY, REPLICA = frozenset({"master"}), frozenset({"slave"})
MIB = 2**20
NOW = now()


class World:
    """A healthy cluster to spoil. Pod and node `1a` is shard 1's primary, and `1b` its replica."""

    def __init__(self, size=3, **spec):
        conditions = [condition(type, True, "Succeeded", generation=1) for type in ("ResourcesReady", "AccountsReady")]
        layout = even_layout(size)
        plan = [{"index": shard, "slots": str(slots), "pods": 2} for shard, slots in enumerate(layout)]
        status = {"formed": True, "shards": plan, "conditions": conditions}
        self.cluster = RedisCluster.parse(
            RedisCluster.KIND("c", "n", metadata={"generation": 1}, spec=spec, status=status)
        )
        self.peers, self.pods, self.servers = {}, {}, {}
        for shard, slots in enumerate(layout):
            for ordinal, name in enumerate((f"{shard}a", f"{shard}b")):
                role = {"flags": REPLICA, "follows": f"{shard}a"} if ordinal else {"flags": PRIMARY, "slots": slots}
                self.peers[name] = Peer(name, name, 6379, 16379, **role)
                self.pods[name] = Member(name, shard, ordinal, "uid", name, running=True, ready=True, trouble=name)
                self.servers[name] = {"keys": 10, "link_up": bool(ordinal), "offset": 100}

    def peer(self, name, **changes):
        self.peers[name] = replace(self.peers[name], **changes)
        return self

    def pod(self, *names, **changes):
        self.pods |= {name: replace(self.pods[name], **changes) for name in names}
        return self

    def server(self, name, **changes):
        self.servers[name] |= changes
        return self

    def status(self, **changes):
        self.cluster = self.cluster.with_status(**changes)
        return self

    def down(self, name, **pod):
        """By default Kubernetes still believes that it runs."""
        del self.servers[name]
        if name.endswith("a"):
            self.server(f"{name[0]}b", link_up=False, link_down_seconds=1)
        return self.peer(name, flags=self.peers[name].flags | {"fail"}, connected=False).pod(name, **pod)

    def reborn(self, name):
        """The pod answers as a new, blank server."""
        me = Peer(f"new-{name}", name, 6379, 16379, PRIMARY)
        self.down(name).servers[name] = {"me": me, "view": {me.id: me}, "ok": False, "feeds_replicas": False}
        return self

    def snapshot(self):
        config = settings.stored(self.cluster)
        members = [
            replace(pod, answer=Server(**{"me": self.peers[name], "view": self.peers, "config": config} | server))
            if (server := self.servers.get(name))
            else pod
            for name, pod in self.pods.items()
        ]
        return Snapshot(self.cluster, tuple(members), NOW)


def failover(primary_id, seconds_ago):
    return Failover(primary_id=primary_id, at=timestamp(NOW - timedelta(seconds=seconds_ago)))


def test_a_healthy_cluster_needs_nothing():
    assert decide(World().snapshot()) == []


def ephemeral():
    return World(storage={"ephemeral": True})


@pytest.mark.parametrize(
    ("world", "mode"),
    [
        pytest.param(World().down("0a"), None, id="silent but running"),
        pytest.param(World().down("0a", running=False), "FORCE", id="stopped"),
        pytest.param(World().reborn("0a"), "FORCE", id="volume lost"),
        pytest.param(World().down("0a", running=False).server("0b", link_down_seconds=99), None, id="stale replica"),
        pytest.param(World().down("0a", running=False).server("0b", link_down_seconds=None), None, id="never synced"),
        pytest.param(World().down("0a", host_gone=True).server("0b", link_down_seconds=None), None, id="disk may live"),
        pytest.param(World().reborn("0a").server("0b", link_down_seconds=None), "FORCE", id="last copy"),
        pytest.param(World().down("0a", running=False).down("1a", running=False), None, id="majority may return"),
        pytest.param(World().down("0a").down("1a"), None, id="majority silent"),
        pytest.param(ephemeral().down("0a").down("1a"), None, id="majority silent, no volumes"),
        pytest.param(ephemeral().down("0a", running=False).down("1a"), "TAKEOVER", id="majority lost, no volumes"),
        pytest.param(World().down("0a", host_gone=True).down("1a"), "TAKEOVER", id="majority lost with its host"),
        pytest.param(World().reborn("0a").status(last_failover=failover("0a", 20)), "TAKEOVER", id="election failed"),
    ],
)
def test_a_replica_is_promoted_only_when_that_is_safe(world, mode):
    promotion = recovery.promotions(world.snapshot())[0]
    assert (promotion.replica.pod, promotion.mode) == ("0b", mode)
    assert decide(world.snapshot())[0].actor == ("EnsureSlots" if mode else None)
    assert not recovery.ownerless(world.snapshot())


def test_a_dead_primary_is_not_forgotten_nor_its_replica_wiped_before_the_promotion():
    s = World().reborn("0a").snapshot()
    assert membership.to_forget(s) == []
    assert membership.attachments(s) == []
    assert membership.to_open(s) == []


def test_a_primary_that_came_back_empty_yields_to_its_replica_and_feeds_none():
    world = (
        World().server("0a", keys=0, offset=0, feeds_replicas=False).server("0b", link_up=False, link_down_seconds=3)
    )
    assert [(p.replica.pod, p.mode) for p in recovery.promotions(world.snapshot())] == [("0b", "TAKEOVER")]
    assert not recovery.emptied(world.snapshot())
    assert not membership.to_open(world.snapshot())
    assert not recovery.emptied(world.down("0b").snapshot())


def test_slots_are_given_up_only_when_every_pod_of_their_shard_has_answered():
    assert not recovery.ownerless(World().reborn("1a").down("1b").snapshot())
    s = World().reborn("1a").reborn("1b").snapshot()
    assert recovery.lost(s, recovery.ownerless(s)) == Slots.parse("5462-10922")


def test_a_slot_seen_in_mid_flip_is_not_ownerless():
    world = World()
    gave = replace(world.peers["0a"], slots=Slots.parse("1-5461"))
    took = replace(world.peers["1a"], slots=Slots.parse("0,5462-10922"))
    s = world.server("0a", me=gave, view=world.peers | {"0a": gave, "1a": took}).snapshot()
    assert 0 not in s.covered
    assert not recovery.ownerless(s)


def test_a_stale_address_is_not_healthy_even_if_every_server_says_ok():
    world = World()
    s = world.server("2b", view=world.peers | {"0a": replace(world.peers["0a"], ip="old")}).snapshot()
    assert [(a.pod, b.pod) for a, b in membership.introductions(s)] == [("2b", "0a")]
    assert decide(s)[0].actor == "JoinNode"


def test_a_bad_setting_comes_after_a_failover():
    needs = decide(World(config={"dir": "/", "hz": 5}).down("0a", running=False).snapshot())
    assert [need.reason for need in needs] == ["FailingOver", "Waiting", "InvalidConfig", "Configuring"]


def test_a_pod_is_force_deleted_only_once_its_host_is_known_to_be_gone():
    assert not restarts.stuck(World().down("0b", terminating=True).snapshot())
    assert not restarts.stuck(World().pod("0b", terminating=True, host_gone=True).snapshot())
    assert decide(World().down("0b", terminating=True, host_gone=True).snapshot())[0].reason == "HostGone"


@pytest.mark.parametrize(
    ("world", "step"),
    [
        (World().pod("0a", "0b", "1a", "1b", outdated=True), ("restart", "0b")),
        (World().pod("0a", "1a", "1b", outdated=True), ("promote", "0b")),
        (World().pod("0a", outdated=True).server("0b", persisting=True), ("wait", "0b")),
        (World().pod("0a", outdated=True).status(last_failover=failover("0a", 5)), ("wait", "0a")),
        (World().pod("0a", outdated=True).status(last_failover=failover("0a", 60)), ("promote", "0b")),
        (
            World().pod("1b", outdated=True, memory_limit=8000 * MIB).server("1b", used_memory=1900 * MIB),
            ("hold", "1b"),
        ),
    ],
)
def test_a_roll_takes_one_safe_step(world, step):
    found = restarts.roll_step(world.snapshot())
    assert (found.action, found.member.pod) == step


def test_nothing_planned_happens_while_a_replica_is_out_of_sync():
    world = World().pod("0a", outdated=True).server("2b", link_up=False)
    assert [need.actor for need in decide(world.snapshot())] == [None]


def test_the_status_tells_which_ends_of_each_move_are_marked():
    plan = ["100-5461", "0-99,5462-10922", "10923-16383"]
    world = World().status(shards=tuple(ShardPlan(index=i, slots=slots, pods=2) for i, slots in enumerate(plan)))
    world.peer("0a", migrating={0: "1a", 1: "1a", 2: "1a"}).peer("1a", importing={0: "0a", 1: "0a", 3: "0a"})
    status = moves.migration_status(world.snapshot())
    assert status.progress == "0/100"
    assert [(m.slots, m.source, m.destination, m.source_marked, m.destination_marked) for m in status.moves] == [
        ("0-1", 0, 1, True, True),
        ("2", 0, 1, True, False),
        ("3", 0, 1, False, True),
        ("4-99", 0, 1, False, False),
    ]


def test_a_node_that_a_mark_names_is_not_forgotten_until_the_moved_keys_are_traced():
    world = World().peer("0a", migrating={7: "gone"})
    world.peers["gone"] = Peer("gone", flags=PRIMARY)
    assert membership.to_forget(world.snapshot()) == []
    assert decide(world.snapshot())[0].reason == "TracingMoves"
    assert membership.to_forget(world.peer("0a", migrating={}).snapshot()) == ["gone"]


def test_the_plan_changes_only_while_no_slot_is_in_flight():
    world = World(size=4, shards=3)
    assert moves.next_plan(world.snapshot()).shards[3].slots == ""
    assert moves.next_plan(world.server("1a", jobs=Slots.of([5000])).snapshot()).shards[3].slots == "12288-16383"


def test_a_full_cache_can_be_scaled_out_but_not_in():
    def full(size, shards):
        world = World(size=size, shards=shards)
        for name in world.servers:
            world.server(name, used_memory=1000 * MIB, dataset=995 * MIB, max_memory=1000 * MIB)
        return world

    assert moves.next_plan(full(4, 3).snapshot()).reason == "DataDoesNotFit"
    world = full(13, 13).peer("12a", slots=NONE).server("12a", used_memory=MIB, dataset=0, keys=0)
    for shard, slots in enumerate(even_layout(12)):
        world.peer(f"{shard}a", slots=slots)
    world.status(shards=world.cluster.status.shards[:12]).status(shards=moves.next_plan(world.snapshot()).shards)
    assert decide(world.snapshot())[0].actor == "Rebalance"


def test_a_shard_is_removed_only_without_slots_and_keys():
    world = World(size=4, shards=3)
    world.status(shards=moves.next_plan(world.snapshot()).shards)
    assert decide(world.snapshot())[0].actor == "Rebalance"
    for shard, slots in world.snapshot().plan.items():
        world.peer(f"{shard}a", slots=slots or NONE)
    assert [need.actor for need in decide(world.snapshot())] == [None]
    assert decide(world.server("3a", keys=0).server("3b", keys=0).snapshot())[0].actor == "CleanResource"
