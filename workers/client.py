"""Reads and writes on one cluster. Inside a task, reads come from the cache and writes need the task's lease."""

import builtins
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, overload

import orjson

from towline.workers.access import Access, load_access
from towline.workers.api import Api, Query
from towline.workers.cache import Cache, Lookup, Unknown
from towline.workers.errors import Conflict, Failure, NotFound, Terminal, Wait
from towline.workers.model import KindLike, Model, ObjectLike, Resource, as_kind, as_object
from towline.workers.nesting import CUT, MAX_DEPTH, parse_reply
from towline.workers.objects import ALL_NAMESPACES, Json, Kind, Object, dig, split_key
from towline.workers.patches import merge_patch
from towline.workers.secrecy import WITHHELD
from towline.workers.selectors import NO_LABELS, Labels, has_labels, labels_text
from towline.workers.settings import settings

R = TypeVar("R", bound=Resource)

FIELD_MANAGER = "towline"
_WITHHELD_KEY = orjson.dumps(WITHHELD) + b":"


class Observer:
    """What a client tells the run that it serves. Outside a task, nobody listens."""

    def guard(self) -> None:
        """Raises if no write may be made."""

    def saw(self, obj: Object) -> None:
        """An object that may hold secrets passed by."""

    def wrote(self, cache: Cache | None, kind: Kind, obj: Object, *, based_on: str, gone: bool) -> None:
        """`based_on` is the resourceVersion that guarded the write, `nothing` for a create, or else empty."""


