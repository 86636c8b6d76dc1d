"""The Celery side of a task: takes a message of keys, runs each under its lease, and says what it did to each."""

import os
import random
import socket
import threading
import time
from typing import Any

import orjson
from celery import signals

from towline.workers.context import Context, Run
from towline.workers.controller import TASKS, Task
from towline.workers.errors import Failure, LeaseLost
from towline.workers.logs import configure_logs, log
from towline.workers.objects import Json
from towline.workers.queue import MAX_KEYS, Delivery, Lease, is_key
from towline.workers.reconcile import Verdict, reconcile
from towline.workers.runtime import runtime
from towline.workers.sweeper import Sweeper

_FAILED = ("failed", "terminal")

_sweepers: dict[int, Sweeper] = {}
_starting = threading.Lock()


class KeysFailed(Exception):
    """Shows in Flower as the task's failure. The queue, not Celery, retries the keys."""


def register(app: Any) -> None:
    for task in TASKS.values():
        _register(app, task)


def _register(app: Any, task: Task) -> None:
    def run(self: Any, *keys: Any, **unexpected: Any) -> dict[str, str]:
        return run_message(task, self.request.id or "", _checked(task, keys, unexpected))

    run.__doc__ = task.summary
    app.task(run, name=task.name, bind=True, lazy=False, throws=(KeysFailed,), resultrepr_maxsize=8192)


def _checked(task: Task, keys: Any, unexpected: Json) -> list[str]:
    if len(keys) == 1 and isinstance(keys[0], list):
        keys = keys[0]
    if unexpected or not 0 < len(keys) <= MAX_KEYS or not all(map(is_key, keys)):
        log.warning("dropped a malformed message", task=task.name)
        raise KeysFailed(f'the arguments must be 1 to {MAX_KEYS} keys, such as ["default/cache"]')
    return list(dict.fromkeys(key.strip() for key in keys))


def run_message(task: Task, message_id: str, keys: list[str]) -> dict[str, str]:
    sweeper()
    leases = runtime().leases
    delivery = Delivery(runtime().broker, task, message_id)
    results, failures = dict[str, str](), dict[str, str]()
    for number, key in enumerate(keys, 1):
        lease = delivery.claim(key, more=number < len(keys))
        if not isinstance(lease, Lease):
            results[key] = (
                "queued behind the run that holds its lease" if lease == "parked" else "handed to another worker"
            )
            continue
        leases.add(lease)
        began = time.monotonic()
        ctx = Context(runtime(), task, key, lease)
        try:
            verdict = reconcile(ctx, by_hand=delivery.by_hand)
        except LeaseLost:
            verdict = Verdict("failed", "stopped, as it lost its lease")
        finally:
            leases.discard(lease)
        delivery.finish(_report(task, ctx.run, verdict, time.monotonic() - began))
        (failures if verdict.state in _FAILED else results)[key] = verdict.text
        if verdict.notable:
            say = log.warning if verdict.state in _FAILED else log.info
            say(verdict.text, task=task.name, key=key, attempt=ctx.attempt, state=verdict.state)
    delivery.close()
    if failures:
        rest = f" ({len(results)} other keys succeeded)" if results else ""
        raise KeysFailed("; ".join(f"{key}: {text}" for key, text in failures.items()) + rest)
    return results


def _report(task: Task, run: Run, verdict: Verdict, seconds: float) -> Json:
    """A finished run, as the queue's `finish` takes it."""
    summary = {"task": task.name, "state": verdict.state, "text": verdict.text, "started": run.lease.started_ms}
    report: Json = {
        "item": run.lease.item,
        "ms": seconds * 1000,
        "writes": run.writes,
        "follow": run.follow,
        "report": orjson.dumps(summary | {"seconds": round(seconds, 4)}).decode(),
        "notable": verdict.notable,
        "forget": verdict.gone,
    }
    if verdict.state in (*_FAILED, "conflict"):
        quiet, terminal = verdict.state == "conflict", verdict.state == "terminal"
        return report | {"error": verdict.text, "quiet": quiet, "terminal": terminal, "jitter": random.uniform(0.8, 1)}
    if verdict.requeue_after is not None:
        report["after"] = max(round(verdict.requeue_after * 1000), 0)
    # A run that stopped early may not have reached all that it depends on, so only a whole one drops links.
    return report | ({"links": list(run.links)} if verdict.state == "done" else {})


def sweeper() -> Sweeper:
    with _starting:
        if os.getpid() not in _sweepers:
            runtime().recorder  # noqa: B018 - made here, under the lock, so that there is only one
            _sweepers[os.getpid()] = Sweeper(runtime(), _announce)
        return _sweepers[os.getpid()]


def _announce() -> None:
    """Tells `towline status` that this process is alive."""
    backlog = runtime().recorder.backlog
    state = {"running": len(runtime().leases), "events": len(backlog), "eventsDropped": backlog.dropped}
    families = sorted({task.family for task in TASKS.values()})
    runtime().broker.run(
        "hello", {"name": f"{socket.gethostname()}:{os.getpid()}", "state": state | {"families": families}}
    )


def _on_start(**_: Any) -> None:
    sweeper()
    try:
        runtime().api.access()
    except Failure as error:
        log.warning(f"{error}; each task will try again")
    log.info("worker ready", tasks=len(TASKS))


def _on_stop(**_: Any) -> None:
    if os.getpid() in _sweepers:
        runtime().recorder.flush(5)


def _on_unknown_task(name: str, id: str, **_: Any) -> None:
    # During an upgrade another worker may know it, so its keys wait rather than vanish.
    runtime().broker.run("postpone", {"message": str(id), "delay": 30_000})
    log.warning("dropped a message for an unknown task", task=str(name)[:100])


signals.setup_logging.connect(lambda loglevel, **_: configure_logs(loglevel), weak=False)
signals.worker_ready.connect(_on_start)
signals.worker_process_init.connect(_on_start)
signals.worker_shutdown.connect(_on_stop)
signals.worker_process_shutdown.connect(_on_stop)
signals.task_unknown.connect(_on_unknown_task)
