"""When a long-running process collects its cyclic garbage.

Python collects by the count of objects. That is too often for decoded JSON, which has no cycles, and too seldom for a
closed connection, which is a few objects around large buffers. So the sweeper also collects by the clock.
"""

import gc

_FULL_EVERY = 10


def exempt_loaded() -> None:
    """What exists by now is never searched again, which keeps each collection short."""
    gc.freeze()
    gc.set_threshold(20_000)


def collect(tick: int) -> None:
    gc.collect(0 if tick % _FULL_EVERY else 2)
