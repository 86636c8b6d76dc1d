"""End states in a form that two runs of one scenario can be compared in."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

import orjson

_COUNTERS = re.compile("resourceVersion|.*[gG]eneration")
_UID, _DIGEST = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "[0-9a-f]{24,}"
_VARYING = re.compile(rf"{_UID}|{_DIGEST}|\d{{4}}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")


def comparable(state: Any, ignored: Iterable[str] = ()) -> str:
    """JSON without versions, generations, UIDs, digests, times, the order of conditions and the `ignored` texts."""
    text = orjson.dumps(_steady(state), option=orjson.OPT_SORT_KEYS | orjson.OPT_INDENT_2).decode()
    for each in sorted(filter(None, ignored), key=len, reverse=True):
        text = text.replace(each, "*")
    return _VARYING.sub("*", text)


def _steady(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {str(key): _steady(each, key) for key, each in value.items() if not _COUNTERS.fullmatch(str(key))}
    if isinstance(value, set | frozenset):
        return sorted(map(_steady, value), key=str)
    if isinstance(value, list | tuple):
        items = [_steady(each) for each in value]
        typed = name == "conditions" and all(isinstance(each, dict) for each in items)
        return sorted(items, key=lambda condition: condition.get("type", "")) if typed else items
    return value


def difference(expected: str, found: str) -> str:
    lines = difflib.unified_diff(expected.splitlines(), found.splitlines(), "fault-free", "found", lineterm="", n=4)
    return "\n".join(lines)
