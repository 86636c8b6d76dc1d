"""10,000 Widgets that are all looked at again: how long that takes, and how long a fresh change waits meanwhile."""

import time
from collections.abc import Iterator
from itertools import count

from benchmarks.figures import RUNS, Figure, main, medians, percentile
from benchmarks.widget_rig import KOPF, OURS, WRITES, Rig, rig
from towline.lab import Lab
from towline.testing import Stack

COUNT, EDITS = 10_000, 70
_edited = count()


def _rebuild(widgets: Rig, stack: Stack) -> dict[str, float]:
    broker, before, began = stack.broker.client(), widgets.requests(WRITES), time.perf_counter()
    broker.flushall()
    while float(broker.hget("tl:tally", "runs|SyncWidget|success") or 0) < COUNT or broker.exists("tl:since"):
        time.sleep(0.05)
    return {"seconds": time.perf_counter() - began, "writes": widgets.requests(WRITES) - before}


def _edits(widgets: Rig) -> list[float]:
    changes = widgets.changes()
    return [widgets.time_change(changes, f"w{next(_edited)}", 2) for _ in range(EDITS)]


def _with_towline(widgets: Rig) -> tuple[dict[str, float], list[float]]:
    with widgets.operator(OURS) as operator:
        stack = operator.stack
        assert stack
        widgets.wait_for_statuses()
        operator.wait_quiet()
        rebuilt, delays = medians([_rebuild(widgets, stack) for _ in range(RUNS)]), []
        for _ in range(RUNS):
            beat = stack.start("beat", env={"TOWLINE_RESYNC_SECONDS": "1"})
            while stack.broker.client().hlen("tl:since") < 1000:
                time.sleep(0.01)
            delays += _edits(widgets)
            beat.kill()
        return rebuilt, delays


def _with_kopf(widgets: Rig) -> list[float]:
    """kopf has no resync. It looks at everything again when it restarts, here with no handler to run for that."""
    with widgets.operator(KOPF) as operator:
        widgets.wait_for_statuses()
        operator.wait_quiet()
    delays = []
    for _ in range(RUNS):
        with widgets.operator(KOPF):
            delays += _edits(widgets)
    return delays


def run(lab: Lab) -> Iterator[Figure]:
    with rig(lab, COUNT) as widgets:
        rebuilt, delays = _with_towline(widgets)
        ours, kopf = percentile(delays, 0.99), percentile(_with_kopf(widgets), 0.99)
    seconds, writes = rebuilt.values()
    yield Figure("10,000 Widgets, rebuilding a flushed broker", seconds, "s", target="15 s", met=seconds <= 15)
    yield Figure("The same, writes", writes, "", target="none", met=not writes)
    yield Figure("One change while 10,000 Widgets resync, p99", ours, "ms", kopf, "kopf", "250 ms", ours < 250)


if __name__ == "__main__":
    main(run)
