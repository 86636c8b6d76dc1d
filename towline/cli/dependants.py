"""`towline dependants`."""

from towline.cli.options import Format, Output, print_json, table
from towline.workers.dependants import snapshot
from towline.workers.runtime import runtime


def dependants(output: Output = Format.TEXT) -> None:
    """List each object that a task has asked to be woken by, with those tasks and keys."""
    links = snapshot(runtime().broker)
    if output is Format.JSON:
        print_json(links)
    else:
        print(*table(("OBJECT", "WAKES"), ((target, each) for target in links for each in links[target])), sep="\n")
