"""`towline install`."""

from typing import Annotated

import typer
import yaml

from towline.cli.options import Kubeconfig, KubeContext, hub
from towline.workers import install as installer
from towline.workers.errors import Failure
from towline.workers.loading import available_families


def install(
    families: Annotated[list[str] | None, typer.Argument(help="Default: TOWLINE_FAMILIES.")] = None,
    only_print: Annotated[bool, typer.Option("--print", help="Print the CRDs, and apply nothing.")] = False,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Replace CRDs that another product installed.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Apply the CRDs of families and of the modules in TOWLINE_INCLUDE."""
    client = hub(kubeconfig, context)
    crds = installer.definitions(
        [name.lower() for each in families for name in each.replace(",", " ").split()] if families else None
    )
    if not crds:
        raise Failure(f"nothing to install; name a family ({', '.join(available_families())}) or set TOWLINE_INCLUDE")
    if only_print:
        dumper = type("Dumper", (yaml.CSafeDumper,), {"ignore_aliases": lambda *_: True})
        print(yaml.dump_all(map(dict, crds), Dumper=dumper, sort_keys=False), end="")
        return
    installer.install(client, crds, take_over=take_over)
    for crd in crds:
        print(f"installed {crd.name}")
