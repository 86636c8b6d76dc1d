"""Compares what is wanted with what exists, so that a write which would change nothing is not sent."""

from collections.abc import Mapping
from typing import Any

from towline.workers.objects import Json
from towline.workers.quantities import parse_quantity

_QUANTITY_MAPS = {"limits", "requests", "hard", "default", "defaultRequest", "min", "max", "overhead", "capacity"}


def merge_patch(old: Mapping[str, Any], new: Mapping[str, Any]) -> Json:
    """The JSON merge patch that turns `old` into `new`; empty when they agree."""
    patch: Json = {key: None for key in old if new.get(key) is None and old[key] is not None}
    for key, value in new.items():
        before = old.get(key)
        if isinstance(value, dict) and isinstance(before, dict):
            if inner := merge_patch(before, value):
                patch[key] = inner
        elif value is not None and value != before:
            patch[key] = value
    return patch


def satisfies(live: Any, wanted: Any, *, quantities: bool = False) -> bool:
    """Whether `live` holds all of `wanted`, given that servers add defaults, drop empty values and respell amounts."""
    if wanted is None or live == wanted:
        return True
    if isinstance(wanted, dict):
        fields = {} if live is None else live
        return isinstance(fields, dict) and all(
            satisfies(fields.get(key), value, quantities=quantities or key in _QUANTITY_MAPS or key == "sizeLimit")
            for key, value in wanted.items()
        )
    if live is None:
        return not wanted
    if isinstance(wanted, list) and isinstance(live, list):
        if wanted and all(isinstance(item, dict) and "name" in item for item in wanted):
            # Others may add named entries, as a webhook adds a container.
            names = {item["name"] for item in wanted}
            live = [item for item in live if isinstance(item, dict) and item.get("name") in names]
        return len(live) == len(wanted) and all(map(satisfies, live, wanted))
    try:
        return quantities and parse_quantity(live) == parse_quantity(wanted)
    except ValueError:
        return False
