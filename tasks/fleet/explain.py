"""The fleet's lines in `towline explain`: from a template to its policy, its binding, each Work and each copy."""

from collections.abc import Iterator
from itertools import chain

import orjson

from towline import (
    Client,
    Failure,
    NotServed,
    Object,
    Resource,
    Wait,
    condition_is_true,
    dig,
    explains,
    find_condition,
    settings,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import BindingSpec, Cluster, ClusterPropagationPolicy, PropagationPolicy
from towline.tasks.fleet.clusters.access import MEMBERS
from towline.tasks.fleet.hub import this_hub
from towline.tasks.fleet.lookups import binding_kind, is_binding, works_of
from towline.tasks.fleet.names import Ref
from towline.tasks.fleet.policies.choice import choose
from towline.tasks.fleet.works.copies import belongs_to, manifests_of, slot_for


@explains()
def follow(obj: Object, hub: Client) -> Iterator[str]:
    if settings().families and "fleet" not in settings().families:
        return
    if is_binding(obj):
        yield from _binding(hub, obj)
        return
    ref = Ref.of(obj)
    try:
        local = hub.list(PropagationPolicy, obj.namespace) if obj.namespace else []
        choice = choose(obj, [*local, *hub.list(ClusterPropagationPolicy)], this_hub())
        binding = hub.get(binding_kind(ref.namespace), ref.binding_key)
    except NotServed:
        return
    if choice.policy:
        lazy = ", and is lazy" if choice.policy.spec.activation_preference else ""
        yield f"policy: {choice.policy.KIND.kind} {choice.policy.key}, as {choice.why}{lazy}"
    elif binding or not (this_hub().refusal(obj) or _is_run_here(obj)):
        yield f"policy: none, as {choice.why}"
    if binding and dig(binding, "spec", "resource", "uid") == obj.uid:
        yield from _binding(hub, binding)


def _is_run_here(obj: Object) -> bool:
    """Whether it is of another family's kind, or a user's own controller's, and so not meant for members."""
    others = (model.KIND for model in Resource.DEFINED if not model.__module__.startswith(f"{__package__}."))
    return any((kind.api_version, kind.kind) == (obj["apiVersion"], obj.kind) for kind in others)


def _binding(hub: Client, binding: Object) -> Iterator[str]:
    spec, works = BindingSpec.parse(binding["spec"]), works_of(hub, binding)
    yield f"binding: {binding.kind} {binding.key}"
    for each in dig(binding, "status", "conditions", default=()):
        yield f"  {each['type']}={each['status']}: {each.get('message', '')}"
    for parent in spec.required_by:
        yield f"  required by {parent.name}"
    for cluster in sorted({*spec.targets, *works}):
        if cluster not in spec.targets:
            causes = [task.reason for task in spec.graceful_eviction_tasks if task.from_cluster == cluster]
            share = f"being evicted ({causes[0]})" if causes else "being left"
        else:
            share = f"{spec.assigned[cluster]} replicas" if spec.assigned.get(cluster) else "a copy"
        yield f"{cluster}: {share}"
        lines = _work(hub, cluster, works[cluster]) if cluster in works else ["it has no Work yet"]
        yield from (f"  {line}" for line in lines)


def _work(hub: Client, cluster: str, work: Object) -> Iterator[str]:
    state = dig(find_condition(work, "Applied"), "message", default="not applied yet")
    held = " (dispatching is suspended)" if work["spec"].get("suspendDispatching") else ""
    yield f"Work {work.key}: {'being deleted' if work.deleting else state}{held}"
    records = (work.annotations.get(key, "[]") for key in (marks.APPLIED_CLUSTER_OVERRIDES, marks.APPLIED_OVERRIDES))
    if names := dict.fromkeys(entry["policyName"] for entry in chain(*map(orjson.loads, records))):
        yield f"overrides: {', '.join(names)}"
    entry = dig(work, "status", "manifestStatuses", 0, default={})
    counts = [f"{key} {value}" for key, value in dig(entry, "status", default={}).items() if key.endswith("eplicas")]
    yield f"copy: {_presence(hub, cluster, work)}; {', '.join([entry.get('health', 'Unknown'), *counts])}"


def _presence(hub: Client, cluster: str, work: Object) -> str:
    registered = hub.get(Cluster.KIND, cluster)
    if registered is None or not condition_is_true(registered, "Ready"):
        return "out of sight, as the cluster is not ready"
    try:
        member = MEMBERS.connect(hub, cluster)
        slot = slot_for(member, Ref.of(manifests_of(work)[0]))
        copy = member.get(slot.kind, slot.ref.object_key)
    except (Failure, Wait) as error:
        return f"cannot be read ({error})"
    return "absent" if copy is None else "present" if belongs_to(copy, work) else "another object has its name"
