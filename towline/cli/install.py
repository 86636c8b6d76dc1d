"""`towline install`."""

from typing import Annotated

import typer

from towline.cli.options import Families, Kubeconfig, KubeContext, hub, named_families, print_yaml
from towline.workers import install as installer
from towline.workers.errors import Failure
from towline.workers.loading import available_families


def install(
    families: Families = None,
    only_print: Annotated[bool, typer.Option("--print", help="Print the CRDs, and apply nothing.")] = False,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Replace CRDs that another product installed.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Apply the CRDs of families and of the modules in TOWLINE_INCLUDE."""
    client = hub(kubeconfig, context)
    crds = installer.definitions(named_families(families))
    if not crds:
        raise Failure(f"nothing to install; name a family ({', '.join(available_families())}) or set TOWLINE_INCLUDE")
    if only_print:
        print_yaml(crds)
        return
    installer.install(client, crds, take_over=take_over)
    for crd in crds:
        print(f"installed {crd.name}")
