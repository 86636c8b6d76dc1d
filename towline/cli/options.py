"""The options that commands share, spelled as in kubectl, and their output."""

import os
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer

from towline.workers.client import Client, connect
from towline.workers.errors import Failure
from towline.workers.objects import Kind, Object, join_key
from towline.workers.settings import misspelt, settings


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Families = Annotated[list[str] | None, typer.Argument(help="Default: TOWLINE_FAMILIES.")]
Kubeconfig = Annotated[Path | None, typer.Option("--kubeconfig", help="The hub's kubeconfig. Default: as kubectl.")]
KubeContext = Annotated[str | None, typer.Option("--context", help="The kubeconfig context.")]
NamespaceOption = Annotated[str | None, typer.Option("--namespace", "-n", help="The namespace of a bare name.")]
Output = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False, help="The output format.")]


def named_families(arguments: list[str] | None) -> list[str] | None:
    return [name.lower() for each in arguments for name in each.replace(",", " ").split()] if arguments else None


def hub(kubeconfig: Path | None = None, context: str | None = None) -> Client:
    """The hub's client. The choice also holds for the rest of this process and its children."""
    if kubeconfig:
        if not kubeconfig.exists():
            raise Failure(f"cannot read {kubeconfig}: there is no such file")
        os.environ["KUBECONFIG"] = str(kubeconfig.absolute())
    if context:
        os.environ["TOWLINE_CONTEXT"] = context
        settings.cache_clear()
    settings()
    for given, meant in misspelt().items():
        print(f"warning: {given} is not a setting; did you mean {meant}?", file=sys.stderr)
    return connect()


def full_key(client: Client, kind: Kind | None, key: str, namespace: str | None) -> str:
    """A bare name of a namespaced kind is in `-n`, or else in the context's namespace."""
    key = key.strip()
    if kind is None or not kind.namespaced:
        return key
    if "/" not in key:
        return join_key(namespace or client.api.access().namespace, key)
    if namespace and not key.startswith(f"{namespace}/"):
        raise Failure(f"{key} is not in the namespace {namespace}; drop -n or the prefix")
    return key


def print_json(value: Any) -> None:
    print(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode())


def print_yaml(objects: Iterable[Object]) -> None:
    import yaml

    dumper = type("Dumper", (yaml.CSafeDumper,), {"ignore_aliases": lambda *_: True})
    print(yaml.dump_all(map(dict, objects), Dumper=dumper, sort_keys=False), end="")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Plain aligned columns, which survive pipes and narrow terminals."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
