"""A crash sweep's module in the workers. Importing it wraps their writes, so only `TOWLINE_INCLUDE` should name it."""

import os
import re
import signal
import time
from hashlib import sha256
from pathlib import Path
from typing import Any

import orjson

from towline.testing.journal import FOLDER_VARIABLE, TRIAL_NAME, opened
from towline.workers import worker
from towline.workers.context import Context
from towline.workers.errors import Unreachable
from towline.workers.reconcile import Verdict, reconcile
from towline.workers.settings import settings
from towline.workers.transport import Connection, Response

_FOLDER = Path(os.environ[FOLDER_VARIABLE])
_RESOURCE = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+(?=/(?!status$|finalize$)))?/([^/]+)(?:/[^/]+(/.+)?)?"
)
_LOST = "the crash sweep dropped the reply"

_running: list[Context] = []
"""A process runs one key at a time, and its handler may write from threads of its own."""


def reply_is_lost(write: str, target: str = "", effect: tuple[str, str] | None = None) -> bool:
    """Call it just after a write has taken effect. It may kill the worker; if it says True, raise as on a timeout.

    The write belongs to the trial that `target` names, or else the running task's key.
    """
    ctx = next(iter(_running), None)
    trial = ctx and TRIAL_NAME.search(f"{target} {ctx.key}")
    if not ctx or not trial or not (_FOLDER / trial[0]).exists():
        return False
    write = f"{ctx.task.name} {write}"
    with opened(_FOLDER / trial[0]) as journal:
        journal.writes.append(write)
        if effect:
            journal.effects.setdefault(effect[0].replace(trial[0], "*"), set()).add(effect[1])
        aim = journal.aim
        if not aim or (aim.write, aim.occurrence) != (write, journal.writes.count(write)):
            return False
        journal.struck_item, journal.struck_at = ctx.run.lease.item, time.time()
    if aim.fault == "killed":
        _marker(ctx).write_text(trial[0])
        os.kill(os.getpid(), signal.SIGKILL)
    return True


def _marker(ctx: Context) -> Path:
    """It exists while the lease of a killed run has not been taken up again."""
    return _FOLDER / sha256(ctx.run.lease.name.encode()).hexdigest()


def _reconcile(ctx: Context, *, by_hand: bool) -> Verdict:
    if (marker := _marker(ctx)).exists():
        with opened(_FOLDER / marker.read_text()) as journal:
            journal.resumed_at = time.time()
        marker.unlink()
    _running.append(ctx)
    try:
        return reconcile(ctx, by_hand=by_hand)
    finally:
        _running.clear()


def _effect(method: str, path: str, resource: str, response: Response) -> tuple[str, str] | None:
    if "/" in resource or not (response.code == 201 or method == "DELETE"):
        return None
    reply = orjson.loads(response.body)
    uid = reply.get("metadata", {}).get("uid") or reply.get("details", {}).get("uid")
    return (f"deleted {path}" if method == "DELETE" else f"created {resource}", uid) if uid else None


def _wrap_kubernetes() -> None:
    send = Connection.send

    def sabotaged(self: Connection, method: str, target: str, *request: Any) -> Response:
        response, path = send(self, method, target, *request), target.partition("?")[0]
        if method != "GET" and response.code < 300 and "dryRun" not in target:
            parts = _RESOURCE.fullmatch(path)
            resource = "".join(filter(None, parts.groups())) if parts else path
            effect = _effect(method, path, resource, response)
            if resource != "events" and reply_is_lost(f"{method} {resource}", path, effect):
                raise Unreachable(_LOST)
        return response

    Connection.send = sabotaged  # type: ignore[method-assign, assignment]


def _wrap_redis() -> None:
    from towline.tasks.redis.wire import NoAnswer, Wire

    do_all = Wire.do_all

    def sabotaged(self: Wire, commands: Any, *options: Any, **named: Any) -> list[Any]:
        replies = do_all(self, commands, *options, **named)
        if commands:
            # Only the verb, since the arguments may be passwords.
            words = commands[0][: 2 if commands[0][0] in ("CLUSTER", "CONFIG", "ACL", "FUNCTION") else 1]
            if reply_is_lost(" ".join(words)):
                self.close()
                raise NoAnswer(_LOST, reason="NoAnswer")
        return replies

    Wire.do_all = sabotaged  # type: ignore[method-assign]


vars(worker)["reconcile"] = _reconcile
_wrap_kubernetes()
if "redis" in settings().families:
    _wrap_redis()
