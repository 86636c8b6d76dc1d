"""Keeps Secret data out of Redis, and out of any text that a task produces."""

import base64
import binascii
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import orjson

from towline.workers.model import KindLike, as_kind
from towline.workers.objects import Json, Object

WITHHELD = "towline.dev/content-withheld"
"""Marks a cached object, and each Secret inside it, whose content must be read from the API server."""

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_PUBLIC_KEYS = {"host", "port", "username", "namespace"}
_SHORTEST_SECRET = 6

_hooks: dict[tuple[str, str], Callable[[Object], Iterable[tuple[Json, str]]]] = {}


def withhold(kind: KindLike, places: Callable[[Object], Iterable[tuple[Json, str]]]) -> None:
    """Declare more secret content in a kind. `places` yields each dict inside an object, and key of it, to withhold.

    Secrets need no declaring, wherever in an object they are.
    """
    _hooks[as_kind(kind).api_version, as_kind(kind).kind] = places


def tidy(obj: Object) -> Object:
    """Drop the bookkeeping that no task needs; the last applied form may repeat a Secret's data."""
    metadata = obj.get("metadata", {})
    metadata.pop("managedFields", None)
    if (annotations := metadata.get("annotations")) and annotations.pop(_LAST_APPLIED, None) and not annotations:
        del metadata["annotations"]
    return obj


def cacheable(obj: Object) -> bytes:
    """The object's JSON without its secret content, or a Node's list of images, which is most of its decoding time."""
    if (obj.get("apiVersion"), obj.get("kind")) == ("v1", "Node") and "images" in (obj.get("status") or ()):
        obj = Object(obj, status={key: value for key, value in obj["status"].items() if key != "images"})
    raw = orjson.dumps(obj)
    if not _may_be_secret(obj, raw):
        return raw
    copy = Object(orjson.loads(raw))
    for holder, key in list(_secret_places(copy)):
        if holder.pop(key, None) is not None:
            holder[WITHHELD] = copy[WITHHELD] = ""
    return orjson.dumps(copy)


def _may_be_secret(obj: Object, raw: bytes) -> bool:
    return b'"kind":"Secret"' in raw or _LAST_APPLIED.encode() in raw or (obj["apiVersion"], obj.kind) in _hooks


def _secret_places(obj: Object) -> Iterator[tuple[Json, str]]:
    if hook := _hooks.get((obj.get("apiVersion", ""), obj.get("kind", ""))):
        yield from hook(obj)
    for part in _nested(obj):
        if isinstance(part, dict):
            if part.get("kind") == "Secret":
                yield from ((part, key) for key in ("data", "stringData") if key in part)
            if _LAST_APPLIED in part:
                yield part, _LAST_APPLIED


def _nested(value: Any) -> Iterator[Any]:
    stack = [value]
    while stack:
        yield (value := stack.pop())
        if isinstance(value, dict):
            stack.extend(value.values())
        elif isinstance(value, list):
            stack.extend(value)


def secret_text(secret: Json, key: str) -> str | None:
    """One value of a Secret, decoded; `None` if the key is absent."""
    encoded = (secret.get("data") or {}).get(key)
    return None if encoded is None else base64.b64decode(encoded).decode("utf-8-sig", "replace")


def secret_data(**values: str) -> dict[str, str]:
    """Values encoded for a Secret's `data`."""
    return {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}


class Scrubber:
    """Remembers what one run has handled, and blanks the secrets among it out of text.

    Servers and libraries quote their input in errors, so errors cannot be trusted to be clean.
    """

    def __init__(self) -> None:
        self.objects: list[Object] = []
        self.values: set[str] = set()

    def scrub(self, text: str) -> str:
        while self.objects:
            obj = self.objects.pop()
            if "apiVersion" in obj and "kind" in obj and _may_be_secret(obj, orjson.dumps(obj)):
                for holder, key in _secret_places(obj):
                    self._learn(holder.get(key))
        for value in sorted(self.values, key=len, reverse=True):
            if len(value) >= _SHORTEST_SECRET:
                text = text.replace(value, "***")
        return text

    def _learn(self, content: Any) -> None:
        if isinstance(content, dict):
            content = [value for key, value in content.items() if key not in _PUBLIC_KEYS]
        for value in _nested(content):
            if isinstance(value, str):
                self.values.add(value)
                try:
                    plain = base64.b64decode(value, validate=True).decode().strip()
                except (binascii.Error, ValueError):
                    continue
                self.values |= {plain, orjson.dumps(plain).decode()[1:-1]}
