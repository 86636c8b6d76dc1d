"""Declares tasks, and keeps the register of them that the watcher, the workers, beat and the CLI all read."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any, TypedDict, Unpack

from towline.workers.children import SET_LABEL, parent_of
from towline.workers.client import Client, watched_namespaces
from towline.workers.errors import Failure
from towline.workers.model import KindLike, Model, ObjectLike, as_kind
from towline.workers.objects import Kind, Object, split_key
from towline.workers.selectors import Labels
from towline.workers.watches import Predicate, Watch, spec_changed

RESYNC_PATIENCE = 600.0
"""Seconds for which a key that is only being looked at again lets fresh changes pass."""


@dataclass(frozen=True)
class Outcome:
    """What a handler returns. `None` is an empty outcome, and a string is only a `result`."""

    result: str = ""
    """What was done, for Flower, the log and the Event."""
    status: Model | Mapping[str, Any] | None = None
    """The whole new status, written only if it differs. Conditions are kept unless it lists its own."""
    children: Sequence[ObjectLike] | None = None
    """Every child that should exist. They are applied before the status is written, and the others are pruned."""
    requeue_after: float | None = None
    """Run again after this many seconds, or sooner on a change."""
    done: bool = True
    """False while an operation is under way, so that `towline enqueue --wait` keeps waiting."""


Handler = Callable[[Any, Any], Outcome | str | None]


class Options(TypedDict, total=False):
    """The keyword arguments of `controller` and `actor`; `Task` describes them."""

    owns: Sequence[KindLike]
    reads: Sequence[KindLike | Watch]
    watches: Sequence[Watch]
    uses: Mapping[KindLike | Watch | str, str]
    when: Predicate
    labels: Labels
    namespace: str
    condition: str | None
    succeeded: str | None
    failed: str | None
    every: float | None
    patience: float
    timeout: float
    live: bool
    whole: bool
    while_deleting: bool
    keys: Callable[[Client], Iterable[str]] | None
    key_for: Callable[[Object], str | None] | None
    lease: str


@dataclass(eq=False)
class Task:
    """A named Celery task that moves one key's present state toward its spec.

    The handler takes the object (or, with no `kind`, the key) and a `Context`. It may run twice, late or by hand, but
    never twice at once. It returns an `Outcome`, or raises `Wait`, `Terminal`, or anything else to be retried.
    """

    name: str
    kind: KindLike | None
    handler: Handler
    triggered: bool
    """Whether its own objects wake it. False for an actor."""
    on_delete: bool = False
    owns: Sequence[KindLike] = ()
    """The kinds of its children. A change to a child wakes the parent."""
    reads: Sequence[KindLike | Watch] = ()
    """Kinds to keep cached, which wake nothing by themselves. A `Watch` narrows one by labels or namespace."""
    watches: Sequence[Watch] = ()
    uses: Mapping[KindLike | Watch | str, str] = field(default_factory=dict)
    """Further permissions on the hub, for RBAC: `{Pod: "delete", "pods/eviction": "create", "*.*": "get list"}`.

    They hold in its `namespace`. `Watch(Pod, namespace=...)` in place of a kind names another, and watches nothing.
    """
    when: Predicate = spec_changed
    labels: Labels = field(default_factory=dict)
    """It leaves objects without these labels alone."""
    namespace: str = ""
    """It leaves objects outside this namespace alone; as in `Watch`."""
    condition: str | None = None
    """A condition that the engine sets after each run: False with the error, or True unless the handler set it."""
    succeeded: str | None = ""
    """The Event's reason when a run wrote something or ended a failure; `<name>Succeed`, or `None` for none."""
    failed: str | None = ""
    """The reason of the Event for a failure that names none; `<name>Failed`, or `None` for none."""
    every: float | None = None
    """Beat has every key run at this interval, in seconds."""
    patience: float = 0
    """Under a backlog, it lets other work go first for up to this many seconds."""
    timeout: float = 300
    """Seconds after which a run loses its lease."""
    live: bool = False
    """Read the object from the API server, not the cache."""
    whole: bool = True
    """False if it can do without Secret data inside its object, which saves a live read."""
    while_deleting: bool = False
    """Also run on an object that is being deleted."""
    keys: Callable[[Client], Iterable[str]] | None = None
    """With no `kind`: lists every key, for resyncs and `--all`."""
    key_for: Callable[[Object], str | None] | None = None
    """With no `kind`: the key, if any, under which it works on an object, for `towline explain`."""
    lease: str = ""
    """Tasks with one lease name never run on the same key at once. By default it is the kind's name."""
    finalizer_name: str = ""
    finalize: Handler | None = None

    def finalizer(self, name: str) -> Callable[[Handler], Handler]:
        """Decorates the clean-up that must finish before an object goes. It is over when it asks for no requeue."""

        def declare(handler: Handler) -> Handler:
            self.finalizer_name, self.finalize = name, handler
            return handler

        return declare

    @cached_property
    def family(self) -> str:
        path = self.handler.__module__.split(".")
        return path[2] if path[:2] == ["towline", "tasks"] else path[0]

    @property
    def queue(self) -> str:
        return f"towline.{self.family}"

    @property
    def summary(self) -> str:
        return " ".join((self.handler.__doc__ or "").strip().split("\n\n")[0].split())

    @cached_property
    def plain_kind(self) -> Kind | None:
        return as_kind(self.kind) if self.kind else None

    @cached_property
    def scope(self) -> str:
        return self.lease or (self.plain_kind.resource if self.plain_kind else self.name)

    @cached_property
    def line(self) -> str:
        return f"{self.queue}|{self.name}|{round(self.patience * 1000)}|{self.scope}"

    def item(self, key: str) -> str:
        return f"{self.line}|{key}"

    @cached_property
    def routes(self) -> dict[str, Watch]:
        """Everything that wakes it, under names that are the same in every process."""
        routes = {f"{self.name}#{number}": watch for number, watch in enumerate(self.watches)}
        if self.kind and self.triggered:
            routes[self.name] = Watch(self.kind, when=self.when, labels=self.labels, namespace=self.namespace)
        for kind in self.owns:
            routes[f"{self.name}#{as_kind(kind).resource}"] = Watch(
                kind, to=parent_of(self.name), labels={SET_LABEL: None}, namespace=self.namespace
            )
        return routes

    def selects(self, key: str) -> bool:
        kind = self.plain_kind
        return kind is None or bool({"", split_key(key)[0]} & {*watched_namespaces(kind, self.namespace)})

    def keys_of(self, kind: Kind, obj: Object) -> Iterable[str]:
        """The keys under which it works on this object."""
        if self.key_for:
            return filter(None, [self.key_for(obj)])
        return [obj.key] if kind == self.plain_kind else []

    def all_keys(self, client: Client) -> Iterable[str]:
        if self.keys:
            return self.keys(client)
        return client.keys(self.kind, self.namespace, labels=self.labels) if self.kind else ()


