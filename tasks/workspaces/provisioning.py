"""Builds a placed workspace and keeps it so: namespace, fences, templates, and last of all access."""

from collections.abc import Iterable
from contextlib import suppress

from towline import (
    AlreadyExists,
    Client,
    Conflict,
    Failure,
    Kind,
    Namespace,
    NotServed,
    Object,
    Outcome,
    Terminal,
    Unreachable,
    Wait,
    dig,
    find_condition,
    merge_patch,
    now,
    parse_time,
    satisfies,
)
from towline.tasks.workspaces import kubeconfigs, manifests
from towline.tasks.workspaces.api import QuotaUse, Shard, WorkspaceType
from towline.tasks.workspaces.lineage import Blueprint, resolve
from towline.tasks.workspaces.names import FINALIZER, OWNER_UID, TEMPLATES_INITIALIZER
from towline.tasks.workspaces.phases import DISAPPEARED, SHARD_UNAVAILABLE, has_vanished, mirrored
from towline.tasks.workspaces.reporting import Pass
from towline.tasks.workspaces.shards import confirm_identity, endpoint, enter
from towline.tasks.workspaces.templates import render
from towline.tasks.workspaces.watches import CONTENTS, OURS

_INITIALIZED = "WorkspaceInitialized"
# An addition to these loosens them, so it is not enough that they hold all that is wanted.
_EXACT = {"NetworkPolicy": "spec", "RoleBinding": "subjects"}


def provision(run: Pass) -> Outcome:
    ctx = run.ctx
    try:
        if run.shard:
            ctx.set_condition("WorkspaceScheduled", True, "Scheduled")
        _build(run)
    except Conflict:
        raise
    except Failure as fault:
        if isinstance(fault, Unreachable):
            fault.reason = SHARD_UNAVAILABLE
        initialized = run.status.kubeconfig_secret_ref and fault.reason != DISAPPEARED
        run.failed(["WorkspaceScheduled"] if run.shard is None else [] if initialized else [_INITIALIZED], fault)
        raise
    if run.status.initializers:
        since = parse_time(dig(find_condition(run.workspace, "WorkspaceScheduled"), "lastTransitionTime"))
        text = run.awaiting(run.status.initializers, since, "InitializerOverdue")
        run.waiting([_INITIALIZED], "InitializerExists", text)
        return Outcome(text)
    text = f"the namespace {run.status.namespace} on {run.status.shard} is ready"
    ctx.set_condition(_INITIALIZED, True, "Initialized")
    run.ready(text)
    return Outcome(text)


def _build(run: Pass) -> None:
    ctx, workspace = run.ctx, run.workspace
    blueprint, fault = None, None
    try:
        blueprint = resolve(workspace.spec.type.name, lambda name: ctx.depend_on(WorkspaceType, name))
    except Terminal as error:
        if not run.status.provisioned:
            raise
        fault = error
    if FINALIZER not in workspace.raw.finalizers:
        claimed = mirrored(ctx.object, run.status, run.shard, blueprint.labels if blueprint else None)
        claimed["metadata"]["finalizers"] = [*workspace.raw.finalizers, FINALIZER]
        ctx.update(ctx.object, claimed)
    if blueprint and run.status.provisioned and not blueprint.maintained:
        blueprint = None
    site = enter(ctx, run.status.shard or "", run.shard)
    assert run.shard
    namespace = _namespace(run, run.shard, site, blueprint)
    try:
        if fault:
            raise fault
        if blueprint:
            _fence(run, site, blueprint)
            _fill(run, site, blueprint, namespace)
    except (Conflict, Unreachable):
        raise
    except Failure:
        # A broken type must not leave tokens to expire, or a removed member in place.
        if run.status.kubeconfig_secret_ref:
            _grant(run, run.shard, site)
        raise
    run.note(provisioned=True, initializers=[each for each in run.status.initializers if each != TEMPLATES_INITIALIZER])
    if not run.status.initializers:
        _grant(run, run.shard, site)


