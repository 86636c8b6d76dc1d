"""InspectCluster: woken by every change, and by beat, since a server can fail without Kubernetes noticing."""

from collections.abc import Iterator

from towline import (
    Client,
    Context,
    Node,
    Object,
    Outcome,
    Pod,
    Secret,
    Service,
    StatefulSet,
    Watch,
    controller,
    explains,
    join_key,
)
from towline.tasks.redis.api import CLUSTER_LABEL, RedisCluster
from towline.tasks.redis.passes import INSPECT, run_pass
from towline.tasks.redis.slots import Slots


def its_cluster(obj: Object) -> list[str]:
    return [join_key(obj.namespace, obj.labels[CLUSTER_LABEL])]


@controller(
    INSPECT,
    RedisCluster,
    watches=[
        Watch(kind, to=its_cluster, labels={CLUSTER_LABEL: None}, delay=0.05) for kind in (Pod, StatefulSet, Service)
    ],
    uses={Node: "get", Secret: "get"},
    every=15,
    succeeded=None,
)
def inspect_cluster(cluster: RedisCluster, ctx: Context) -> Outcome:
    """Ask every server of a cluster how it is, report that in the status, and enqueue the actors that it needs."""
    return run_pass(cluster, ctx, {})


@explains(RedisCluster)
def explain_cluster(found: Object, client: Client) -> Iterator[str]:
    status = RedisCluster.parse(found).status
    for shard in sorted({node.shard for node in status.nodes}):
        nodes = sorted((node for node in status.nodes if node.shard == shard), key=lambda node: not node.slots)
        served = Slots.union(Slots.parse(node.slots) for node in nodes if node.slots)
        roles = ", ".join(f"{node.pod} {node.role or 'no answer'}" for node in nodes)
        yield f"shard {shard:<3} [{served.bar()}] {served.brief() or 'no slots'}: {roles}"
    for move in status.migration.moves if status.migration else ():
        yield f"slots {Slots.parse(move.slots).brief()} are to move from shard {move.source} to {move.destination}"
