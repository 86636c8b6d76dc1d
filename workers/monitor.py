"""Safe defaults for Flower, which by itself listens on every address with no login."""

import os
import socket

from flower.options import options

from towline.workers.errors import Failure

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def guard_flower() -> None:
    """Call it before Flower reads its options."""
    options.address = "127.0.0.1"
    options.port = next((port for port in range(5555, 5655) if _is_free(port)), 5555)
    options.max_tasks = 10_000
    options.tasks_columns = "name,args,state,received,runtime,worker,result,exception,uuid"
    # Honcho and `.env` files leave variables empty, which Flower would take as a login of no name.
    for name in [name for name, value in os.environ.items() if name.startswith("FLOWER_") and not value.strip()]:
        del os.environ[name]
    options.add_parse_callback(_require_login)


def _require_login() -> None:
    if options.address not in _LOOPBACK and not (options.basic_auth or options.auth):
        address = options.address or "every address"
        raise Failure(f"Flower will not listen on {address} without a login; set FLOWER_BASIC_AUTH=user:password")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0
