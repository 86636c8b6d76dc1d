"""Which override policies apply to a template, in which order, and the record of what they did."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import orjson

from towline import Json, Object, dig
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Override
from towline.tasks.fleet.api.override import Overriders
from towline.tasks.fleet.policies.choice import rank
from towline.tasks.fleet.rendering.overriders import OverrideError, apply_overriders
from towline.tasks.fleet.scheduling.members import Member


@dataclass(frozen=True)
class Applied:
    policy: Override
    overriders: Overriders


def describe(policy: Override) -> str:
    return f"{policy.KIND.kind} {policy.key}"


def matching_overrides(policies: Iterable[Override], template: Object) -> list[Override]:
    """In the order they apply: cluster-wide ones first, and the most specific of each scope last."""
    ranked = [
        (bool(policy.namespace), score, policy.name, policy)
        for policy in policies
        if (score := override_rank(policy, template))
    ]
    return [entry[3] for entry in sorted(ranked, key=lambda entry: entry[:3])]


def override_rank(policy: Override, template: Object) -> int:
    if policy.namespace not in ("", template.namespace):
        return 0
    return rank(policy.spec.resource_selectors, template) if policy.spec.resource_selectors else 1


def apply_overrides(manifest: Json, policies: Sequence[Override], member: Member) -> list[Applied]:
    """Change `manifest` in place for one cluster. Raises `OverrideError`."""
    applied = []
    for policy in policies:
        for rule in policy.spec.effective_rules:
            if member.matches(rule.target_cluster):
                try:
                    apply_overriders(manifest, rule.overriders)
                    _check_shape(manifest)
                except (OverrideError, AttributeError, TypeError) as error:
                    cause = error if isinstance(error, OverrideError) else "an earlier override left a malformed object"
                    raise OverrideError(f"{describe(policy)} cannot apply for cluster {member.name}: {cause}") from None
                applied.append(Applied(policy, rule.overriders))
    return applied


def _check_shape(manifest: Json) -> None:
    for path in (("apiVersion",), ("kind",), ("metadata", "name")):
        if not isinstance(dig(manifest, *path), str):
            raise OverrideError(f"it leaves no /{'/'.join(path)}")
    for field in ("labels", "annotations"):
        entries = manifest["metadata"].get(field) or {}
        if not isinstance(entries, dict) or not all(isinstance(value, str) for value in entries.values()):
            raise OverrideError(f"it leaves a value that is not a string in /metadata/{field}; quote it")


def override_annotations(applied: Sequence[Applied], *, secret: bool) -> dict[str, str]:
    """The Work's record of its overrides. For a Secret it leaves out the values, which are the Secret's data."""
    records: dict[str, list[Json]] = {}
    for entry in sorted(applied, key=lambda entry: entry.policy.name):
        overriders = entry.overriders.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        for holder, key in _data_values(overriders) if secret else ():
            holder.pop(key, None)
        annotation = marks.APPLIED_OVERRIDES if entry.policy.namespace else marks.APPLIED_CLUSTER_OVERRIDES
        records.setdefault(annotation, []).append({"policyName": entry.policy.name, "overriders": overriders})
    return {key: orjson.dumps(record, option=orjson.OPT_SORT_KEYS).decode() for key, record in records.items()}


def secret_values(policy: Object) -> Iterator[tuple[Json, str]]:
    """The places in an override policy that may become a Secret's data, and so must stay out of the cache."""
    spec = policy.get("spec") or {}
    selectors = spec.get("resourceSelectors")
    if not selectors or any(selector.get("kind") == "Secret" for selector in selectors):
        for rule in (spec, *(spec.get("overrideRules") or ())):
            yield from _data_values(rule.get("overriders") or {})


def _data_values(overriders: Json) -> Iterator[tuple[Json, str]]:
    data = ("/data", "/stringData")
    for patch in overriders.get("plaintext") or ():
        if patch["path"].startswith(data):
            yield patch, "value"
    for field in overriders.get("fieldOverrider") or ():
        if field["fieldPath"].startswith(data):
            yield from ((patch, "value") for patch in (*field.get("json", ()), *field.get("yaml", ())))
