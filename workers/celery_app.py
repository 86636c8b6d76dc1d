"""The Celery app and its settings. Celery carries and shows the work; the queue's Lua decides what runs."""

import os
import sys
from functools import cache
from typing import Any

from celery import Celery
from kombu import Queue

from towline.workers.broker import SOCKET_OPTIONS, sentinel_options
from towline.workers.controller import TASKS
from towline.workers.messages import use_tolerant_transports
from towline.workers.runtime import THREADS
from towline.workers.settings import settings


@cache
def celery_app() -> Any:
    url = settings().broker_url.get_secret_value()
    scheme = url.partition(":")[0]
    # The queue recovers lost messages itself, so kombu need not keep a copy of each.
    options = SOCKET_OPTIONS | {"health_check_interval": 10, "ack_emulation": False}
    if scheme == "sentinel":
        options |= {"master_name": settings().sentinel_primary, "sentinel_kwargs": sentinel_options()}
    if scheme == "rediss" and "ssl_cert_reqs" not in url:
        # Left to itself, kombu would accept any certificate.
        url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"
    # Celery lets these outrank its settings, and they would be meant for some other app.
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        os.environ.pop(f"CELERY_{name}", None)
    use_tolerant_transports()
    app = Celery("towline", set_as_current=False)
    app.conf.update(
        broker_url=url,
        broker_transport_options=options,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        accept_content=["json"],
        task_ignore_result=True,
        # Acknowledging late makes a worker fetch only as many messages as it has free threads.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        task_publish_retry=False,
        task_queues=[Queue(name) for name in sorted({task.queue for task in TASKS.values()})] or None,
        task_routes={task.name: {"queue": task.queue} for task in TASKS.values()},
        # Celery cannot tell `--pool=prefork` from its own default, and would let this setting win.
        worker_pool="prefork" if any(word.endswith("prefork") for word in sys.argv) else "threads",
        worker_concurrency=THREADS,
        worker_consumer="towline.workers.consumer:Consumer",
        worker_send_task_events=True,
        worker_disable_rate_limits=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_redirect_stdouts=False,
        beat_scheduler="towline.beat.scheduler:Scheduler",
    )
    return app
