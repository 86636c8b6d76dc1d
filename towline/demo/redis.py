"""The tour's chapter on Redis Cluster."""

import os
import signal

import redis
from redis.cluster import ClusterNode

from towline import Secret, condition_is_true, connect, find_condition, secret_text
from towline.demo.tour import Tour
from towline.tasks.redis import RedisCluster
from towline.tasks.redis.status import NodeStatus

_KEY = "default/cache"
_VALUES = {f"key:{number}": str(number).encode() for number in range(10_000)}
_MANIFEST = """
    apiVersion: redis.towline.dev/v1alpha1
    kind: RedisCluster
    metadata: {name: cache}
    spec: {shards: 3, replicasPerShard: 1}
"""


def chapter(tour: Tour) -> None:
    """Redis Cluster"""
    hub = connect(tour.cluster.kubeconfig)

    def ready() -> RedisCluster | None:
        found = hub.get(RedisCluster, _KEY)
        current = found and (find_condition(found, "Ready") or {}).get("observedGeneration") == found.generation
        return found if found and current and condition_is_true(found, "Ready") else None

    def client(cluster: RedisCluster) -> redis.RedisCluster:
        password = secret_text(hub.get(Secret, f"{_KEY}-connection") or {}, "password")
        nodes = [ClusterNode(node.ip or "", cluster.spec.port) for node in cluster.status.nodes]  # type: ignore[no-untyped-call]
        return redis.RedisCluster(startup_nodes=nodes, password=password)

    tour.step("Create a cluster of three shards, each with a replica, and write keys to it")
    tour.apply(_MANIFEST)
    cluster = tour.wait("the cluster is Ready", ready)
    with client(cluster) as writer:
        tour.check(f"{len(_VALUES):,} keys are written", all(writer.mset_nonatomic(_VALUES)))

    tour.step("Scale it to four shards: JoinNode adds the servers, and Rebalance moves a quarter of the slots")
    tour.kubectl("scale", "rediscluster", "cache", "--replicas=4")
    cluster = tour.wait("the cluster is Ready again", ready)
    tour.kubectl("get", "redisclusters")
    for node in filter(_is_primary, cluster.status.nodes):
        tour.say(f"{node.pod} serves {node.slots}")
    tour.check("four shards serve slots", cluster.status.ready_shards == 4)

    victim = next(filter(_is_primary, cluster.status.nodes))
    tour.step(f"Kill the primary {victim.pod} with SIGKILL")
    pid = tour.cluster.container("default", victim.pod).pid
    assert pid, f"{victim.pod} is not running"
    os.kill(pid, signal.SIGKILL)

    def replaced() -> RedisCluster | None:
        found = ready()
        return found if found and any(n.id == victim.id and n.role == "replica" for n in found.status.nodes) else None

    cluster = tour.wait("its replica has taken over, and it is back as a replica", replaced)
    with client(cluster) as reader:
        values = reader.mget_nonatomic(list(_VALUES))
    tour.check(f"all {len(_VALUES):,} keys read back", values == list(_VALUES.values()))

    tour.step("Each actor has left Kubernetes Events")
    tour.events(cluster.raw, "SlotsAssigned", "ReplicaAttached", "Rebalanced")


def _is_primary(node: NodeStatus) -> bool:
    return node.role == "primary"
