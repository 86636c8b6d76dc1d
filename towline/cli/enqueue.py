"""`towline enqueue`."""

import sys
import time
from collections.abc import Iterator
from typing import Annotated

import orjson
import typer

from towline.cli.options import Format, Kubeconfig, KubeContext, NamespaceOption, Output, full_key, hub, print_json
from towline.cli.tasks import load_configured_or_all
from towline.workers import queue
from towline.workers.broker import Broker
from towline.workers.client import Client, watched_namespaces
from towline.workers.controller import Task, find_task
from towline.workers.errors import Failure
from towline.workers.inspection import clock_ms, workers
from towline.workers.objects import Json
from towline.workers.queue import MAX_KEYS, is_key
from towline.workers.runtime import runtime
from towline.workers.selectors import has_labels, labels_text


def enqueue(
    task_name: Annotated[str, typer.Argument(metavar="TASK", help="A name from `towline tasks`.")],
    keys: Annotated[list[str] | None, typer.Argument(help="namespace/name, or name.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every object of the task's kind.")] = False,
    selector: Annotated[str | None, typer.Option("--selector", "-l", help="The objects with these labels.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show progress, print the result, and exit by it.")] = False,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait.")] = 600,
    namespace: NamespaceOption = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Run a task by hand. It takes the object's lease like any other run, so it is always safe."""
    client = hub(kubeconfig, context)
    load_configured_or_all()
    task = find_task(task_name)
    if sum(map(bool, (keys, every, selector))) != 1:
        raise Failure("name the keys, or else pass one of --all and --selector")
    chosen = _named(client, task, keys, namespace) if keys else _selected(client, task, selector, namespace)
    broker = runtime().broker
    if not any(task.family in worker["families"] for worker in workers(broker)):
        print(f"warning: no worker is running the {task.family} family; the task waits for one", file=sys.stderr)
    results: Json = {}
    if wait:
        for key, run in _follow(broker, task, chosen, timeout):
            results[key] = run
            if output is Format.TEXT:
                failed = run["state"] in ("failed", "terminal")
                print(
                    f"{task.name} {key}: {'failed: ' * failed}{run['text']}",
                    file=sys.stderr if failed else None,
                    flush=True,
                )
    else:
        queue.add(broker, task, chosen)
        results = {key: {"state": "enqueued"} for key in chosen}
        if output is Format.TEXT:
            print(f"enqueued {task.name} for {chosen[0] if len(chosen) == 1 else f'{len(chosen)} keys'}")
    if output is Format.JSON:
        print_json(results)
    if any(run["state"] not in ("done", "enqueued") for run in results.values()):
        raise typer.Exit(1)


def _named(client: Client, task: Task, given: list[str], namespace: str | None) -> list[str]:
    if len(given) > MAX_KEYS:
        raise Failure(f"at most {MAX_KEYS} keys can be named; use --selector or --all")
    kind = task.plain_kind
    keys = list(dict.fromkeys(full_key(client, kind, key, namespace) for key in given))
    for key in keys:
        if not is_key(key):
            raise Failure(f"{key[:80]!r} is not a key")
        if kind and not task.on_delete:
            if (obj := client.get(kind, key)) is None:
                raise Failure(f"{kind.kind} {key} does not exist")
            if not has_labels(obj.labels, task.labels):
                raise Failure(f"{task.name} leaves {key} alone, as it is not labelled {labels_text(task.labels)}")
        if not task.selects(key):
            raise Failure(f"{task.name} leaves {key} alone, as its namespace is not watched")
    return keys


def _selected(client: Client, task: Task, selector: str | None, namespace: str | None) -> list[str]:
    if kind := task.plain_kind:
        namespaces = watched_namespaces(kind, namespace or task.namespace)
        query = {"labelSelector": ",".join(filter(None, (selector, labels_text(task.labels))))}
        pages = (page for each in namespaces for page in client.api.pages(kind, each, query))
        keys = [obj.key for page in pages for obj in page.objects if task.selects(obj.key)]
    elif selector or namespace:
        raise Failure(f"the keys of {task.name} are not one kind's objects; name them, or pass only --all")
    else:
        keys = list(task.all_keys(client))
    if not keys:
        raise Failure(f"no object matches, so {task.name} was not enqueued")
    return keys


def _follow(broker: Broker, task: Task, keys: list[str], timeout: float) -> Iterator[tuple[str, Json]]:
    """Each new state of the runs that start from now on, until every key's has ended."""
    pending, shown = set(keys), dict[str, str]()
    prefix = f"tl:runs:{task.item('')}"
    with broker.redis.pubsub() as runs:
        runs.psubscribe(f"{prefix}*")
        runs.get_message(timeout=10)
        asked = clock_ms(broker)
        queue.add(broker, task, keys)
        deadline = time.monotonic() + timeout
        while pending:
            if time.monotonic() > deadline:
                raise Failure(f"{task.name} has not finished {min(pending)} in {timeout:g} s; see `towline status`")
            if not (message := runs.get_message(timeout=0.5)):
                continue
            key, run = message["channel"].decode().removeprefix(prefix), orjson.loads(message["data"])
            if key not in pending or run["started"] < asked or run["state"] == "conflict":
                continue
            if run["state"] != "waiting":
                pending.remove(key)
            if key not in pending or shown.get(key) != run["text"]:
                shown[key] = run["text"]
                yield key, run
