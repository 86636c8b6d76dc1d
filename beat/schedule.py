"""What runs periodically: each task's own interval, and a resync of every controller."""

from dataclasses import dataclass

from towline.workers import queue
from towline.workers.controller import RESYNC_PATIENCE, TASKS, Task
from towline.workers.runtime import Runtime
from towline.workers.settings import settings


@dataclass(frozen=True)
class Period:
    task: Task
    seconds: float
    patience: float


def periods() -> dict[str, Period]:
    found = {}
    for task in TASKS.values():
        if task.every:
            found[task.name] = Period(task, task.every, min(task.every / 4, 5))
        elif task.triggered and not task.on_delete:
            found[task.name] = Period(task, settings().resync_seconds, RESYNC_PATIENCE)
    return found


def mark(runtime: Runtime, period: Period) -> None:
    """Puts every key of the task in line, unless another beat has just done so."""
    if runtime.broker.redis.set(f"tl:beat:{period.task.name}", 1, nx=True, px=max(round(period.seconds * 900), 1)):
        queue.add(runtime.broker, period.task, period.task.all_keys(runtime.client), patience=period.patience)
