"""Serves /metrics, /healthz (a restart would help) and /readyz (it can reach all that it needs)."""

import errno
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import redis

from towline.workers.broker import explain_broker_error
from towline.workers.errors import Failure
from towline.workers.logs import log
from towline.workers.runtime import runtime
from towline.workers.settings import settings

Deafness = Callable[[], str | None]
"""Says why the process, though alive, no longer hears of work."""

_PORTS_TRIED = 100


def serve_health(deafness: Deafness, leading: Callable[[], bool] | None = None) -> None:
    """On `TOWLINE_METRICS_PORT` if that is set, or on the next free port if another process has it.

    A watcher passes `leading`, and while that holds it serves the whole installation's metrics.
    """
    first = settings().metrics_port
    if first is None:
        return
    from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

    from towline.workers.metrics import Collector

    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    if leading:
        registry.register(Collector(runtime().broker, leading))

    def answer(path: str) -> tuple[int, bytes]:
        try:
            if path == "/metrics":
                return 200, generate_latest(registry)
            if path not in ("/healthz", "/readyz"):
                return 404, b"try /metrics, /healthz or /readyz"
            runtime().broker.redis.ping()
            if path == "/readyz":
                runtime().api.request("GET", "/version", timeout=3)
            fault = deafness()
        except redis.RedisError as error:
            # Restarting every process does nothing for a broker that is down.
            return 200 if path == "/healthz" else 503, explain_broker_error(error).encode()
        except Failure as error:
            fault = str(error)
        return (503, fault.encode()) if fault else (200, b"ok")

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            code, body = answer(self.path.partition("?")[0])
            self.send_response(code)
            self.send_header("Content-Type", CONTENT_TYPE_LATEST)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Probes would drown the log."""

    server = _listen(first, Handler)
    threading.Thread(target=server.serve_forever, args=(3600,), name="health", daemon=True).start()
    log.info("serving metrics and health checks", port=server.server_port)


def _listen(first: int, handler: type[BaseHTTPRequestHandler]) -> ThreadingHTTPServer:
    address = settings().metrics_address
    for port in range(first, min(first + _PORTS_TRIED, 65536)):
        try:
            return ThreadingHTTPServer((address, port), handler)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise Failure(f"TOWLINE_METRICS_ADDRESS: cannot listen on {address}:{port}: {error.strerror}") from None
    raise Failure(f"TOWLINE_METRICS_PORT: {first} and the ports after it are all in use")
