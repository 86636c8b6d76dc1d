"""How long the default lab takes to start with its binaries cached, and what it costs while idle."""

import tempfile
import time
from collections.abc import Iterator

import psutil

from benchmarks.figures import RUNS, Figure, cpu_seconds, medians, report, resident_mib
from towline.lab import Lab

IDLE_SECONDS = 10


def measure() -> dict[str, float]:
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Lab.start(folder, members=2, nodes=3) as lab:
        start = time.monotonic() - began
        pids = [lab.pid, *(child.pid for child in psutil.Process(lab.pid).children(recursive=True))]
        time.sleep(3)  # The controllers are still filling their caches.
        before = cpu_seconds(pids)
        time.sleep(IDLE_SECONDS)
        idle = (cpu_seconds(pids) - before) / IDLE_SECONDS
        return {"start": start, "idle": idle * 100, "memory": sum(map(resident_mib, pids))}


def run(_: Lab | None = None) -> Iterator[Figure]:
    result = medians([measure() for _ in range(RUNS)])
    start = result["start"]
    yield Figure("Start a lab: hub, 3 nodes, 2 members", start, "s", target="20 s", met=start <= 20)
    yield Figure("That lab, idle", result["idle"], "% of a core")
    yield Figure("That lab's resident memory", result["memory"], "MiB")


if __name__ == "__main__":
    report(run())
