"""Chooses a workspace's shard. Pure."""

from collections.abc import Mapping, Sequence

from towline import LabelSelector, Terminal, condition_is_true, dig, find_condition
from towline.tasks.workspaces.api import Shard, Workspace
from towline.tasks.workspaces.lineage import Blueprint
from towline.tasks.workspaces.names import short_hash


def choose(workspace: Workspace, blueprint: Blueprint, shards: Sequence[Shard], load: Mapping[str, int]) -> Shard:
    """The least loaded shard that fits. Raises `Terminal`, with a reason for each shard, if none does."""
    if not blueprint.allows(workspace.namespace):
        raise Terminal(
            f"the WorkspaceType {workspace.spec.type.name} does not allow the namespace {workspace.namespace}",
            reason="WorkspaceTypeNotAllowed",
        )
    own = (workspace.spec.location and workspace.spec.location.selector) or LabelSelector()
    if fault := own.fault():
        raise Terminal(f"spec.location.selector: {fault}", reason="Unschedulable")
    selectors = {"the selector": own, "the type's shardSelector": blueprint.shard_selector}
    objections = {shard.name: objection(shard, load[shard.name], selectors) for shard in shards}
    if fitting := [shard for shard in shards if not objections[shard.name]]:
        return min(fitting, key=lambda shard: (load[shard.name], short_hash(workspace.uid + shard.name)))
    reasons = "; ".join(f"{name} {text}" for name, text in sorted(objections.items()))
    raise Terminal(f"no shard fits: {reasons or 'none is registered; create a Shard'}", reason="Unschedulable")


def objection(shard: Shard, load: int, selectors: Mapping[str, LabelSelector]) -> str | None:
    """Why a new workspace cannot go there. It holds no changing figure, as each change would be a status write."""
    for name, selector in selectors.items():
        if not selector.matches(shard.labels):
            return f"does not match {name} {selector.text()}"
    if shard.deleting:
        return "is being deleted"
    if shard.spec.unschedulable:
        return "is unschedulable"
    for each in ("Ready", "Reachable"):
        if not condition_is_true(shard, each):
            return f"is not {each} ({dig(find_condition(shard, each), 'reason', default='not probed yet')})"
    if shard.spec.max_workspaces is not None and load >= shard.spec.max_workspaces:
        return f"is at its limit of {shard.spec.max_workspaces}"
    return None
