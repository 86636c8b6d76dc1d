"""A measured figure, and how a benchmark runs and reports its own."""

import os
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from towline.lab import Lab

RUNS = int(os.environ.get("BENCH_RUNS", "3"))
"""How many runs a median is taken over."""


@dataclass(frozen=True)
class Figure:
    name: str
    ours: float
    unit: str
    peer: float | None = None
    peer_name: str = ""
    target: str = ""
    met: bool | None = None


def percentile(samples: Iterable[float], share: float) -> float:
    ordered = sorted(samples)
    return ordered[min(int(len(ordered) * share), len(ordered) - 1)]


def medians(runs: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def cpu_seconds(pids: Iterable[int]) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def resident_mib(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 2**20


@contextmanager
def running_lab() -> Iterator[Lab]:
    """The lab in `TOWLINE_LAB_DIR`, or else a new one."""
    if folder := os.environ.get("TOWLINE_LAB_DIR"):
        yield Lab.attach(Path(folder))
    else:
        with tempfile.TemporaryDirectory() as temporary, Lab.start(Path(temporary), members=0, nodes=3) as lab:
            yield lab


def report(figures: Iterable[Figure]) -> None:
    """Markdown rows, each as soon as it is known."""
    print("| Work | Towline | Peer | Towline ÷ peer | Target |\n|---|---|---|---|---|")
    for each in figures:
        peer = "" if each.peer is None else f"{each.peer_name} {_number(each.peer)} {each.unit}".strip()
        ratio = f"{each.ours / each.peer:.2f}" if each.peer else ""
        verdict = {True: ": met", False: ": **missed**", None: ""}[each.met]
        print(
            f"| {each.name} | {_number(each.ours)} {each.unit} | {peer} | {ratio} | {each.target}{verdict} |",
            flush=True,
        )


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def main(run: Callable[[Lab], Iterable[Figure]]) -> None:
    with running_lab() as lab:
        report(run(lab))
