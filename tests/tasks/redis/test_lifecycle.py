"""The main path: a cluster forms, grows, shrinks, rolls and sleeps, and keeps every acknowledged write."""

import contextlib
import gc
import tracemalloc

import pytest

from tests.tasks.redis.driver import REDIS, REDIS_7, VALKEY
from towline import PersistentVolumeClaim, PodDisruptionBudget, Service, StatefulSet, dig
from towline.tasks.redis.slots import Slots
from towline.tasks.redis.wire import Login, Wire
from towline.testing import stays

pytestmark = pytest.mark.portable

ACTORS = ("EnsureResource", "JoinNode", "EnsureSlots", "Rebalance", "HealPod", "CleanResource")
ACTORS += ("UpdateAccount", "UpdateConfig")


def test_a_new_cluster_serves_even_shares_with_a_replica_each(cluster):
    assert [cluster.primary(shard)["slots"] for shard in range(3)] == ["0-5461", "5462-10922", "10923-16383"]
    for shard in range(3):
        assert cluster.replica(shard)["primaryId"] == cluster.primary(shard)["id"]
        assert cluster.replica(shard)["host"] != cluster.primary(shard)["host"]
    assert {node["version"] for node in cluster.nodes()} == {"redis 8.8.0"}
    assert cluster.setting("cluster-node-timeout") == {"15000"}
    assert cluster.setting("appendonly") == {"yes"}
    assert cluster.setting("maxmemory") == {str(512 * 2**20 * 70 // 100)}
    assert cluster.secret("connection", "host") == f"{cluster.name}.{cluster.namespace}.svc"
    assert cluster.can_log_in("default", cluster.password) == 6
    assert cluster.can_log_in("default", "") == 0
    assert [budget["spec"]["maxUnavailable"] for budget in cluster.objects(PodDisruptionBudget).values()] == [1] * 3
    cluster.wait_event("SlotsAssigned")
    cluster.check()


def test_no_pod_is_asked_for_before_the_secret_that_it_mounts(cluster, stack):
    names = [request.name for request in stack.user.writes() if request.code < 300]
    assert names.index(f"{cluster.name}-internal") < names.index(f"{cluster.name}-shard-0")


def test_every_actor_can_be_run_by_hand_and_writes_nothing_when_all_is_well(cluster, stack):
    def writes():
        return [request for request in stack.user.writes() if request.resource != "events"]

    before = writes()
    for task in ("InspectCluster", *ACTORS):
        stack.towline("enqueue", task, cluster.key, "--wait")
    assert writes() == before
    assert "nothing to do" in stack.towline("enqueue", "Rebalance", cluster.key, "--wait").stdout

    cluster.ask(cluster.primary(0), "CONFIG", "SET", "appendfsync", "no")
    stack.towline("enqueue", "UpdateConfig", cluster.key, "--wait")
    assert cluster.setting("appendfsync") == {"everysec"}
    assert (
        "shard 0   [##########+.....................] 0-5461: "
        in stack.towline("explain", "RedisCluster", cluster.key).stdout
    )


def test_a_closed_connection_frees_its_buffers_without_the_garbage_collector(cluster):
    node, login = cluster.primary(0), Login(cluster.secret("internal", "operator-password"))

    def visit():
        with contextlib.closing(Wire("pod", node["ip"], 6379, login, lambda: None)) as wire:
            return wire.ask("PING")

    visit()
    with contextlib.ExitStack() as cleanup:
        gc.disable()
        cleanup.callback(gc.enable)
        tracemalloc.start()
        cleanup.callback(tracemalloc.stop)
        assert {visit() for _ in range(200)} == {b"PONG"}
        assert tracemalloc.get_traced_memory()[0] < 200 * 8192


def test_a_crashed_primary_is_replaced_by_its_replica(cluster):
    primary, replica = cluster.primary(0), cluster.replica(0)
    cluster.crash(primary)
    cluster.wait(lambda: cluster.primary(0)["id"] == replica["id"])
    cluster.wait_ready().check()
    assert cluster.replica(0)["id"] == primary["id"]


def test_a_deleted_primary_hands_over_first(cluster):
    primary, replica = cluster.primary(1), cluster.replica(1)
    with cluster.writing():
        cluster.hub.delete(cluster.pods()[primary["pod"]], guard=False)
        cluster.wait(lambda: cluster.primary(1)["id"] == replica["id"])
        cluster.wait_ready()
    cluster.check()


def scale_out_and_in(cluster):
    with cluster.writing():
        cluster.lab.hub.kubectl("scale", "-n", cluster.namespace, "rediscluster", cluster.name, "--replicas=4")
        cluster.wait_ready()
        assert [len(Slots.parse(cluster.primary(shard)["slots"])) for shard in range(4)] == [4096] * 4
        assert "all 4096 slots" in cluster.wait_event("Rebalanced")[0].message
        cluster.edit(shards=3).wait_ready()
    assert [len(Slots.parse(cluster.primary(shard)["slots"])) for shard in range(3)] == [5462, 5461, 5461]
    assert {len(cluster.view(node)) for node in cluster.nodes()} == {len(cluster.nodes())}
    for kind in (StatefulSet, Service, PodDisruptionBudget):
        cluster.wait(lambda kind=kind: f"{cluster.name}-shard-3" not in cluster.objects(kind))
    cluster.check()


def roll(cluster):
    before, primaries = cluster.uids(), {node["id"] for node in cluster.nodes(role="primary")}
    with cluster.writing():
        cluster.edit(annotations={"example.com/rolled": "yes"}).wait_ready()
    assert not set(before.values()) & set(cluster.uids().values())
    assert not primaries & {node["id"] for node in cluster.nodes(role="primary")}
    cluster.check()


def test_scaling_out_and_in_loses_no_write(cluster):
    scale_out_and_in(cluster)
    assert f"data-{cluster.name}-shard-3-0" in cluster.objects(PersistentVolumeClaim)
    assert "atomically" in cluster.wait_event("MovingSlots")[0].message


def test_a_roll_fails_over_before_each_primary_restarts_and_loses_no_write(cluster):
    roll(cluster)


def test_every_pod_coming_back_on_a_new_address_loses_nothing(cluster):
    ids = {node["id"] for node in cluster.nodes()}
    cluster.edit(hibernate=True).wait_reason("Hibernated")
    assert not cluster.pods()
    cluster.edit(hibernate=False).wait_ready()
    addresses = {node["id"]: node["ip"] for node in cluster.nodes()}
    assert set(addresses) == ids
    for node in cluster.nodes():
        assert {id: peer.ip for id, peer in cluster.view(node).items()} == addresses
    cluster.check()


def test_volumes_grow(cluster):
    before = cluster.uids()
    cluster.edit(storage={"size": "2Gi"}).wait_ready()
    claims = cluster.objects(PersistentVolumeClaim)
    assert {dig(claims[f"data-{pod}"], "status", "capacity", "storage") for pod in before} == {"2Gi"}
    assert "cannot shrink" in cluster.edit(storage={"size": "1Gi"}).wait_reason("VolumeCannotShrink")
    cluster.edit(storage={"size": "2Gi"}).wait_ready()
    assert cluster.uids() == before


def test_a_suspended_cluster_is_left_alone(cluster):
    cluster.edit(suspend=True, shards=4).wait_reason("Suspended")
    stays(lambda: len(cluster.objects(StatefulSet)) == 3)
    cluster.edit(suspend=False, shards=3).wait_ready()


@pytest.mark.parametrize("image", [VALKEY, REDIS_7])
def test_other_servers_scale_and_roll_without_loss(fresh, image):
    cluster = fresh.create(image=image, storage={"ephemeral": True}).wait_ready().fill()
    scale_out_and_in(cluster)
    kind = "key by key" if image == REDIS_7 else "atomically"
    assert kind in cluster.wait_event("MovingSlots")[0].message
    if image == VALKEY:
        assert {node["version"] for node in cluster.nodes()} == {"valkey 9.1.0"}
        roll(cluster)


@pytest.mark.long
@pytest.mark.parametrize("image", ["redis:7.0", "redis:7.2", "redis:8.6", "valkey/valkey:9.0"])
def test_older_servers_scale_and_recover(fresh, image):
    cluster = fresh.create(image=image).wait_ready().fill()
    scale_out_and_in(cluster)
    replica = cluster.replica(0)
    cluster.crash(cluster.primary(0))
    cluster.wait(lambda: cluster.primary(0)["id"] == replica["id"])
    cluster.wait_ready().check()


@pytest.mark.long
def test_an_upgrade_rolls_from_redis_7_to_8(fresh):
    cluster = fresh.create(image=REDIS_7).wait_ready().fill()
    with cluster.writing():
        cluster.edit(image=REDIS, shards=4).wait_ready()
    assert {node["version"] for node in cluster.nodes()} == {"redis 8.8.0"}
    cluster.check()
