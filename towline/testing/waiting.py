"""Waiting on a condition, with a failure that says what was last seen."""

import inspect
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_NOT_YET = (AssertionError, LookupError)


def wait_until(
    condition: Callable[[], T | None],
    what: str = "",
    timeout: float = 60,
    *,
    ignore: type[Exception] | tuple[type[Exception], ...] = (),
    show: Callable[[], object] | None = None,
) -> T:
    """Call `condition` until it returns something true, and return that.

    A failed assertion, a missing key or index, and the exceptions in `ignore` mean "not yet". At the timeout the
    failure shows the last of them, and what `show()` returns.
    """
    __tracebackhide__ = True
    tolerated: tuple[type[Exception], ...] = (*_NOT_YET, *(ignore if isinstance(ignore, tuple) else (ignore,)))
    start = time.monotonic()
    while True:
        cause = None
        try:
            if result := condition():
                return result
            last = f"It last returned {result!r}."
        except tolerated as error:
            cause, last = error, f"It last raised {type(error).__name__}: {error}"
        waited = time.monotonic() - start
        if waited > timeout:
            message = f"Waited {timeout:g} s for {what or _source(condition)}\n{last}{_shown(show)}"
            raise AssertionError(message) from cause
        time.sleep(min(0.02 + waited / 8, 0.5))


def stays(condition: Callable[[], object], what: str = "", seconds: float = 1) -> None:
    """Check that `condition` is true now and throughout the next `seconds`: for what must not happen."""
    __tracebackhide__ = True
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        if not condition():
            raise AssertionError(f"After {waited:.1f} s this no longer held: {what or _source(condition)}")
        if waited > seconds:
            return
        time.sleep(0.1)


def _source(condition: Callable[[], object]) -> str:
    try:
        return inspect.getsource(condition).strip()
    except (OSError, TypeError):
        return repr(condition)


def _shown(show: Callable[[], object] | None) -> str:
    try:
        return f"\n{show()}" if show else ""
    except Exception as error:  # It must not hide the timeout.
        return f"\nThe state could not be shown: {error!r}"
