"""SyncDependencies: has a workload's ConfigMaps, Secrets, ServiceAccount and claims follow it to its clusters."""

from collections.abc import Iterator

import orjson

from towline import (
    ApiError,
    Conflict,
    Context,
    Failure,
    Json,
    Object,
    Wait,
    Watch,
    controller,
    dig,
    index,
    join_key,
    spec_changed,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import BindingSpec, ResourceBinding
from towline.tasks.fleet.bindings.desired import binding_for, follows_template, with_spec
from towline.tasks.fleet.bindings.dispatch import spared
from towline.tasks.fleet.bindings.propagate import TEMPLATES, explained_key
from towline.tasks.fleet.bindings.references import dependencies_of
from towline.tasks.fleet.lookups import TEMPLATE_LEASE, template_key, template_ref, works_of
from towline.tasks.fleet.names import Ref, suffix
from towline.tasks.fleet.policies.choice import is_claimed, with_marks

_BINDINGS = ResourceBinding.KIND
_BY_REQUIRER = index(_BINDINGS, "requirer", lambda b: [f"{b.namespace}/{p['name']}" for p in _requirers(b)])


def _requirers(binding: Object) -> list[Json]:
    return binding["spec"].get("requiredBy") or []


def _has_dependencies(binding: Object) -> list[str]:
    involved = binding["spec"].get("propagateDeps") or marks.DEPENDENCIES_FINALIZER in binding.finalizers
    return [template_key(binding)] if involved else []


def _importer(endpoints: Object) -> Iterator[str]:
    service = endpoints.labels[marks.SERVICE_NAME]
    if service.startswith("derived-"):
        name = service.removeprefix("derived-")
        yield Ref("multicluster.x-k8s.io/v1alpha1", "ServiceImport", endpoints.namespace, name).key


# The only dependencies that are chosen by label, and so cannot be waited for by name.
_SELECTED = Watch(to=_importer, when=lambda endpoints: endpoints.uid, labels={marks.SERVICE_NAME: None})


@controller(
    "SyncDependencies",
    lease=TEMPLATE_LEASE,
    watches=[Watch(_BINDINGS, to=_has_dependencies, when=lambda b: [spec_changed(b), b.labels]), _SELECTED],
    uses={"*.*": "get list watch", ResourceBinding: "create update"},
    keys=lambda client: [key for binding in client.list(_BINDINGS) for key in _has_dependencies(binding)],
    key_for=lambda obj: explained_key(obj) if obj.namespace else None,
)
def sync_dependencies(key: str, ctx: Context) -> str:
    """Send the objects that a template names to the clusters that it goes to."""
    ref = template_ref(key)
    parent = ctx.get(_BINDINGS, ref.binding_key) if ref.namespace else None
    if parent and template_key(parent) != ref.key:
        return "it has no binding"
    try:
        if parent is None or parent.deleting or not parent["spec"].get("propagateDeps"):
            return _let_go(ctx, ref, parent)
        return _send(ctx, ref, parent)
    except Conflict:
        raise
    except ApiError as error:
        raise Failure(str(error), reason="SyncScheduleResultToDependenciesFailed", also=[parent]) from None


def _let_go(ctx: Context, ref: Ref, parent: Object | None) -> str:
    if ref.namespace:
        _detach(ctx, ref.binding_key, keep=set())
    if parent and marks.DEPENDENCIES_FINALIZER in parent.finalizers:
        annotations = {key: value for key, value in parent.annotations.items() if key != marks.DEPENDENCIES}
        finalizers = [name for name in parent.finalizers if name != marks.DEPENDENCIES_FINALIZER]
        ctx.update(parent, with_marks(parent, annotations=annotations, finalizers=finalizers))
    return "no dependencies are sent"


def _send(ctx: Context, ref: Ref, parent: Object) -> str:
    template = ctx.get(ctx.resolve(ref.api_version, ref.kind), ref.object_key, whole=False)
    if template is None:
        return "not found"
    stored = parent.annotations.get(marks.DEPENDENCIES)
    listed = dependencies_of(template) if follows_template(parent) or not stored else orjson.loads(stored)
    needs = [need for need in listed if _is_name(need.get("name", "selected"))]
    if (text := orjson.dumps(listed).decode()) != stored or marks.DEPENDENCIES_FINALIZER not in parent.finalizers:
        finalizers = list(dict.fromkeys([*parent.finalizers, marks.DEPENDENCIES_FINALIZER]))
        marked = with_marks(parent, annotations=parent.annotations | {marks.DEPENDENCIES: text}, finalizers=finalizers)
        parent = ctx.update(parent, marked)
        if bad := [f"{need['kind']} {need['name']!r}" for need in listed if need not in needs]:
            ctx.event("GetDependenciesFailed", f"no object can be named {', '.join(bad)}", on=template, warning=True)
        else:
            ctx.event("GetDependenciesSucceed", f"it depends on {len(needs)} objects", on=template)

    spec = BindingSpec.parse(parent["spec"])
    # A copy that outlives its place in the schedule still needs its configuration.
    lingering = {name for name in works_of(ctx, parent, whole=False) if spared(spec, name)} | set(spec.leaving)
    clusters = list(parent["spec"].get("clusters") or ())
    clusters += [{"name": name} for name in sorted((lingering | set(spec.targets)) - spec.assigned.keys())]
    entry = {"namespace": parent.namespace, "name": parent.name} | ({"clusters": clusters} if clusters else {})
    found = [obj for need in needs for obj in _find(ctx, need) if not obj.deleting]
    faults: list[Failure | Wait] = []
    for dependency in found:
        try:
            _attach(ctx, parent, entry, dependency)
        except (Failure, Wait) as error:
            faults.append(error)
    named = {Ref.named_by(need).binding_name for need in needs if "name" in need}
    _detach(ctx, parent.key, keep=named | {Ref.of(dependency).binding_name for dependency in found})
    if faults:
        raise faults[0]
    summary = f"{len(found)} dependencies follow it to {', '.join(each['name'] for each in clusters) or 'no cluster'}"
    if ctx.changed or ctx.recovering:
        ctx.event("SyncScheduleResultToDependenciesSucceed", summary, on=parent)
    return summary


def _is_name(name: str) -> bool:
    return name not in (".", "..") and len(name) <= 253 and name.isprintable() and not set(name) & set("/% ")


def _find(ctx: Context, need: Json) -> list[Object]:
    kind = ctx.resolve(need["apiVersion"], need["kind"])
    if "name" not in need:
        ctx.subscribe(kind, TEMPLATES, _SELECTED)
        return ctx.list(kind, need["namespace"], labels=need["labelSelector"]["matchLabels"], whole=False)
    ctx.subscribe(kind, TEMPLATES)
    return list(filter(None, [ctx.depend_on(kind, join_key(need["namespace"], need["name"]), whole=False)]))


def _attach(ctx: Context, parent: Object, entry: Json, dependency: Object) -> None:
    old = ctx.get(_BINDINGS, Ref.of(dependency).binding_key)
    if old and (old.deleting or (old["metadata"].get("ownerReferences") and _uid(old) != dependency.uid)):
        raise Wait(f"the binding of an earlier {Ref.of(dependency)} has yet to be collected", after=1)
    binding = binding_for(dependency, old)
    entries = sorted([entry, *(e for e in _requirers(binding) if e["name"] != parent.name)], key=lambda e: e["name"])
    label = {_label(parent.key): parent.labels.get(marks.BINDING.id) or parent.uid}
    _save(ctx, old, with_spec(with_marks(binding, labels=binding.labels | label), requiredBy=entries), parent)


def _detach(ctx: Context, parent_key: str, keep: set[str]) -> None:
    namespace, name = parent_key.split("/")
    for old in ctx.list(_BINDINGS, namespace, where=_BY_REQUIRER(parent_key)):
        if old.name not in keep and not old.deleting:
            labels = {key: value for key, value in old.labels.items() if key != _label(parent_key)}
            entries = [entry for entry in _requirers(old) if entry["name"] != name]
            _save(ctx, old, with_spec(with_marks(old, labels=labels), requiredBy=entries), None)


def _save(ctx: Context, old: Object | None, binding: Object, parent: Object | None) -> None:
    """A binding with no policy of its own takes from its parents what a policy would give it."""
    entries = _requirers(binding)
    # With its last parent gone it keeps what it had, so that a copy which was to be preserved still is.
    if entries and not is_claimed(binding) and marks.MANAGED_BY not in binding.labels:
        binding = with_spec(binding, **_inherited(ctx, binding, parent))
    if old is None:
        ctx.create(binding)
    elif binding != old:
        ctx.replace(binding)


def _inherited(ctx: Context, binding: Object, parent: Object | None) -> Json:
    def wishes(each: Object | None) -> tuple[bool, bool]:
        spec = dig(each, "spec", default={})
        return spec.get("conflictResolution") == "Overwrite", bool(spec.get("preserveResourcesOnDeletion"))

    overwrite, preserve = wishes(binding)
    # The other parents matter only when this one would take something away, which keeps a shared object cheap.
    if parent and all(new >= old for new, old in zip(wishes(parent), (overwrite, preserve), strict=True)):
        overwrite, preserve = wishes(parent)
    elif overwrite or preserve:
        parents = [ctx.get(_BINDINGS, join_key(binding.namespace, entry["name"])) for entry in _requirers(binding)]
        overwrite, preserve = map(any, zip(*map(wishes, parents), strict=True))
    return {"conflictResolution": "Overwrite" if overwrite else "Abort", "preserveResourcesOnDeletion": preserve}


def _label(parent_key: str) -> str:
    return marks.DEPENDED_BY + suffix(parent_key)


def _uid(binding: Object) -> str | None:
    uid: str | None = dig(binding, "spec", "resource", "uid")
    return uid
