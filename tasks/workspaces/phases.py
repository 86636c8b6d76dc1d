"""What a Workspace shows: its phase, derived from the facts on every pass, and the labels that mirror it. Pure."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from towline import Object, dig, find_condition, parse_duration, parse_time
from towline.tasks.workspaces import names
from towline.tasks.workspaces.api import Phase, Shard, Workspace, WorkspaceStatus

SHARD_UNAVAILABLE, DISAPPEARED = "ShardUnavailable", "WorkspaceDisappeared"
_YOUTH = timedelta(minutes=1)


def derive_phase(workspace: Workspace, status: WorkspaceStatus, fault: str | None = None) -> Phase:
    """`fault` is the reason for which this pass failed, if it did."""
    if workspace.deleting:
        return "Terminating" if status.terminators or foreign_finalizers(workspace) else "Deleting"
    if not status.shard:
        return "Scheduling"
    if fault in (SHARD_UNAVAILABLE, DISAPPEARED, "Unschedulable"):
        return "Unavailable"
    if status.initializers or not status.provisioned or not status.kubeconfig_secret_ref:
        return "Initializing"
    return "Unavailable" if fault else "Ready"


def foreign_finalizers(workspace: Workspace) -> list[str]:
    return [name for name in workspace.raw.finalizers if name != names.FINALIZER]


def created(workspace: Workspace) -> datetime:
    return parse_time(workspace.metadata["creationTimestamp"])


def expiry(workspace: Workspace) -> datetime | None:
    return created(workspace) + timedelta(seconds=parse_duration(ttl)) if (ttl := workspace.spec.ttl) else None


def has_vanished(workspace: Workspace, moment: datetime) -> bool:
    """Whether to believe that its namespace is not found. A new one may only be slow to show."""
    reported = dig(find_condition(workspace, "WorkspaceInitialized"), "reason") == DISAPPEARED
    return reported or moment - created(workspace) >= _YOUTH


def mirrored(
    obj: Object, status: WorkspaceStatus, shard: Shard | None, extra_labels: Mapping[str, str] | None = None
) -> Object:
    """The Workspace with its status copied into labels and annotations, which selectors can see."""
    prefixes = (names.INITIALIZER_PREFIX, names.TERMINATOR_PREFIX)
    labels = {key: value for key, value in obj.labels.items() if not key.startswith(prefixes)}
    labels = {**(extra_labels or {}), **labels, names.PHASE_LABEL: status.phase or "Scheduling"}
    for label in (*map(names.initializer_label, status.initializers), *map(names.terminator_label, status.terminators)):
        labels |= label
    if shard:
        labels.pop(names.REGION_LABEL, None)
        labels |= {key: value for key, value in shard.labels.items() if key == names.REGION_LABEL}
    metadata = obj["metadata"] | {"labels": labels}
    if status.shard:
        home = {names.SHARD_NAME: status.shard, names.SHARD_HASH: names.short_hash(status.shard)}
        metadata["annotations"] = obj.annotations | home
    return Object(obj, metadata=metadata)
