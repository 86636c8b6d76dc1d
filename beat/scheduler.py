"""Celery beat's scheduler for Towline. It keeps no file and sends no message of its own: it only marks keys."""

import time
from typing import Any

import redis
from celery import beat

from towline.beat.schedule import mark, periods
from towline.workers.broker import explain_broker_error
from towline.workers.health import serve_health
from towline.workers.logs import log
from towline.workers.runtime import runtime


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    producer = None
    max_interval = 5

    def setup_schedule(self) -> None:
        self._periods = periods()
        self.merge_inplace({name: {"task": name, "schedule": each.seconds} for name, each in self._periods.items()})
        self._ticked = time.monotonic()
        serve_health(lambda: "the schedule is stuck" if time.monotonic() - self._ticked > 120 else None)
        log.info("beat started", entries=len(self._periods))

    def tick(self, *args: Any, **kwargs: Any) -> Any:
        self._ticked = time.monotonic()
        return super().tick(*args, **kwargs)

    def apply_entry(self, entry: Any, producer: Any = None) -> None:
        try:
            mark(runtime(), self._periods[entry.name])
        except Exception as error:
            cause = explain_broker_error(error) if isinstance(error, redis.RedisError) else str(error)
            log.warning(f"{cause}; trying again next time", task=entry.name)