def _namespace(run: Pass, shard: Shard, site: Client, blueprint: Blueprint | None) -> Object:
    wanted = manifests.namespace(run.workspace, blueprint)
    found = site.get(Namespace, wanted.name, labels=OURS)
    if found is None:
        confirm_identity(shard, site)
        if not run.status.provisioned:
            with suppress(AlreadyExists):
                return site.create(wanted)
        found = site.get(Namespace, wanted.name, live=True)
    place = f"the namespace {wanted.name} on {shard.name}"
    if found is None and not has_vanished(run.workspace, now()):
        raise Wait(f"{place} is not to be seen yet", after=1)
    if found is None or found.deleting:
        if not run.status.provisioned:
            raise Wait(f"{place} is being deleted, and will be made again", after=5)
        raise Terminal(f"{place} was deleted; restore it, or delete this Workspace", reason=DISAPPEARED)
    if found.annotations.get(OWNER_UID) != run.workspace.uid:
        raise Failure(f"{place} exists but is not this Workspace's; delete either", reason="NamespaceConflict")
    if satisfies(found, wanted):
        return found
    return site.patch(found, {"metadata": wanted["metadata"]})


def apply_part(run: Pass, site: Client, part: str, wanted: Iterable[Object], kinds: Iterable[Kind]) -> list[Object]:
    """The UID keeps the set apart from what a retained namesake left."""
    marked = [manifests.marked(each, run.workspace) for each in wanted]
    where, name = run.status.namespace or "", f"{part}:{run.workspace.uid}"
    return run.ctx.apply_children(marked, prune=kinds, namespace=where, on=site, part=name)


def _apply_exactly(run: Pass, site: Client, part: str, wanted: list[Object], kinds: Iterable[Kind]) -> list[Object]:
    applied = apply_part(run, site, part, wanted, kinds)
    for manifest, obj in zip(wanted, applied, strict=True):
        if field := _EXACT.get(obj.kind):
            site.patch(obj, merge_patch({field: obj.get(field)}, {field: manifest[field]}))
    return applied


def _fence(run: Pass, site: Client, blueprint: Blueprint) -> None:
    for obj in _apply_exactly(run, site, "fences", manifests.fences(blueprint), manifests.FENCE_KINDS):
        if obj.kind == "ResourceQuota" and not run.status.provisioned and not dig(obj, "status", "hard"):
            # A quota limits nothing until it has a status, and its controller may be far behind.
            unused = QuotaUse(hard=blueprint.quota, used=dict.fromkeys(blueprint.quota, "0"))
            with suppress(Conflict):
                site.update_status(obj, unused)
            run.note(quota=unused)  # It goes along with this pass's status, which spares ReportQuota a write.


def _fill(run: Pass, site: Client, blueprint: Blueprint, namespace: Object) -> None:
    kinds = list(dict.fromkeys([*run.status.template_kinds, *blueprint.template_kinds]))
    if kinds != run.status.template_kinds:
        run.note(template_kinds=kinds)
        run.ctx.save_status(run.status.but(conditions=[]))
    try:
        served = []
        for each in kinds:
            with suppress(NotServed):
                served.append(site.resolve(each.api_version, each.kind))
                run.ctx.subscribe(served[-1], CONTENTS, on=site)
        wanted = [_rendered(run, site, blueprint, template, namespace) for template in blueprint.templates]
        apply_part(run, site, "templates", wanted, served)
    except (Conflict, Unreachable):
        raise
    except Failure as error:
        text = f"a template of the WorkspaceType {run.workspace.spec.type.name} does not apply: {error}"
        raise Failure(text, reason="TemplateFailed") from None
    run.note(template_kinds=blueprint.template_kinds)


def _rendered(run: Pass, site: Client, blueprint: Blueprint, template: dict[str, object], namespace: Object) -> Object:
    manifest = render(template, name=run.workspace.name, namespace=namespace.name, shard=run.status.shard or "")
    if not site.resolve(manifest["apiVersion"], manifest.kind).namespaced:
        if not blueprint.cluster_scoped_templates:
            raise Failure(f"{manifest.kind} {manifest.name} is cluster-scoped; set allowClusterScopedTemplates")
        # So that the shard's garbage collector takes it along with the namespace.
        manifest["metadata"]["ownerReferences"] = [namespace.owner_reference() | {"controller": False}]
    return manifest


def _grant(run: Pass, shard: Shard, site: Client) -> None:
    account, *_ = _apply_exactly(run, site, "access", manifests.grants(run.workspace), manifests.ACCESS_KINDS)
    cluster = endpoint(shard, site)
    run.return_at(kubeconfigs.keep_current(run.ctx, run.workspace, site, cluster, account))
    run.note(url=cluster["server"], kubeconfig_secret_ref=kubeconfigs.secret_key(run.workspace))
