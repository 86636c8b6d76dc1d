"""Keeps a set of children as a task describes it: creates and repairs the wanted ones, and prunes the rest."""

from collections.abc import Callable, Iterable, Sequence

import orjson

from towline.workers.client import Client, watched_namespaces
from towline.workers.errors import ApiError, Conflict, Failure, NotServed, Terminal
from towline.workers.model import ObjectLike, as_object
from towline.workers.objects import ALL_NAMESPACES, Json, Kind, Object, split_key
from towline.workers.patches import satisfies
from towline.workers.secrecy import WITHHELD, cacheable, secret_data
from towline.workers.summaries import digest
from towline.workers.watches import Mapper

SET_LABEL = "towline.dev/set"
PARENT = "towline.dev/parent"
APPLIED = "towline.dev/applied"
STRAY = "towline.dev/no-owner-reference"
PRUNE_LABEL = "towline.dev/prune"

# An apply creates a missing object whatever version it names, and no existing object has this one.
_ONLY_IF_ABSENT = "1"


def parent_of(task: str) -> Mapper:
    def keys(child: Object) -> list[str]:
        name, _, key = child.annotations.get(PARENT, "").partition(" ")
        return [key] if name == task else []

    return keys


class ChildSet:
    """The children of one task's key, on one cluster."""

    def __init__(self, client: Client, task: str, key: str, parent: Object | None) -> None:
        self._client, self._key, self._parent = client, key, parent
        self._name = f"{task} {key}"
        self._labels = {SET_LABEL: digest(self._name)}

    def sync(
        self, manifests: Sequence[ObjectLike], prunable: Iterable[Kind], namespace: str, confirm: Callable[[], None]
    ) -> list[Object]:
        """One child's refusal does not stop the others, but nothing is pruned until all are in place."""
        listed = set(prunable)
        members = {(kind.resource, obj.key): obj for kind in listed for obj in self._members(kind, namespace)}
        applied, faults = list[Object](), list[Failure]()
        for manifest in manifests:
            obj = as_object(manifest)
            try:
                kind = self._client.resolve(obj["apiVersion"], obj.kind)
                wanted = self._marked(kind, obj)
                existing = members.pop((kind.resource, wanted.key), None)
                if WITHHELD in (existing or ()) or not (existing or kind in listed):
                    existing = self._client.get(kind, wanted.key, labels=self._labels)
                applied.append(self._apply(kind, wanted, existing))
            except Conflict:
                raise
            except (ApiError, _Foreign) as error:
                faults.append(Failure(f"{obj.kind} {obj.name}: {error}", reason=error.reason))
        if faults:
            raise Failure("; ".join(map(str, faults[:5])), reason=faults[0].reason)
        self._prune(members.values(), confirm)
        return applied

    def prune_strays(self, kinds: Iterable[Kind], namespace: str, confirm: Callable[[], None]) -> None:
        """The others are the garbage collector's, which also knows when the user asked to orphan them."""
        members = (obj for kind in kinds for obj in self._members(kind, namespace))
        self._prune((obj for obj in members if STRAY in obj.annotations), confirm)

    def _prune(self, members: Iterable[Object], confirm: Callable[[], None]) -> None:
        unwanted = [obj for obj in members if obj.labels.get(PRUNE_LABEL) != "false" and not obj.deleting]
        if unwanted:
            confirm()
        for obj in unwanted:
            self._client.delete(obj)

    def _members(self, kind: Kind, namespace: str) -> list[Object]:
        listed = []
        for each in watched_namespaces(kind, namespace, remote=bool(self._client.api.cluster)):
            try:
                listed += self._client.list(kind, each or ALL_NAMESPACES, labels=self._labels, whole=False)
            except ApiError as error:
                # A forbidden namespace must not stall the parents in the others.
                elsewhere = error.code == 403 and each not in ("", namespace, split_key(self._key)[0])
                if not (elsewhere or isinstance(error, NotServed)):
                    raise
        # Some controllers copy an object's labels and annotations to what they make from it.
        return [obj for obj in listed if self._is_ours(obj)]

    def _is_ours(self, obj: Object) -> bool:
        controllers = [ref["name"] for ref in obj["metadata"].get("ownerReferences", ()) if ref.get("controller")]
        return obj.annotations.get(PARENT) == self._name and all(self._name.endswith(name) for name in controllers)

    def _marked(self, kind: Kind, manifest: Object) -> Object:
        metadata: Json = dict(manifest["metadata"])
        parent = None if self._client.api.cluster else self._parent
        if not kind.namespaced:
            metadata.pop("namespace", None)
        elif not metadata.get("namespace") and parent and parent.namespace:
            metadata["namespace"] = parent.namespace
        elif not metadata.get("namespace"):
            raise Terminal(f"the child {kind.kind} {manifest.name} needs a namespace")
        # The garbage collector deletes a child whose owner it cannot find in the child's own namespace.
        if parent and parent.namespace in ("", metadata.get("namespace")):
            metadata.setdefault("ownerReferences", [parent.owner_reference()])
        metadata["labels"] = manifest.labels | self._labels
        metadata["annotations"] = manifest.annotations | {PARENT: self._name}
        if "ownerReferences" not in metadata:
            metadata["annotations"][STRAY] = "true"
        wanted = Object(manifest, metadata=metadata)
        wanted.pop("status", None)
        if kind.resource == "secrets" and "stringData" in wanted:
            texts = wanted.pop("stringData") or {}
            if not isinstance(texts, dict) or not all(isinstance(value, str) for value in texts.values()):
                raise Terminal(f"the stringData of the Secret {wanted.name} must all be text; put its values in quotes")
            wanted["data"] = wanted.get("data", {}) | secret_data(**texts)
        # The digest shows that a field was dropped. Of a Secret it takes only the key names, as anyone may see it.
        shape = [orjson.loads(cacheable(wanted)), sorted(wanted.get("data") or ())]
        metadata["annotations"][APPLIED] = digest(shape)
        return wanted

    def _apply(self, kind: Kind, wanted: Object, existing: Object | None) -> Object:
        if existing is None:
            try:
                return self._client.apply(_with(wanted, resourceVersion=_ONLY_IF_ABSENT))
            except Conflict:
                existing = self._client.get(kind, wanted.key, live=True)
                if existing is None:
                    raise
        if not self._is_ours(existing):
            raise _Foreign("it exists and is not ours; delete or rename it", reason="ChildConflict")
        if satisfies(existing, wanted):
            return existing
        return self._client.apply(_with(wanted, uid=existing.uid, resourceVersion=existing.resource_version))


class _Foreign(Failure):
    """Something else has the child's name."""


def _with(obj: Object, **metadata: str) -> Object:
    return Object(obj, metadata=obj["metadata"] | metadata)
