"""Kubernetes objects as plain JSON, and the kinds that say where they live."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import orjson

from towline.workers.errors import Terminal

Json = dict[str, Any]

ALL_NAMESPACES = "*"
"""Every namespace, whatever `TOWLINE_NAMESPACES` selects."""

_MAPPINGS = (dict, Mapping)  # The abstract class alone is several times slower to test for.


@dataclass(frozen=True, slots=True)
class Kind:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return api_group(self.api_version)

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def resource(self) -> str:
        """The name that kubectl and CRDs use, such as `deployments.apps`."""
        return f"{self.plural}.{self.group}".rstrip(".")

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        path = api_path(self.api_version)
        if namespace and self.namespaced:
            path += f"/namespaces/{_segment(namespace)}"
        path += f"/{self.plural}"
        if name:
            path += f"/{_segment(name)}"
        return f"{path}/{subresource}" if subresource else path

    def __call__(self, name: str, namespace: str = "", /, **fields: Any) -> "Object":
        """A manifest of this kind: `ConfigMap("theme", "default", data={...}, metadata={"labels": ...})`."""
        metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **fields.pop("metadata", {})}
        return Object(apiVersion=self.api_version, kind=self.kind, metadata=metadata, **fields)


def api_group(api_version: str) -> str:
    """`apps` of `apps/v1`; empty for the core group."""
    return api_version.rpartition("/")[0]


@lru_cache(256)
def api_path(api_version: str) -> str:
    return ("/apis/" if "/" in api_version else "/api/") + "/".join(map(_segment, api_version.split("/", 1)))


@lru_cache(256)
def _segment(name: str) -> str:
    # Names come from users' specs, and must not be able to reach another path.
    if name in ("", ".", "..") or "/" in name:
        raise Terminal(f"{name!r} is not a valid name")
    return quote(name, safe=":@")


class Object(dict[str, Any]):
    """An object as the API serves it, with shorthands for its metadata."""

    cluster = ""
    """The name of the remote cluster that it was read from; empty for the hub."""

    @property
    def kind(self) -> str:
        return str(self["kind"])

    @property
    def name(self) -> str:
        return str(self["metadata"].get("name", ""))

    @property
    def namespace(self) -> str:
        return str(self["metadata"].get("namespace") or "")

    @property
    def key(self) -> str:
        return join_key(self.namespace, self.name)

    @property
    def uid(self) -> str:
        return str(self["metadata"].get("uid", ""))

    @property
    def resource_version(self) -> str:
        return str(self["metadata"].get("resourceVersion", ""))

    @property
    def generation(self) -> int:
        return int(self["metadata"].get("generation", 0))

    @property
    def labels(self) -> dict[str, str]:
        return self["metadata"].get("labels") or {}

    @property
    def annotations(self) -> dict[str, str]:
        return self["metadata"].get("annotations") or {}

    @property
    def finalizers(self) -> list[str]:
        return self["metadata"].get("finalizers") or []

    @property
    def deleting(self) -> bool:
        return "deletionTimestamp" in self["metadata"]

    def clone(self) -> "Object":
        """A deep copy, to edit and pass to `update`."""
        return Object(orjson.loads(orjson.dumps(self)))

    def owner_reference(self) -> Json:
        """The entry for `ownerReferences` that makes this object a child's controller."""
        return {
            "apiVersion": self["apiVersion"],
            "kind": self.kind,
            "name": self.name,
            "uid": self.uid,
            "controller": True,
        }


def join_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def split_key(key: str) -> tuple[str, str]:
    """`namespace/name` or `name`, as a namespace and a name."""
    namespace, _, name = key.rpartition("/")
    return namespace, name


def dig(value: Any, *path: str | int, default: Any = None) -> Any:
    """The value at a path through nested JSON, or `default` where the path ends early or meets null."""
    for step in path:
        if isinstance(value, _MAPPINGS):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and -len(value) <= step < len(value):
            value = value[step]
        else:
            return default
    return default if value is None else value
