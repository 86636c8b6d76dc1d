"""What one process shares among its threads: its connections, made after any fork."""

import os
from functools import cache

from towline.workers.broker import Broker
from towline.workers.cache import Cache
from towline.workers.client import Client, connect
from towline.workers.events import Recorder
from towline.workers.queue import Lease
from towline.workers.tab import Tab

THREADS = 12
"""A worker's, unless `--concurrency` says otherwise."""


class Runtime:
    def __init__(self) -> None:
        self.api = connect().api
        self.broker = Broker()
        self.client = Client(self.api, Cache(Tab(self.broker)))
        self.leases: set[Lease] = set()
        """The runs under way."""
        self.recorder = Recorder(self.api, busy=lambda: len(self.leases) > THREADS / 3)


@cache
def runtime() -> Runtime:
    return Runtime()


os.register_at_fork(after_in_child=runtime.cache_clear)
