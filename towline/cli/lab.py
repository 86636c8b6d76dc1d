"""`towline lab`: only the lab, in the foreground."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from towline.lab.supervisor import run


def lab(
    directory: Annotated[Path, typer.Option("--dir", help="Where to keep the kubeconfigs, data and logs.")],
    members: Annotated[int, typer.Option(help="Member clusters, each with one node.")] = 2,
    nodes: Annotated[int, typer.Option(help="Process nodes on the hub.")] = 3,
) -> None:
    """Run real Kubernetes clusters and a broker on this machine, until Ctrl-C."""
    directory = directory.expanduser()

    def announce() -> None:
        typer.echo(
            f"The lab is up. Ctrl-C stops it. To use it, run:\n  . {shlex.quote(str(directory.resolve() / 'env'))}"
        )

    run(directory, members, nodes, announce)
