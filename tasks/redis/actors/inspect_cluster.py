"""InspectCluster: woken by every change, and by beat, since a server can fail without Kubernetes noticing."""

from towline import Context, Node, Object, Outcome, Pod, Secret, Service, StatefulSet, Watch, controller, join_key
from towline.tasks.redis.api import CLUSTER_LABEL, RedisCluster
from towline.tasks.redis.passes import INSPECT, run_pass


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
