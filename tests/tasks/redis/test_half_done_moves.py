"""A slot move is resumed from whatever state it was left in, and no key is lost or hidden."""

import itertools

import pytest
import redis.crc

from tests.tasks.redis.driver import REDIS, REDIS_7, VALKEY
from towline import Secret
from towline.tasks.redis.slots import Slots

TAGS = (f"{{{number}}}" for number in itertools.count() if redis.crc.key_slot(b"%d" % number) < 5462)


@pytest.fixture(scope="module", params=[REDIS_7, *(pytest.param(i, marks=pytest.mark.long) for i in (REDIS, VALKEY))])
def shared(named, request):
    with named() as driver:
        yield driver.create(image=request.param).wait_ready().fill()


class HalfMove:
    """A move of one slot from shard 0 to shard 1, made by hand while the operator is suspended."""

    def __init__(self, cluster):
        self.cluster, self.source, self.target = cluster, cluster.primary(0), cluster.primary(1)
        tag = next(TAGS)
        self.slot = redis.crc.key_slot(tag.encode())
        self.keys = [f"{tag}{number}".encode() + b"\xff" for number in range(10)]
        for key in self.keys:
            cluster.ask(self.source, "SET", key, key, "EX", 3600)
            cluster.written[key] = key

    def importing(self):
        self.cluster.ask(self.target, "CLUSTER", "SETSLOT", self.slot, "IMPORTING", self.source["id"])

    def migrating(self):
        self.cluster.ask(self.source, "CLUSTER", "SETSLOT", self.slot, "MIGRATING", self.target["id"])

    def some_keys(self, count=4):
        login = ("AUTH", self.cluster.password)
        keys = self.cluster.ask(self.source, "CLUSTER", "GETKEYSINSLOT", self.slot, count)
        self.cluster.ask(self.source, "MIGRATE", self.target["ip"], 6379, "", 0, 9000, *login, "KEYS", *keys)

    def all_keys(self):
        self.some_keys(1000)

    def target_takes(self):
        self.cluster.ask(self.target, "CLUSTER", "SETSLOT", self.slot, "NODE", self.target["id"])

    def source_gives(self):
        self.cluster.ask(self.source, "CLUSTER", "SETSLOT", self.slot, "NODE", self.target["id"])

    def source_fails_over(self, shard=0):
        replica = self.cluster.replica(shard)
        self.cluster.wait(self.cluster.replicated)
        self.cluster.ask(replica, "CLUSTER", "FAILOVER", "TAKEOVER")
        self.cluster.wait(lambda: self.cluster.ask(replica, "ROLE")[0] == b"master")

    def target_fails_over(self):
        self.source_fails_over(1)

    def target_dies(self):
        self.cluster.wait(self.cluster.replicated)
        self.cluster.delete_pods(self.target["pod"])

    def target_loses_its_volume(self):
        self.cluster.wait(self.cluster.replicated)
        self.cluster.lose_volumes(self.target)


@pytest.mark.parametrize(
    "steps",
    [
        "importing",
        "migrating",
        "importing migrating some_keys",
        "importing migrating all_keys",
        "importing migrating all_keys target_takes",
        "importing migrating all_keys source_gives",
        "importing migrating some_keys source_fails_over",
        "importing migrating some_keys target_dies",
        "importing migrating some_keys target_loses_its_volume",
        "importing migrating some_keys target_fails_over",
    ],
)
def test_an_unplanned_move_is_finished_and_then_undone(cluster, steps):
    cluster.edit(suspend=True).wait_reason("Suspended")
    move = HalfMove(cluster)
    for step in steps.split():
        getattr(move, step)()
    cluster.edit(suspend=False).wait_ready().check()
    for node in cluster.nodes():
        view = cluster.view(node)
        assert (view[node["id"]].importing, view[node["id"]].migrating) == ({}, {})
        assert view[cluster.primary(0)["id"]].slots == Slots.parse("0-5461")
    assert cluster.ask(cluster.primary(0), "TTL", move.keys[0]) > 0


def test_a_move_begun_by_hand_on_valkey_carries_the_keys_of_every_database(fresh):
    spec = {"replicasPerShard": 0, "storage": {"ephemeral": True}, "config": {"cluster-databases": 4}}
    cluster = fresh.create(image=VALKEY, **spec).wait_ready()
    cluster.edit(suspend=True).wait_reason("Suspended")
    move = HalfMove(cluster)

    def in_database_3(*command):
        with cluster.server(move.source) as server:
            return server.pipeline(transaction=False).select(3).execute_command(*command).execute()[1]

    in_database_3("SET", move.keys[0], "elsewhere")
    move.importing()
    move.migrating()
    cluster.edit(suspend=False).wait_ready().check()
    assert in_database_3("GET", move.keys[0]) == b"elsewhere"

    # The slot went back atomically, for which shard 1 got a login whose password `default` can read.
    login = "towline-shard-1", cluster.secret("internal", "replication-password")
    with cluster.server(move.source, *login) as server:
        assert server.ping()
        with pytest.raises(redis.exceptions.NoPermissionError):
            server.flushall()
    cluster.hub.delete(cluster.objects(Secret)[f"{cluster.name}-internal"])
    cluster.wait(lambda: cluster.can_log_in(*login) == 0, "that password to be void")


def test_the_worker_is_killed_in_mid_move_and_no_write_is_lost(cluster, stack):
    donor, classic = cluster.primary(2), cluster.primary(2)["version"].startswith("redis 7")
    library = "#!lua name=shop\nredis.register_function('answer', function() return 42 end)"
    for node in cluster.nodes(role="primary"):
        cluster.ask(node, "FUNCTION", "LOAD", library)

    def in_mid_move():
        if classic:
            return cluster.view(donor)[donor["id"]].migrating
        jobs = ("GETSLOTMIGRATIONS",) if "valkey" in donor["version"] else ("MIGRATION", "STATUS", "ALL")
        return b"rdb_bgsave_in_progress:1" in cluster.ask(donor, "INFO") or len(cluster.ask(donor, "CLUSTER", *jobs))

    with cluster.writing():
        cluster.ask(
            donor,
            *(("CLIENT", "PAUSE", 600_000, "WRITE") if classic else ("CONFIG", "SET", "rdb-key-save-delay", 50_000)),
        )
        cluster.edit(shards=4).wait(in_mid_move)
        worker = stack.workers[0]
        worker.kill()
        migration = cluster.status["migration"]
        assert migration["moved"] < migration["total"] == 4096
        assert {"source": 2, "destination": 3}.items() <= migration["moves"][-1].items()
        cluster.ask(donor, *(("CLIENT", "UNPAUSE") if classic else ("CONFIG", "SET", "rdb-key-save-delay", 0)))
        stack.restart(worker)
        cluster.wait_ready()
    assert len(Slots.parse(cluster.primary(3)["slots"])) == 4096
    assert cluster.ask(cluster.primary(3), "FCALL", "answer", 0) == 42
    cluster.check()
