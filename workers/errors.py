"""What can go wrong, and what a task means by raising each error."""

from collections.abc import Sequence
from typing import Any


class Failure(Exception):
    """A cause that a person can read. In a task it is retried with backoff; in a command it is the exit message.

    `reason` names the Warning Event and the condition. `also` lists further objects that get the Event.
    """

    def __init__(self, message: str, *, reason: str | None = None, also: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.reason = reason
        self.also = also


class Terminal(Failure):
    """Trying again cannot help, as with a bad spec. The key waits for a change to the object or a dependency."""


class Wait(Exception):
    """Not a failure: the task cannot go on yet, and runs again on a change or `after` that many seconds.

    With a `reason`, the task's condition turns False and shows the message.
    """

    def __init__(self, message: str, *, after: float | None = None, reason: str | None = None) -> None:
        super().__init__(message)
        self.after = after
        self.reason = reason


class LeaseLost(BaseException):
    """Another worker may have this key now. It is no `Exception`, so that no handler swallows it and writes on."""


class Unreachable(Failure):
    """An API server gave no answer."""


class ApiError(Failure):
    """An API server refused a request."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class NotFound(ApiError):
    """The object does not exist."""


class NotServed(ApiError):
    """The kind does not exist: its CRD is not installed."""


class Conflict(ApiError):
    """The object changed since it was read. A task that lets this through is run again at once, on newer state."""


class AlreadyExists(Conflict):
    """An object of that name exists."""
