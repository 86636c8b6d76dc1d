"""Elects one watcher through a Kubernetes Lease."""

import os
import random
import socket
import threading
import time

from towline.workers.client import Client
from towline.workers.clock import timestamp
from towline.workers.errors import Conflict, Failure
from towline.workers.kinds import Lease
from towline.workers.logs import log
from towline.workers.objects import Json, Object
from towline.workers.settings import settings

LEASE_SECONDS, RENEW_SECONDS, RETRY_SECONDS = 15, 10, 2


class Election:
    def __init__(self, client: Client) -> None:
        self.identity = f"{socket.gethostname()}_{os.getpid()}_{os.urandom(4).hex()}"
        self.changed = threading.Event()
        self.last_active = time.monotonic()
        self._client = client
        self._lease: Object | None = None
        self._observed = 0.0
        self._renewed = -float("inf")
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="election", daemon=True)
        self._thread.start()

    @property
    def leading(self) -> bool:
        return time.monotonic() - self._renewed < RENEW_SECONDS

    def resign(self) -> None:
        """Frees the Lease, so that a standby need not wait for it to expire."""
        self._stopping.set()
        self._thread.join(RETRY_SECONDS)
        if self.leading and self._lease:
            self._renewed = -float("inf")
            try:
                self._client.patch(self._lease, {"spec": {"holderIdentity": None}})
            except Failure as error:
                log.warning(f"cannot free the Lease: {error}")

    def _run(self) -> None:
        trouble = ""
        while not self._stopping.is_set():
            self.last_active = time.monotonic()
            try:
                self._campaign()
                trouble = ""
            except Conflict:
                self._lease = None
            except Failure as error:
                if trouble != (trouble := str(error)):
                    log.warning(f"{trouble}; retrying")
            self._stopping.wait(RETRY_SECONDS * (1 if self.leading else random.uniform(0.5, 1.2)))

    def _campaign(self) -> None:
        began, name, namespace = time.monotonic(), f"{settings().instance}-watcher", self._client.home
        lease = self._lease if self.leading and self._lease else self._client.get(Lease, f"{namespace}/{name}")
        # Clocks differ, so a holder has expired when we have seen no change for its whole duration.
        if lease and (not self._lease or lease.resource_version != self._lease.resource_version):
            self._observed = began
        self._lease = lease
        spec: Json = lease.get("spec", {}) if lease else {}
        holder = spec.get("holderIdentity")
        if holder not in (None, "", self.identity):
            self._renewed = -float("inf")
            if began - self._observed < spec.get("leaseDurationSeconds", LEASE_SECONDS):
                return
        ours: Json = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": timestamp(micro=True),
        }
        if holder != self.identity:
            ours |= {"acquireTime": ours["renewTime"], "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        self._lease = None
        self._lease = (
            self._client.patch(lease, {"spec": ours})
            if lease
            else self._client.create(Lease(name, namespace, spec=ours))
        )
        self._renewed = began
        self.changed.set()
