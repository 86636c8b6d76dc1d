"""Keeps a long-running process's memory flat.

Python collects cycles by the count of objects. That is too often for decoded JSON, which has none, and too seldom for a
closed connection, which is a few objects around large buffers. So the sweeper also collects by the clock.

glibc gives new threads heaps of their own and keeps what each has freed, so a watcher would grow with every relist.
"""

import ctypes
import gc
import platform

_FULL_EVERY = 10
_M_ARENA_MAX = -8
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def settle() -> None:
    """Call it once all is loaded. What exists by then is never searched again, which keeps each collection short."""
    gc.freeze()
    gc.set_threshold(20_000)
    if _glibc:
        _glibc.mallopt(_M_ARENA_MAX, 2)


def collect(tick: int) -> None:
    if tick % _FULL_EVERY:
        gc.collect(0)
        return
    gc.collect()
    if _glibc:
        _glibc.malloc_trim(0)
