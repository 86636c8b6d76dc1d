"""What a chapter of the tour can do: narrate, run the commands that a user would, and check the results.

    def chapter(tour: Tour) -> None:
        '''Widgets'''
        tour.step("Create a Widget")
        tour.apply(WIDGET)
        tour.wait("it is Ready", lambda: "True" in tour.cluster.kubectl("get", "widget", "blue"))
        tour.kubectl("get", "widgets")

Any exception fails the chapter, and the tour goes on with the next.
"""

import shlex
import textwrap
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console
from rich.padding import Padding
from rich.syntax import Syntax
from rich.text import Text

from towline.lab import Cluster, Lab
from towline.testing import Event, Stack, events_of, wait_until

T = TypeVar("T")


class Tour:
    def __init__(self, lab: Lab, stack: Stack, console: Console) -> None:
        self.lab, self.stack, self._console = lab, stack, console
        self.cluster = lab.hub

    def step(self, title: str) -> None:
        self._console.print()
        self._console.print(Text(title, "bold"))

    def say(self, text: str, style: str = "") -> None:
        self._console.print(Padding.indent(Text(text, style), 2))

    def apply(self, manifests: str, cluster: Cluster | None = None) -> None:
        """Show YAML and apply it, by default to the hub."""
        manifests = textwrap.dedent(manifests).strip()
        self._console.print(Padding.indent(Syntax(manifests, "yaml", theme="ansi_dark"), 2))
        self.kubectl("apply", "-f", "-", cluster=cluster, stdin=manifests)

    def kubectl(self, *args: str | Path, cluster: Cluster | None = None, stdin: str | None = None) -> str:
        """Show a kubectl command and its output. `tour.cluster.kubectl` runs one unseen."""
        cluster = cluster or self.cluster
        elsewhere = () if cluster == self.cluster else ("--kubeconfig", cluster.kubeconfig)
        return self._run(("kubectl", *elsewhere, *args), lambda: cluster.kubectl(*args, stdin=stdin))

    def towline(self, *args: str | Path) -> str:
        """Show a towline command and its output."""
        env = {"KUBECONFIG": str(self.cluster.kubeconfig), "COLUMNS": str(self._console.width - 2)}
        return self._run(("towline", *args), lambda: self.stack.towline(*args, env=env).stdout)

    def wait(self, what: str, condition: Callable[[], T | None], timeout: float = 120, **options: Any) -> T:
        """`wait_until`, with a spinner, then a tick and the time it took. `what` reads as "the cluster is Ready"."""
        start = time.monotonic()
        with self._console.status(Text(f"waiting until {what}"), refresh_per_second=4):
            result = wait_until(condition, f"this: {what}", timeout, **options)
        self.say(f"✓ {what} ({time.monotonic() - start:.1f} s)", "green")
        return result

    def check(self, what: str, truth: object) -> None:
        if not truth:
            raise AssertionError(f"It is not true that {what}")
        self.say(f"✓ {what}", "green")

    def events(self, subject: Mapping[str, Any], *reasons: str) -> list[Event]:
        """Show a hub object's Events, once those with `reasons` have arrived."""

        def arrived() -> list[Event]:
            events = events_of(self.cluster, subject)
            missing = set(reasons) - {event.reason for event in events}
            return [] if missing else events

        events = wait_until(arrived, f"the Events {', '.join(reasons)}", show=lambda: events_of(self.cluster, subject))
        width = max(len(event.reason) for event in events)
        self._output("\n".join(f"{event.type:7}  {event.reason:{width}}  {event.message}" for event in events))
        return events

    def _run(self, argv: tuple[str | Path, ...], run: Callable[[], str]) -> str:
        self.say(f"$ {shlex.join(map(str, argv))}", "cyan")
        output = run()
        self._output(output)
        return output

    def _output(self, text: str) -> None:
        if text.strip():
            self._console.print(Text(textwrap.indent(text.rstrip(), "  ")), soft_wrap=True)
