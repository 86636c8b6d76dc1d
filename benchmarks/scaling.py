"""How Widgets scale: with workers, with the work in a handler, and with the number of objects."""

import os
import time
from collections.abc import Iterator

from benchmarks.figures import RUNS, Figure, main, medians, resident_mib
from benchmarks.widget_rig import KOPF, OURS, Operator, rig
from towline import dig
from towline.lab import Lab

SIZES = [int(size) for size in os.environ.get("BENCH_SIZES", "1000,10000,50000").split(",")]
BLOCKING_THREADS = 2
"""Few, so that eight workers are held back by the handler and not by this machine's cores."""


def _seconds(lab: Lab, count: int, which: str, env: dict[str, str], **options: int) -> dict[str, float]:
    with rig(lab, count) as widgets, widgets.operator(which, env, **options) as operator:
        widgets.wait_for_statuses()
        return {"seconds": time.perf_counter() - operator.started}


def _median_seconds(lab: Lab, count: int, which: str, env: dict[str, str], **options: int) -> float:
    return medians([_seconds(lab, count, which, env, **options) for _ in range(RUNS)])["seconds"]


def workers(lab: Lab) -> Iterator[Figure]:
    env, rates = {"BENCH_BLOCK_SECONDS": "0.1"}, dict[int, float]()
    for number in (1, 2, 4, 8):
        count = 80 * number
        rates[number] = count / _median_seconds(lab, count, OURS, env, workers=number, threads=BLOCKING_THREADS)
        goal = {"target": "7 times one", "met": rates[8] >= 7 * rates[1]} if number == 8 else {}
        yield Figure(
            f"A handler that blocks 100 ms, {number} worker(s)",
            rates[number],
            "objects/s",
            rates[1] * number,
            "linear",
            **goal,
        )


def computing(lab: Lab) -> Iterator[Figure]:
    env = {"BENCH_COMPUTE_SECONDS": "0.005"}
    ours, kopf = _median_seconds(lab, 1000, OURS, env, workers=2), _median_seconds(lab, 1000, KOPF, env)
    yield Figure(
        "1,000 handlers that compute 5 ms, 2 workers", ours, "s", kopf, "kopf", "1.5 times as fast", ours * 1.5 <= kopf
    )


def _runs(operator: Operator) -> int:
    return sum(process.output().count("handled\n") for process in operator.processes)


def quick_edits(lab: Lab) -> Iterator[Figure]:
    def count_runs(which: str) -> dict[str, float]:
        with rig(lab, 1) as widgets, widgets.operator(which, {"BENCH_BLOCK_SECONDS": "0.05"}) as operator:
            widgets.wait_for_statuses()
            for size in range(2, 1002):
                widgets.resize("w0", size)
            next(widget for widget in widgets.changes() if dig(widget, "status", "size") == 1001)
            return {"runs": _runs(operator) - 1}

    ours, kopf = (medians([count_runs(which) for _ in range(RUNS)])["runs"] for which in (OURS, KOPF))
    yield Figure("Runs for 1,000 quick edits of one object", ours, "", kopf, "kopf", "100", ours <= 100)


def _at_size(lab: Lab, count: int) -> dict[str, float]:
    with rig(lab, count) as widgets, widgets.operator(OURS) as operator:
        assert operator.stack
        widgets.wait_for_statuses()
        operator.wait_quiet()
        return {
            "cpu": operator.cpu_seconds() * 1000 / count,
            "memory": max(resident_mib(process.pid) for process in operator.processes),
            "stored": operator.stack.broker.client().info("memory")["used_memory"] / count,
        }


def sizes(lab: Lab) -> Iterator[Figure]:
    base = 0.0
    for count in SIZES:
        cpu, memory, stored = medians([_at_size(lab, count) for _ in range(RUNS)]).values()
        base, name = base or cpu, f"{count:,} Widgets"
        yield Figure(f"{name}, CPU per object", cpu, "ms", base, f"at {SIZES[0]:,}", "1.25 times", cpu <= base * 1.25)
        yield Figure(f"{name}, largest process", memory, "MiB", target="100 MiB", met=memory < 100)
        yield Figure(f"{name}, Redis memory per Widget and child", stored, "bytes")


def run(lab: Lab) -> Iterator[Figure]:
    for part in (workers, computing, quick_edits, sizes):
        if part.__name__ in os.environ.get("BENCH_PARTS", part.__name__):
            yield from part(lab)


if __name__ == "__main__":
    main(run)
