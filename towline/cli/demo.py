"""`towline demo`: the lab, the Procfile's processes and a tour."""

from typing import Annotated

import typer


def demo(
    leave: Annotated[bool, typer.Option("--exit", help="Leave after the tour, non-zero if a step failed.")] = False,
) -> None:
    """Start everything on this machine and give a tour. It never touches your own clusters."""
    from towline.demo.show import run
    from towline.lab import LabError

    try:
        raise typer.Exit(run(stay=not leave))
    except LabError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from error
