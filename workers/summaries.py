"""Short forms of long things: a digest to compare by, and a list to put in a message."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import orjson


def digest(value: Any, length: int = 24, *, key: bytes = b"") -> str:
    """`length` hex digits that change when the JSON does, whatever the order of its keys."""
    content = orjson.dumps(value, str, orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS)
    return blake2b(content, digest_size=length // 2, key=key).hexdigest()


def some(items: Sequence[str], separator: str = ", ", most: int = 3) -> str:
    """The first few, as in `a, b, c and 5 more`."""
    return separator.join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
