"""The seven overriders of one rule. Errors name the path and never quote the object, which may be a Secret."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import jsonpatch
import jsonpointer
import orjson
import yaml

from towline import Failure, Json, is_label_key, is_label_value, parse_documents
from towline.tasks.fleet.api.override import CommandOverrider, FieldOverrider, ImageOverrider, MapOverrider, Overriders
from towline.tasks.fleet.pods import containers, group_kind, pod_spec
from towline.tasks.fleet.rendering.images import Image


class OverrideError(Exception):
    """An overrider that cannot apply to this object."""


def apply_overriders(obj: Json, overriders: Overriders) -> None:
    """Change `obj` in place."""
    for image in overriders.image_overrider:
        _override_images(obj, image)
    for field, commands in (("command", overriders.command_overrider), ("args", overriders.args_overrider)):
        for command in commands:
            _override_words(obj, field, command)
    for field, maps in (("labels", overriders.labels_overrider), ("annotations", overriders.annotations_overrider)):
        for entries in maps:
            _override_map(obj, field, entries)
    for document in overriders.field_overrider:
        _override_document(obj, document)
    for patch in overriders.plaintext:
        _patch(obj, patch.operator, patch.path, patch.value)


def _containers(obj: Json, *lists: str) -> Sequence[Json]:
    # Karmada leaves a CronJob's containers alone, and a policy with no selectors must mean the same here.
    spec = None if group_kind(obj) == "batch/CronJob" else pod_spec(obj)
    return list(containers(spec or {}, *lists))


def _override_images(obj: Json, overrider: ImageOverrider) -> None:
    def changed(text: str, place: str) -> str:
        try:
            return str(Image.parse(text).changed(overrider.component, overrider.operator, overrider.value or ""))
        except ValueError as error:
            raise OverrideError(f"cannot override {place}: {error}") from None

    if overrider.predicate:
        path = overrider.predicate.path
        _patch(obj, "replace", path, changed(_string_at(obj, path), path))
        return
    lists = ("containers", "initContainers") if overrider.component == "Registry" else ("containers",)
    for container in _containers(obj, *lists):
        container["image"] = changed(container.get("image") or "", f"the image of container {container.get('name')}")


def _override_words(obj: Json, field: str, overrider: CommandOverrider) -> None:
    for container in _containers(obj, "containers"):
        if container.get("name") == overrider.container_name:
            words = container.pop(field, None) or []
            if overrider.operator == "add":
                words = [*words, *overrider.value]
            else:
                words = [word for word in words if word not in overrider.value]
            if words:
                container[field] = words


def _override_map(obj: Json, field: str, overrider: MapOverrider) -> None:
    entries = obj["metadata"].get(field) or {}
    for key, value in overrider.value.items():
        if not is_label_key(key if field == "labels" else key.lower()):
            raise OverrideError(f"{key!r} is not a valid key for /metadata/{field}")
        if overrider.operator == "remove":
            entries.pop(key, None)
        elif field == "labels" and not is_label_value(value):
            raise OverrideError(f"{value!r} is not a valid value for the label {key} in /metadata/labels")
        elif overrider.operator == "add" or key in entries:
            entries[key] = value
    if entries:
        obj["metadata"][field] = entries


def _override_document(obj: Json, overrider: FieldOverrider) -> None:
    path, is_json = overrider.field_path, bool(overrider.json_patches)
    text = _string_at(obj, path)
    try:
        (document,) = [orjson.loads(text.lstrip("\ufeff"))] if is_json else parse_documents(text.encode(), path) or [{}]
    except (ValueError, Failure):
        wanted = "JSON document" if is_json else "YAML document of at most 32 MiB once its aliases are expanded"
        raise OverrideError(f"{path} does not hold one {wanted}") from None
    if not is_json:
        # An alias shares its anchor's value, and a patch to one place must not show in the other.
        document = orjson.loads(orjson.dumps(document, default=str))
    for patch in overrider.json_patches or overrider.yaml_patches:
        if (patch.value is None) != (patch.operator == "remove"):
            need = "takes no value" if patch.operator == "remove" else "needs a value"
            raise OverrideError(f"{patch.operator} of {patch.sub_path} in {path} {need}")
        _patch(document, patch.operator, patch.sub_path, patch.value, within=f" in {path}")
    text = orjson.dumps(document).decode() if is_json else yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
    _patch(obj, "replace", path, text)


def _string_at(obj: Json, path: str) -> str:
    found = jsonpointer.resolve_pointer(obj, path, None)
    if not isinstance(found, str):
        raise OverrideError(f"{path} {'does not exist' if found is None else 'is not a string'}")
    return found


def _patch(document: Any, operator: str, path: str, value: Any, within: str = "") -> None:
    if not path.startswith("/"):
        raise OverrideError(f"the path {path!r} is not a JSON pointer; write it like /spec/replicas")
    try:
        jsonpatch.apply_patch(document, [{"op": operator, "path": path, "value": deepcopy(value)}], in_place=True)
    except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError):
        missing = "its parent does not exist" if operator == "add" else "it does not exist"
        raise OverrideError(f"cannot {operator} {path}{within}: {missing}") from None
