"""The Celery side of a task: takes a message of keys, runs each under its lease, and says what it did to each."""

import random
import time
from typing import Any

import orjson

from towline.workers import tally
from towline.workers.context import Context, Run
from towline.workers.controller import TASKS, Task
from towline.workers.errors import LeaseLost
from towline.workers.lifecycle import start_upkeep
from towline.workers.logs import log
from towline.workers.objects import Json
from towline.workers.queue import MAX_KEYS, Delivery, Lease, is_key
from towline.workers.reconcile import Verdict, first_read, reconcile
from towline.workers.runtime import runtime

_FAILED = ("failed", "terminal")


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
    start_upkeep()
    leases = runtime().leases
    delivery = Delivery(runtime().broker, task, message_id)
    results, failures = dict[str, str](), dict[str, str]()
    for number, key in enumerate(keys, 1):
        lease = delivery.claim(key, more=number < len(keys), ahead=first_read(task, key, delivery.by_hand))
        if not isinstance(lease, Lease):
            results[key] = (
                "queued behind the run that holds its lease" if lease == "parked" else "handed to another worker"
            )
            continue
        leases.add(lease)
        ctx = Context(runtime(), task, key, lease)
        try:
            verdict = reconcile(ctx, by_hand=delivery.by_hand)
        except LeaseLost:
            verdict = Verdict("failed", "stopped, as it lost its lease")
        finally:
            leases.discard(lease)
        seconds = time.monotonic() - lease.began
        delivery.finish(_report(task, key, ctx.run, verdict, seconds))
        _count(task, verdict, seconds)
        (failures if verdict.state in _FAILED else results)[key] = verdict.text
        if verdict.notable:
            say = log.warning if verdict.state in _FAILED else log.info
            say(verdict.text, task=task.name, key=key, attempt=ctx.attempt, state=verdict.state)
    delivery.close()
    if failures:
        rest = f" ({len(results)} other keys succeeded)" if results else ""
        raise KeysFailed("; ".join(f"{key}: {text}" for key, text in failures.items()) + rest)
    return results


def _report(task: Task, key: str, run: Run, verdict: Verdict, seconds: float) -> Json:
    """A finished run, as the queue's `finish` takes it."""
    summary = {"task": task.name, "state": verdict.state, "text": verdict.text, "started": run.lease.started_ms}
    report: Json = {
        "item": run.lease.item,
        "ms": seconds * 1000,
        "writes": run.writes,
        "follow": run.follow,
        "report": orjson.dumps(summary | {"seconds": round(seconds, 4)}).decode(),
        "notable": verdict.notable,
    }
    if verdict.gone:
        # No deletion wakes an actor, so what it left in the queue is cleared for it.
        actors = (each for each in TASKS.values() if not each.triggered and each.plain_kind == task.plain_kind)
        report["forget"] = [each.item(key) for each in actors if each.scope == task.scope]
    if verdict.state in (*_FAILED, "conflict"):
        quiet, terminal = verdict.state == "conflict", verdict.state == "terminal"
        return report | {"error": verdict.text, "quiet": quiet, "terminal": terminal, "jitter": random.uniform(0.8, 1)}
    if verdict.requeue_after is not None:
        report["after"] = max(round(verdict.requeue_after * 1000), 0)
    # A run that stopped early may not have reached all that it depends on, so only a whole one drops links.
    return report | ({"links": list(run.links)} if verdict.state == "done" else {})


def _count(task: Task, verdict: Verdict, seconds: float) -> None:
    requeued = "requeue_after" if verdict.requeue_after is not None else "success"
    tally.count(
        "runs",
        task.name,
        "error" if verdict.state in _FAILED else "requeue" if verdict.state == "conflict" else requeued,
    )
    tally.observe("work", seconds, task.name)
    if verdict.state in _FAILED:
        tally.count("errors", task.name)
        tally.count("terminal", task.name, amount=verdict.state == "terminal")
