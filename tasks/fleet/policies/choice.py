"""Which policy a template belongs to: selector ranks, priorities, sticky claims and preemption."""

from collections.abc import Iterable
from dataclasses import dataclass

from towline import Object
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Policy
from towline.tasks.fleet.api.shapes import ResourceSelector
from towline.tasks.fleet.hub import Hub

BY_KIND, BY_LABELS, BY_NAME = 1, 2, 3


def rank(selectors: Iterable[ResourceSelector], obj: Object) -> int:
    """How closely the best selector fits `obj`; 0 when none does."""
    best, api_version, kind = 0, obj["apiVersion"], obj.kind
    for selector in selectors:
        if selector.kind != kind or selector.api_version != api_version:
            continue
        if selector.namespace and selector.namespace != obj.namespace:
            continue
        if selector.name:
            if selector.name == obj.name:
                return BY_NAME
        elif selector.label_selector is None:
            best = max(best, BY_KIND)
        elif selector.label_selector.matches(obj.labels):
            best = BY_LABELS
    return best


def policy_rank(policy: Policy, template: Object, hub: Hub) -> int:
    if policy.deleting or policy.namespace not in ("", template.namespace):
        return 0
    score = rank(policy.spec.resource_selectors, template)
    return 0 if score < BY_NAME and hub.needs_naming(template) else score


def policy_link(namespace: str) -> marks.Link:
    return marks.POLICY if namespace else marks.CLUSTER_POLICY


def policy_id(policy: Policy) -> str:
    return policy.labels.get(policy_link(policy.namespace).id) or policy.uid


def claim_key(obj: Object) -> str | None:
    """The key of the policy that a template or binding says it belongs to."""
    links = [link for link in (marks.POLICY, marks.CLUSTER_POLICY) if link.id in obj.labels]
    return links[0].target(obj) if links else None


def is_claimed(obj: Object) -> bool:
    return any(label in obj.labels for label in marks.CLAIM_LABELS)


def with_claim(obj: Object, policy: Policy | None) -> Object:
    """`obj` with this policy's claim, or with none, in place of any other."""
    labels = {key: value for key, value in obj.labels.items() if key not in marks.CLAIM_LABELS}
    annotations = {key: value for key, value in obj.annotations.items() if key not in marks.CLAIM_ANNOTATIONS}
    if policy:
        link = policy_link(policy.namespace)
        labels[link.id] = policy_id(policy)
        annotations |= link.annotations(policy.namespace, policy.name)
    return with_marks(obj, labels=labels, annotations=annotations)


def with_marks(obj: Object, **parts: dict[str, str] | list[str]) -> Object:
    """`obj` with whole parts of its metadata replaced. An empty part is left out, as the API server leaves it out."""
    kept = {key: value for key, value in obj["metadata"].items() if key not in parts}
    return Object(obj, metadata=kept | {key: value for key, value in parts.items() if value})


@dataclass(frozen=True)
class Choice:
    policy: Policy | None
    why: str
    displaced: Policy | None = None
    """The holder that `policy` preempts."""


def choose(template: Object, policies: Iterable[Policy], hub: Hub) -> Choice:
    if refusal := hub.refusal(template):
        return Choice(None, refusal)
    ranked = [(policy, score) for policy in policies if (score := policy_rank(policy, template, hub))]
    ranked.sort(key=lambda entry: (not entry[0].namespace, -entry[0].spec.priority, -entry[1], entry[0].name))
    matching = [policy for policy, _ in ranked]
    if not matching:
        made_here = " by name, as one that the hub's own controllers made must be" if hub.needs_naming(template) else ""
        return Choice(None, f"no policy selects it{made_here}")

    holder = next((p for p in matching if template.labels.get(policy_link(p.namespace).id) == policy_id(p)), None)
    if holder is None:
        return Choice(matching[0], _why_first(ranked))
    challengers = [policy for policy in matching if _preempts(policy, holder)]
    if challengers and not template.deleting:
        return Choice(challengers[0], f"it preempts {holder.KIND.kind} {holder.key}", displaced=holder)
    return Choice(holder, "it holds the claim")


def _preempts(challenger: Policy, holder: Policy) -> bool:
    if challenger.spec.preemption != "Always":
        return False
    if bool(challenger.namespace) != bool(holder.namespace):
        return bool(challenger.namespace)
    return challenger.spec.priority > holder.spec.priority


def _why_first(ranked: list[tuple[Policy, int]]) -> str:
    if len(ranked) == 1:
        return "it is the only one that matches"
    (first, first_rank), (second, second_rank) = ranked[:2]
    if first.namespace and not second.namespace:
        cause = "scope"
    elif first.spec.priority != second.spec.priority:
        cause = "priority"
    else:
        cause = "a closer selector" if first_rank != second_rank else "alphabetical order"
    return f"it beats {second.KIND.kind} {second.key} by {cause}"
