"""Shards and replicas come and go, the spec changes in mid-operation, and volumes outlive their cluster."""

import re

import pytest

from towline import PersistentVolumeClaim, StatefulSet
from towline.tasks.redis.pod import RESTARTED_AT
from towline.tasks.redis.slots import Slots


def sizes(cluster):
    return [len(Slots.parse(node["slots"])) for node in cluster.nodes(role="primary")]


@pytest.mark.portable
def test_replicas_are_added_and_removed_even_where_the_last_pod_is_the_primary(cluster):
    cluster.edit(replicasPerShard=2).wait_ready()
    last = next(node for node in cluster.nodes(0) if node["pod"].endswith("-2"))
    cluster.ask(last, "CLUSTER", "FAILOVER")
    cluster.wait(lambda: cluster.ask(last, "ROLE")[0] == b"master")
    with cluster.writing():
        cluster.edit(replicasPerShard=1).wait_ready()
    assert {len(cluster.view(node)) for node in cluster.nodes()} == {6}
    assert f"over {last['pod']}" in cluster.wait_event("SwitchingPrimary")[0].message
    cluster.check()


def test_the_spec_may_change_again_in_mid_move(cluster):
    with cluster.writing():
        cluster.edit(shards=5)
        cluster.wait(lambda: cluster.status["readyShards"] > 3)
        cluster.edit(shards=4)
        cluster.wait(lambda: not cluster.status["shards"][-1]["slots"] or len(cluster.status["shards"]) == 4)
        cluster.edit(shards=3).wait_ready()
    assert sizes(cluster) == [5462, 5461, 5461]
    cluster.check()


def test_a_removed_shards_volumes_bring_no_old_key_back(cluster):
    cluster.edit(shards=4).wait_ready().edit(shards=3).wait_ready()
    with cluster.client() as client:
        client.mset_nonatomic(dict.fromkeys(cluster.written, b"newer"))
    cluster.written = dict.fromkeys(cluster.written, b"newer")
    cluster.edit(shards=4).wait_ready().check()
    cluster.edit(shards=3).wait_ready()


@pytest.mark.long
def test_a_removed_replica_comes_back_from_its_volume(cluster):
    """The others refuse its ID for a minute after they have forgotten it."""
    for _ in range(2):
        cluster.edit(replicasPerShard=2).wait_ready().fill().edit(replicasPerShard=1).wait_ready().check()


def test_a_shard_and_an_update_that_cannot_start_are_taken_back(cluster):
    cluster.edit(shards=4, nodeSelector={"example.com/nowhere": "true"})
    cluster.wait(lambda: "shard-3-0 cannot be scheduled" in cluster.condition()["message"])
    cluster.edit(shards=3)
    cluster.wait(lambda: len(cluster.objects(StatefulSet)) == 3)
    cluster.wait(lambda: re.search(r"shard-0-\d cannot be scheduled", cluster.condition()["message"]))
    assert cluster.condition("Available")["status"] == "True"
    cluster.edit(nodeSelector=None).wait_ready().check()


def test_kubectl_rollout_restart_rolls_the_pods_and_is_not_undone(cluster):
    name, before = f"{cluster.name}-shard-1", cluster.uids()
    cluster.lab.hub.kubectl("rollout", "restart", "-n", cluster.namespace, f"statefulset/{name}")
    cluster.wait(
        lambda: {pod for pod, uid in cluster.uids().items() if uid != before[pod]} == {f"{name}-0", f"{name}-1"}
    )
    after = cluster.wait_ready().uids()
    cluster.edit(expose={"annotations": {"example.com/unused": "yes"}}).wait_ready()
    assert RESTARTED_AT in cluster.objects(StatefulSet)[name]["spec"]["template"]["metadata"]["annotations"]
    assert cluster.uids() == after
    cluster.check()


def test_a_scale_in_is_held_until_the_data_fits_and_then_takes_its_claims_along(fresh):
    config = {"maxmemory": "16mb", "maxmemory-policy": "allkeys-lru"}
    cluster = fresh.create(shards=4, replicasPerShard=0, config=config, storage={"deleteClaims": True}).wait_ready()
    # In small pipelines, whose buffers do not themselves push a server over its limit.
    for _ in range(20):
        cluster.fill(200, size=10_000)
    message = cluster.edit(shards=3).wait_reason("DataDoesNotFit")
    assert re.search(r"uses 1\d MiB and would receive \d MiB, but may fill only 90% of 16 MiB", message)
    assert sizes(cluster) == [4096] * 4
    cluster.edit(config={"maxmemory": "20mb"}).wait_ready()
    assert sum(cluster.ask(node, "DBSIZE") for node in cluster.nodes()) == 4000
    assert len(cluster.nodes()) == 3
    cluster.wait(lambda: len(cluster.objects(PersistentVolumeClaim)) == 3)
    cluster.delete()
    cluster.wait(lambda: not cluster.objects(PersistentVolumeClaim))


def test_a_starting_layout_is_used_and_a_new_cluster_adopts_the_volumes_of_its_namesake(fresh):
    layout = ["0-1000,1002", "1001,1003-9000", "9001-16000", "16001-16383"]
    cluster = fresh.create(shards=4, replicasPerShard=0, slots=[*layout[:3], "16002-16383"])
    assert "slots 16001 are given to no shard" in cluster.wait_reason("InvalidSlots")
    cluster.edit(slots=layout).wait_ready().fill()
    assert [node["slots"] for node in cluster.nodes()] == layout
    cluster.delete()
    cluster.wait(lambda: not cluster.pods() and not cluster.objects(StatefulSet))

    assert "without slots 16001-16383" in cluster.create(replicasPerShard=0).wait_reason("SlotsMissing")
    cluster.edit(shards=4).wait_ready().check()
    assert [node["slots"] for node in cluster.nodes()] == layout
