"""The work queue as Python sees it. `lua/queue.lua` holds its rules."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import orjson

from towline.workers import tally
from towline.workers.broker import Broker, Step
from towline.workers.controller import TASKS, Task
from towline.workers.errors import LeaseLost
from towline.workers.objects import Json
from towline.workers.tab import Tab

MAX_KEYS = 1000
MAX_KEY_LENGTH = 1024
_TRUSTED_SECONDS = 5.0
"""How long a renewal is relied on: less than the lease's six seconds."""


def is_key(key: Any) -> bool:
    return isinstance(key, str) and 0 < len(key.strip()) <= MAX_KEY_LENGTH and key.strip().isprintable()


def addition(task: Task, keys: Iterable[str], delay: float = 0, patience: float = 0) -> Json:
    return {"items": [task.item(key) for key in keys], "delay": round(delay * 1000), "patience": round(patience * 1000)}


def add(broker: Broker, task: Task, keys: Iterable[str], *, delay: float = 0, patience: float = 0) -> None:
    remaining = iter(keys)
    while chunk := list(islice(remaining, 500)):
        broker.run("add", addition(task, chunk, delay, patience))


def sweep(broker: Broker) -> None:
    broker.run("sweep", {"queues": list({task.queue for task in TASKS.values()})})


@dataclass(eq=False)
class Lease:
    """One worker's right to run one key."""

    tab: Tab
    item: str
    name: str
    holder: str
    started_ms: int
    """By the broker's clock."""
    attempts: int
    """How many runs in a row have failed before this one."""
    was_failing: bool
    began: float
    deadline: float
    renewed: float

    def guard(self) -> None:
        # The clock alone cannot tell, since a flush or failover takes leases away without any time passing.
        held = self.tab.holder() == self.holder.encode()
        if not held or time.monotonic() > min(self.deadline, self.renewed + _TRUSTED_SECONDS):
            raise LeaseLost


def renew(broker: Broker, leases: list[Lease]) -> None:
    asked = time.monotonic()
    if leases := [lease for lease in leases if asked < lease.deadline]:
        held = broker.run("renew", {"holders": [lease.holder for lease in leases]})
        for lease, still in zip(leases, held, strict=True):
            lease.renewed = asked if still else 0


class Delivery:
    """A worker's way through one message: it leases each key in turn, and reports each run with the next claim."""

    def __init__(self, broker: Broker, task: Task, message_id: str) -> None:
        self._tab, self._task = Tab(broker), task
        self._token = os.urandom(8).hex()
        self._state: Json = {"message": message_id, "token": self._token}
        self._finished: Json = {}

    @property
    def by_hand(self) -> bool:
        return not self._state["message"].startswith("tl-")

    def claim(self, key: str, *, more: bool, ahead: Step | None = None) -> Lease | Literal["parked", "moved"]:
        """`parked`: it will run once the present holder ends. `moved`: another message has it by now."""
        item, name, asked = self._task.item(key), f"{self._task.scope}|{key}", time.monotonic()
        state, failing, now, waited = self._step({"claim": item, "more": more}, name, ahead)
        if state != b"claimed":
            return "parked" if state == b"parked" else "moved"
        tally.observe("waited", waited / 1000, self._task.name)
        record = orjson.loads(failing) if failing else {"attempts": 0, "quiet": True}
        holder, deadline = f"{self._token}|{item}", asked + self._task.timeout
        return Lease(
            self._tab, item, name, holder, now, record["attempts"], not record["quiet"], asked, deadline, asked
        )

    def finish(self, run: Json) -> None:
        self._finished = {"finish": run}

    def close(self) -> None:
        self._step({})

    def _step(self, request: Json, lease: str = "", ahead: Step | None = None) -> Any:
        finished, self._finished = self._finished, {}
        return self._tab.turn_to(lease, ("step", self._state | finished | request, ()), ahead)
