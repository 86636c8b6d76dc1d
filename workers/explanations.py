"""Lets a family add its own lines to `towline explain`."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from towline.workers.client import Client
from towline.workers.model import KindLike, as_kind
from towline.workers.objects import Kind, Object

Explainer = Callable[[Object, Client], Iterable[str]]
E = TypeVar("E", bound=Explainer)

EXPLAINERS: list[tuple[Kind | None, Explainer]] = []


def explains(kind: KindLike | None = None) -> Callable[[E], E]:
    """Decorates a function that yields lines about an object of that kind, or of any kind, and writes nothing."""

    def declare(explainer: E) -> E:
        EXPLAINERS.append((as_kind(kind) if kind else None, explainer))
        return explainer

    return declare
