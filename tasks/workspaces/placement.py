"""PlaceWorkspaces. It has one key, so one worker places at a time, and no shard is overfilled."""

from collections import Counter
from functools import cache
from typing import Any

from towline import (
    ApiError,
    Conflict,
    Context,
    Failure,
    Json,
    NotFound,
    Object,
    Outcome,
    Terminal,
    Watch,
    condition,
    controller,
    dig,
    find_condition,
    spec_changed,
    timestamp,
    with_condition,
)
from towline.tasks.workspaces.api import Shard, Workspace, WorkspaceType
from towline.tasks.workspaces.lineage import Blueprint, resolve
from towline.tasks.workspaces.names import SHARD_FINALIZER, namespace_name
from towline.tasks.workspaces.phases import expiry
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
    waiting = [each for each in ctx.list(Workspace.KIND, where=BY_SHARD("")) if not each.deleting]
    if not waiting:
        return Outcome()
    placer = _Placer(ctx, shards)
    done: list[str] = []
    refused: dict[str, str] = {}
    again = False
    for workspace in sorted(waiting, key=lambda each: each["metadata"]["creationTimestamp"]):
        if len(done) == _BATCH:
            again = True
            break
        try:
            done += placer.place(workspace)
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
    return Counter(dig(each, "status", "shard") for each in ctx.list(Workspace.KIND, live=True))


class _Placer:
    """One run's view of the shards and types. Its methods save what they decide, and say what they wrote."""

    def __init__(self, ctx: Context, shards: list[Shard]) -> None:
        self._ctx, self._shards, self._load = ctx, shards, _load(ctx, shards)
        types = cache(lambda name: ctx.get(WorkspaceType, name, whole=False))
        self._blueprints = cache(lambda name: resolve(name, types))
        self._refusals: dict[str, tuple[str, str]] = {}
        """The reason and message for each request that was refused. The load only grows, so they hold for the run."""

    def place(self, obj: Object) -> list[str]:
        request = repr((obj.namespace, dig(obj, "spec", "type"), dig(obj, "spec", "location")))
        if request not in self._refusals:
            workspace = Workspace.parse(obj)
            try:
                blueprint = self._blueprints(workspace.spec.type.name)
                shard = choose(workspace, blueprint, self._shards, self._load)
            except Terminal as fault:
                self._refusals[request] = fault.reason or "Unschedulable", self._ctx.scrub(str(fault))
            else:
                return self._assign(workspace, blueprint, shard)
        return self._refuse(obj, *self._refusals[request])

    def _refuse(self, obj: Object, reason: str, text: str) -> list[str]:
        # Every run passes all who wait, so those who know why must cost next to nothing.
        shown = find_condition(obj, "WorkspaceScheduled") or {}
        if (shown.get("message"), shown.get("observedGeneration")) == (text, obj.generation):
            return []
        refusal = [
            condition(each, False, reason, text) | {"severity": "Error"} for each in ("WorkspaceScheduled", "Ready")
        ]
        _save(self._ctx, Workspace.parse(obj), refusal, phase="Scheduling")
        self._ctx.event(reason, text, on=obj, warning=True)
        return [f"{obj.key}: {reason}"]

    def _assign(self, workspace: Workspace, blueprint: Blueprint, shard: Shard) -> list[str]:
        namespace, pending = namespace_name(workspace.name, workspace.uid), ", ".join(blueprint.initializers)
        waits = [
            condition(each, False, "InitializerExists", f"waiting for {pending}") | {"severity": "Info"}
            for each in ("WorkspaceInitialized", "Ready")
        ]
        _save(
            self._ctx,
            workspace,
            [condition("WorkspaceScheduled", True, "Scheduled"), *waits],
            phase="Initializing",
            shard=shard.name,
            namespace=namespace,
            url=shard.status.url,
            initializers=blueprint.initializers,
            terminators=blueprint.terminators,
            template_kinds=blueprint.template_kinds,
        )
        self._load[shard.name] += 1
        text = f"placed on the Shard {shard.name}, in the namespace {namespace}"
        self._ctx.event("Initializing", text, on=workspace)
        return [f"{workspace.key} -> {shard.name}"]


def _save(ctx: Context, workspace: Workspace, conditions: list[Json], **changes: object) -> None:
    """Guarded by the resourceVersion, so a workspace is placed only once."""
    ends, generation = expiry(workspace), workspace.generation
    wanted = workspace.status.but(observed_generation=generation, expires_at=ends and timestamp(ends), **changes).dump()
    for each in conditions:
        wanted["conditions"] = with_condition(wanted.get("conditions", []), each | {"observedGeneration": generation})
    ctx.update_status(workspace, wanted)


def _release(ctx: Context, shards: list[Shard]) -> None:
    """Done here, between placements, so that none can land on a shard as it goes."""
    for shard in shards:
        held = BY_SHARD(shard.name)
        leaving = shard.deleting and SHARD_FINALIZER in shard.raw.finalizers
        if leaving and not ctx.keys(Workspace, where=held) and not ctx.list(Workspace.KIND, where=held, live=True):
            ctx.remove_finalizer(shard, SHARD_FINALIZER)
