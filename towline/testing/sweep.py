"""The crash sweep: run a scenario once, then again with a fault after each of its writes, and compare the ends.

Many trials share one stack. A write belongs to the trial whose name is in its path or in its task's key, so each trial
counts its own writes, and their waits for a killed worker's lease overlap.
"""

import random
import shutil
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from towline.lab import Lab
from towline.testing.journal import FAULTS, FOLDER_VARIABLE, Journal, Point, begin, new_trial_name, opened
from towline.testing.stack import Stack
from towline.testing.states import comparable, difference
from towline.testing.sweep_report import Report, Result, SweepFailed
from towline.testing.waiting import wait_until

_STEADY_SECONDS = 1.5
"""How long a fault-free step's state must stay the same, to count as its end."""
_ATTEMPTS = 2
"""How often a point is aimed at before it counts as not reached."""


class CrashSweep(Stack):
    """A `Stack` whose worker runs each key in a process of its own, which can be killed and is replaced at once."""

    def __init__(self, lab: Lab, *, processes: int = 4, **options: Any) -> None:
        self.journals = Path(tempfile.mkdtemp(prefix="crash-sweep-", dir=lab.directory))
        options["include"] = ["towline.testing.saboteur", *options.get("include", ())]
        options["env"] = {**options.get("env", {}), FOLDER_VARIABLE: str(self.journals)}
        super().__init__(lab, worker_args=["--pool=prefork", f"--concurrency={processes}"], **options)
        self._redis: Any = self.broker.client()

    def run(
        self,
        scenario: Callable[["Trial"], object],
        *,
        sample: int | None = None,
        seed: int = 0,
        steps: Collection[str] = (),
        parallel: int = 16,
        timeout: float = 120,
        patience: float = 60,
        record: Path | None = None,
    ) -> Report:
        """Tries every crash point, or a seeded `sample`, of all or the named `steps`. Raises `SweepFailed`.

        A step has `timeout` seconds for its tasks to come to rest, and then `patience` for its state to be right.
        Points that `record` holds as converged are not repeated.
        """
        __tracebackhide__ = True
        campaign = _Campaign(self, Report(record), steps, timeout, patience)
        with suppress(_Over):
            scenario(Trial(campaign, fault_free=True))
        if unknown := set(steps) - campaign.ends.keys():
            raise AssertionError(f"The scenario has no step {sorted(unknown)}, only {list(campaign.ends)}.")
        points = [point for step, end in campaign.ends.items() if step in (steps or [step]) for point in end.points]
        if not points:
            raise AssertionError("No write was seen. Put `trial.name` in the name of each object that a step makes.")
        if sample is None:
            campaign.sweep(scenario, points, parallel)
        else:
            random.Random(seed).shuffle(points)
            # A point that is not reached gives its place to the next.
            while points and (short := sample - len(campaign.report.having("converged", "failed"))) > 0:
                campaign.sweep(scenario, points[:short], parallel)
                del points[:short]
        if campaign.report.having("failed"):
            raise SweepFailed(campaign.report)
        if not campaign.report.having("converged"):
            raise AssertionError(f"No fault struck, as no rerun made the writes aimed at.\n{campaign.report}")
        return campaign.report

    def unsettled(self, *names: str) -> list[str]:
        """The queue's items that hold any of these texts, and are running, due, or waiting for a retry."""
        queue = self._redis.pipeline().hvals("tl:leases").hkeys("tl:sent").hkeys("tl:since").hgetall("tl:failing")
        running, sent, due, failing = queue.execute()
        retried = [item + b": " + raw for item, raw in failing.items() if "retry" in orjson.loads(raw)]
        items = [item.decode() for item in (*running, *sent, *due, *retried)]
        return [item for item in items if any(name and name in item for name in names)]

    def stop(self) -> None:
        super().stop()
        shutil.rmtree(self.journals, ignore_errors=True)


@dataclass(frozen=True)
class _End:
    """How a step ended without a fault."""

    state: str
    effects: dict[str, int]
    points: list[Point]


class _Over(BaseException):
    """Leaves a scenario, through its `finally` blocks, once nothing more is to be learnt from it."""


class _Campaign:
    def __init__(
        self, stack: CrashSweep, report: Report, steps: Collection[str], timeout: float, patience: float
    ) -> None:
        self.stack, self.report, self.steps, self.timeout, self.patience = stack, report, steps, timeout, patience
        self.ends: dict[str, _End] = {}
        self.waiting: dict[str, deque[Point]] = {}
        self._attempts = Counter[Point]()
        self._lock = threading.Lock()

    def sweep(self, scenario: Callable[["Trial"], object], points: list[Point], parallel: int) -> None:
        """First occurrences go first, so that a sweep which is cut short has met the most kinds of write."""
        done = {result.point for result in self.report.having("converged")}
        left = sorted((point for point in points if point not in done), key=lambda point: point.occurrence)
        self.waiting = {step: deque(point for point in left if point.step == step) for step in self.ends}
        with ThreadPoolExecutor(parallel) as pool:
            try:
                for future in [pool.submit(self._work_through, scenario) for _ in range(parallel)]:
                    future.result()
            finally:
                self.waiting.clear()

    def _work_through(self, scenario: Callable[["Trial"], object]) -> None:
        while first := self.take(next(iter(self.ends)), or_later=True):
            trial = Trial(self, reserved=first)
            with suppress(_Over):
                scenario(trial)
            if trial.reserved:
                raise AssertionError(
                    f"The scenario left out its step {trial.reserved.step!r}; take the same each time."
                )

    def take(self, step: str, *, or_later: bool = False) -> Point | None:
        names = list(self.ends)
        with self._lock:
            lines = [self.waiting.get(name) for name in (names[names.index(step) :] if or_later else [step])]
            return next((line.popleft() for line in lines if line), None)

    def conclude(self, result: Result) -> None:
        with self._lock:
            self._attempts[result.point] += 1
            line = self.waiting.get(result.point.step)
            if result.outcome == "not reached" and self._attempts[result.point] < _ATTEMPTS and line is not None:
                line.append(result.point)
            else:
                self.report.add(result)


