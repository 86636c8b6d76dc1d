"""A change to a copy, as lines for a person to read."""

import difflib

import yaml

from towline import Json, Object, dig
from towline.tasks.fleet import marks
from towline.tasks.fleet.policies.choice import with_marks
from towline.tasks.fleet.rendering.prune import SERVER_METADATA


class _Dumper(yaml.CSafeDumper):
    """Writes a file that an object holds line by line, so that a diff shows only its changed lines."""


_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)


def copy_diff(old: Object | None, new: Object) -> list[str]:
    before, after = (_shown(obj, old) for obj in (old, new))
    return list(difflib.unified_diff(before, after, lineterm="", n=2))[2:]


def _shown(obj: Object | None, old: Object | None) -> list[str]:
    """As YAML, without its status, the marks and any Secret data."""
    if obj is None:
        return []
    labels = {key: value for key, value in obj.labels.items() if key not in marks.COPY_LABELS}
    annotations = {key: value for key, value in obj.annotations.items() if key not in marks.COPY_ANNOTATIONS}
    annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
    shown: Json = with_marks(obj, labels=labels, annotations=annotations).clone()
    shown["metadata"] = {key: value for key, value in shown["metadata"].items() if key not in SERVER_METADATA}
    shown.pop("status", None)
    if obj.kind == "Secret":
        data = (shown.get("data") or {}).items()
        shown["data"] = {key: "(hidden)" if value == dig(old, "data", key) else "(hidden, new)" for key, value in data}
    return yaml.dump(dict(shown), Dumper=_Dumper, allow_unicode=True, width=1000).splitlines()
