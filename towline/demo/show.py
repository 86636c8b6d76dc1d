"""The demo from start to end: set the stage, play each chapter, and stay up for the visitor."""

import contextlib
import inspect
import shlex
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path

from rich.console import Console
from rich.text import Text

from towline.demo.tour import Tour
from towline.lab import Lab
from towline.testing import Stack

CHAPTERS = [
    "redis",
    "fleet",
    "failover",
    "plans",
    "workspaces",
    "monitoring",
]
"""Modules of this package, in the order in which they play."""


def play(tour: Tour, chapters: Iterable[Callable[[Tour], None]], console: Console) -> list[str]:
    """Play the chapters, and return the headings of those that failed."""
    failed = []
    for chapter in chapters:
        heading = (inspect.getdoc(chapter) or chapter.__name__).splitlines()[0].rstrip(".")
        console.print()
        console.rule(Text(heading, "bold"))
        try:
            chapter(tour)
        except Exception as error:
            tour.say(f"✗ {error if isinstance(error, AssertionError) else repr(error)}", "red")
            failed.append(heading)
    return failed


def run(stay: bool) -> int:
    """Returns the exit code."""
    console = Console(highlight=False, markup=False, emoji=False)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    directory = Path(tempfile.mkdtemp(prefix="towline-demo-"))
    code = 130
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stage:
        console.print("Starting the lab: a hub with three nodes, and two member clusters.")
        lab = stage.enter_context(Lab.start(directory, members=2, nodes=3))
        console.print("Starting Towline: the watcher, two workers, beat and Flower.")
        families = lab.env["TOWLINE_FAMILIES"].split(",")
        # On the lab's own broker, so that its `env` file leads to these processes.
        broker = {"TOWLINE_BROKER_URL": lab.broker_url, "TOWLINE_INSTANCE": "towline"}
        stack = Stack(lab, families=families, env=broker, workers=2, flower=True, audit=False, install=False)
        stage.enter_context(stack)
        user, password = stack.env["FLOWER_BASIC_AUTH"].split(":")
        flower = f"Flower: {stack.flower_url} (user {user}, password {password})"
        console.print(f"Follow along in {flower}", soft_wrap=True)

        chapters = [import_module(f"{__package__}.{name}").chapter for name in CHAPTERS]
        failed = play(Tour(lab, stack, console), chapters, console)
        code = 1 if failed else 0
        console.print()
        if failed:
            console.print(f"The tour failed in: {'; '.join(failed)}. The logs are in {stack.folder}", style="red")
        else:
            console.print("The tour is over, and every check passed.", style="bold green")
        if stay:
            env = shlex.quote(str(directory / "env"))
            console.print(f"\n{flower}\nFor kubectl and towline in another shell: . {env}", soft_wrap=True)
            console.print("Ctrl-C stops everything.")
            signal.pause()
    if code != 1:
        shutil.rmtree(directory, ignore_errors=True)
    return code
