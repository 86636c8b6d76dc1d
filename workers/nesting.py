"""Reads the API server's JSON so that one object which nests too deep does not stop the list or watch that it is in.

The API server allows 10,000 levels, where orjson reads 1,024 and writes 255.
"""

import re
from typing import Any

import orjson

MAX_DEPTH = 200
CUT = b'"towline.dev/nested-too-deep":'
"""The key of what stands in for the deeper levels. An object that holds it is never written."""

_TOKENS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[][{}]')


def parse_reply(raw: bytes) -> Any:
    try:
        value = orjson.loads(raw)
        orjson.dumps(value)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return orjson.loads(_cut(raw))
    return value


def _cut(raw: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _TOKENS.finditer(raw):
        if token[0] in (b"{", b"["):
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept += [raw[start : token.start()], b"{" + CUT + b'""}']
        elif token[0] in (b"}", b"]"):
            depth -= 1
            if depth == MAX_DEPTH:
                start = token.end()
    return b"".join([*kept, raw[start:]])
