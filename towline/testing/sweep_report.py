"""What a crash sweep found, point by point, and the file that lets a long one be resumed."""

import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from towline.testing.journal import Point


@dataclass(frozen=True)
class Result:
    point: Point
    outcome: Literal["converged", "failed", "not reached"]
    """Not reached: the reruns made fewer such writes than the fault-free run, so that the fault never struck."""
    detail: str = ""
    resumed: float | None = None
    """Seconds from a kill until the key ran again."""
    converged: float | None = None
    """Seconds from the fault until the end state."""


_CODEC = TypeAdapter(Result)


class Report:
    def __init__(self, record: Path | None = None) -> None:
        self._record = record
        lines = record.read_bytes().splitlines() if record and record.exists() else []
        self.results = {result.point: result for result in map(_CODEC.validate_json, lines)}

    def add(self, result: Result) -> None:
        self.results[result.point] = result
        if self._record:
            self._record.parent.mkdir(parents=True, exist_ok=True)
            with self._record.open("ab") as file:
                file.write(_CODEC.dump_json(result) + b"\n")

    def having(self, *outcomes: str) -> list[Result]:
        return [result for result in self.results.values() if result.outcome in outcomes]

    def __str__(self) -> str:
        lines = []
        for step in dict.fromkeys(point.step for point in self.results):
            results = [result for result in self.results.values() if result.point.step == step]
            counts = [f"{count} {outcome}" for outcome, count in sorted(Counter(r.outcome for r in results).items())]
            for name in ("resumed", "converged"):
                if seconds := [value for result in results if (value := getattr(result, name)) is not None]:
                    counts.append(f"{name} in {statistics.median(seconds):.1f} s (at most {max(seconds):.1f} s)")
            lines.append(f"{step}: {', '.join(counts)}")
        return "\n".join([*lines, *(f"\n{result.point}\n{result.detail}" for result in self.having("failed"))])


class SweepFailed(AssertionError):
    def __init__(self, report: Report) -> None:
        super().__init__(f"{len(report.having('failed'))} of {len(report.results)} crash points failed.\n{report}")
        self.report = report
