"""The names of bindings, Works and execution spaces (Karmada's own), and the keys of templates."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from towline import api_group, join_key

SPACE_PREFIX = "karmada-es-"
CREDENTIALS_NAMESPACE = "karmada-cluster"
_SAFE_DIGITS = str.maketrans("0123456789", "456789bcdf")


def clean(name: str) -> str:
    """RBAC objects may have capitals and colons in their names; bindings and Works may not."""
    return name.lower().replace(":", ".")


def fnv(text: str) -> int:
    """32-bit FNV-1a."""
    value = 0x811C9DC5
    for byte in text.encode():
        value = ((value ^ byte) * 0x01000193) & 0xFFFFFFFF
    return value


def suffix(text: str) -> str:
    return str(fnv(text)).translate(_SAFE_DIGITS)


def binding_name(kind: str, name: str) -> str:
    return clean(f"{name}-{kind}")


def work_name(kind: str, namespace: str | None, name: str) -> str:
    identity = f"{namespace}-{name}-{kind}" if namespace else f"{name}-{kind}"
    return f"{clean(name)}-{suffix(clean(identity))}"


def execution_space(cluster: str) -> str:
    return SPACE_PREFIX + cluster


def cluster_of(namespace: str | None) -> str | None:
    """The cluster whose execution space this is, if it is one."""
    return namespace.removeprefix(SPACE_PREFIX) if namespace and namespace.startswith(SPACE_PREFIX) else None


def is_reserved(namespace: str) -> bool:
    return namespace in ("karmada-system", CREDENTIALS_NAMESPACE) or namespace.startswith(SPACE_PREFIX)


class Ref(NamedTuple):
    """Names an object of any kind. As a task's key it reads `Deployment.v1.apps/default/nginx`."""

    api_version: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, obj: Mapping[str, Any]) -> Self:
        metadata = obj["metadata"]
        return cls(obj["apiVersion"], obj["kind"], metadata.get("namespace") or "", metadata["name"])

    @classmethod
    def named_by(cls, reference: Mapping[str, Any]) -> Self:
        """From a flat reference, such as a binding's `spec.resource`."""
        return cls(reference["apiVersion"], reference["kind"], reference.get("namespace") or "", reference["name"])

    @classmethod
    def parse(cls, key: str) -> Self:
        head, *path = key.split("/")
        kind, _, rest = head.partition(".")
        version, _, group = rest.partition(".")
        if not (kind and version and len(path) in (1, 2) and all(path)):
            raise ValueError(
                f"{key!r} does not name a template: write Kind.version[.group]/[namespace/]name, "
                "such as Deployment.v1.apps/default/nginx"
            )
        return cls(f"{group}/{version}" if group else version, kind, path[0] if len(path) == 2 else "", path[-1])

    @property
    def group(self) -> str:
        return api_group(self.api_version)

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def object_key(self) -> str:
        return join_key(self.namespace, self.name)

    @property
    def key(self) -> str:
        return f"{self.kind}.{self.version}{'.' if self.group else ''}{self.group}/{self.object_key}"

    @property
    def binding_name(self) -> str:
        return binding_name(self.kind, self.name)

    @property
    def binding_key(self) -> str:
        return join_key(self.namespace, self.binding_name)

    @property
    def work_name(self) -> str:
        return work_name(self.kind, self.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.object_key}"
