"""Counts what this process does, and adds that to totals in the broker each second.

One set of totals, served by the leading watcher, is right however many replicas and prefork children there are.
"""

import os
import threading
from bisect import bisect_left
from collections import defaultdict

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

_lock = threading.Lock()
_counts: defaultdict[tuple[object, ...], float] = defaultdict(float)


def count(name: str, *labels: object, amount: float = 1) -> None:
    with _lock:
        _counts[name, *labels] += amount


def observe(name: str, seconds: float, *labels: object) -> None:
    with _lock:
        _counts[name, *labels, bisect_left(BUCKETS, seconds)] += 1
        _counts[name, *labels, "sum"] += seconds


def drain() -> dict[str, float]:
    """All that was counted since the last call, under `name|label|...`."""
    with _lock:
        counted = {"|".join(map(str, series)): amount for series, amount in _counts.items()}
        _counts.clear()
    return counted


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
os.register_at_fork(after_in_child=_counts.clear)
