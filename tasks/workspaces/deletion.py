"""Takes a deleted workspace down. Its finalizer goes only once the shard says that the namespace has."""

from towline import Conflict, Failure, Namespace, Object, Outcome, Unreachable, condition_is_true, dig, parse_time
from towline.tasks.workspaces.manifests import ACCESS_KINDS
from towline.tasks.workspaces.names import FINALIZER, OWNER_UID, RETAINED
from towline.tasks.workspaces.phases import SHARD_UNAVAILABLE, foreign_finalizers
from towline.tasks.workspaces.provisioning import apply_part
from towline.tasks.workspaces.reporting import Pass
from towline.tasks.workspaces.shards import confirm_identity, enter
from towline.tasks.workspaces.watches import OURS

_DELETED = "WorkspaceContentDeleted"
_PROGRESS = "SomeResourcesRemain"
_BLOCKS = {
    "NamespaceDeletionDiscoveryFailure": "DiscoveryFailed",
    "NamespaceDeletionGroupVersionParsingFailure": "GroupVersionParsingFailed",
    "NamespaceDeletionContentFailure": "ContentDeletionFailed",
    "NamespaceContentRemaining": _PROGRESS,
    "NamespaceFinalizersRemaining": _PROGRESS,
}
_RECHECK_SECONDS = 60


def tear_down(run: Pass) -> Outcome:
    workspace, status = run.workspace, run.status
    if others := foreign_finalizers(workspace):
        return _wait(run, "FinalizerExists", f"waiting for the finalizers {', '.join(others)}")
    if status.abandoned and not (run.shard and condition_is_true(run.shard, "Ready")):
        text = f"the namespace {status.namespace} was left on the Shard {status.shard}"
        run.ctx.event("Abandoned", text, warning=True)
        return _release(run, text)
    if not status.shard:
        return _release(run, "it had no shard")
    if status.terminators:
        since = parse_time(workspace.metadata["deletionTimestamp"])
        return _wait(run, "TerminatorExists", run.awaiting(status.terminators, since, "TerminatorOverdue"))
    if status.phase != "Deleting":
        # Shown before the shard is called, however slow that may be.
        _wait(run, _PROGRESS, _going(run))
    try:
        return _remove(run)
    except Conflict:
        raise
    except Failure as error:
        text, reason = str(error), error.reason or "ContentDeletionFailed"
        if isinstance(error, Unreachable) or error.reason:
            reason = error.reason or SHARD_UNAVAILABLE
            text += f"; if it is lost for good, run `towline workspace abandon {workspace.key}`"
        run.failed([_DELETED], fault := Failure(text, reason=reason))
        raise fault from None


def _remove(run: Pass) -> Outcome:
    name, workspace = run.status.namespace or "", run.workspace
    site = enter(run.ctx, run.status.shard or "", run.shard)
    assert run.shard
    namespace = site.get(Namespace, name, labels=OURS)
    if namespace is None or not namespace.deleting:
        namespace = site.get(Namespace, name, live=True)
    if namespace is None or namespace.annotations.get(OWNER_UID) != workspace.uid:
        confirm_identity(run.shard, site)
        return _release(run, f"its namespace {name} is gone")
    if not namespace.deleting:
        run.ctx.confirm()
        if workspace.spec.deletion_policy == "Retain":
            apply_part(run, site, "access", [], ACCESS_KINDS)
            site.patch(namespace, {"metadata": {"annotations": {RETAINED: "true"}}})
            return _release(run, f"its namespace {name} is retained")
        site.delete(namespace, guard=False)
    reason, blocks = _blocks(namespace)
    _wait(run, reason, "; ".join([_going(run), *blocks]))
    return Outcome(_going(run), requeue_after=_RECHECK_SECONDS, done=False)


def _going(run: Pass) -> str:
    return f"waiting for the namespace {run.status.namespace} on {run.status.shard}"


def _blocks(namespace: Object) -> tuple[str, list[str]]:
    """The gravest reason why a namespace stays, and each in words."""
    active = {
        each["type"]: each.get("message", "")
        for each in dig(namespace, "status", "conditions", default=())
        if each["status"] == "True"
    }
    found = [each for each in _BLOCKS if each in active]
    held = [f"it has the finalizers {', '.join(namespace.finalizers)}"] if namespace.finalizers else []
    return _BLOCKS[found[0]] if found else _PROGRESS, [active[each] for each in found] + held


def _wait(run: Pass, reason: str, text: str) -> Outcome:
    run.waiting([_DELETED], reason, text)
    return Outcome(text, done=False)


def _release(run: Pass, text: str) -> Outcome:
    run.ctx.remove_finalizer(run.ctx.object, FINALIZER)
    return Outcome(text)
