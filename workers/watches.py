"""Declares what wakes a task: which objects, which changes to them, and which keys they stand for."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from towline.workers.model import KindLike, as_kind
from towline.workers.objects import Object, api_group, join_key
from towline.workers.selectors import Labels

Mapper = Callable[[Object], Iterable[str]]
Predicate = Callable[[Object], Any]
"""Picks out the JSON that matters in an object. An update passes when that differs; creates and deletes always do."""

EVERY_KEY = "*"


def any_change(obj: Object) -> Any:
    return obj.resource_version


def content_changed(obj: Object) -> Any:
    """Everything but metadata and status: a spec, or the data of a ConfigMap or Secret."""
    return [{key: value for key, value in obj.items() if key not in ("metadata", "status")}, obj.deleting]


def spec_changed(obj: Object) -> Any:
    """The generation or the finalizers. A kind without a generation is judged by its content."""
    return [obj.generation or content_changed(obj), obj.finalizers, obj.deleting]


def spec_or_metadata_changed(obj: Object) -> Any:
    return [spec_changed(obj), obj.labels, obj.annotations]


def itself(obj: Object) -> list[str]:
    return [obj.key]


def everyone(obj: Object) -> list[str]:
    """Every key of the task."""
    return [EVERY_KEY]


def owner(kind: KindLike) -> Mapper:
    """Maps a child to its controlling owner of that kind."""
    wanted = as_kind(kind)

    def keys(obj: Object) -> list[str]:
        return [
            join_key(obj.namespace if wanted.namespaced else "", reference["name"])
            for reference in obj["metadata"].get("ownerReferences") or ()
            if reference.get("controller")
            and (api_group(reference["apiVersion"]), reference["kind"]) == (wanted.group, wanted.kind)
        ]

    return keys


@dataclass(frozen=True, eq=False)
class Watch:
    """Objects that wake a task, and are cached. `to` and `when` run in the watcher, and must be pure and quick.

    When an object's keys change, both the old and the new ones are woken. With no `kind`, it starts only once a task
    names a kind and a cluster with `ctx.subscribe`.
    """

    kind: KindLike | None = None
    _: KW_ONLY
    to: Mapper = itself
    when: Predicate = any_change
    labels: Labels = field(default_factory=dict)
    """Sent to the server. An object that loses them counts as deleted."""
    namespace: str = ""
    """One namespace or `ALL_NAMESPACES`, in place of those that `TOWLINE_NAMESPACES` selects."""
    delay: float = 0
    """Seconds to gather further changes before the task runs."""
