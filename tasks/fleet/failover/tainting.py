"""ApplyTaintPolicies: adds and removes a member's taints as the ClusterTaintPolicies say."""

from towline import Context, Object, Watch, controller, dig, everyone, now, spec_changed
from towline.tasks.fleet.api import Cluster
from towline.tasks.fleet.api.taints import ClusterTaintPolicy
from towline.tasks.fleet.clusters.lifecycle import write_taints
from towline.tasks.fleet.clusters.readiness import describe_taints
from towline.tasks.fleet.failover.taints import policy_taints
from towline.tasks.fleet.scheduling.members import Member


@controller(
    "ApplyTaintPolicies",
    Cluster.KIND,
    when=lambda cluster: [cluster.generation, cluster.labels, dig(cluster, "status", "conditions")],
    watches=[Watch(ClusterTaintPolicy, to=everyone, when=spec_changed)],
    succeeded=None,
    failed="TaintClusterFailed",
)
def apply_taint_policies(cluster: Object, ctx: Context) -> str:
    """Taint or untaint a member as the ClusterTaintPolicies that target it say."""
    taints = policy_taints(Member(cluster), ctx.list(ClusterTaintPolicy), now())
    write_taints(ctx, cluster, taints)
    return f"taints: {describe_taints(taints)}"
