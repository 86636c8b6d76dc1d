"""Celery's consumer, changed so that the events for Flower do not delay a task."""

import time
from contextlib import suppress

from celery.worker import consumer

_GATHER_SECONDS = 0.1


class Consumer(consumer.Consumer):  # type: ignore[misc]
    _next_flush = 0.0

    def on_send_event_buffered(self) -> None:
        """Celery would publish each of a task's three events alone, which costs more than most tasks do."""
        if time.monotonic() >= self._next_flush:
            self._next_flush = time.monotonic() + _GATHER_SECONDS
            self.hub.call_soon(self.hub.call_later, _GATHER_SECONDS, self._flush_events)

    def shutdown(self) -> None:
        with suppress(*self.connection_errors):
            self._flush_events()
        super().shutdown()
