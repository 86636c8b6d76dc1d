"""How the fleet's tasks find things in the cache: its indexes, and the reads that use them.

Nothing here lists a whole kind for one template, so the cost of a pass does not grow with the size of the hub.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

from towline import (
    ALL_NAMESPACES,
    Client,
    Context,
    Kind,
    Object,
    Resource,
    Terminal,
    dig,
    find_condition,
    index,
    settings,
    withhold,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import (
    Cluster,
    ClusterOverridePolicy,
    ClusterPropagationPolicy,
    ClusterResourceBinding,
    Override,
    OverridePolicy,
    Policy,
    PropagationPolicy,
    ResourceBinding,
    Work,
)
from towline.tasks.fleet.names import Ref, cluster_of
from towline.tasks.fleet.rendering.overrides import matching_overrides, secret_values
from towline.tasks.fleet.scheduling.members import Member

R = TypeVar("R", bound=Resource)
T = TypeVar("T")

TEMPLATE_LEASE = "template"
"""Every task that is keyed by a template shares this lease."""
BINDING_KINDS = (ResourceBinding.KIND, ClusterResourceBinding.KIND)
_FEW_POLICIES = 16
"""Reading so many costs about as much as a look-up for each of a template's labels."""


def binding_kind(namespace: str) -> Kind:
    return ResourceBinding.KIND if namespace else ClusterResourceBinding.KIND


def is_binding(obj: Object) -> bool:
    return any((obj["apiVersion"], obj.kind) == (kind.api_version, kind.kind) for kind in BINDING_KINDS)


def template_key(binding: Object) -> str:
    return Ref.named_by(binding["spec"]["resource"]).key


def template_ref(key: str) -> Ref:
    try:
        return Ref.parse(key)
    except ValueError as error:
        raise Terminal(str(error)) from None


def subject(ref: Ref, uid: str | None) -> Object:
    """Enough of an object to record an Event on it."""
    metadata = {"name": ref.name, "namespace": ref.namespace, "uid": uid or ""}
    return Object(apiVersion=ref.api_version, kind=ref.kind, metadata=metadata)


def announce(ctx: Context, binding: Object, reason: str, message: str) -> None:
    """Record an Event on a binding and on its template. A reason that ends in Failed is a Warning."""
    resource = binding["spec"]["resource"]
    for target in (binding, subject(Ref.named_by(resource), resource.get("uid"))):
        ctx.event(reason, message, on=target, warning=reason.endswith("Failed"))


def _selected(policy: Object) -> Iterator[str]:
    """A selector with no name is filed twice: with all such of its namespace, and under a label that it needs."""
    for selector in dig(policy, "spec", "resourceSelectors") or [{}]:
        if selector.get("name"):
            yield f"{policy.namespace}/{selector['kind']}/{selector['name']}"
            continue
        yield f"{policy.namespace}/"
        if labels := dig(selector, "labelSelector", "matchLabels"):
            yield _under_label(policy.namespace, *min(labels.items()))
        else:
            yield _under_label(policy.namespace)


def _under_label(namespace: str, key: str = "", value: str = "") -> str:
    return f"{namespace} {key}={value}"


def _binding_of(work: Object) -> Iterator[str]:
    return filter(None, (link.target(work) for link in (marks.BINDING, marks.CLUSTER_BINDING)))


def _clusters_of(binding: Object) -> list[str]:
    return [cluster["name"] for cluster in binding["spec"].get("clusters") or ()]


def _scheduling_fault(binding: Object) -> list[str]:
    scheduled = find_condition(binding, "Scheduled")
    return ["room"] if scheduled and scheduled.get("reason") == "Unschedulable" else []


_POLICY_KINDS = (PropagationPolicy, ClusterPropagationPolicy, OverridePolicy, ClusterOverridePolicy)
_BY_SELECTED = {model.KIND: index(model, "selectors", _selected) for model in _POLICY_KINDS}
_BY_BINDING = index(Work, "binding", _binding_of)
_BY_CLUSTER = {kind: index(kind, "cluster", _clusters_of) for kind in BINDING_KINDS}
_BY_FAULT = {kind: index(kind, "lacks", _scheduling_fault) for kind in BINDING_KINDS}
withhold(OverridePolicy, secret_values)
withhold(ClusterOverridePolicy, secret_values)


@lru_cache(maxsize=1024)
def _latest(uid: str) -> dict[str, Any]:
    return {}


def _parsed(obj: Object, parse: Callable[[Object], T]) -> T:
    """So that a policy or a cluster is parsed once, and not once for each template. Older versions are let go."""
    latest = _latest(obj.uid)
    parsed: T | None = latest.get(obj.resource_version)
    if parsed is None:
        latest.clear()
        parsed = latest[obj.resource_version] = parse(obj)
    return parsed


def _candidates(client: Client, model: type[R], obj: Object) -> list[R]:
    namespace = obj.namespace if model.KIND.namespaced else ""
    if model.KIND.namespaced and not namespace:
        return []
    selects, values = _BY_SELECTED[model.KIND], [f"{namespace}/{obj.kind}/{obj.name}"]
    # The index holds the namespace already. Naming it again costs decoding, and leaving it out a call for each watch.
    unnamed = len(client.keys(model.KIND, namespace if settings().namespaces else "", where=selects(f"{namespace}/")))
    if unnamed > _FEW_POLICIES:
        values += [_under_label(namespace), *(_under_label(namespace, *label) for label in obj.labels.items())]
    elif unnamed:
        values.append(f"{namespace}/")
    found = {p.key: p for value in values for p in client.list(model.KIND, namespace, where=selects(value))}
    return [_parsed(policy, model.parse) for policy in found.values()]


def policies_for(client: Client, template: Object) -> list[Policy]:
    """The policies that may select the template."""
    return [*_candidates(client, PropagationPolicy, template), *_candidates(client, ClusterPropagationPolicy, template)]


def overrides_for(client: Client, template: Object) -> list[Override]:
    """The override policies that select the template, in the order they apply."""
    wide, local = _candidates(client, ClusterOverridePolicy, template), _candidates(client, OverridePolicy, template)
    return matching_overrides([*wide, *local], template)


def all_members(client: Client, *, live: bool = False) -> list[Member]:
    return [_parsed(cluster, Member) for cluster in client.list(Cluster.KIND, live=live)]


def works_of(client: Client, binding: Object, *, whole: bool = True) -> dict[str, Object]:
    """A binding's Works, by cluster."""
    works = client.list(Work.KIND, ALL_NAMESPACES, where=_BY_BINDING(binding.key), whole=whole)
    return {cluster: work for work in works if (cluster := cluster_of(work.namespace))}


def bindings_in(client: Client, cluster: str) -> list[Object]:
    """The bindings, of either kind, whose `spec.clusters` lists the cluster."""
    return [binding for kind in BINDING_KINDS for binding in client.list(kind, where=_BY_CLUSTER[kind](cluster))]


def binding_keys_in(client: Client, cluster: str) -> list[tuple[Kind, str]]:
    """As `bindings_in`, without reading them."""
    return [(kind, key) for kind in BINDING_KINDS for key in client.keys(kind, where=_BY_CLUSTER[kind](cluster))]


def unscheduled_bindings(client: Client) -> list[Object]:
    return [binding for kind in BINDING_KINDS for binding in client.list(kind, where=_BY_FAULT[kind]("room"))]


def bound_templates(client: Client) -> list[str]:
    return [template_key(binding) for kind in BINDING_KINDS for binding in client.list(kind)]
