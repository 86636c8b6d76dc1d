"""A Plan's hash. It equals system-upgrade-controller's to the byte, or a switch would upgrade every node again."""

from collections.abc import Iterable, Mapping
from hashlib import sha224, sha256
from typing import Any

import orjson

from towline import Json, dig, format_duration, parse_duration
from towline.tasks.plans.api import Plan
from towline.tasks.plans.names import DIGEST, RETRY

_NO_WORDS = str.maketrans("013ae", "ghkmt")
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}

_OUR_FIELDS = ("suspend", "dependsOn", "allowDowngrade", "deadlineRetries")
# Go leaves a zero out of its JSON, unless the field is a pointer or the entry of a map.
_POINTERS = {
    *("jobActiveDeadlineSecs", "deleteLocalData", "deleteEmptydirData", "ignoreDaemonSets", "gracePeriod", "timeout"),
    *("defaultMode", "tolerationSeconds", "optional", "privileged", "runAsUser", "runAsGroup", "runAsNonRoot"),
    *("readOnlyRootFilesystem", "allowPrivilegeEscalation", "hostProcess"),
}
_MAPS = {"matchLabels", "postCompleteLabels"}


def plan_hash(plan: Plan, version: str, secrets: Iterable[Mapping[str, Any]]) -> str:
    """`secrets` are those that count, in the Plan's order."""
    parts = [version, plan.spec.service_account_name or ""]
    if entries := digest_entries(plan):
        form = _go_form(plan, version)
        parts += [_entry(form, entry) for entry in entries]
    return sha224("".join([*parts, *map(secret_hash, secrets)]).encode()).hexdigest()


def secret_hash(secret: Mapping[str, Any]) -> str:
    form = {"data": secret.get("data"), "kind": "Secret", "name": secret["metadata"]["name"], "type": secret["type"]}
    if "immutable" in secret:
        form["immutable"] = secret["immutable"]
    text = orjson.dumps(form, option=orjson.OPT_SORT_KEYS).decode().translate(_GO_ESCAPES)
    return sha256(text.encode()).hexdigest()[:10].translate(_NO_WORDS)


def digest_entries(plan: Plan) -> list[str]:
    annotation = plan.annotations.get(DIGEST)
    return annotation.split(",") if annotation else []


def is_restless(entry: str) -> bool:
    """Whether a rollout itself changes what the entry names, so that it would never end."""
    own = ("metadata", "metadata.resourceVersion", "metadata.finalizers", "metadata.managedFields")
    return entry in own or (entry.partition(".")[0] == "status" and entry != "status.latestVersion")


def _go_form(plan: Plan, version: str) -> Json:
    spec = {key: value for key, value in plan.spec.dump().items() if key not in _OUR_FIELDS}
    for container in ("prepare", "upgrade"):
        spec.get(container, {}).pop("resources", None)
    if plan.spec.post_complete_delay:
        spec["postCompleteDelay"] = format_duration(parse_duration(plan.spec.post_complete_delay))
    annotations = {key: value for key, value in plan.annotations.items() if key != RETRY}
    return {
        **plan.raw,
        "metadata": plan.metadata | {"annotations": annotations},
        "spec": _without_zeros(spec),
        "status": {"latestVersion": version},
    }


def _without_zeros(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_zeros(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {
        key: item if key in _MAPS else _without_zeros(item)
        for key, item in value.items()
        if item or item == {} or (key in _POINTERS and item is not None)
    }
    if isinstance(reference := kept.get("resourceFieldRef"), dict):
        reference.setdefault("divisor", "0")
    return kept


def _entry(form: Json, entry: str) -> str:
    value = dig(form, *entry.split("."))
    if isinstance(value, list):
        value = value[0] if value else None
    return "" if value is None else _printed(value).strip()


def _printed(value: Any) -> str:
    """As Go's `%v`."""
    if isinstance(value, dict):
        return f"map[{' '.join(f'{key}:{_printed(item)}' for key, item in sorted(value.items()))}]"
    if isinstance(value, list):
        return f"[{' '.join(map(_printed, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "<nil>" if value is None else str(value)
