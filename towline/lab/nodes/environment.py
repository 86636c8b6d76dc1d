"""What a container is told: its variables, and its command with mount paths turned into this machine's paths."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from towline import parse_quantity
from towline.lab.api import Json
from towline.lab.errors import LabError

Read = Callable[[str, str, bool], dict[str, bytes]]
"""The data of a ConfigMap or Secret in the pod's namespace, by plural, name and whether it is optional."""

_SEPARATOR = r"\s=<>:;,(|&"
# The start of a word, or an opening quote there. `"$DIR"/data` and `${DIR}/data` hold no path of their own.
_WORD_START = rf"""(?:(?<![^{_SEPARATOR}])|(?<=["'])(?<![^{_SEPARATOR}]["']))"""


def map_paths(text: str, mounts: Mapping[str, Path]) -> str:
    """Replace each mount path that starts a word with the folder behind it. The deepest mount wins."""
    if not mounts:
        return text
    paths = "|".join(map(re.escape, sorted(mounts, key=len, reverse=True)))
    return re.sub(rf"{_WORD_START}({paths})(?![\w.-])", lambda found: str(mounts[found[1]]), text)


def expand(text: str, env: Mapping[str, str]) -> str:
    """Kubernetes' `$(NAME)` expansion: `$$` is one dollar sign, and unknown names stay as they are."""
    return re.sub(r"\$(?:\$|\(([^)]*)\))", lambda found: "$" if found[1] is None else env.get(found[1], found[0]), text)


def field_value(pod: Json, path: str) -> str:
    """A field of the downward API."""
    if subscript := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
        return str(pod["metadata"].get(subscript[1], {}).get(subscript[2], ""))
    section, _, name = path.partition(".")
    if name in ("labels", "annotations"):
        return "\n".join(f'{key}="{value}"' for key, value in sorted(pod[section].get(name, {}).items()))
    return str(pod[section].get(name.replace("IPs", "IP"), ""))


def resource_value(container: Json, reference: Json) -> str:
    """A request or limit of the downward API, rounded up. Zero stands for one that is not set."""
    section, _, name = reference["resource"].partition(".")
    amount = parse_quantity(container.get("resources", {}).get(section, {}).get(name, "0"))
    whole, rest = divmod(amount, parse_quantity(reference.get("divisor", "1")) or 1)
    return str(int(whole) + bool(rest))


def variables(pod: Json, container: Json, mounts: Mapping[str, Path], read: Read) -> dict[str, str]:
    env: dict[str, str] = {}
    for source in container.get("envFrom", []):
        plural, reference = _reference(source, "Ref")
        data = read(plural, reference["name"], reference.get("optional", False))
        env |= {source.get("prefix", "") + key: value.decode(errors="surrogateescape") for key, value in data.items()}
    for variable in container.get("env", []):
        name, source = variable["name"], variable.get("valueFrom")
        if not source:
            env[name] = expand(map_paths(variable.get("value", ""), mounts), env)
        elif "fieldRef" in source:
            env[name] = field_value(pod, source["fieldRef"]["fieldPath"])
        elif "resourceFieldRef" in source:
            env[name] = resource_value(container, source["resourceFieldRef"])
        else:
            plural, reference = _reference(source, "KeyRef")
            data = read(plural, reference["name"], reference.get("optional", False))
            if reference["key"] in data:
                env[name] = data[reference["key"]].decode(errors="surrogateescape")
            elif not reference.get("optional"):
                raise LabError(f'{plural} "{reference["name"]}" has no key {reference["key"]}')
    return env


def _reference(source: Json, suffix: str) -> tuple[str, Json]:
    if f"secret{suffix}" in source:
        return "secrets", source[f"secret{suffix}"]
    return "configmaps", source[f"configMap{suffix}"]
