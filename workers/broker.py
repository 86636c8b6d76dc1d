"""The connection to Redis, and the one Lua script through which all shared state changes."""

import os
import threading
import time
from collections.abc import Sequence
from hashlib import sha1
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import hiredis
import orjson
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from towline.workers.objects import Json
from towline.workers.settings import settings

SOCKET_OPTIONS: Json = {"socket_timeout": 10, "socket_connect_timeout": 5, "socket_keepalive": True}

_SCRIPT = "\n".join(
    files("towline.workers").joinpath(f"lua/{part}.lua").read_text()
    for part in ("messages", "queue", "dependants", "cache", "main")
)
_DIGEST = sha1(_SCRIPT.encode(), usedforsecurity=False).hexdigest()

Step = tuple[str, Json, Sequence[bytes]]


def broker_address() -> str:
    """For messages: the broker's URL without its password."""
    addresses = map(urlsplit, settings().broker_url.get_secret_value().split(";"))
    return ";".join(f"{address.scheme}://{address.netloc.rpartition('@')[2]}" for address in addresses)


def explain_broker_error(error: Exception) -> str:
    return f"cannot use the broker at {broker_address()} (TOWLINE_BROKER_URL): {error}"


def sentinel_options() -> Json:
    password = settings().sentinel_password
    return SOCKET_OPTIONS | {"password": password.get_secret_value() if password else None}


def _open() -> redis.Redis:
    url = settings().broker_url.get_secret_value()
    # Sending a step twice is not always harmless, and every caller recovers from a failed one.
    options: Json = SOCKET_OPTIONS | {"retry": Retry(NoBackoff(), 0), "protocol": 2}
    if not url.startswith("sentinel://"):
        return redis.Redis.from_url(url, max_connections=10_000, **options)
    parts: list[Json] = [parse_url(part.replace("sentinel", "redis", 1)) for part in url.split(";")]  # type: ignore[no-untyped-call]
    hosts = [(part.pop("host"), part.pop("port", 26379)) for part in parts]
    sentinel = redis.Sentinel(hosts, sentinel_kwargs=sentinel_options(), **options, **parts[0])
    primary: redis.Redis = sentinel.master_for(settings().sentinel_primary, max_connections=10_000)
    return primary


class Broker:
    def __init__(self) -> None:
        self.redis: Any = _open()
        self.alarm = Alarm()
        self._idle: list[Any] = []

    def command(self, *words: Any) -> Any:
        """One command on the hot path, where redis-py's pool and hooks would cost more than the round trip."""
        pool = self.redis.connection_pool
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = pool.get_connection()
        try:
            connection.send_packed_command([hiredis.pack_command(words)], check_health=False)
            reply = connection.read_response()
        except BaseException:
            # The others are probably as broken as this one, or lead to a demoted primary.
            stale, self._idle = self._idle, []
            for each in (connection, *stale):
                each.disconnect()
                pool.release(each)
            raise
        self._idle.append(connection)
        return reply

    def run(self, operation: str, arguments: Json, *blobs: bytes) -> Any:
        """Runs an operation of the script."""
        return self.run_all([(operation, arguments, blobs)])[0]

    def run_all(self, steps: Sequence[Step]) -> Any:
        """Several operations in one round trip, with the result of each."""
        plan = orjson.dumps([(operation, arguments, len(blobs)) for operation, arguments, blobs in steps])
        words = (0, os.urandom(14).hex(), plan, *(blob for _, _, blobs in steps for blob in blobs))
        try:
            results, due = self.command("EVALSHA", _DIGEST, *words)
        except redis.exceptions.NoScriptError:
            results, due = self.command("EVAL", _SCRIPT, *words)
        if due is not None:
            self.alarm.set(due / 1000)
        return results


class Alarm:
    """Wakes this process's sweeper for the earliest timer that the process has heard of."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._due = float("inf")

    def set(self, seconds: float) -> None:
        due = time.monotonic() + seconds + 0.001
        if due < self._due:
            with self._changed:
                self._due = min(due, self._due)
                self._changed.notify()

    def wait(self, longest: float) -> None:
        with self._changed:
            self._due = min(self._due, time.monotonic() + longest)
            while (left := self._due - time.monotonic()) > 0:
                self._changed.wait(left)
            self._due = float("inf")
