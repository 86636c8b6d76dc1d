"""`towline rbac`."""

import re
from typing import Annotated

import typer

from towline.cli.options import (
    Families,
    Format,
    Kubeconfig,
    KubeContext,
    Output,
    hub,
    named_families,
    print_json,
    print_yaml,
)
from towline.workers.controller import TASKS
from towline.workers.errors import Failure
from towline.workers.loading import available_families, load
from towline.workers.rbac import manifests
from towline.workers.settings import DNS_LABEL, settings


def rbac(
    families: Families = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Towline's own namespace. Default: the context's.")
    ] = None,
    prefix: Annotated[str, typer.Option(help="The accounts are PREFIX-watcher and PREFIX-FAMILY.")] = "towline",
    confine: Annotated[
        bool, typer.Option("--confine", help="Grant rights in TOWLINE_NAMESPACES alone, where a family allows it.")
    ] = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Print the accounts, roles and bindings for families and for the modules in TOWLINE_INCLUDE, to `kubectl apply`.

    Each family's workers have an account. The watcher and beat share one that only reads, apart from its Lease.
    """
    client = hub(kubeconfig, context)
    load(named_families(families))
    if not TASKS:
        raise Failure(f"no task is loaded; name a family ({', '.join(available_families())}) or set TOWLINE_INCLUDE")
    if confine and not settings().namespaces:
        raise Failure("--confine needs TOWLINE_NAMESPACES, the namespaces to watch")
    names = _name("--prefix", prefix), _name("--namespace", namespace or client.home)
    objects = manifests(TASKS.values(), *names, settings().namespaces if confine else ())
    if output == Format.JSON:
        print_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        print_yaml(objects)


def _name(option: str, typed: str) -> str:
    if not re.fullmatch(DNS_LABEL, name := typed.strip().lower()):
        raise Failure(f"{option}: {typed!r} is not a name; use up to 63 letters, digits and dashes")
    return name
