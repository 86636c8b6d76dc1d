"""The watcher process: while it leads, it keeps one stream for each watch that tasks declare or need."""

import os
import signal
import time
from contextlib import suppress

import redis

from towline.workers.client import Client
from towline.workers.controller import TASKS
from towline.workers.health import serve_health
from towline.workers.leader import Election
from towline.workers.logs import log
from towline.workers.runtime import Runtime
from towline.workers.stream import Stream
from towline.workers.subscriptions import Scope, Subscription, subscriptions
from towline.workers.sweeper import Sweeper

_SESSION_SECONDS = 20
_LINGER_SECONDS = 5
_STUCK_SECONDS = 120


class Session:
    """One spell of leading with one intact broker. Its token fences the writes of every earlier session."""

    def __init__(self, runtime: Runtime, identity: str) -> None:
        self.streams: dict[Scope, Stream] = {}
        self._runtime, self._redis = runtime, runtime.broker.redis
        self._token = f"{identity} {os.urandom(4).hex()}"
        self._server = self._server_identity()
        self._wanted: set[bytes] | None = None
        self._plan: dict[Scope, Subscription] = {}
        self._unwanted_since: dict[Scope, float] = {}
        # No store may answer until this session has listed it again.
        self._inherited = {
            store.decode(): source.decode() for store, source in self._redis.hgetall("tl:stores").items()
        }
        transaction = self._redis.pipeline()
        for source in set(self._inherited.values()):
            transaction.delete(f"tl:streams:{source}")
        transaction.set("tl:session", self._token, ex=_SESSION_SECONDS).execute()

    def _server_identity(self) -> str:
        return str(self._redis.info("server")["run_id"])

    def intact(self) -> bool:
        """False after a flush, and after a restart or failover, which may have lost the latest writes."""
        token = self._redis.getex("tl:session", ex=_SESSION_SECONDS)
        return bool(token == self._token.encode() and self._server == self._server_identity())

    def supervise(self) -> None:
        if (wanted := self._redis.smembers("tl:wanted")) != self._wanted:
            self._wanted, self._plan = wanted, subscriptions(TASKS.values(), map(bytes.decode, wanted))
        self.streams = {scope: stream for scope, stream in self.streams.items() if stream.alive}
        for scope, subscription in self._plan.items():
            self._unwanted_since.pop(scope, None)
            self._inherited.pop(scope.store, None)
            if stream := self.streams.get(scope):
                stream.subscription = subscription
            else:
                self.streams[scope] = Stream(self._runtime, self._token, scope, subscription)
        for scope, stream in self.streams.items():
            if scope not in self._plan and not stream.stopping and self._may_stop(scope):
                stream.stop(drop=True)
                del self._unwanted_since[scope]
        while self._inherited:
            store, source = self._inherited.popitem()
            self._runtime.broker.run("announce", {"session": self._token, "store": store, "source": source})

    def _may_stop(self, scope: Scope) -> bool:
        """A watch that gives way to a wider one overlaps with it; any other lingers, in case it is wanted again."""
        idle = time.monotonic() - self._unwanted_since.setdefault(scope, time.monotonic())
        wider = [self.streams[other] for other in self._plan if other.covers(scope)]
        return all(stream.ready for stream in wider) if wider else idle > _LINGER_SECONDS

    def end(self) -> None:
        for stream in self.streams.values():
            stream.stop(drop=False)

    def withdraw(self) -> None:
        """Sends workers to the API server until the next leader has listed."""
        if self.intact():
            self._redis.delete("tl:session")


class Watcher:
    def __init__(self, runtime: Runtime) -> None:
        self.session: Session | None = None
        self.election = Election(Client(runtime.api))
        self.sweeper: Sweeper | None = None
        self._runtime = runtime
        self._stopping = False
        self._ticked = time.monotonic()

    def deafness(self) -> str | None:
        streams = list(self.session.streams.values()) if self.session else []
        beats = {"the supervisor": self._ticked, "the election": self.election.last_active}
        beats |= {f"the watch of {stream.scope.store}": stream.last_active for stream in streams}
        stuck = [name for name, beat in beats.items() if time.monotonic() - beat > _STUCK_SECONDS]
        return f"{stuck[0]} is stuck" if stuck else None

    def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        serve_health(self.deafness, leading=lambda: self.session is not None)
        log.info("watcher started; waiting to lead", identity=self.election.identity)
        while not self._stopping:
            self._ticked = time.monotonic()
            try:
                self._tick()
            except redis.RedisError:
                time.sleep(0.5)  # The sweeper reports the outage.
        if self.session:
            self.session.end()
            with suppress(redis.RedisError):
                self.session.withdraw()
        self.election.resign()

    def _tick(self) -> None:
        if not self.election.leading:
            self._end_session("no longer leading")
            self.election.changed.wait(0.5)
            self.election.changed.clear()
            return
        self.sweeper = self.sweeper or Sweeper(self._runtime)
        if self.session and not self.session.intact():
            self._end_session("the broker was flushed, restarted or failed over; listing everything again")
        if self.session is None:
            self.session = Session(self._runtime, self.election.identity)
            log.info("leading")
        self.session.supervise()
        self._runtime.broker.command("BLPOP", "tl:nudge", 1)

    def _end_session(self, why: str) -> None:
        if self.session:
            log.warning(why)
            self.session.end()
            self.session = None
