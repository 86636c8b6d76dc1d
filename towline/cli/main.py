"""The command table. A command's module is imported only when it runs, which keeps `towline --help` quick."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

# name: (function or Typer group, in towline.cli; section; one line of help)
COMMANDS = {
    "demo": ("demo:demo", "Try it", "Start the lab and every process, and tour each family."),
    "lab": ("lab:lab", "Try it", "Run real API servers, a broker and process nodes on this machine."),
    "install": ("install:install", "Run", "Apply the CRDs."),
    "rbac": ("rbac:rbac", "Run", "Print the ServiceAccounts and least permissions that the processes need."),
    "watcher": ("processes:watcher", "Run", "Watch the clusters and put changed keys in line."),
    "worker": ("processes:worker", "Run", "Run tasks. Celery's options pass through."),
    "beat": ("processes:beat", "Run", "Put keys in line periodically. Celery's options pass through."),
    "flower": ("processes:flower", "Run", "Serve Flower. Its options pass through."),
    "tasks": ("tasks:tasks", "Operate", "List the tasks, their kinds and what they do."),
    "enqueue": ("enqueue:enqueue", "Operate", "Run a task by hand."),
    "status": ("status:status", "Operate", "Show the workers, the watcher, the backlog and each failing key."),
    "explain": ("explain:explain", "Operate", "Say why an object is as it is."),
    "dependants": ("dependants:dependants", "Operate", "List the objects that tasks have asked to be woken by."),
    "plan": ("plans:app", "Operate", "Preview a Plan's rollout, or retry its failed nodes."),
    "workspace": ("workspaces:workspace", "Operate", "Print a Workspace's kubeconfig, or abandon one."),
    "join": ("fleet:join", "Fleet", "Register a member cluster."),
    "unjoin": ("fleet:unjoin", "Fleet", "Remove a member cluster and its copies."),
    "fleet": ("fleet:fleet", "Fleet", "Preview what manifests would do to the members."),
}
_PASS_THROUGH = {"worker", "beat", "flower"}


class LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, name: str) -> Any:
        """A stand-in that is enough for help and completion."""
        self.commands = {n: TyperCommand(n, help=text, rich_help_panel=part) for n, (_, part, text) in COMMANDS.items()}
        return self.commands.get(name)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, stand_in, rest = super().resolve_command(ctx, args)
        return name, _load(name) if name and stand_in else None, rest


def _load(name: str) -> Any:
    module, attribute = COMMANDS[name][0].split(":")
    try:
        command = getattr(import_module(f"towline.cli.{module}"), attribute)
    except ModuleNotFoundError as error:
        if COMMANDS[name][1] != "Try it":
            raise
        sys.exit(f"error: `towline {name}` needs {error.name}; install Towline with its `lab` extra")
    if isinstance(command, typer.Typer):
        return typer.main.get_group(command)
    holder = typer.Typer(add_completion=False)
    extra = dict.fromkeys(("allow_extra_args", "ignore_unknown_options"), name in _PASS_THROUGH)
    holder.command(name, context_settings=extra)(command)
    return typer.main.get_command(holder)


app = typer.Typer(
    cls=LazyGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def towline() -> None:
    """Kubernetes operators that scale out as Celery workers."""


def main() -> None:
    # Imports make many objects and little garbage. Searching them, above all at exit, is a third of a command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="towline")
    except Exception as error:
        from towline.cli.failures import one_line

        if (cause := one_line(error)) is None:
            raise
        sys.exit(f"error: {cause}")
