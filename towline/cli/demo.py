"""`towline demo`: the lab, the Procfile's processes and a tour."""

from typing import Annotated

import typer

from towline.demo.show import run


def demo(
    leave: Annotated[bool, typer.Option("--exit", help="Leave after the tour, non-zero if a step failed.")] = False,
) -> None:
    """Start everything on this machine and give a tour. It never touches your own clusters."""
    raise typer.Exit(run(stay=not leave))
