"""Reads users' YAML and JSON files the way kubectl does."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from towline.workers.errors import Failure
from towline.workers.nesting import MAX_DEPTH
from towline.workers.objects import Object

MAX_BYTES = 32 * 2**20
MAX_VALUES = 2_000_000


class _Loader(yaml.CSafeLoader):
    """PyYAML would also read `8:00` as a number and `2027-01-02` as a date; Kubernetes keeps both as text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {
    first: [
        (tag, re.compile(f"(?!.*:)(?:{pattern.pattern})", pattern.flags))
        for tag, pattern in resolvers
        if not tag.endswith((":timestamp", ":value"))
    ]
    for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
}


def read_file(path: Path) -> bytes:
    """A file's bytes, or standard input's for `-`."""
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Failure(f"cannot read {path}: {error.strerror}") from None


def parse_documents(content: bytes, source: str) -> list[Any]:
    """The documents that are not empty. Errors give the place and never quote it, as it may hold a credential."""
    if len(content) > MAX_BYTES:
        raise Failure(f"{source} is larger than {MAX_BYTES // 2**20} MiB; split it")
    try:
        _check_size(content, source)
        return [document for document in yaml.load_all(content, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Failure(f"{source}{line}: not valid YAML or JSON: {error.problem}") from None
    except (yaml.YAMLError, ValueError):
        raise Failure(f"{source} is not YAML or JSON text; save it as UTF-8") from None


def _check_size(content: bytes, source: str) -> None:
    """Aliases can make a small file expand without bound, so count before building."""
    values, text, sizes = 0, 0, dict[str | None, tuple[int, int]]()
    open_collections: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values, text))
            sizes[event.anchor] = MAX_VALUES, 0  # An alias inside its own anchor never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, text_before = open_collections.pop()
            sizes[anchor] = values - values_before, text - text_before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1, len(event.value)
        leaf = sizes.get(event.anchor) if isinstance(event, yaml.AliasEvent | yaml.ScalarEvent) else None
        more_values, more_text = leaf or (1, 0)
        values, text = values + more_values, text + more_text
        if text > MAX_BYTES:
            raise Failure(f"{source} is larger than {MAX_BYTES // 2**20} MiB once its aliases are expanded; split it")
        if values > MAX_VALUES or len(open_collections) > MAX_DEPTH:
            raise Failure(f"{source} holds over {MAX_VALUES:,} values or nests over {MAX_DEPTH} deep; split it")


def read_manifests(paths: Iterable[Path | str]) -> list[Object]:
    """The objects in files, or in the YAML and JSON files of folders. Lists are unpacked."""
    objects: list[Object] = []
    for path in map(Path, paths):
        inside = path.iterdir() if path.is_dir() else ()
        files = sorted(file for file in inside if file.suffix.lower() in (".yaml", ".yml", ".json"))
        for file in files or [path]:
            for number, document in enumerate(parse_documents(read_file(file), str(file)), 1):
                objects += _objects(document, f"{file}, document {number}")
    return objects


def _objects(document: Any, place: str) -> list[Object]:
    if not isinstance(document, dict):
        raise Failure(f"{place}: expected a Kubernetes object, with apiVersion, kind and metadata")
    if str(document.get("kind")).endswith("List") and isinstance(document.get("items"), list):
        return [obj for item in document["items"] for obj in _objects(item, place)]
    metadata = document.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    for field, value in (
        ("apiVersion", document.get("apiVersion")),
        ("kind", document.get("kind")),
        ("metadata.name", name),
    ):
        if not value or not isinstance(value, str):
            raise Failure(f"{place}: {field} is missing or is not text")
    return [Object(document)]
