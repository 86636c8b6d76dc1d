"""SyncWorkspace, and the tasks that keep it informed."""

from typing import Any

from towline import (
    Context,
    Object,
    Outcome,
    ResourceQuota,
    Secret,
    Watch,
    actor,
    condition_is_true,
    controller,
    dig,
    find_condition,
    now,
    spec_or_metadata_changed,
    timestamp,
)
from towline.tasks.workspaces.api import QuotaUse, Shard, Workspace, WorkspaceType
from towline.tasks.workspaces.deletion import tear_down
from towline.tasks.workspaces.lineage import resolve
from towline.tasks.workspaces.manifests import OBJECT_NAME
from towline.tasks.workspaces.names import REGION_LABEL
from towline.tasks.workspaces.phases import expiry, mirrored
from towline.tasks.workspaces.provisioning import provision
from towline.tasks.workspaces.reporting import Pass
from towline.tasks.workspaces.shards import BY_SHARD, SHARDS
from towline.tasks.workspaces.watches import CHILDREN, CONTENTS, NAMESPACES, QUOTA_USE


def _facts(workspace: Object) -> Any:
    fields = ("phase", "shard", "initializers", "terminators", "abandoned")
    return [spec_or_metadata_changed(workspace), [dig(workspace, "status", field) for field in fields]]


@controller(
    "SyncWorkspace",
    Workspace,
    when=_facts,
    owns=[Secret],
    reads=[Shard, WorkspaceType],
    watches=[NAMESPACES, CONTENTS],
    uses={Workspace: "delete"},
    succeeded=None,
    while_deleting=True,
)
def sync_workspace(workspace: Workspace, ctx: Context) -> Outcome:
    """Build, repair or take down a Workspace's namespace, and keep its kubeconfig current."""
    run = Pass(ctx, workspace)
    if workspace.deleting:
        return tear_down(run)
    if ends := expiry(workspace):
        if ends <= now():
            ctx.delete(workspace)
            ctx.event("Expired", f"its ttl of {workspace.spec.ttl} has passed")
            return Outcome("expired", requeue_after=0)
        run.return_at(ends)
    if workspace.status.shard:
        run.note(expires_at=ends and timestamp(ends))
        return provision(run)
    # Until it has a shard, its status is PlaceWorkspaces' to write.
    if workspace.status.phase:
        ctx.update(workspace, mirrored(workspace.raw, workspace.status, None))
    return Outcome("waiting for a shard", done=False)


def _felt_by_tenants(shard: Object) -> Any:
    ready = [dig(find_condition(shard, "Ready"), field) for field in ("status", "reason")]
    return [ready, shard.labels.get(REGION_LABEL), dig(shard, "status", "endpointDigest")]


@controller("WakeWorkspaces", watches=[Watch(Shard, when=_felt_by_tenants)], reads=[Workspace])
def wake_workspaces(shard: str, ctx: Context) -> None:
    """Have a Shard's workspaces, and no others, looked at when its readiness, region or address changes."""
    ctx.enqueue_all(sync_workspace, ctx.keys(Workspace, where=BY_SHARD(shard)))


@actor("ReportQuota", Workspace, watches=[QUOTA_USE], reads=[Shard], patience=60, succeeded=None)
def report_quota(workspace: Workspace, ctx: Context) -> None:
    """Copy the use of a workspace's quota into its status."""
    status = workspace.status
    shard = ctx.get(Shard, status.shard) if status.shard else None
    if shard and condition_is_true(shard, "Ready"):
        quota = ctx.cluster(SHARDS, shard.name).get(ResourceQuota, f"{status.namespace}/{OBJECT_NAME}", labels=CHILDREN)
        ctx.set_status(status.but(quota=quota and QuotaUse.parse(quota.get("status", {}))))


@controller("CheckWorkspaceType", WorkspaceType, condition="Ready", whole=False, succeeded=None)
def check_workspace_type(workspace_type: WorkspaceType, ctx: Context) -> None:
    """Report whether a WorkspaceType and its bases resolve."""
    blueprint = resolve(workspace_type.name, lambda name: ctx.depend_on(WorkspaceType, name, whole=False))
    ctx.set_condition("Ready", True, "Resolved", f"merged in the order {', '.join(blueprint.types)}")
