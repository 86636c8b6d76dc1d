"""Remote clusters: each is registered as an object on the hub, from which its address and credentials follow."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from towline.workers.access import Access
from towline.workers.api import Api
from towline.workers.client import Client
from towline.workers.errors import Failure
from towline.workers.gate import Gate
from towline.workers.model import KindLike, as_kind
from towline.workers.objects import Object

_FRESH_SECONDS = 2.0

REMOTES: dict[str, "Remotes"] = {}


@dataclass(frozen=True)
class _Known:
    api: Api
    access: Access | None
    expiry: float


class Remotes:
    """Declares that the objects of a cluster-scoped kind stand for clusters.

    `access` takes one such object and a hub client. It returns the way in, or `None` for the hub itself.
    """

    def __init__(self, name: str, kind: KindLike, access: Callable[[Object, Client], Access | None]) -> None:
        self.name, self.kind, self._access = name, as_kind(kind), access
        self._known: dict[tuple[Api, str], _Known] = {}
        self._lock = threading.Lock()
        REMOTES[name] = self

    def api(self, hub: Client, name: str, *, fresh: bool = False) -> Api:
        """The same `Api`, with its connections, for as long as the address and credentials stay the same."""
        slot = (hub.api, name)
        known = self._known.get(slot)
        if known and not fresh and time.monotonic() < known.expiry:
            return known.api
        registration = hub.get(self.kind, name)
        if registration is None:
            self._known.pop(slot, None)
            raise Failure(f"no {self.kind.kind} is named {name}")
        access = self._access(registration, hub)
        with self._lock:
            known = self._known.get(slot)
            if known and known.access == access:
                api = known.api
            else:
                api = Api(lambda: access, name, Gate()) if access else hub.api
            self._known[slot] = _Known(api, access, time.monotonic() + _FRESH_SECONDS)
        return api

    def connect(self, hub: Client, name: str) -> Client:
        """A client with no cache, for commands and scripts. A task uses `ctx.cluster`."""
        return Client(self.api(hub, name))

    def cluster_id(self, api: Api) -> str:
        return f"{self.name}/{api.cluster}" if api.cluster else ""
