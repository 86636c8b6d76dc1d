"""`towline status`."""

import sys
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from towline.cli.options import Format, Output, print_json, table
from towline.workers import inspection
from towline.workers.broker import Broker
from towline.workers.clock import format_duration
from towline.workers.objects import Json

_SHOWN = 50


def status(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Show it again whenever it changes.")] = False,
    output: Output = Format.TEXT,
) -> None:
    """Show the workers, the watcher, the backlog, and each failing key with its error and next retry."""
    broker, shown = Broker(), None
    while True:
        state = {
            "workers": inspection.workers(broker),
            "watcher": inspection.watcher(broker),
            "backlog": inspection.backlog(broker),
            "running": broker.redis.hlen("tl:leases"),
            "failing": inspection.failing(broker),
        }
        if state != shown:
            if output is Format.JSON:
                print_json(state)
            else:
                print("\033[2J\033[H" * (watch and sys.stdout.isatty()) + "\n".join(_lines(state)))
            sys.stdout.flush()
        if not watch:
            return
        shown = state
        time.sleep(1)


def next_retry(failure: Json) -> str:
    seconds = failure["retryInSeconds"]
    return "on a change" if seconds is None else f"in {format_duration(round(seconds))}"


def _lines(state: Json) -> Iterator[str]:
    leader, watches = state["watcher"]["leader"], state["watcher"]["watches"]
    if leader:
        yield f"Watcher:  {leader}, {len(watches)} watches, {sum(each['objects'] for each in watches)} objects"
    else:
        yield "Watcher:  none is leading; start `towline watcher`"
    for each in watches:
        if each["state"] != "ready":
            yield f"          {each['watch']}: {each['error'] or each['state']}"
    yield f"Workers:  {len(state['workers']) or 'none; start `towline worker`'}"
    for worker in state["workers"]:
        dropped = f", {worker['eventsDropped']} Events dropped" * bool(worker["eventsDropped"])
        running = sum(map(len, worker["runs"].values()))
        yield f"          {worker['name']} ({', '.join(worker['families'])}): {running} running{dropped}"
    yield f"Backlog:  {', '.join(f'{task} {count}' for task, count in state['backlog'].items()) or 'empty'}"
    yield f"Failing:  {len(state['failing']) or 'nothing'}"
    if state["failing"]:
        rows = ((f["task"], f["key"], f["attempts"], next_retry(f), f["error"]) for f in state["failing"][:_SHOWN])
        yield ""
        yield from table(("TASK", "KEY", "TRIES", "NEXT RETRY", "ERROR"), rows)
    if len(state["failing"]) > _SHOWN:
        yield f"... and {len(state['failing']) - _SHOWN} more; `-o json` lists all"