TASKS: dict[str, Task] = {}


def controller(name: str, kind: KindLike | None = None, **options: Unpack[Options]) -> Callable[[Handler], Task]:
    """Declares a reconciler: it runs when one of its objects is created, changed or deleted, and at each resync."""
    return lambda handler: _register(Task(name, kind, handler, True, **options))


def actor(name: str, kind: KindLike | None = None, **options: Unpack[Options]) -> Callable[[Handler], Task]:
    """Declares a task that its own objects do not wake: another task enqueues it, or a person, `every` or `watches`."""
    return lambda handler: _register(Task(name, kind, handler, False, **options))


def on_delete(name: str, kind: KindLike, **options: Unpack[Options]) -> Callable[[Handler], Task]:
    """Declares a task that gets the last known state of each deleted object, without Secret data, and is retried.

    The broker holds that state, so clean-up that must outlast the broker's loss needs a finalizer.
    """
    return lambda handler: _register(Task(name, kind, handler, True, True, **options))


def _register(task: Task) -> Task:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", task.name) or "|" in task.lease:
        raise Failure(f"{task.name!r} is not a task name; use letters and digits, like SyncWidget")
    if other := TASKS.get(task.name):
        raise Failure(f"two tasks are named {task.name}: in {other.handler.__module__} and {task.handler.__module__}")
    TASKS[task.name] = task
    return task


def find_task(task: str | Task) -> Task:
    if isinstance(task, Task):
        return task
    if task in TASKS:
        return TASKS[task]
    folded = {name.lower(): known for name, known in TASKS.items()}
    typed = task.strip().lower()
    if typed in folded:
        return folded[typed]
    near = get_close_matches(typed, folded, 1, 0.5)
    hint = f"did you mean {folded[near[0]].name}?" if near else "`towline tasks` lists them"
    raise Failure(f"no task is named {task!r}; {hint}")
