"""The dependant registry: the names of its targets, and a snapshot of it. `lua/dependants.lua` keeps the links."""

from dataclasses import astuple, dataclass
from functools import lru_cache
from typing import Self

import orjson

from towline.workers.broker import Broker
from towline.workers.cache import source
from towline.workers.objects import Kind

_WATCH = "watch "


def object_target(cluster: str, kind: Kind, key: str) -> str:
    return f"{source(cluster, kind)} {key}"


@dataclass(frozen=True)
class Want:
    """A watch that some task needs at present. With no route, it only feeds the cache and wakes dependants."""

    cluster: str
    kind: Kind
    namespace: str
    route: str = ""

    @property
    def target(self) -> str:
        return _target(self)

    @classmethod
    def parse(cls, target: str) -> Self:
        cluster, kind, namespace, route = orjson.loads(target.removeprefix(_WATCH))
        return cls(cluster, Kind(*kind), namespace, route)


@lru_cache(4096)
def _target(want: Want) -> str:
    return _WATCH + orjson.dumps(astuple(want)).decode()


def objects_among(targets: set[bytes]) -> list[str]:
    return sorted(text for text in map(bytes.decode, targets) if not text.startswith(_WATCH))


def snapshot(broker: Broker) -> dict[str, list[str]]:
    """Each watched object, as `cluster apiVersion/plural key`, with its dependants, as `Task key`."""
    prefix = b"tl:dependants:"
    targets = objects_among({name.removeprefix(prefix) for name in broker.redis.scan_iter(prefix + b"*", 1000)})
    pipeline = broker.redis.pipeline(transaction=False)
    for target in targets:
        pipeline.smembers(prefix + target.encode())
    return {
        target: sorted(f"{parts[1]} {parts[4]}" for parts in (item.decode().split("|", 4) for item in items))
        for target, items in zip(targets, pipeline.execute(), strict=True)
    }
