"""Included in a worker, it kills the process right after any write for a workspace, before anything can record it."""

import os
import signal
from pathlib import Path

from towline.workers.api import Api

_request = Api.request


def request(self, method, path, *args, **options):
    reply = _request(self, method, path, *args, **options)
    if method != "GET" and "/namespaces" in path and "/events" not in path:
        diary = Path(os.environ["DEATHS"])
        # A token is only of use if the Secret is written by the same process, so that gap is tried just once.
        if not (path.endswith("/token") and "/token" in diary.read_text()):
            with diary.open("a") as file:
                print(method, path, file=file)
            os.kill(os.getpid(), signal.SIGKILL)
    return reply


if "DEATHS" in os.environ:
    Api.request = request
