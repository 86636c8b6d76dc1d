"""PlaceWorkspaces. It has one key, so one worker places at a time, and no shard is overfilled."""

from collections.abc import Callable
from functools import cache
from typing import Any

from towline import (
    ApiError,
    Conflict,
    Context,
    Failure,
    NotFound,
    Object,
    Outcome,
    Terminal,
    Watch,
    condition,
    controller,
    dig,
    spec_changed,
    timestamp,
    with_condition,
)
from towline.tasks.workspaces.api import Shard, Workspace, WorkspaceStatus, WorkspaceType
from towline.tasks.workspaces.lineage import Blueprint, resolve
from towline.tasks.workspaces.names import SHARD_FINALIZER, namespace_name
from towline.tasks.workspaces.phases import created, expiry
from towline.tasks.workspaces.scheduling import choose
from towline.tasks.workspaces.shards import BY_SHARD

KEY = "all"
_BATCH = 50
"""Writes in one run. The next run sees any cordon or new limit."""


def _key(_: object) -> list[str]:
    return [KEY]


def _request(workspace: Object) -> Any:
    return dig(workspace, "status", "shard") or workspace.generation


def _offer(shard: Object) -> Any:
    states = [(each["type"], each["status"], each.get("reason")) for each in dig(shard, "status", "conditions") or ()]
    return [spec_changed(shard), shard.labels, states]


@controller(
    "PlaceWorkspaces",
    watches=[
        Watch(Workspace, to=_key, when=_request),
        Watch(Shard, to=_key, when=_offer),
        Watch(WorkspaceType, to=_key, when=spec_changed),
    ],
    keys=_key,
    key_for=lambda obj: KEY if obj.kind == "Workspace" and not dig(obj, "status", "shard") else None,
    uses={"workspaces.tenancy.towline.dev/status": "patch", Shard: "patch"},
)
def place_workspaces(_: str, ctx: Context) -> Outcome:
    """Give each new Workspace a shard, oldest first, and let deleted Shards go once they are empty."""
    shards = ctx.list(Shard)
    _release(ctx, shards)
    waiting = [each for each in ctx.list(Workspace, where=BY_SHARD("")) if not each.deleting]
    if not waiting:
        return Outcome()
    load = _load(ctx, shards)
    types = cache(lambda name: ctx.get(WorkspaceType, name, whole=False))
    blueprints = cache(lambda name: resolve(name, types))
    done: list[str] = []
    refused: dict[str, str] = {}
    again = False
    for workspace in sorted(waiting, key=created):
        if len(done) == _BATCH:
            again = True
            break
        try:
            done += _place(ctx, workspace, blueprints, shards, load)
        except NotFound:
            continue
        except Conflict:
            again = True
        except ApiError as error:
            # After a server's error the write may have been made, so the load is no longer known.
            if error.code >= 500:
                raise
            refused[workspace.key] = str(error)
    if again:
        ctx.enqueue(ctx.task, after=0.02)
    if refused:
        raise Failure("; ".join(f"cannot place {key}: {text}" for key, text in refused.items()))
    return Outcome("; ".join(done), done=not again)


def _load(ctx: Context, shards: list[Shard]) -> dict[str, int]:
    if ctx.attempt == 1:
        return {shard.name: len(ctx.keys(Workspace, where=BY_SHARD(shard.name))) for shard in shards}
    # The last run failed or died, perhaps after a write that the cache has yet to hear of.
    homes = [dig(each, "status", "shard") for each in ctx.list(Workspace.KIND, live=True)]
    return {shard.name: homes.count(shard.name) for shard in shards}


def _place(
    ctx: Context,
    workspace: Workspace,
    blueprints: Callable[[str], Blueprint],
    shards: list[Shard],
    load: dict[str, int],
) -> list[str]:
    """Saves the choice, or why there is none, and says what it wrote."""
    ends = expiry(workspace)
    status = workspace.status.but(observed_generation=workspace.generation, expires_at=ends and timestamp(ends))
    try:
        blueprint = blueprints(workspace.spec.type.name)
        shard = choose(workspace, blueprint, shards, load)
    except Terminal as fault:
        reason, text = fault.reason or "Unschedulable", ctx.scrub(str(fault))
        refusal = [
            condition(each, False, reason, text) | {"severity": "Error"} for each in ("WorkspaceScheduled", "Ready")
        ]
        if not _save(ctx, workspace, status.but(phase="Scheduling"), refusal):
            return []
        ctx.event(reason, text, on=workspace, warning=True)
        return [f"{workspace.key}: {reason}"]
    namespace = namespace_name(workspace.name, workspace.uid)
    status = status.but(
        phase="Initializing",
        shard=shard.name,
        namespace=namespace,
        url=shard.status.url,
        initializers=blueprint.initializers,
        terminators=blueprint.terminators,
        template_kinds=blueprint.template_kinds,
    )
    pending = f"waiting for {', '.join(blueprint.initializers)}"
    waits = [condition(each, False, "InitializerExists", pending) for each in ("WorkspaceInitialized", "Ready")]
    conditions = [condition("WorkspaceScheduled", True, "Scheduled"), *(each | {"severity": "Info"} for each in waits)]
    _save(ctx, workspace, status, conditions)
    load[shard.name] += 1
    ctx.event("Initializing", f"placed on the Shard {shard.name}, in the namespace {namespace}", on=workspace)
    return [f"{workspace.key} -> {shard.name}"]


def _save(ctx: Context, workspace: Workspace, status: WorkspaceStatus, conditions: list[dict[str, Any]]) -> bool:
    """Guarded by the resourceVersion, so a workspace is placed only once. False if nothing differed."""
    wanted = status.dump()
    for each in conditions:
        stamped = each | {"observedGeneration": workspace.generation}
        wanted["conditions"] = with_condition(wanted.get("conditions", []), stamped)
    return ctx.update_status(workspace, wanted).resource_version != workspace.raw.resource_version


def _release(ctx: Context, shards: list[Shard]) -> None:
    """Done here, between placements, so that none can land on a shard as it goes."""
    for shard in shards:
        held = BY_SHARD(shard.name)
        leaving = shard.deleting and SHARD_FINALIZER in shard.raw.finalizers
        if leaving and not ctx.keys(Workspace, where=held) and not ctx.list(Workspace.KIND, where=held, live=True):
            ctx.remove_finalizer(shard, SHARD_FINALIZER)
