"""What a handler gets beside its object: the hub's client, and the means to report, depend and hand on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

from towline.workers.api import Api
from towline.workers.cache import Cache
from towline.workers.children import ChildSet
from towline.workers.client import Client, Observer, R, typed, watched_namespaces
from towline.workers.conditions import condition, with_condition
from towline.workers.controller import TASKS, Task, find_task
from towline.workers.crd import has_standard_status
from towline.workers.dependants import Want, object_target
from towline.workers.errors import Conflict, Failure
from towline.workers.events import Event, shorten, subject
from towline.workers.logs import log
from towline.workers.model import KindLike, Model, ObjectLike, as_kind, as_object
from towline.workers.objects import Json, Kind, Object, join_key, split_key
from towline.workers.queue import Lease, addition
from towline.workers.remotes import Remotes
from towline.workers.runtime import Runtime
from towline.workers.secrecy import Scrubber
from towline.workers.watches import Watch


class Run(Observer):
    """The record of one run on one key, which its clients keep up."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.object: Object | None = None
        self.generation = 0
        self.gone = self.changed = False
        self.writes: list[str] = []
        self.links: set[str] = set()
        self.follow: list[Json] = []
        self.conditions: dict[str, Json] = {}
        self.status: Json | None = None
        self.scrubber = Scrubber()

    def guard(self) -> None:
        self.lease.guard()

    def saw(self, obj: Object) -> None:
        self.scrubber.objects.append(obj)

    def wrote(self, cache: Cache | None, kind: Kind, obj: Object, *, based_on: str, gone: bool) -> None:
        self.changed = True
        # An unguarded write that changes nothing returns someone else's version, which must still wake this task.
        if based_on:
            self.writes.append(f"{obj.uid}:{obj.resource_version}")
        if self.object and obj.uid == self.object.uid:
            self.gone = gone
            # After an unguarded write the object may hold a change that this run has not acted on.
            if based_on == self.object.resource_version:
                self.object = obj
        if cache:
            cache.wrote(kind, obj, self.lease.item if based_on else "", gone=gone)


