"""Test controllers against the lab. The fixtures come with the pytest plugin; see docs/lab.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from towline.testing.commands import run_towline
    from towline.testing.events import Event, events_of
    from towline.testing.proxy import Proxy
    from towline.testing.stack import Stack
    from towline.testing.waiting import stays, wait_until

__all__ = ["Event", "Proxy", "Stack", "events_of", "run_towline", "stays", "wait_until"]

_MODULES = {
    "Event": "events",
    "Proxy": "proxy",
    "Stack": "stack",
    "events_of": "events",
    "run_towline": "commands",
    "stays": "waiting",
    "wait_until": "waiting",
}


def __getattr__(name: str) -> object:
    # pytest imports this package in every project that has Towline installed, with or without the `lab` extra.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
