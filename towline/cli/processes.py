"""The Procfile's four processes."""

import os
import socket
from importlib import import_module

import click
import typer

from towline.cli.options import Kubeconfig, KubeContext, hub
from towline.workers.controller import TASKS
from towline.workers.errors import Failure
from towline.workers.garbage import settle
from towline.workers.loading import load
from towline.workers.logs import configure_logs


def _load_tasks() -> None:
    load()
    if not TASKS:
        raise Failure("no task is loaded; set TOWLINE_FAMILIES or TOWLINE_INCLUDE")


def _celery(module: str, name: str, arguments: list[str], *, quiet: bool = True) -> None:
    """Runs one of Celery's commands alone, since its whole command line would load every plugin."""
    from celery.bin.base import CLIContext

    command = getattr(import_module(module), name)
    _load_tasks()
    from towline.celery import app

    app.set_current()
    app.set_default()
    parent = click.Context(click.Group(), info_name="towline", obj=CLIContext(app, False, None, quiet))
    command.main(arguments, prog_name=name, parent=parent)


def watcher(kubeconfig: Kubeconfig = None, context: KubeContext = None) -> None:
    """Watch the clusters and put changed keys in line. Of several watchers, one leads and the rest stand by."""
    from towline.workers.runtime import runtime
    from towline.workers.watcher import Watcher

    hub(kubeconfig, context)
    _load_tasks()
    settle()
    configure_logs()
    runtime().api.access()
    Watcher(runtime()).run()


def worker(ctx: typer.Context, kubeconfig: Kubeconfig = None, context: KubeContext = None) -> None:
    """Run tasks. Add workers to scale. Options of `celery worker` pass through, such as --concurrency."""
    hub(kubeconfig, context).api.access()
    name = f"worker-{os.getpid()}@{socket.gethostname()}"
    _celery("celery.bin.worker", "worker", ["--without-gossip", "--without-mingle", "--hostname", name, *ctx.args])


def beat(ctx: typer.Context, kubeconfig: Kubeconfig = None, context: KubeContext = None) -> None:
    """Put keys in line periodically. A second beat is harmless. Options of `celery beat` pass through."""
    hub(kubeconfig, context).api.access()
    _celery("celery.bin.beat", "beat", ctx.args)


def flower(ctx: typer.Context) -> None:
    """Serve Flower, on 127.0.0.1:5555 or the next free port. Options of `celery flower` pass through.

    Its API, and any other address, need a login: set FLOWER_BASIC_AUTH=user:password.
    """
    hub()
    _celery("flower.command", "flower", ctx.args, quiet=False)