class Trial:
    """One run of a scenario. Give each object a name that holds `name`."""

    def __init__(self, campaign: _Campaign, *, fault_free: bool = False, reserved: Point | None = None) -> None:
        self.name = new_trial_name()
        self.reserved = reserved
        """The point that this trial goes on for."""
        self._campaign, self._fault_free = campaign, fault_free
        self._path = campaign.stack.journals / self.name
        self._ignored = {self.name}

    def ignore(self, *texts: str) -> None:
        """Texts that differ from run to run, such as a hash of the name. States are compared without them."""
        self._ignored.update(texts)

    @contextmanager
    def step(self, name: str, state: Callable[[], object]) -> Iterator[None]:
        """The `with` makes a change and waits for its effect. `state()` must then come to equal the fault-free run's.

        Each step of a trial suffers at most one fault.
        """
        __tracebackhide__ = True
        if self._fault_free:
            if self._campaign.steps and self._campaign.ends.keys() >= set(self._campaign.steps):
                raise _Over
            begin(self._path, None)
            yield
            self._campaign.ends[name] = self._learn(name, state)
            return
        aim = self._aim(name)
        begin(self._path, aim)
        try:
            yield
            self._verify(self._campaign.ends[name], state)
        except Exception as error:
            point = aim or Point(name, "no write", 0, "killed")
            detail = f"{type(error).__name__}: {error}\nThe writes of {self.name}: {', '.join(self._journal().writes)}"
            self._campaign.conclude(Result(point, "failed", detail))
            if self.reserved:
                self._campaign.conclude(Result(self.reserved, "failed", f"Its earlier step {name!r} failed."))
                self.reserved = None
            raise _Over from None
        if aim:
            self._campaign.conclude(_result(aim, self._journal()))

    def _aim(self, step: str) -> Point | None:
        if step not in self._campaign.ends:
            raise _Over
        self.reserved = self.reserved or self._campaign.take(step, or_later=True)
        if self.reserved is None:
            raise _Over
        if self.reserved.step != step:
            return self._campaign.take(step)
        aim, self.reserved = self.reserved, None
        return aim

    def _journal(self) -> Journal:
        with opened(self._path) as journal:
            return journal

    def _settled(self) -> Journal:
        """A run that was cut short must have been repeated, since it is the repeat that does things twice."""
        journal = self._journal()
        pending = self._campaign.stack.unsettled(self.name, journal.struck_item)
        assert not pending, f"the queue still holds {pending}"
        return journal

    def _state(self, state: Callable[[], object]) -> str:
        return comparable(state(), self._ignored)

    def _expect(self, state: Callable[[], object], expected: str, complaint: str) -> None:
        if (found := self._state(state)) != expected:
            raise AssertionError(f"{complaint}:\n{difference(expected, found)}")

    def _learn(self, step: str, state: Callable[[], object]) -> _End:
        def steady() -> str:
            before, seen = self._settled(), self._state(state)
            time.sleep(_STEADY_SECONDS)
            assert self._settled() == before, "it is still being written to"
            self._expect(state, seen, "it still changes")
            return seen

        end = wait_until(steady, f"the step {step!r} to come to rest", self._campaign.timeout, ignore=Exception)
        journal = self._journal()
        writes = sorted(Counter(journal.writes).items())
        points = [Point(step, write, n + 1, fault) for write, count in writes for n in range(count) for fault in FAULTS]
        return _End(end, {effect: len(uids) for effect, uids in journal.effects.items()}, points)

    def _verify(self, end: _End, state: Callable[[], object]) -> None:
        def excess() -> list[str]:
            return [
                f"{effect} {len(uids)} times, where a fault-free run does so {end.effects.get(effect, 0)} times"
                for effect, uids in self._journal().effects.items()
                # Kubernetes' own garbage collector may get to an object first in one run, and not in the next.
                if len(uids) > max(end.effects.get(effect, 0), effect.startswith("deleted"))
            ]

        def ended() -> list[str] | bool:
            if done_twice := excess():
                return done_twice
            self._expect(state, end.state, "the end state differs")
            return excess() or True

        wait_until(self._settled, "its tasks to come to rest", self._campaign.timeout)
        verdict = wait_until(ended, "the fault-free end state", self._campaign.patience, ignore=Exception)
        if isinstance(verdict, list):
            raise AssertionError(f"Done twice: it {'; '.join(verdict)}")


def _result(aim: Point, journal: Journal) -> Result:
    if journal.struck_at is None:
        return Result(aim, "not reached")
    resumed = journal.resumed_at and journal.resumed_at - journal.struck_at
    return Result(aim, "converged", resumed=resumed, converged=time.time() - journal.struck_at)
