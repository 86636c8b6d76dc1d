"""The thread that keeps time for the queue: it renews this process's leases, fires timers and recovers lost work.

Its tick also paces the collection of garbage.
"""

import threading
import time
from collections.abc import Callable
from itertools import count

from towline.workers import garbage, queue, tally
from towline.workers.broker import explain_broker_error
from towline.workers.logs import log
from towline.workers.runtime import Runtime

_TICK = 1.0


class Sweeper:
    def __init__(self, runtime: Runtime, each_tick: Callable[[], None] = lambda: None) -> None:
        self._broker, self._leases, self._each_tick = runtime.broker, runtime.leases, each_tick
        threading.Thread(target=self._run, name="sweeper", daemon=True).start()

    def _run(self) -> None:
        ticks, ticked, trouble = count(1), 0.0, ""
        while True:
            try:
                if time.monotonic() - ticked >= _TICK * 0.9:
                    ticked = time.monotonic()
                    queue.renew(self._broker, list(self._leases))
                    garbage.collect(next(ticks))
                    self._each_tick()
                    if counted := tally.drain():
                        self._broker.run("tally", counted)
                queue.sweep(self._broker)
            except Exception as error:
                if trouble != (trouble := explain_broker_error(error)):
                    log.warning(f"{trouble}; retrying")
            else:
                if trouble:
                    log.info("the broker is back")
                trouble = ""
            self._broker.alarm.wait(_TICK)
