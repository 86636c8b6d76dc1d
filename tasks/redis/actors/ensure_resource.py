"""EnsureResource: the cluster's Kubernetes objects. It needs no server, so nothing that is down can hold it up."""

from collections.abc import Collection

from towline import (
    ConfigMap,
    Context,
    Object,
    Outcome,
    PersistentVolumeClaim,
    PodDisruptionBudget,
    Secret,
    Service,
    StatefulSet,
    Terminal,
    Wait,
    Watch,
    controller,
    dig,
    parse_quantity,
)
from towline.tasks.redis import pod
from towline.tasks.redis.actors.inspect_cluster import its_cluster
from towline.tasks.redis.api import CLUSTER_LABEL, RETIRED, RedisCluster
from towline.tasks.redis.manifests import by_shard, manifests, wanted_pods
from towline.tasks.redis.passes import INSPECT
from towline.tasks.redis.rules import ENSURE_RESOURCE, RESOURCES_READY

_LEAST_MEMORY = 32 * 2**20


@controller(
    ENSURE_RESOURCE,
    RedisCluster,
    owns=[ConfigMap, Service, PodDisruptionBudget, StatefulSet],
    watches=[Watch(PersistentVolumeClaim, to=its_cluster, labels={CLUSTER_LABEL: None}, delay=0.1)],
    uses={PersistentVolumeClaim: "patch delete"},
    condition=RESOURCES_READY,
    succeeded=None,
)
def ensure_resource(cluster: RedisCluster, ctx: Context) -> Outcome:
    """Create and repair a cluster's StatefulSets, Services, ConfigMap and disruption budgets, and grow its volumes."""
    if cluster.spec.suspend:
        raise Wait("suspended, so nothing was done")
    ctx.enqueue(INSPECT, after=0.05)
    _check_memory(cluster)
    sets = by_shard(cluster, ctx.list(StatefulSet, cluster.namespace, labels=cluster.selector))
    if not sets and not ctx.get(Secret, cluster.key_of(cluster.internal_secret), whole=False):
        # Pods that got there first would sit out the kubelet's back-off for a failed mount.
        raise Wait("waiting for the cluster's Secret", reason="Provisioning")
    services = {found.name: found for found in ctx.list(Service, cluster.namespace, labels=cluster.selector)}
    config = ctx.get(ConfigMap, cluster.key_of(cluster.config_map))
    children = ctx.apply_children(manifests(cluster, sets, services, config))
    if ctx.changed:
        ctx.event("Provisioned", "brought the StatefulSets, Services, budgets and ConfigMap up to date")
    _tend_claims(cluster, ctx, {f"{pod.DATA}-{name}" for name in wanted_pods(cluster, sets)})
    return Outcome(f"{len(children)} objects are up to date")


def _check_memory(cluster: RedisCluster) -> None:
    if 0 != pod.memory_limit(cluster.spec) < _LEAST_MEMORY:
        raise Terminal("spec.resources.limits.memory must be at least 32Mi", reason="InvalidSpec")


def _tend_claims(cluster: RedisCluster, ctx: Context, in_use: Collection[str]) -> None:
    storage = cluster.spec.storage
    claims = [c for c in ctx.list(PersistentVolumeClaim, cluster.namespace, labels=cluster.selector) if not c.deleting]
    bound = []
    for claim in claims:
        if claim.name not in in_use and RETIRED in claim.annotations and storage.delete_claims:
            ctx.confirm()
            ctx.delete(claim)
            continue
        claim = ctx.update(claim, _marked(cluster, claim, in_use=claim.name in in_use))
        if claim.name in in_use and dig(claim, "status", "phase") == "Bound":
            bound.append(claim)

    size = parse_quantity(storage.size)
    for claim in bound:
        requested = dig(claim, "spec", "resources", "requests", "storage")
        if parse_quantity(requested) > size:
            problem = f"{claim.name} has {requested} and cannot shrink; set spec.storage.size to that"
            raise Terminal(problem, reason="VolumeCannotShrink")
        if parse_quantity(requested) < size:
            ctx.patch(claim, {"spec": {"resources": {"requests": {"storage": str(storage.size)}}}})
            ctx.event("GrowingVolume", f"asked for {storage.size} for {claim.name}")
    small = [c.name for c in bound if parse_quantity(dig(c, "status", "capacity", "storage", default=0)) < size]
    if small and not cluster.spec.hibernate:
        raise Wait(f"waiting for {small[0]} to grow to {storage.size}", reason="GrowingVolumes")


def _marked(cluster: RedisCluster, claim: Object, *, in_use: bool) -> Object:
    """The cluster owns a claim, rather than the StatefulSet, which would delete it on hibernation or by accident."""
    wanted = claim.clone()
    owners = [owner for owner in claim["metadata"].get("ownerReferences", ()) if owner["kind"] != "RedisCluster"]
    if cluster.spec.storage.delete_claims:
        owners.append(cluster.raw.owner_reference() | {"controller": False})
    wanted["metadata"]["ownerReferences"] = owners or None
    if in_use:
        wanted.annotations.pop(RETIRED, None)
    return wanted
