"""The shared object cache as workers use it: indexed reads, and write-through so that they see their own writes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import orjson

from towline.workers.broker import Step
from towline.workers.logs import log
from towline.workers.model import KindLike, as_kind
from towline.workers.objects import Json, Kind, Object, split_key
from towline.workers.secrecy import cacheable
from towline.workers.selectors import Labels, has_labels
from towline.workers.tab import Tab


@dataclass(frozen=True)
class Index:
    kind: Kind
    name: str
    function: Callable[[Object], Iterable[str]]

    def values(self, obj: Object) -> list[str]:
        try:
            return list(dict.fromkeys(self.function(obj)))
        except Exception as error:
            log.warning("cannot index an object", index=self.name, key=obj.key, error=type(error).__name__)
            return []

    def __call__(self, value: str) -> "Lookup":
        return Lookup(self, value)


@dataclass(frozen=True)
class Lookup:
    index: Index
    value: str


INDEXES: defaultdict[Kind, dict[str, Index]] = defaultdict(dict)


def index(kind: KindLike, name: str, values: Callable[[Object], Iterable[str]]) -> Index:
    """Declare an index, for `ctx.list(kind, where=BY_NODE("n1"))`. Namespaces and labels are always indexed."""
    made = INDEXES[as_kind(kind)][name] = Index(as_kind(kind), name, values)
    return made


def terms(kind: Kind, obj: Object) -> list[str]:
    found = [f"n:{obj.namespace}", *(f"l:{key}={value}" for key, value in obj.labels.items())]
    return found + [f"i:{name}={value}" for name, each in INDEXES[kind].items() for value in each.values(obj)]


def source(cluster: str, kind: Kind) -> str:
    return f"{cluster or 'hub'} {kind.api_version}/{kind.plural}"


def reading(cluster: str, kind: Kind, key: str, labels: Labels) -> Step:
    return "get", _about(cluster, kind, split_key(key)[0], labels) | {"key": key}, ()


def _about(cluster: str, kind: Kind, namespace: str, labels: Labels) -> Json:
    return {"source": source(cluster, kind), "namespace": namespace, "labels": dict(labels)}


class Unknown:
    """The cache cannot answer; ask the API server."""

    def __init__(self, *, filling: bool = False) -> None:
        self.filling = filling


class Cache:
    def __init__(self, broker: Tab, cluster: str = "") -> None:
        """`cluster` is empty for the hub, else a remote cluster's id."""
        self._broker, self.cluster = broker, cluster

    def get(self, kind: Kind, key: str, labels: Labels, link: Json | None = None) -> Object | Unknown | None:
        operation, request, _ = reading(self.cluster, kind, key, labels)
        found = self._broker.run(operation, request | {"link": link} if link else request)
        if found is None:
            return Unknown()
        return self._decode(found) if found else None

    def list(self, kind: Kind, namespace: str, labels: Labels, where: Lookup | None) -> list[Object] | Unknown:
        """A superset of what was asked for: all that the narrowest index entry holds."""
        request = _about(self.cluster, kind, namespace, labels)
        request["terms"] = [f"l:{key}={value}" for key, value in labels.items() if value is not None]
        request["terms"] += [f"n:{namespace}"] if namespace else []
        if where:
            request["index"] = where.index.name
            request["terms"].append(f"i:{where.index.name}={where.value}")
        found = self._broker.run("list", request)
        return [self._decode(raw) for raw in found] if isinstance(found, list) else Unknown(filling=found == 0)

    def keys(self, kind: Kind, namespace: str, labels: Labels, where: Lookup | None) -> Iterable[str] | Unknown:
        if labels or (where and namespace):
            objects = self.list(kind, namespace, labels, where)
            if isinstance(objects, Unknown):
                return objects
            objects = [obj for obj in objects if where is None or where.value in where.index.values(obj)]
            return [obj.key for obj in objects if has_labels(obj.labels, labels) and namespace in ("", obj.namespace)]
        request = _about(self.cluster, kind, namespace, {}) | {
            "keys": True,
            "terms": [f"n:{namespace}"] if namespace else [],
        }
        if where:
            request |= {"index": where.index.name, "terms": [f"i:{where.index.name}={where.value}"]}
        found = self._broker.run("list", request)
        return [key.decode() for key in found] if isinstance(found, list) else Unknown(filling=found == 0)

    def wrote(self, kind: Kind, obj: Object, writer: str, *, gone: bool = False) -> None:
        request = _about(self.cluster, kind, obj.namespace, obj.labels) | {"key": obj.key, "uid": obj.uid, "gone": gone}
        request |= {"rv": obj.resource_version, "item": writer, "terms": terms(kind, obj)}
        self._broker.defer("wrote", request | {"indexes": dict.fromkeys(INDEXES[kind], True)}, cacheable(obj))

    def _decode(self, raw: bytes) -> Object:
        obj = Object(orjson.loads(raw))
        if self.cluster:
            obj.cluster = self.cluster.partition("/")[2]
        return obj
