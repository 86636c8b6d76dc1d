"""SyncCluster: a member's execution space, the taints that follow its readiness, and its orderly removal."""

from towline import (
    AlreadyExists,
    ApiError,
    Conflict,
    Context,
    Failure,
    Namespace,
    Object,
    Outcome,
    Watch,
    controller,
    dig,
    find_condition,
    now,
    owner,
    spec_changed,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Cluster, Work
from towline.tasks.fleet.bindings.groups import BindingGroup
from towline.tasks.fleet.clusters.readiness import condition_taints, describe_taints
from towline.tasks.fleet.lookups import BINDING_KINDS, bindings_in
from towline.tasks.fleet.names import Ref, cluster_of, execution_space

_PRESERVING = BindingGroup("preserving", lambda binding: bool(binding["spec"].get("preserveResourcesOnDeletion")))


@controller(
    "SyncCluster",
    Cluster.KIND,
    when=lambda cluster: [spec_changed(cluster), dig(find_condition(cluster, "Ready"), "status")],
    watches=[Watch(Namespace, to=lambda space: filter(None, [cluster_of(space.name)]), when=spec_changed)],
    reads=BINDING_KINDS,
    uses={Namespace: "create delete", Work: "list patch delete"},
    succeeded=None,
)
def sync_cluster(cluster: Object, ctx: Context) -> str:
    """Keep a member's execution space, and taint the member while it is not ready."""
    try:
        _ensure_space(ctx, execution_space(cluster.name))
    finally:
        write_taints(ctx, ctx.object, condition_taints(ctx.object, now()))
    return f"taints: {describe_taints(dig(ctx.object, 'spec', 'taints', default=[]))}"


def _ensure_space(ctx: Context, space: str) -> None:
    try:
        if ctx.get(Namespace, space) is None:
            ctx.create(Namespace(space, metadata={"labels": {marks.SYSTEM: "true"}}))
            ctx.event("CreateExecutionSpaceSucceed", f"created the namespace {space}")
    except AlreadyExists:
        return
    except ApiError as error:
        raise Failure(f"cannot create the namespace {space}: {error}", reason="CreateExecutionSpaceFailed") from None


def write_taints(ctx: Context, cluster: Object, taints: list[dict[str, str]]) -> None:
    """Make these the Cluster's taints, and record that, unless they are so already."""
    if taints == dig(cluster, "spec", "taints", default=[]):
        return
    try:
        ctx.patch(cluster, {"spec": {"taints": taints or None}})
    except Conflict:
        raise
    except ApiError as error:
        raise Failure(
            f"cannot set the taints {describe_taints(taints)}: {error}", reason="TaintClusterFailed"
        ) from None
    ctx.event("TaintClusterSucceed", f"the taints are now: {describe_taints(taints)}", on=cluster)


@sync_cluster.finalizer(marks.CLUSTER_FINALIZER)
def remove_cluster(cluster: Object, ctx: Context) -> Outcome:
    space = ctx.get(Namespace, name := execution_space(cluster.name), live=True)
    if space is not None:
        _delete_unbound_works(ctx, name)
        try:
            if ctx.delete(space, guard=False):
                ctx.event("RemoveExecutionSpaceSucceed", f"deleting the namespace {name}")
        except ApiError as error:
            raise Failure(f"cannot delete the namespace {name}: {error}", reason="RemoveExecutionSpaceFailed") from None
        # Works that were waiting for the member to return may now let go.
        works = ctx.enqueue_all("SyncWork", ctx.keys(Work, name))
        return Outcome(f"waiting for the namespace {name} and its {works} Works to go", requeue_after=10)
    if listing := bindings_in(ctx, cluster.name):
        return Outcome(f"waiting for {len(listing)} bindings to drop it, such as {listing[0].key}", requeue_after=1)
    return Outcome("removed")


def _delete_unbound_works(ctx: Context, space: str) -> None:
    """Bindings take their own Works away. If Kubernetes finds others in the space, it looks again only 8 s later."""
    preserving = {Ref.parse(key).namespace for key in _PRESERVING.keys(ctx)}
    for work in ctx.list(Work.KIND, space, whole=False):
        if work.deleting or marks.TEMPLATE_KEY in work.annotations:
            continue
        # A copied namespace would take the preserved copies in it along.
        if preserving.intersection(owner(Namespace)(work)):
            ctx.patch(work, {"spec": {"preserveResourcesOnDeletion": True}}, guard=False)
        ctx.delete(work, guard=False)
