"""The watcher's side of one cache store: turns watch events into one atomic write of objects, marks and work."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import orjson

from towline.workers import queue
from towline.workers.cache import INDEXES, terms
from towline.workers.changes import Route, effect, mark
from towline.workers.controller import RESYNC_PATIENCE
from towline.workers.errors import Failure, Wait
from towline.workers.logs import log
from towline.workers.objects import Json, Object, split_key
from towline.workers.runtime import Runtime
from towline.workers.secrecy import cacheable
from towline.workers.subscriptions import Scope
from towline.workers.watches import EVERY_KEY

_CHUNK = 100


class SessionOver(Exception):
    """The broker lost its data or another watcher leads, so this one's view of the cache is void."""


class Store:
    def __init__(self, runtime: Runtime, session: str, scope: Scope) -> None:
        self._runtime, self._broker, self._scope = runtime, runtime.broker, scope
        self._name = scope.store
        self._address = {"session": session, "source": scope.source, "store": self._name}

    def announce(self, state: str, error: str = "") -> None:
        scope = self._scope
        stream = {"namespace": scope.namespace, "labels": dict(scope.labels), "state": state, "error": error}
        stream["indexes"] = dict.fromkeys(INDEXES[scope.kind], True)
        self._run("announce", {"stream": orjson.dumps(stream).decode()})

    def drop(self) -> None:
        self._run("announce", {})

    def begin_list(self, position: str) -> None:
        self._run("begin_list", {"position": position})

    def end_list(self, routes: Mapping[str, Route], position: str) -> None:
        """Deletes what the list did not mention."""
        while keys := self._broker.command("SRANDMEMBER", f"tl:unseen:{self._name}", _CHUNK):
            stubs = [self._stub(key.decode(), position) for key in keys]
            self.commit([("DELETED", stub) for stub in stubs], routes, position, listing=True)

    def wake(self, targets: Iterable[str]) -> None:
        for target in targets:
            self._broker.run("wake", {"target": target, "patience": RESYNC_PATIENCE * 1000})

    def commit(
        self,
        events: Sequence[tuple[str, Object]],
        routes: Mapping[str, Route],
        position: str = "",
        *,
        listing: bool = False,
        everything: bool = False,
    ) -> None:
        """A list gives its `position`; a watch's is that of each event."""
        for start in range(0, len(events), _CHUNK):
            chunk = events[start : start + _CHUNK]
            keys = list({obj.key for _, obj in chunk})
            stored = self._broker.command("HMGET", f"tl:marks:{self._name}", *keys)
            marks = {key: orjson.loads(raw) if raw else None for key, raw in zip(keys, stored, strict=True)}
            everyone: set[Route] = set()
            changes = [self._change(type, obj, marks, routes, everyone, listing, everything) for type, obj in chunk]
            request = {"changes": changes, "listing": listing, "position": position or chunk[-1][1].resource_version}
            self._run("commit", request, *(cacheable(obj) for _, obj in chunk))
            for route in everyone:
                self._wake_every_key(route, RESYNC_PATIENCE if everything else 0)

    def _change(
        self,
        type: str,
        obj: Object,
        marks: dict[str, Json | None],
        routes: Mapping[str, Route],
        everyone: set[Route],
        listing: bool,
        everything: bool,
    ) -> Json:
        old = marks[obj.key]
        new = marks[obj.key] = None if type == "DELETED" else mark(obj, routes)
        if old is None and type == "DELETED" and not listing:
            old = mark(obj, routes)
        follows = effect(old, new, routes, everything=everything)
        everyone |= {route for route, key in follows.work if key == EVERY_KEY}
        unchanged = everything and (old is None or old["rv"] == obj.resource_version)
        change: Json = {
            "key": obj.key,
            "rv": obj.resource_version,
            "uid": obj.uid,
            "work": [(r.task.item(key), round(r.watch.delay * 1000)) for r, key in follows.work if key != EVERY_KEY],
            "departed": [route.task.item(key) for route, key in follows.departed],
            "wake": follows.wakes_dependants,
            "patience": RESYNC_PATIENCE * 1000 if unchanged else 0,
        }
        if new:
            change |= {"mark": orjson.dumps(new).decode(), "terms": terms(self._scope.kind, obj)}
        if old and follows.departed:
            change["departed_uid"] = old["uid"]
            if old["uid"] != obj.uid:
                change["stub"] = orjson.dumps(self._stub(obj.key, old["rv"], old["uid"])).decode()
        return change

    def _wake_every_key(self, route: Route, patience: float) -> None:
        task, delay = route.task, route.watch.delay
        try:
            queue.add(self._broker, task, task.all_keys(self._runtime.client), delay=delay, patience=patience)
        except (Failure, Wait) as error:
            # The task's own watch is not working then, and wakes every key when it recovers.
            log.debug("cannot list a task's keys", task=task.name, error=str(error))

    def _stub(self, key: str, version: str, uid: str = "") -> Object:
        namespace, name = split_key(key)
        return self._scope.kind(name, namespace, metadata={"resourceVersion": version, "uid": uid})

    def _run(self, operation: str, request: Json, *blobs: Any) -> None:
        if not self._broker.run(operation, self._address | request, *blobs):
            raise SessionOver
