"""Sends Kubernetes Events from a background thread, aggregated and rate limited as client-go does."""

import os
import socket
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypeVar

import orjson

from towline.workers import tally
from towline.workers.api import Api
from towline.workers.clock import timestamp
from towline.workers.errors import AlreadyExists, ApiError, Failure, NotFound
from towline.workers.kinds import Event as EventKind
from towline.workers.logs import log
from towline.workers.objects import Json, Object
from towline.workers.summaries import digest

BACKLOG = 10_000
MAX_MESSAGE_BYTES = 1024
_REMEMBERED = 4096
_BURST, _REFILL_SECONDS = 25, 300
_SIMILAR, _SIMILAR_SECONDS = 10, 600
_TRIES = 12
_YIELD_SECONDS, _FOLLOW_ON_SECONDS = 30, 0.05

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Event:
    subject: Json
    source: str
    warning: bool
    reason: str
    message: str
    time: str = field(default_factory=timestamp)
    recorded: float = field(default_factory=monotonic)


def subject(obj: Object) -> Json:
    reference = {"apiVersion": obj["apiVersion"], "kind": obj.kind, "name": obj.name, "uid": obj.uid}
    return reference | ({"namespace": obj.namespace} if obj.namespace else {})


def shorten(text: str, limit: int = MAX_MESSAGE_BYTES) -> str:
    encoded = text.encode(errors="replace")
    return encoded.decode() if len(encoded) <= limit else encoded[: limit - 3].decode(errors="ignore") + "..."


@dataclass(slots=True)
class Series:
    """One Event object on the server."""

    name: str = ""
    count: int = 0
    unsent: int = 0


class Correlator:
    """Decides whether an event is new, a repeat, one of many similar ones, or spam."""

    def __init__(self) -> None:
        self._seen: OrderedDict[tuple[Any, ...], Any] = OrderedDict()

    def observe(self, event: Event, now: float) -> tuple[Series, str] | None:
        """The series that the event extends and its message, or `None` if it is not to be sent."""
        origin = (event.source, event.subject["uid"] or event.subject["name"], event.warning)
        tokens, refilled, groups = self._recall(origin, (float(_BURST), now, dict[str, tuple[set[str], float]]()))
        messages, last = groups.get(event.reason, (set(), now))
        messages = messages if now - last <= _SIMILAR_SECONDS else set()
        if len(messages) < _SIMILAR:
            messages.add(event.message)
        groups[event.reason] = messages, now
        combined = len(messages) >= _SIMILAR
        tokens = min(_BURST, tokens + (now - refilled) / _REFILL_SECONDS)
        self._seen[origin] = (tokens - 1 if tokens >= 1 else tokens), now, groups
        series = self._recall((*origin, event.reason, None if combined else event.message), Series())
        series.count += 1
        series.unsent += 1
        message = shorten(f"(combined from similar events): {event.message}") if combined else event.message
        return (series, message) if tokens >= 1 else None

    def _recall(self, key: tuple[Any, ...], fresh: T) -> T:
        value: T = self._seen.setdefault(key, fresh)
        self._seen.move_to_end(key)
        if len(self._seen) > 2 * _REMEMBERED:
            self._seen.popitem(last=False)
        return value


class Backlog:
    """Events waiting to be sent. When full, it drops the oldest Normal one; a Warning only if none is left."""

    def __init__(self, limit: int = BACKLOG) -> None:
        self.dropped = 0
        self._limit = limit
        self._warnings: deque[Event] = deque()
        self._normal: deque[Event] = deque()

    def __len__(self) -> int:
        return len(self._warnings) + len(self._normal)

    def put(self, event: Event) -> None:
        (self._warnings if event.warning else self._normal).append(event)
        if len(self) > self._limit:
            (self._normal or self._warnings).popleft()
            self.dropped += 1
            tally.count("dropped")

    def can_wait(self, seconds: float) -> bool:
        roomy = not self._warnings and len(self) < self._limit / 2
        return roomy and monotonic() - self._normal[0].recorded < seconds

    def take(self) -> Event:
        return (self._warnings or self._normal).popleft()


class Recorder:
    def __init__(self, api: Api, busy: Callable[[], bool]) -> None:
        self._busy = busy
        self.backlog = Backlog()
        self._api = api
        self._correlator = Correlator()
        self._changed = threading.Condition()
        self._sending = False
        self._host = socket.gethostname()

    def start(self) -> None:
        threading.Thread(target=self._run, name="events", daemon=True).start()

    def record(self, event: Event) -> None:
        with self._changed:
            self.backlog.put(event)
            if event.warning or len(self.backlog) == 1:
                self._changed.notify_all()

    def flush(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self.backlog or self._sending), seconds)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._sending = False
                if not self.backlog:
                    self._changed.notify_all()
                    self._changed.wait_for(self.backlog.__len__)
                # The API server's time goes first to a backlog, and to the tasks that follow on from this one.
                while self.backlog.can_wait(_YIELD_SECONDS if self._busy() else _FOLLOW_ON_SECONDS):
                    self._changed.wait(_FOLLOW_ON_SECONDS)
                event, self._sending = self.backlog.take(), True
            if decision := self._correlator.observe(event, monotonic()):
                self._deliver(event, *decision)

    def _deliver(self, event: Event, series: Series, message: str) -> None:
        for attempt in range(_TRIES):
            try:
                return self._send(event, series, message)
            except Failure as error:
                refused = isinstance(error, ApiError) and error.code < 500 and error.code not in (401, 409, 429)
                if refused or attempt == _TRIES - 1:
                    # A namespace that is going away takes no Events, and that is no fault.
                    report = log.debug if isinstance(error, NotFound) or "terminated" in str(error) else log.warning
                    report("an Event was not recorded", reason=event.reason, error=str(error))
                    return None
                time.sleep(min(0.5 * 2**attempt, 10))

    def _send(self, event: Event, series: Series, message: str) -> None:
        namespace = event.subject.get("namespace", "default")
        series.name = series.name or _name(event, message)
        latest: Json = {"count": series.unsent, "message": message, "lastTimestamp": event.time}
        body = latest | {
            "metadata": {"name": series.name},
            "involvedObject": event.subject,
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "firstTimestamp": event.time,
            "source": {"component": event.source},
            "reportingComponent": event.source,
            "reportingInstance": self._host,
        }
        if series.count == series.unsent or not self._extend(namespace, series.name, latest):
            try:
                self._api.request("POST", EventKind.path(namespace), orjson.dumps(body))
            except AlreadyExists:
                self._extend(namespace, series.name, latest)
        series.unsent = 0

    def _extend(self, namespace: str, name: str, latest: Json) -> bool:
        """Adds to the count on the server, which other workers may be adding to. False if the Event has expired."""
        path = EventKind.path(namespace, name)
        try:
            stored = orjson.loads(self._api.request("GET", path))
            guard = {"resourceVersion": stored["metadata"]["resourceVersion"]}
            patch = latest | {"count": stored.get("count", 1) + latest["count"], "metadata": guard}
            self._api.request("PATCH", path, orjson.dumps(patch), content_type="application/merge-patch+json")
        except NotFound:
            return False
        return True


def _name(event: Event, message: str) -> str:
    """Retries move between workers, so a Warning has one name on all of them. Other names sort by time."""
    stem = event.subject["name"].lower().replace(":", ".")[:200].rstrip(".-")
    if event.warning:
        return f"{stem}.{digest([event.subject, event.source, event.reason, message], 20)}"
    return f"{stem}.{time.time_ns():x}{os.urandom(2).hex()}"
