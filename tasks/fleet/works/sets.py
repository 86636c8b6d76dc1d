"""Works that belong to no binding: those of a quota, of a Service's endpoints, or of a member's impersonator."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from towline import ALL_NAMESPACES, Client, Conflict, Failure, Object, Wait, Watch, index, spec_changed
from towline.tasks.fleet.api import Work
from towline.tasks.fleet.names import cluster_of
from towline.tasks.fleet.rendering.drafts import Draft
from towline.tasks.fleet.works.writing import write_work

_PURPOSE = "fleet.towline.dev/purpose"
_SOURCE = "fleet.towline.dev/source"

WRITES_WORKS: dict[Any, str] = {Work: "create update delete"}
"""The `uses` of a task that calls `WorkSet.sync`."""


def source_of(work: Object) -> Iterator[str]:
    return filter(None, [work.annotations.get(_SOURCE)])


def _membership(work: Object) -> list[str]:
    return [f"{work.labels.get(_PURPOSE)} {source}" for source in source_of(work)]


_BY_SOURCE = index(Work, "source", _membership)


@dataclass(frozen=True)
class WorkSet:
    """The Works with one purpose. Each records its source, a task's key, so it is found even once that is gone."""

    purpose: str

    def watch(
        self, when: Callable[[Object], Any] = spec_changed, to: Callable[[Object], Iterable[str]] = source_of
    ) -> Watch:
        return Watch(Work, to=to, when=when, labels={_PURPOSE: self.purpose}, namespace=ALL_NAMESPACES)

    def all(self, hub: Client) -> list[Object]:
        return hub.list(Work.KIND, ALL_NAMESPACES, labels={_PURPOSE: self.purpose}, whole=False)

    def of(self, hub: Client, source: str, namespace: str = ALL_NAMESPACES) -> list[Object]:
        return hub.list(Work.KIND, namespace, where=_BY_SOURCE(f"{self.purpose} {source}"))

    def sync(
        self,
        hub: Client,
        source: str,
        drafts: Iterable[Draft],
        *,
        namespace: str = ALL_NAMESPACES,
        spare: Callable[[Object], bool] = lambda work: False,
    ) -> list[str]:
        """Write the drafts and delete the source's other Works, but for those to `spare`. Names the clusters touched.

        One Work's failure stops no other.
        """
        others = {work.key: work for work in self.of(hub, source, namespace)}
        touched: set[str] = set()
        faults: list[Failure | Wait] = []

        def attempt(cluster: str, verb: str, write: Callable[..., bool], *args: Any, **options: Any) -> None:
            try:
                touched.update([cluster] if write(*args, **options) else [])
            except (Conflict, Wait) as error:
                faults.append(error)
            except Failure as error:
                faults.insert(0, Failure(f"cannot {verb} the Work for cluster {cluster}: {error}"))

        for draft in drafts:
            attempt(draft.cluster, "write", self._write, hub, source, draft, others.pop(draft.key, None))
        for work in others.values():
            if not spare(work):
                attempt(cluster_of(work.namespace) or work.namespace, "delete", hub.delete, work, guard=False)
        if faults:
            raise faults[0]
        return sorted(touched)

    def _write(self, hub: Client, source: str, draft: Draft, old: Object | None) -> bool:
        if old is None and (rival := hub.get(Work.KIND, draft.key, whole=False)) and not rival.deleting:
            raise Failure(f"{draft.key} serves something else, such as a policy for an object of that name")
        labels, annotations = {**draft.labels, _PURPOSE: self.purpose}, {**draft.annotations, _SOURCE: source}
        return write_work(hub, replace(draft, labels=labels, annotations=annotations), old)
