"""Keeps one silent cluster from holding every thread of a worker: a bulkhead and a circuit breaker."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from towline.workers.errors import Unreachable, Wait

WIDTH = 4
"""Calls in flight to one remote cluster, for each process."""
_PATIENCE = 0.25
_TRIAL_GAP = 1.0


class Gate:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._in_flight = 0
        self._progress = 0.0
        self._outage: str | None = None

    @contextmanager
    def enter(self, server: str) -> Iterator[None]:
        with self._changed:
            # During an outage one call at a time finds out whether it is over; the rest fail at once.
            if self._outage and (self._in_flight or time.monotonic() - self._progress < _TRIAL_GAP):
                raise Unreachable(self._outage)
            if not self._in_flight:
                self._progress = time.monotonic()
            while self._in_flight >= WIDTH:
                left = self._progress + _PATIENCE - time.monotonic()
                if left <= 0:
                    raise Wait(f"{server} is slow to answer", after=min(0.5 - left, 5))
                self._changed.wait(left)
            self._in_flight += 1
        outage = None
        try:
            yield
        except Unreachable as error:
            outage = str(error)
            raise
        finally:
            with self._changed:
                self._in_flight -= 1
                self._outage, self._progress = outage, time.monotonic()
                self._changed.notify()
