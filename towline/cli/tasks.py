"""`towline tasks`."""

from towline.cli.options import Format, Output, print_json, table
from towline.workers.controller import TASKS
from towline.workers.loading import available_families, load
from towline.workers.settings import settings


def load_configured_or_all() -> None:
    """For commands that only look: with nothing configured, every family is fair to ask about."""
    load(None if settings().families or settings().include else available_families())


def tasks(output: Output = Format.TEXT) -> None:
    """List the tasks, their kinds and what they do."""
    load_configured_or_all()
    rows = [
        {
            "name": task.name,
            "family": task.family,
            "kind": task.plain_kind and task.plain_kind.kind,
            "does": task.summary,
        }
        for task in sorted(TASKS.values(), key=lambda task: (task.family, task.name))
    ]
    if output is Format.JSON:
        print_json(rows)
    else:
        print(
            *table(("TASK", "FAMILY", "KIND", "DOES"), ([cell or "-" for cell in row.values()] for row in rows)),
            sep="\n",
        )
