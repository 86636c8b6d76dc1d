"""Decides what an object's change means: which keys to wake. Pure.

The watcher keeps no objects. It keeps, in Redis, a mark for each: digests of what each predicate saw, and the keys
that the object stood for. The mark is all that it needs of the old state.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from towline.workers.controller import Task
from towline.workers.logs import log
from towline.workers.objects import Json, Object
from towline.workers.selectors import has_labels
from towline.workers.summaries import digest
from towline.workers.watches import Watch, content_changed

# Keyed, so that a digest in Redis cannot be used to guess a Secret's value.
_KEY = os.urandom(16)


@dataclass(frozen=True)
class Route:
    task: Task
    watch: Watch
    namespaces: frozenset[str]
    """Empty for all."""

    @property
    def wants_deletions(self) -> bool:
        return self.task.on_delete and self.watch is self.task.routes.get(self.task.name)


@dataclass
class Effect:
    work: set[tuple[Route, str]] = field(default_factory=set)
    departed: set[tuple[Route, str]] = field(default_factory=set)
    """Delete handlers that get the last known state."""
    wakes_dependants: bool = False


def _digest(value: Any) -> str:
    return digest(value, 16, key=_KEY)


def mark(obj: Object, routes: Mapping[str, Route]) -> Json:
    seen: Json = {}
    for name, route in routes.items():
        watch = route.watch
        if (route.namespaces and obj.namespace not in route.namespaces) or not has_labels(obj.labels, watch.labels):
            continue
        try:
            if keys := sorted(set(watch.to(obj))):
                seen[name] = [_digest(watch.when(obj)), keys]
        except Exception as error:
            log.warning("cannot map an object to keys", task=route.task.name, key=obj.key, error=type(error).__name__)
    return {"rv": obj.resource_version, "uid": obj.uid, "content": _digest(content_changed(obj)), "routes": seen}


def effect(old: Json | None, new: Json | None, routes: Mapping[str, Route], *, everything: bool = False) -> Effect:
    """What follows from one mark becoming another. `everything` also wakes the keys of an unchanged object."""
    replaced = not old or not new or old["uid"] != new["uid"]
    result = Effect(wakes_dependants=replaced or everything or (old or {})["content"] != (new or {})["content"])
    for name, route in routes.items():
        before, after = (each["routes"].get(name) if each else None for each in (old, new))
        if route.wants_deletions:
            if before and (replaced or not after):
                result.departed |= {(route, key) for key in before[1]}
        elif replaced or everything or before != after:
            result.work |= {(route, key) for side in (before, after) if side for key in side[1]}
    result.work |= result.departed
    return result
