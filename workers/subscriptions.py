"""Works out the fewest watches that serve every declared and wanted one. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from towline.workers.cache import source
from towline.workers.changes import Route
from towline.workers.client import watched_namespaces
from towline.workers.controller import Task
from towline.workers.dependants import Want
from towline.workers.model import as_kind
from towline.workers.objects import Kind
from towline.workers.selectors import has_labels, labels_text
from towline.workers.watches import Watch


@dataclass(frozen=True)
class Scope:
    """What one watch request covers."""

    cluster: str
    kind: Kind
    namespace: str
    labels: tuple[tuple[str, str | None], ...]

    @property
    def source(self) -> str:
        return source(self.cluster, self.kind)

    @property
    def store(self) -> str:
        return f"{self.source} {self.namespace or '*'} {labels_text(dict(self.labels))}".rstrip()

    def covers(self, other: "Scope") -> bool:
        same = (self.cluster, self.kind) == (other.cluster, other.kind)
        return same and self.namespace in ("", other.namespace) and has_labels(dict(other.labels), dict(self.labels))


@dataclass
class Subscription:
    routes: dict[str, Route] = field(default_factory=dict)
    wants: set[str] = field(default_factory=set)
    """The registry's targets that this watch serves."""


def subscriptions(tasks: Iterable[Task], wanted: Iterable[str]) -> dict[Scope, Subscription]:
    asked: list[tuple[Scope, dict[str, Route], set[str]]] = []

    def ask(cluster: str, kind: Kind, watch: Watch, task: Task | None, name: str, wants: set[str]) -> None:
        namespaces = watched_namespaces(kind, watch.namespace, remote=bool(cluster))
        routes = {name: Route(task, watch, frozenset(namespaces) - {""})} if task else {}
        labels = tuple(sorted(watch.labels.items()))
        asked.extend((Scope(cluster, kind, namespace, labels), routes, wants) for namespace in namespaces)

    declared = {name: (task, watch) for task in tasks for name, watch in task.routes.items()}
    for name, (task, watch) in declared.items():
        if watch.kind:
            ask("", as_kind(watch.kind), watch, task, name, set())
    for task in tasks:
        cached = [read if isinstance(read, Watch) else Watch(read) for read in task.reads]
        for watch in [*cached, Watch(task.kind, labels=task.labels, namespace=task.namespace)]:
            if watch.kind:
                ask("", as_kind(watch.kind), watch, None, "", set())
    for target in wanted:
        want = Want.parse(target)
        if want.route in declared:
            task, watch = declared[want.route]
            ask(want.cluster, want.kind, watch, task, want.route, {target})
        elif not want.route:
            ask(want.cluster, want.kind, Watch(namespace=want.namespace), None, "", {target})

    by_source: dict[str, list[Scope]] = {}
    result: dict[Scope, Subscription] = {}
    for scope, routes, wants in sorted(asked, key=lambda each: _narrowness(each[0])):
        chosen = by_source.setdefault(scope.source, [])
        wider = next((other for other in chosen if other.covers(scope)), None)
        if wider is None:
            chosen.append(scope)
        subscription = result.setdefault(wider or scope, Subscription())
        subscription.routes |= routes
        subscription.wants |= wants
    return result


def _narrowness(scope: Scope) -> tuple[int, int, str]:
    return bool(scope.namespace) + len(scope.labels), sum(value is not None for _, value in scope.labels), scope.store
