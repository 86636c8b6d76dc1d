"""The file through which a crash sweep aims a fault, and the workers tell it what they wrote."""

import fcntl
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

FOLDER_VARIABLE = "CRASH_SWEEP_FOLDER"
TRIAL_NAME = re.compile("trial[0-9a-f]{8}")

Fault = Literal["killed", "reply lost"]
FAULTS: tuple[Fault, ...] = ("killed", "reply lost")


def new_trial_name() -> str:
    return f"trial{secrets.token_hex(4)}"


@dataclass(frozen=True)
class Point:
    """A write is known by its task and its kind rather than by its number, as tasks interleave anew in each run."""

    step: str
    write: str
    """Such as `SyncWidget PATCH widgets/status` or `JoinNode CLUSTER MEET`."""
    occurrence: int
    fault: Fault

    def __str__(self) -> str:
        return f"{self.step}: {self.fault} after {self.write} #{self.occurrence}"


@dataclass
class Journal:
    """One step of one trial."""

    aim: Point | None = None
    writes: list[str] = field(default_factory=list)
    effects: dict[str, set[str]] = field(default_factory=dict)
    """Under `created <resource>` and `deleted <path>`, the UIDs that this happened to."""
    struck_item: str = ""
    struck_at: float | None = None
    resumed_at: float | None = None


_CODEC = TypeAdapter(Journal)


def begin(path: Path, aim: Point | None) -> None:
    path.touch()
    with opened(path) as journal:
        vars(journal).update(vars(Journal(aim)))


@contextmanager
def opened(path: Path) -> Iterator[Journal]:
    """Locked against every other process, and saved on the way out."""
    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        journal = _CODEC.validate_json(file.read() or b"{}")
        yield journal
        file.seek(0)
        file.write(_CODEC.dump_json(journal))
        file.truncate()
