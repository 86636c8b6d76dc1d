"""One API server: requests, their errors, fresh credentials, paged lists, watches and discovery."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

import orjson

from towline.workers import tally
from towline.workers.access import Access
from towline.workers.errors import AlreadyExists, ApiError, Conflict, Failure, NotFound, NotServed
from towline.workers.gate import Gate
from towline.workers.kinds import KNOWN
from towline.workers.nesting import parse_reply
from towline.workers.objects import Json, Kind, Object, api_path
from towline.workers.secrecy import tidy
from towline.workers.settings import settings
from towline.workers.transport import Connection, Response

PAGE_SIZE = 500
_RESENDS = 10
_DISCOVERY_SECONDS = 60

Query = Mapping[str, str | int]


@dataclass(frozen=True)
class Page:
    objects: list[Object]
    resource_version: str


@lru_cache(64)
def _encoded(*query: tuple[str, str | int]) -> str:
    return urlencode(query)


def _counted(connection: Connection, method: str, *request: Any) -> Response:
    began, code = time.monotonic(), "<error>"
    try:
        response = connection.send(method, *request)
        code = str(response.code)
        return response
    finally:
        tally.count("requests", code, method, connection.host)
        tally.observe("request", time.monotonic() - began, method, connection.host)


class Api:
    def __init__(self, load: Callable[[], Access], cluster: str = "", gate: Gate | None = None) -> None:
        self.cluster = cluster
        self._load, self._gate = load, gate
        self._access: Access | None = None
        self._expiry = 0.0
        self._loading = threading.Lock()
        self._idle: list[Connection] = []
        self._discovered: dict[tuple[str, str], tuple[Kind, float]] = {}

    def access(self, *, refresh: bool = False) -> Access:
        if self._access and not refresh and time.monotonic() < self._expiry:
            return self._access
        asked = self._expiry
        with self._loading:
            if self._access is None or self._expiry == asked:
                try:
                    loaded = self._load()
                    self._access = self._access if self._access == loaded else loaded
                    self._expiry = time.monotonic() + loaded.lifetime
                except Failure:
                    # A file may be caught half written; the last good credentials may well still work.
                    if self._access is None:
                        raise
                    self._expiry = time.monotonic() + 5
            assert self._access
            return self._access

    def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
        timeout: float | None = None,
        before: Callable[[], None] | None = None,
    ) -> bytes:
        """The reply's body. `before` runs ahead of each attempt, and may forbid it by raising."""
        target = f"{path}?{_encoded(*query.items())}" if query else path
        seconds = timeout or settings().request_timeout
        deadline = time.monotonic() + seconds
        for _ in range(_RESENDS):
            access = self.access()
            with self._gate.enter(access.server) if self._gate else nullcontext():
                if before:
                    before()
                connection = self._connection(access)
                response = _counted(connection, method, target, body, content_type, seconds)
                self._idle.append(connection)
            if response.code < 300:
                return response.body
            if response.code == 401 and self.access(refresh=True) is not access:
                continue
            # An eviction's 429 is a disruption budget's answer, not overload.
            if not 0 < response.retry_after < deadline - time.monotonic() or path.endswith("/eviction"):
                break
            tally.count("resends", response.code, method, connection.host)
            time.sleep(response.retry_after)
        raise self._refusal(response, path)

    def _connection(self, access: Access) -> Connection:
        try:
            while (connection := self._idle.pop()).access is not access:
                pass
        except IndexError:
            return Connection(access)
        return connection

    def decode(self, value: Json) -> Object:
        obj = Object(value)
        if self.cluster:
            obj.cluster = self.cluster
        return tidy(obj)

    def pages(self, kind: Kind, namespace: str, query: Query) -> Iterator[Page]:
        """One consistent snapshot, a page at a time."""
        more: Query = {}
        while True:
            body = self.request("GET", kind.path(namespace), query={**query, "limit": PAGE_SIZE, **more}, timeout=60)
            page = parse_reply(body)
            types = {"apiVersion": kind.api_version, "kind": kind.kind}
            objects = [self.decode(types | item) for item in page.get("items") or ()]
            yield Page(objects, page["metadata"].get("resourceVersion", ""))
            if not page["metadata"].get("continue"):
                return
            more = {"continue": page["metadata"]["continue"]}

    def watch(self, kind: Kind, namespace: str, query: Query, since: str) -> Iterator[list[tuple[str, Object]]]:
        """Changes after `since`, as many at a time as have arrived, and an empty list for each idle second.

        It ends when the server closes the stream, and raises `ApiError` with code 410 if `since` is too old.
        """
        options = {"watch": 1, "resourceVersion": since, "allowWatchBookmarks": "true"}
        target = f"{kind.path(namespace)}?{urlencode({**query, **options, 'timeoutSeconds': random.randint(300, 600)})}"
        # It takes over the connection of the list before it, or a watcher would keep two for each watch.
        chunks, rest = self._connection(self.access()).stream(target, settings().watch_silence), b""
        while True:
            try:
                *lines, rest = (rest + next(chunks)).split(b"\n")
            except StopIteration as end:
                if end.value.code == 200:
                    return
                if end.value.code == 401:
                    self.access(refresh=True)
                raise self._refusal(end.value, kind.path()) from None
            events = [parse_reply(line) for line in lines if line]
            yield [(event["type"], self.decode(event["object"])) for event in events if event["type"] != "ERROR"]
            if events and events[-1]["type"] == "ERROR":
                status = events[-1]["object"]
                raise self._refusal(Response(status.get("code", 500), orjson.dumps(status)), kind.path())

    def resolve(self, api_version: str, kind: str) -> Kind:
        if known := KNOWN.get((api_version, kind)):
            return known
        found, expiry = self._discovered.get((api_version, kind), (None, 0.0))
        if found and time.monotonic() < expiry:
            return found
        try:
            resources = orjson.loads(self.request("GET", api_path(api_version))).get("resources") or ()
        except (NotServed, NotFound):
            resources = ()
        for resource in resources:
            if resource["kind"] == kind and "/" not in resource["name"]:
                found = Kind(api_version, kind, resource["name"], resource["namespaced"])
                self._discovered[api_version, kind] = found, time.monotonic() + _DISCOVERY_SECONDS
                return found
        raise NotServed(f"{self._name()} does not serve {kind} in {api_version}; install its CRD", 404)

    def _name(self) -> str:
        return f"cluster {self.cluster}" if self.cluster else "the API server"

    def _refusal(self, response: Response, path: str) -> ApiError:
        try:
            status: dict[str, Any] = dict(orjson.loads(response.body))
        except (ValueError, TypeError):
            status = {}
        code, text = response.code, " ".join(response.body[:300].decode(errors="replace").split())
        message = str(status.get("message") or f"{self._name()} answered {code} for {path}: {text}")
        if code == 401:
            return ApiError(f"{self._name()} at {self.access().server} rejected the credentials", code)
        if code == 404 and not (status.get("details") or {}).get("name"):
            known = (k for k in KNOWN.values() if path.startswith(api_path(k.api_version)) and f"/{k.plural}" in path)
            what = next((kind.resource for kind in known), path)
            return NotServed(f"{self._name()} does not serve {what}; install its CRD with `towline install`", code)
        if code == 409:
            return (AlreadyExists if status.get("reason") == "AlreadyExists" else Conflict)(message, code)
        return (NotFound if code == 404 else ApiError)(message, code)
