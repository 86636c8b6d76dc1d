"""One watch, on its own thread: list, then watch, and start over whenever that is the only way to miss nothing."""

import random
import threading
import time
from collections import deque

import redis

from towline.workers.api import Api
from towline.workers.broker import explain_broker_error
from towline.workers.errors import ApiError, Failure, Unreachable, Wait
from towline.workers.logs import log
from towline.workers.remotes import REMOTES
from towline.workers.runtime import Runtime
from towline.workers.selectors import labels_text
from towline.workers.store import SessionOver, Store
from towline.workers.subscriptions import Scope, Subscription

_FIRST_BACKOFF, _MAX_BACKOFF = 0.25, 5.0
_ACCESS_CHECK_SECONDS = 10
_BUSY_SECONDS, _BUSY_EVENTS, _GATHER_SECONDS = 0.1, 20, 0.02
"""Past this many events in that time, a stream gathers them for a moment, since a commit costs more than an event."""


class Stream:
    def __init__(self, runtime: Runtime, session: str, scope: Scope, subscription: Subscription) -> None:
        self.scope = scope
        self.subscription = subscription
        """The supervisor replaces it as tasks subscribe."""
        self.ready = False
        self.trouble = ""
        self.last_active = time.monotonic()
        self._runtime = runtime
        self._store = Store(runtime, session, scope)
        self._query = {"labelSelector": labels_text(dict(scope.labels))}
        self._position = ""
        self._synced: set[str] | None = None
        self._stopping = threading.Event()
        self._drop = False
        self._thread = threading.Thread(target=self._run, name=scope.store, daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def stopping(self) -> bool:
        return self._stopping.is_set()

    def stop(self, *, drop: bool) -> None:
        self._drop = drop
        self._stopping.set()

    def _run(self) -> None:
        backoff = _FIRST_BACKOFF
        try:
            while not self.stopping:
                began = self.last_active = time.monotonic()
                try:
                    eventful = self._follow()
                except SessionOver:
                    raise
                except Exception as error:
                    eventful = self._recover(error)
                if time.monotonic() - began > 30:
                    backoff = _FIRST_BACKOFF
                elif not eventful:
                    self._stopping.wait(backoff * random.uniform(1, 2))
                    backoff = min(backoff * 2, _MAX_BACKOFF)
            if self._drop:
                self._store.drop()
        except (SessionOver, redis.RedisError):
            pass  # The supervisor notices too, and starts a new stream.

    def _api(self) -> Api:
        remotes, _, name = self.scope.cluster.partition("/")
        return REMOTES[remotes].api(self._runtime.client, name) if name else self._runtime.api

    def _follow(self) -> bool:
        """Watches until the stream ends. True if there is reason to go on at once."""
        api, subscription = self._api(), self.subscription
        routes = subscription.routes
        if not self._position or self._needs_list(subscription):
            self._list(api, subscription)
        checked, eventful, arrivals = time.monotonic(), False, deque[float](maxlen=_BUSY_EVENTS)
        for events in api.watch(self.scope.kind, self.scope.namespace, self._query, self._position):
            if self.stopping or self._needs_list(self.subscription):
                return True
            self._healthy()
            if events:
                self._store.commit([event for event in events if event[0] != "BOOKMARK"], routes)
                self._position, eventful = events[-1][1].resource_version, True
                arrivals.extend(time.monotonic() for _ in events[:_BUSY_EVENTS])
                if len(arrivals) == _BUSY_EVENTS and arrivals[-1] - arrivals[0] < _BUSY_SECONDS:
                    time.sleep(_GATHER_SECONDS)
            if self.scope.cluster and time.monotonic() - checked > _ACCESS_CHECK_SECONDS:
                checked = time.monotonic()
                if self._api() is not api:
                    self._position = ""
                    return True
        return eventful

    def _needs_list(self, subscription: Subscription) -> bool:
        """A route that is new to the stream has to see the objects that exist."""
        return self._synced is None or subscription.routes.keys() != self._synced

    def _list(self, api: Api, subscription: Subscription) -> None:
        self._position = position = ""
        everything = self._needs_list(subscription)
        for page in api.pages(self.scope.kind, self.scope.namespace, self._query):
            if not position:
                position = page.resource_version
                if not self.ready:
                    self._store.announce("listing")
                self._store.begin_list(position)
            self.last_active = time.monotonic()
            events = [("ADDED", obj) for obj in page.objects]
            self._store.commit(events, subscription.routes, position, listing=True, everything=everything)
        self._store.end_list(subscription.routes, position)
        self._healthy()
        if self._synced is None:
            # What these tasks read before the watch began may have been deleted since.
            self._store.wake(self.subscription.wants)
        self._position, self._synced = position, set(subscription.routes)
        log.debug("listed", watch=self.scope.store)

    def _healthy(self) -> None:
        self.last_active = time.monotonic()
        if not self.ready:
            self._store.announce("ready")
            self.ready = True
            if self.trouble:
                log.info("watching again", watch=self.scope.store)
            self.trouble = ""

    def _recover(self, error: Exception) -> bool:
        if isinstance(error, ApiError) and error.code == 410 and self._position:
            log.info("history has expired; listing again", watch=self.scope.store)
            self._position = ""
            return True
        if isinstance(error, redis.RedisError):
            cause = explain_broker_error(error)
        else:
            cause = str(error) if isinstance(error, Failure | Wait) else f"{type(error).__name__}: {error}"
        # Only a lost connection or overload leaves the position certain to be good.
        if not (isinstance(error, Unreachable | Wait) or (isinstance(error, ApiError) and error.code == 429)):
            self._position = ""
        if cause != self.trouble:
            log.warning(f"{cause}; retrying", watch=self.scope.store)
        self.ready, self.trouble = False, cause
        self._store.announce("failed", cause)
        return False
