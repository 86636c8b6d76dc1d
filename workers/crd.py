"""Generates a CRD from a `Resource` class, turning pydantic's JSON schema into the structural form Kubernetes wants."""

from functools import cache
from typing import Any

from towline.workers.errors import Failure
from towline.workers.kinds import CustomResourceDefinition
from towline.workers.model import Column, Resource, Status
from towline.workers.objects import Json, Object

MANAGED_BY = {"app.kubernetes.io/managed-by": "towline"}

_ANYTHING = "x-kubernetes-preserve-unknown-fields"
_RULES = "x-kubernetes-validations"
_PLAIN = {
    *("type", "description", "default", "enum", "pattern", "required", "minimum", "maximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
_FORMATS = {"date-time", "int32", "int64", "byte"}


def crd(resource: type[Resource]) -> Object:
    kind, definition = resource.KIND, Resource.DEFINED[resource]
    schema = resource.model_json_schema(by_alias=True)
    root = _structural(schema, schema.get("$defs", {}), ())
    root["properties"] |= {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    subresources: Json = {}
    columns = definition.columns
    if status := root["properties"].get("status"):
        subresources["status"] = {}
        # A default there would make a new object look as if a controller had reported on it.
        status.pop("default", None)
        if not columns and has_standard_status(resource):
            columns = (Column.condition("Ready"), Column.condition("Ready", "message", name="Message"))
    if definition.scale:
        subresources["scale"] = {
            "specReplicasPath": definition.scale.spec,
            "statusReplicasPath": definition.scale.status,
        }
    if all(column.name != "Age" for column in columns):
        columns = (*columns, Column("Age", ".metadata.creationTimestamp", "date"))
    version = {
        "name": kind.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": root},
        "subresources": subresources,
        "additionalPrinterColumns": [
            {"name": c.name, "jsonPath": c.path, "type": c.type, "priority": int(c.wide)} for c in columns
        ],
    }
    names = {"kind": kind.kind, "plural": kind.plural, "shortNames": list(definition.short_names)}
    scope = "Namespaced" if kind.namespaced else "Cluster"
    return CustomResourceDefinition(
        kind.resource,
        metadata={"labels": MANAGED_BY},
        spec={"group": kind.group, "names": names, "scope": scope, "versions": [version]},
    )


@cache
def has_standard_status(resource: type[Resource]) -> bool:
    field = resource.model_fields.get("status")
    options = (field.annotation, *getattr(field.annotation, "__args__", ())) if field else ()
    return any(isinstance(option, type) and issubclass(option, Status) for option in options)


def _structural(node: Json, definitions: Json, parents: tuple[str, ...]) -> Json:
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        if name in parents:
            raise Failure(f"the model {name} contains itself, which a CRD cannot express; use dict[str, Any] there")
        return _structural(_merged(definitions[name], node, "$ref"), definitions, (*parents, name))
    if "anyOf" in node:
        options = [option for option in node["anyOf"] if option.get("type") != "null"]
        only = options[0] if len(options) == 1 else _union(options)
        return _structural(_merged(only, node, "anyOf"), definitions, parents)

    out = {k: v for k, v in node.items() if (k in _PLAIN or k.startswith("x-kubernetes-")) and v is not None}
    if "const" in node:
        out["enum"] = [node["const"]]
    if node.get("format") in _FORMATS:
        out["format"] = node["format"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in node:
            out |= {bound: node[exclusive], exclusive: True}
    if out.get("default") in ([], {}) and "properties" not in node:
        del out["default"]
    elif "default" in out:
        out["default"] = _without_nulls(out["default"])

    extra = node.get("additionalProperties")
    if "properties" in node:
        out["properties"] = {k: _structural(v, definitions, parents) for k, v in node["properties"].items()}
        if extra:
            out[_ANYTHING] = True
    elif node.get("type") == "object":
        if isinstance(extra, dict) and extra:
            out["additionalProperties"] = _structural(extra, definitions, parents)
        else:
            out[_ANYTHING] = True
    elif node.get("type") == "array":
        out["items"] = _structural(node.get("items", {}), definitions, parents)
    elif "type" not in out and "x-kubernetes-int-or-string" not in out:
        out[_ANYTHING] = True
    return out


def _merged(inner: Json, outer: Json, link: str) -> Json:
    merged = inner | {k: v for k, v in outer.items() if k != link}
    if _RULES in inner and _RULES in outer:
        merged[_RULES] = inner[_RULES] + [rule for rule in outer[_RULES] if rule not in inner[_RULES]]
    return merged


def _union(options: list[Json]) -> Json:
    types = {option.get("type") for option in options}
    if types == {"integer", "string"}:
        text = next(option for option in options if option["type"] == "string")
        return {"x-kubernetes-int-or-string": True} | {k: text[k] for k in ("pattern", "maxLength") if k in text}
    return {"type": "number"} if types == {"integer", "number"} else {}


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_nulls(v) for k, v in value.items() if v is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
