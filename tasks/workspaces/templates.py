"""Checks a type's templates, and renders them for one workspace. Pure."""

import re
from collections.abc import Mapping
from typing import Any

from towline import Json, Object, api_group, dig

_PLACEHOLDER = re.compile(r"\$\{\s*workspace\.([^}\s]{0,64})\s*\}")
_FIELDS = ("name", "namespace", "shard")


def identity(template: Json) -> tuple[str, str, str]:
    """Templates with one identity stand for one object."""
    return api_group(template["apiVersion"]), template["kind"], template["metadata"]["name"]


def template_fault(template: Json) -> str | None:
    for path in (("apiVersion",), ("kind",), ("metadata", "name")):
        if not (isinstance(value := dig(template, *path), str) and value):
            return f"{'.'.join(path)} is missing or is not text"
    for part in ("labels", "annotations"):
        if not isinstance(dig(template, "metadata", part, default={}), dict):
            return f"metadata.{part} is not a map"
    try:
        _substituted(template, dict.fromkeys(_FIELDS, ""))
    except KeyError as error:
        return f"there is no ${{workspace.{error.args[0]}}}; the fields are {', '.join(_FIELDS)}"
    return None


def render(template: Json, *, name: str, namespace: str, shard: str) -> Object:
    """The manifest, in the workspace's namespace and without the metadata that an exported object drags along."""
    manifest = _substituted(template, {"name": name, "namespace": namespace, "shard": shard})
    kept = {part: value for part in ("name", "labels", "annotations") if (value := manifest["metadata"].get(part))}
    return Object(manifest, metadata=kept | {"namespace": namespace})


def _substituted(value: Any, fields: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return _PLACEHOLDER.sub(lambda match: fields[match[1]], value)
    if isinstance(value, dict):
        return {key: _substituted(inner, fields) for key, inner in value.items()}
    return [_substituted(inner, fields) for inner in value] if isinstance(value, list) else value