class Client:
    def __init__(self, api: Api, cache: Cache | None = None, observer: Observer | None = None) -> None:
        self.api = api
        self._cache = cache
        self._observer = observer or Observer()

    @property
    def home(self) -> str:
        """Towline's own namespace."""
        return settings().namespace or self.api.access().namespace

    def resolve(self, api_version: str, kind: str) -> Kind:
        """Raises `NotServed` if discovery does not list a kind that is neither built in nor a `Resource`."""
        return self.api.resolve(api_version, kind)

    @overload
    def get(
        self, kind: Kind, key: str, *, labels: Labels = ..., live: bool = ..., whole: bool = ...
    ) -> Object | None: ...
    @overload
    def get(
        self, kind: type[R], key: str, *, labels: Labels = ..., live: bool = ..., whole: bool = ...
    ) -> R | None: ...
    def get(
        self, kind: KindLike, key: str, *, labels: Labels = NO_LABELS, live: bool = False, whole: bool = True
    ) -> Any:
        """The object `namespace/name` (or `name`), if it exists and has the `labels`.

        Naming the labels lets a watch that is limited to them answer "no such object" without a request.
        `whole=False` accepts a cached object whose Secret data is withheld, rather than reading it live.
        """
        return typed(kind, self._get(as_kind(kind), key, labels, live=live, whole=whole))

    def _get(
        self, kind: Kind, key: str, labels: Labels, *, live: bool, whole: bool, link: Json | None = None
    ) -> Object | None:
        namespace, name = split_key(key)
        if not name or kind.namespaced != bool(namespace):
            raise Terminal(f"{key!r} is not the key of a {kind.kind}; write {'namespace/' * kind.namespaced}name")
        found = self._cache.get(kind, key, labels, link) if self._cache and not live else Unknown()
        if isinstance(found, Unknown) or (found and whole and WITHHELD in found):
            try:
                found = self._object(self.api.request("GET", kind.path(namespace, name)))
            except NotFound:
                return None
        return found if found and has_labels(found.labels, labels) else None

    @overload
    def list(
        self,
        kind: Kind,
        namespace: str = ...,
        *,
        labels: Labels = ...,
        where: Lookup | None = ...,
        live: bool = ...,
        whole: bool = ...,
    ) -> builtins.list[Object]: ...
    @overload
    def list(
        self,
        kind: type[R],
        namespace: str = ...,
        *,
        labels: Labels = ...,
        where: Lookup | None = ...,
        live: bool = ...,
        whole: bool = ...,
    ) -> builtins.list[R]: ...
    def list(
        self,
        kind: KindLike,
        namespace: str = "",
        *,
        labels: Labels = NO_LABELS,
        where: Lookup | None = None,
        live: bool = False,
        whole: bool = True,
    ) -> builtins.list[Any]:
        """Objects in key order, from one namespace or else from those that `TOWLINE_NAMESPACES` selects.

        Given a `Resource` class, one object that does not parse raises `Terminal`; pass its `KIND` to judge each.
        """
        plain, objects = as_kind(kind), builtins.list[Object]()
        for each in watched_namespaces(plain, namespace, remote=bool(self.api.cluster)):
            found = self._cache.list(plain, each, labels, where) if self._cache and not live else Unknown()
            if isinstance(found, Unknown):
                if found.filling:
                    raise Wait(f"the cache of {plain.resource} is filling", after=0.1)
                found = self.search(plain, each, labels=labels_text(labels))
            for obj in found:
                if each in ("", obj.namespace) and has_labels(obj.labels, labels):
                    objects += [obj] if where is None or where.value in where.index.values(obj) else []
        objects.sort(key=lambda obj: obj.key)
        read = (
            self._get(plain, o.key, labels, live=True, whole=True) if whole and WITHHELD in o else o for o in objects
        )
        return [typed(kind, obj) for obj in read if obj]

    def keys(
        self, kind: KindLike, namespace: str = "", *, labels: Labels = NO_LABELS, where: Lookup | None = None
    ) -> builtins.list[str]:
        """As `list`, without decoding the objects."""
        plain, keys = as_kind(kind), builtins.list[str]()
        for each in watched_namespaces(plain, namespace, remote=bool(self.api.cluster)):
            found = self._cache.keys(plain, each, labels, where) if self._cache else Unknown()
            if isinstance(found, Unknown):
                pages = self.api.pages(plain, each, {"labelSelector": labels_text(labels)})
                objects = (obj for page in pages for obj in page.objects)
                found = (obj.key for obj in objects if where is None or where.value in where.index.values(obj))
            keys += found
        return sorted(keys)

    def search(
        self, kind: KindLike, namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> builtins.list[Object]:
        """A live list, with label and field selectors as kubectl spells them."""
        pages = self.api.pages(as_kind(kind), namespace, {"labelSelector": labels, "fieldSelector": fields})
        objects = [obj for page in pages for obj in page.objects]
        for obj in objects:
            self._observer.saw(obj)
        return objects

    def create(self, manifest: ObjectLike) -> Object:
        """Raises `AlreadyExists`."""
        obj = as_object(manifest)
        return self._write("POST", obj, obj)

    def replace(self, manifest: ObjectLike) -> Object:
        """A PUT, guarded by the resourceVersion in the manifest."""
        obj = as_object(manifest)
        return self._write("PUT", obj, obj)

    def apply(self, manifest: ObjectLike, *, manager: str = FIELD_MANAGER) -> Object:
        """A forced server-side apply, always sent. `ctx.apply_children` checks ownership and skips needless ones."""
        obj = as_object(manifest)
        query = {"fieldManager": manager, "force": "true"}
        return self._write("PATCH", obj, obj, content_type="application/apply-patch+yaml", query=query)

    def patch(
        self, target: ObjectLike, patch: Mapping[str, Any], *, subresource: str = "", guard: bool = True
    ) -> Object:
        """A JSON merge patch. It raises `Conflict` if the object changed since `target` was read.

        With `guard=False` it only has to be the same object, by UID. An empty patch is not sent.
        """
        obj = as_object(target)
        if not patch:
            return obj
        field = "resourceVersion" if guard and obj.resource_version else "uid"
        guards = {field: obj["metadata"][field]} if field in obj["metadata"] else {}
        body = {**patch, "metadata": {**patch.get("metadata", {}), **guards}}
        return self._write("PATCH", obj, body, subresource, "application/merge-patch+json")

    def update(self, old: ObjectLike, new: ObjectLike) -> Object:
        """Writes the difference, apart from status, between an object as read and an edited `clone()` of it."""
        patch = merge_patch(as_object(old), as_object(new))
        patch.pop("status", None)
        return self.patch(old, patch)

    def update_status(self, target: ObjectLike, status: Model | Mapping[str, Any], *, guard: bool = True) -> Object:
        """Makes the whole status equal `status`."""
        wanted = status.dump() if isinstance(status, Model) else status
        patch = merge_patch(as_object(target).get("status") or {}, wanted)
        return self.patch(target, {"status": patch} if patch else {}, subresource="status", guard=guard)

    def add_finalizer(self, target: ObjectLike, finalizer: str) -> Object:
        obj = as_object(target)
        wanted = finalizer not in obj.finalizers and not obj.deleting
        return self.patch(obj, {"metadata": {"finalizers": [*obj.finalizers, finalizer]}}) if wanted else obj

    def remove_finalizer(self, target: ObjectLike, finalizer: str) -> Object:
        obj = as_object(target)
        if finalizer not in obj.finalizers:
            return obj
        try:
            return self.patch(obj, {"metadata": {"finalizers": [name for name in obj.finalizers if name != finalizer]}})
        except NotFound:
            return obj

    def delete(
        self,
        target: ObjectLike,
        *,
        guard: bool = True,
        propagation: Literal["Background", "Foreground", "Orphan"] = "Background",
        grace_seconds: int | None = None,
    ) -> bool:
        """Deletes exactly the object that was read, raising `Conflict` if it has changed. False if it was gone.

        With `guard=False` it only has to be the same object, by UID.
        """
        obj = as_object(target)
        if obj.deleting and grace_seconds is None:
            return False
        guards = {f: obj["metadata"][f] for f in ("uid", "resourceVersion")[: 1 + guard] if f in obj["metadata"]}
        options = {"preconditions": guards, "propagationPolicy": propagation, "gracePeriodSeconds": grace_seconds}
        try:
            self._write("DELETE", obj, options)
        except (NotFound, Conflict) as error:
            if isinstance(error, Conflict) and guard:
                raise
            return False
        return True

    def request(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | Sequence[Any] | None = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
        timeout: float | None = None,
    ) -> Any:
        """Any other call, such as `/readyz`, an eviction or a TokenRequest: its JSON, or else its text."""
        before = None if method == "GET" else self._observer.guard
        content = None if body is None else _encode(body)
        reply = self.api.request(
            method, path, content, query=query, content_type=content_type, timeout=timeout, before=before
        )
        return orjson.loads(reply) if reply.startswith(b"{") else reply.decode(errors="replace")

    def _object(self, reply: bytes) -> Object:
        obj = self.api.decode(parse_reply(reply))
        self._observer.saw(obj)
        return obj

    def _write(
        self,
        method: str,
        target: Object,
        body: Json,
        subresource: str = "",
        content_type: str = "application/json",
        query: Query | None = None,
    ) -> Object:
        kind = self.resolve(target["apiVersion"], target.kind)
        if (kind.namespaced and not target.namespace) or not (target.name or method == "POST"):
            raise Terminal(f"the {kind.kind} {target.name!r} needs a name{' and a namespace' * kind.namespaced}")
        path = kind.path(target.namespace, "" if method == "POST" else target.name, subresource)
        self._observer.saw(Object({"apiVersion": kind.api_version, "kind": kind.kind, **body}))
        reply = self.api.request(
            method, path, _encode(body), query=query, content_type=content_type, before=self._observer.guard
        )
        written = self._object(reply)
        if written.get("kind") != kind.kind:
            self._observer.wrote(self._cache, kind, target, based_on="", gone=True)
            return target
        held = (
            written.finalizers
            or dig(written, "spec", "finalizers")
            or dig(written, "metadata", "deletionGracePeriodSeconds")
        )
        gone = not held if written.deleting else method == "DELETE"
        based_on = "nothing" if method == "POST" else dig(body, "metadata", "resourceVersion", default="")
        self._observer.wrote(self._cache, kind, written, based_on=based_on, gone=gone)
        return written


def _encode(body: Any) -> bytes:
    content = orjson.dumps(body)
    if _WITHHELD_KEY in content:
        raise Failure("refusing to write an object that was read without its Secret data; read it with whole=True")
    if CUT in content:
        raise Terminal(f"an object that this is made from nests over {MAX_DEPTH} deep; flatten it")
    return content


def typed(kind: KindLike, obj: Object | None) -> Any:
    return obj if obj is None or isinstance(kind, Kind) else kind.parse(obj)


def watched_namespaces(kind: Kind, namespace: str = "", *, remote: bool = False) -> tuple[str, ...]:
    """The namespaces that a watch or list covers one by one; the empty name is all of them at once."""
    if not kind.namespaced or namespace == ALL_NAMESPACES:
        return ("",)
    return (namespace,) if namespace or remote else settings().namespaces or ("",)


def connect(kubeconfig: Path | str | Access | None = None, context: str | None = None) -> Client:
    """A client for scripts and tests, with no cache. By default it finds its cluster as kubectl does."""
    if isinstance(kubeconfig, Access):
        return Client(Api(lambda: kubeconfig))
    return Client(Api(lambda: load_access(kubeconfig, context or (None if kubeconfig else settings().context))))
