"""What a worker process does around its tasks: start-up, upkeep, its health check and shutdown."""

import os
import socket
import threading
import time
from collections import defaultdict
from typing import Any

from celery import signals
from kombu.exceptions import OperationalError

from towline.workers.celery_app import celery_app
from towline.workers.controller import TASKS
from towline.workers.health import serve_health
from towline.workers.logs import configure_logs, log
from towline.workers.runtime import runtime
from towline.workers.sweeper import Sweeper

_started: set[int] = set()
_starting = threading.Lock()
_capacity = {"threads": 1}


def start_upkeep() -> None:
    """Once in each process that runs tasks."""
    with _starting:
        if os.getpid() not in _started:
            _started.add(os.getpid())
            runtime().recorder.start()
            Sweeper(runtime(), _announce)


def _announce() -> None:
    """Tells `towline status` and the metrics that this process is alive, and what it is running."""
    runs, backlog = defaultdict(list), runtime().recorder.backlog
    for lease in list(runtime().leases):
        runs[lease.item.split("|")[1]].append(round(time.monotonic() - lease.began, 3))
    state = _capacity | {"runs": runs, "events": len(backlog), "eventsDropped": backlog.dropped}
    families = sorted({task.family for task in TASKS.values()})
    runtime().broker.run(
        "hello", {"name": f"{socket.gethostname()}:{os.getpid()}", "state": state | {"families": families}}
    )


def _on_ready(sender: Any, **_: Any) -> None:
    def deafness() -> str | None:
        try:
            heard = celery_app().control.ping([sender.hostname], timeout=4)
        except OperationalError:
            heard = None
        return None if heard else "the worker does not hear messages from the broker"

    # A prefork parent runs no task itself, and each of its children runs one at a time.
    if "prefork" not in type(sender.pool).__module__:
        _capacity["threads"] = sender.pool.num_processes or 1
        start_upkeep()
    serve_health(deafness)
    log.info("worker ready", tasks=len(TASKS))


def _on_stop(**_: Any) -> None:
    if os.getpid() in _started:
        runtime().recorder.flush(5)


def _on_unknown_task(name: str, id: str, **_: Any) -> None:
    # During an upgrade another worker may know it, so its keys wait rather than vanish.
    runtime().broker.run("postpone", {"message": str(id), "delay": 30_000})
    log.warning("dropped a message for an unknown task", task=str(name)[:100])


signals.setup_logging.connect(lambda loglevel, **_: configure_logs(loglevel), weak=False)
signals.worker_ready.connect(_on_ready)
signals.worker_process_init.connect(lambda **_: start_upkeep(), weak=False)
signals.worker_shutdown.connect(_on_stop)
signals.worker_process_shutdown.connect(_on_stop)
signals.task_unknown.connect(_on_unknown_task)
