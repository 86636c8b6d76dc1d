"""The broker as one run uses it. A round trip costs more than most operations, so each one carries several."""

import threading
import time
from typing import Any

from towline.workers.broker import Broker, Step
from towline.workers.objects import Json

_JUST_NOW = 0.001
"""An answer this young is as good as a new one, which would be as old by the time that a write arrived."""


class Tab:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self._deferred: list[Step] = []
        self._ahead: tuple[Step, Any] | None = None
        self._lease = ""
        self._holder, self._heard = b"", -float("inf")
        self._lock = threading.Lock()

    def defer(self, operation: str, arguments: Json, *blobs: bytes) -> None:
        """It goes along with the next call, ahead of that."""
        with self._lock:
            self._deferred.append((operation, arguments, blobs))
            self._ahead = None

    def run(self, operation: str, arguments: Json) -> Any:
        ahead, self._ahead = self._ahead, None
        if ahead and ahead[0] == (operation, arguments, ()):
            return ahead[1]
        return self._send((operation, arguments, ()))[0]

    def turn_to(self, lease: str, step: Step, ahead: Step | None) -> Any:
        """Runs the `step` that moves on to another lease, or to none, with the read that the next call will be."""
        self._lease = lease
        result, *read = self._send(step, *filter(None, [ahead]))
        self._ahead = (ahead, read[0]) if ahead else None
        return result

    def holder(self) -> bytes:
        """Who holds the lease. Every round trip asks, so a write that follows a read need not ask again."""
        if time.monotonic() - self._heard > _JUST_NOW:
            self._send()
        return self._holder

    def _send(self, *steps: Step) -> Any:
        with self._lock:
            deferred, self._deferred = self._deferred, []
            *results, self._holder = self.broker.run_all([*deferred, *steps, ("holder", {"lease": self._lease}, ())])
            self._heard = time.monotonic()
        return results[len(deferred) :]
