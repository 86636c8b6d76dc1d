"""Follows a policy's changes: watches the kinds that it selects, and has each template that it touches looked at."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from towline import Context, Kind, NotServed, Object, Outcome, controller, dig, join_key
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import (
    ClusterOverridePolicy,
    ClusterPropagationPolicy,
    Override,
    OverridePolicy,
    Policy,
    PropagationPolicy,
)
from towline.tasks.fleet.api.shapes import ResourceSelector
from towline.tasks.fleet.bindings.groups import binding_of
from towline.tasks.fleet.bindings.propagate import TEMPLATES
from towline.tasks.fleet.hub import can_propagate, this_hub
from towline.tasks.fleet.lookups import BINDING_KINDS, template_key
from towline.tasks.fleet.names import Ref
from towline.tasks.fleet.policies.choice import is_claimed, policy_id, policy_link, policy_rank, with_marks
from towline.tasks.fleet.policies.lazy import first_seen_mark
from towline.tasks.fleet.rendering.overrides import override_rank

_DISCOVERY_SECONDS = 3
_FINDS: dict[Any, str] = {"*.*": "get list watch"}


@controller(
    "SyncPolicy",
    PropagationPolicy,
    reads=BINDING_KINDS,
    uses=_FINDS,
    while_deleting=True,
    succeeded=None,
)
def sync_policy(policy: Policy, ctx: Context) -> Outcome:
    """Have the templates that a PropagationPolicy selects or holds propagated, and release them when it goes."""
    return _follow(ctx, policy, marks.POLICY_FINALIZER)


@controller(
    "SyncClusterPolicy",
    ClusterPropagationPolicy,
    reads=BINDING_KINDS,
    uses=_FINDS,
    while_deleting=True,
    succeeded=None,
)
def sync_cluster_policy(policy: Policy, ctx: Context) -> Outcome:
    """Have the templates that a ClusterPropagationPolicy selects or holds propagated, and release them when it goes."""
    return _follow(ctx, policy, marks.CLUSTER_POLICY_FINALIZER)


def _follow(ctx: Context, policy: Policy, finalizer: str) -> Outcome:
    hub, claim = this_hub(), {policy_link(policy.namespace).id: policy_id(policy)}
    selected = {f"{s.api_version} {s.kind}" for s in policy.spec.resource_selectors}
    # A kind that is no longer selected is remembered until its templates have been released.
    earlier = set(filter(None, policy.annotations.get(marks.SELECTED_KINDS, "").split(",")))
    held: list[str] = []
    matching: list[Object] = []
    unserved, remembered = [], set(selected)
    for name in sorted(selected | earlier):
        api_version, _, kind_name = name.partition(" ")
        try:
            kind = ctx.resolve(api_version, kind_name)
            if not _is_within_reach(policy, kind):
                continue
            if name in selected and not policy.deleting:
                ctx.subscribe(kind, TEMPLATES)
                matching += [obj for obj in _reachable(ctx, policy, kind) if policy_rank(policy, obj, hub)]
            holding = ctx.list(kind, policy.namespace, labels=claim, whole=False, live=policy.deleting)
        except NotServed:
            unserved += [name] if name in selected else []
            continue
        held += [Ref.of(obj).key for obj in holding]
        remembered |= {name} if holding else set()
    for binding in (b for kind in BINDING_KINDS for b in _bindings(ctx, policy, kind, claim)):
        held += [] if binding.deleting or _is_gone(ctx, policy, binding) else [template_key(binding)]

    matching = [obj for obj in matching if not hub.refusal(obj)]
    count = ctx.enqueue_all("Propagate", [*held, *(Ref.of(obj).key for obj in matching)])
    if policy.deleting:
        if held:
            return Outcome(f"releasing {count} templates", requeue_after=_patience(count), done=False)
        ctx.remove_finalizer(policy, finalizer)
        return Outcome("released every template")

    annotations = policy.annotations | {marks.SELECTED_KINDS: ",".join(sorted(remembered))}
    unswept = False
    if policy.spec.activation_preference == "Lazy":
        unswept = not all(map(is_claimed, matching))
        annotations[marks.FIRST_SEEN] = first_seen_mark(policy.raw, swept=not unswept)
    finalizers = list(dict.fromkeys([*policy.raw.finalizers, finalizer]))
    ctx.update(
        policy, with_marks(policy.raw, labels=policy.labels | claim, annotations=annotations, finalizers=finalizers)
    )
    if unserved:
        return Outcome(f"the hub does not serve {', '.join(unserved)} yet", requeue_after=_DISCOVERY_SECONDS)
    again = _patience(count) if unswept or remembered != selected else None
    return Outcome(f"selects or holds {count} templates", requeue_after=again)


def _is_within_reach(policy: Policy | Override, kind: Kind) -> bool:
    return can_propagate(kind.api_version, kind.kind) and (kind.namespaced or not policy.namespace)


def _patience(templates: int) -> float:
    """Roughly the time that so many templates take, so that they are not all enqueued again meanwhile."""
    return min(0.5 + templates / 50, 60)


def _reachable(ctx: Context, policy: Policy | Override, kind: Kind) -> Iterator[Object]:
    """The objects of one kind that the policy may select, found by name or label where its selectors allow."""
    searches = set()
    for selector in policy.spec.resource_selectors:
        if (selector.api_version, selector.kind) != (kind.api_version, kind.kind):
            continue
        namespace = (policy.namespace or selector.namespace or "") if kind.namespaced else ""
        if selector.name and "/" not in selector.name and bool(namespace) == kind.namespaced:
            yield from filter(None, [ctx.get(kind, join_key(namespace, selector.name), whole=False)])
        else:
            searches.add(frozenset(_needed_labels(selector).items()))
    for labels in [frozenset()] if frozenset() in searches else searches:
        yield from ctx.list(kind, policy.namespace, labels=dict(labels), whole=False)


def _needed_labels(selector: ResourceSelector) -> dict[str, str]:
    """None if they are malformed, since the API server would refuse the search."""
    wanted = selector.label_selector
    return wanted.match_labels if wanted and not (selector.name or wanted.fault()) else {}


def _bindings(ctx: Context, policy: Policy, kind: Kind, claim: dict[str, str]) -> list[Object]:
    return ctx.list(kind, policy.namespace, labels=claim) if kind.namespaced or not policy.namespace else []


def _is_gone(ctx: Context, policy: Policy, binding: Object) -> bool:
    """A binding whose template was deleted without it has nothing to release, and must not hold the policy up."""
    if not policy.deleting:
        return False
    ref = Ref.named_by(binding["spec"]["resource"])
    try:
        template = ctx.get(ctx.resolve(ref.api_version, ref.kind), ref.object_key, whole=False)
    except NotServed:
        return True
    return template is None or template.uid != dig(binding, "spec", "resource", "uid")


@controller("SyncOverride", OverridePolicy, reads=BINDING_KINDS, uses=_FINDS, whole=False, succeeded=None)
def sync_override(policy: Override, ctx: Context) -> str:
    """Have the templates that an OverridePolicy may select rendered again."""
    return _render_again(ctx, policy)


@controller("SyncClusterOverride", ClusterOverridePolicy, reads=BINDING_KINDS, uses=_FINDS, whole=False, succeeded=None)
def sync_cluster_override(policy: Override, ctx: Context) -> str:
    """Have the templates that a ClusterOverridePolicy may select rendered again."""
    return _render_again(ctx, policy)


def _render_again(ctx: Context, policy: Override) -> str:
    """Templates that it applied to before have asked to be woken by it, so only those it selects now are left."""
    selectors = policy.spec.resource_selectors
    if selectors and all(s.name or _needed_labels(s) for s in selectors):
        bindings = list(_selected_bindings(ctx, policy))
    else:
        kinds = BINDING_KINDS[:1] if policy.namespace else BINDING_KINDS
        bindings = [b for kind in kinds for b in ctx.list(kind, policy.namespace) if _may_select(selectors, b)]
    return f"may select {ctx.enqueue_all('Propagate', map(template_key, bindings))} templates"


def _selected_bindings(ctx: Context, policy: Override) -> Iterator[Object]:
    for api_version, kind_name in {(s.api_version, s.kind) for s in policy.spec.resource_selectors}:
        with suppress(NotServed):
            kind = ctx.resolve(api_version, kind_name)
            for obj in _reachable(ctx, policy, kind) if _is_within_reach(policy, kind) else ():
                if override_rank(policy, obj) and (binding := binding_of(ctx, Ref.of(obj).key)):
                    yield binding


def _may_select(selectors: Sequence[ResourceSelector], binding: Object) -> bool:
    ref = Ref.named_by(binding["spec"]["resource"])
    return not selectors or any(s.kind == ref.kind and s.name in (None, "", ref.name) for s in selectors)