class Context(Client):
    """The hub's client for one run of one task. Its own writes never wake that task on that key."""

    def __init__(self, runtime: Runtime, task: Task, key: str, lease: Lease) -> None:
        self.run = Run(lease)
        super().__init__(runtime.api, Cache(lease.tab), self.run)
        self.task, self.key = task, key
        self.attempt = lease.attempts + 1
        self._runtime = runtime
        self._cluster_ids: dict[Api, str] = {runtime.api: ""}

    @property
    def object(self) -> Object:
        """The task's object, with this run's writes to it."""
        if self.run.object is None:
            raise Failure(f"{self.task.name} has no object of its own; name one")
        return self.run.object

    @property
    def recovering(self) -> bool:
        """Whether the last run failed, so that success is news."""
        return self.run.lease.was_failing

    @property
    def changed(self) -> bool:
        """Whether this run has written any object."""
        return self.run.changed

    @property
    def log(self) -> Any:
        return log.bind(task=self.task.name, key=self.key, attempt=self.attempt)

    def guard(self) -> None:
        """Ends the run if its lease is lost. Call it before each write that does not go through a client."""
        self.run.guard()

    def conceal(self, *values: str) -> None:
        """Blank these out of this run's errors, results, Events and conditions. Secrets that it reads already are."""
        self.run.scrubber.values.update(values)

    def scrub(self, text: str) -> str:
        """For text that goes into a status or a log by another way."""
        return shorten(self.run.scrubber.scrub(text))

    def cluster(self, remotes: Remotes, name: str, *, fresh: bool = False) -> Client:
        """A remote cluster's client. Its credentials may be two seconds old, unless `fresh`."""
        api = remotes.api(self, name, fresh=fresh)
        self.conceal(api.access().token)
        cluster = self._cluster_ids[api] = remotes.cluster_id(api)
        return Client(api, Cache(self.run.lease.tab, cluster), self.run)

    @overload
    def depend_on(self, kind: Kind, key: str, *, on: Client | None = ..., whole: bool = ...) -> Object | None: ...
    @overload
    def depend_on(self, kind: type[R], key: str, *, on: Client | None = ..., whole: bool = ...) -> R | None: ...
    def depend_on(self, kind: KindLike, key: str, *, on: Client | None = None, whole: bool = True) -> Any:
        """Reads an object, and runs this key again when that is created, deleted or changed in spec or data.

        A bare name is looked for in this key's namespace. A run that succeeds keeps only the links that it made.
        """
        plain, client = as_kind(kind), on or self
        namespace, name = split_key(key)
        namespace = (namespace or split_key(self.key)[0]) if plain.namespaced else ""
        key, cluster = join_key(namespace, name), self._cluster_ids[client.api]
        covered = watched_namespaces(plain, "" if cluster else self.task.namespace, remote=bool(cluster))
        want = Want(cluster, plain, "" if "" in covered else namespace)
        link = self._link([object_target(cluster, plain, key), want.target])
        return typed(kind, client._get(plain, key, {}, live=False, whole=whole, link=link))

    def subscribe(self, kind: KindLike, *watches: Watch, on: Client | None = None) -> None:
        """Has the watcher run kindless watches, of any task, on this kind and cluster; with none, only cache the kind.

        They stay open while any key's latest successful run asked for them.
        """
        cluster = self._cluster_ids[(on or self).api]
        routes = [name for task in TASKS.values() for name, watch in task.routes.items() if watch in watches]
        if len(routes) < len(watches):
            raise Failure("a watch must be listed in some task's `watches` before it is subscribed to")
        targets = {Want(cluster, as_kind(kind), "", route).target for route in routes or [""]}
        if not targets <= self.run.links:
            self._runtime.broker.run("link", self._link(targets))

    def _link(self, targets: Iterable[str]) -> Json:
        self.run.links.update(targets)
        return {"item": self.run.lease.item, "targets": list(targets)}

    def enqueue(self, task: str | Task, *keys: str, after: float = 0) -> None:
        """Has a task run on these keys, or on this one, once this run ends; even if it fails."""
        self.run.follow.append(addition(find_task(task), keys or [self.key], after))

    def enqueue_all(self, task: str | Task, keys: Iterable[str]) -> int:
        """As `enqueue`, but no keys means none. Returns how many different ones there were."""
        if unique := list(dict.fromkeys(keys)):
            self.enqueue(task, *unique)
        return len(unique)

    def event(self, reason: str, message: str, *, on: ObjectLike | None = None, warning: bool = False) -> None:
        """Records an Event on the task's object, or on another on the hub. Call it on a transition, not on each run."""
        target = subject(self.object if on is None else as_object(on))
        self._runtime.recorder.record(Event(target, self.task.name, warning, reason, self.scrub(message)))

    def set_condition(self, type: str, status: bool | None, reason: str, message: str = "", **extra: str) -> None:
        """Sets a condition on the task's object. It is written with the status, and also if the run then fails."""
        self.run.conditions[type] = condition(type, status, reason, self.scrub(message), self.run.generation) | extra

    def set_status(self, status: Model | Mapping[str, Any]) -> None:
        """Sets the status to write when the run ends; unlike an outcome's, also if it raises."""
        self.run.status = status.dump() if isinstance(status, Model) else dict(status)

    def save_status(self, status: Model | Mapping[str, Any] | None = None) -> Object:
        """Writes status and conditions now, to record a decision before acting on it. Raises `Conflict` if stale."""
        if status is not None:
            self.set_status(status)
        run, stored = self.run, self.object.get("status") or {}
        wanted = dict(stored if run.status is None else run.status)
        conditions = wanted.pop("conditions", None) or stored.get("conditions") or []
        for each in run.conditions.values():
            conditions = with_condition(conditions, each)
        if conditions:
            wanted["conditions"] = conditions
        if isinstance(self.task.kind, type) and has_standard_status(self.task.kind):
            observed = stored.get("observedGeneration")
            wanted["observedGeneration"] = (
                run.generation if self.task.triggered else wanted.get("observedGeneration", observed)
            )
        return self.update_status(self.object, wanted)

    def confirm(self) -> None:
        """Raises `Conflict` unless a live read shows the spec that this run is acting on. Call it before destroying."""
        known, kind = self.run.object, self.task.plain_kind
        if kind:
            live = self.get(kind, self.key, live=True)
            states = [obj and (obj.uid, obj.generation or obj.resource_version) for obj in (known, live)]
            if states[0] != states[1]:
                raise Conflict(f"{kind.kind} {self.key} changed during the run", 409)

    def apply_children(
        self,
        children: Sequence[ObjectLike],
        *,
        prune: Iterable[KindLike] | None = None,
        namespace: str = "",
        on: Client | None = None,
        part: str = "",
    ) -> list[Object]:
        """Applies children now, marked as this task's and key's, and returns them as they stand on the server.

        Its other children of the kinds in `prune` (by default `owns`) are deleted; `namespace` narrows that search.
        A namesake without the mark is never taken over. Each `part` is a set of its own, which `owns` does not watch.
        """
        kinds = [as_kind(kind) for kind in (self.task.owns if prune is None else prune)]
        if prune is None:
            owned = {(kind.api_version, kind.kind) for kind in kinds}
            for child in map(as_object, children):
                if (child["apiVersion"], child.kind) not in owned:
                    raise Failure(f"{self.task.name} makes a {child.kind}, so add that kind to its `owns`")
        name = f"{self.task.name}:{part}" if part else self.task.name
        children_set = ChildSet(on or self, name, self.key, self.run.object)
        return children_set.sync(children, kinds, namespace or ("" if on else self.task.namespace), self.confirm)

    def prune_strays(self) -> None:
        """Once the task's object is gone, deletes the children that no owner reference could tie to it."""
        children = ChildSet(self, self.task.name, self.key, None)
        children.prune_strays(map(as_kind, self.task.owns), self.task.namespace, self.confirm)
