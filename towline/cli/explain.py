"""`towline explain`."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Annotated

import typer

from towline.cli.options import (
    Format,
    Kubeconfig,
    KubeContext,
    NamespaceOption,
    Output,
    full_key,
    hub,
    print_json,
    table,
)
from towline.cli.status import next_retry
from towline.cli.tasks import load_configured_or_all
from towline.workers import inspection
from towline.workers.client import Client
from towline.workers.clock import format_duration
from towline.workers.controller import TASKS
from towline.workers.errors import ApiError, Failure
from towline.workers.explanations import EXPLAINERS
from towline.workers.kinds import KNOWN
from towline.workers.model import Resource
from towline.workers.objects import Json, Kind, api_path, dig
from towline.workers.runtime import runtime


def explain(
    kind_name: Annotated[str, typer.Argument(metavar="KIND", help="A kind, its plural or its short name.")],
    key: Annotated[str, typer.Argument(help="namespace/name, or name.")],
    namespace: NamespaceOption = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Say why an object is as it is: its conditions, what fails, what it waits for, and its recent tasks."""
    client = hub(kubeconfig, context)
    load_configured_or_all()
    kind = _find_kind(client, kind_name)
    key = full_key(client, kind, key, namespace)
    obj = client.get(kind, key)
    if obj is None:
        raise Failure(f"{kind.kind} {key} does not exist")
    broker = runtime().broker
    keyed = [(task, each) for task in TASKS.values() for each in task.keys_of(kind, obj)]
    runs = [run for lease in {(task.scope, each) for task, each in keyed} for run in inspection.history(broker, *lease)]
    report = {
        "kind": kind.kind,
        "key": key,
        "deletionWaitsFor": obj.finalizers if obj.deleting else [],
        "conditions": dig(obj, "status", "conditions", default=[]),
        "tasks": [inspection.key_state(broker, task, each) for task, each in keyed],
        "history": sorted(runs, key=lambda run: run["secondsAgo"])[:10],
        "notes": [line for which, explainer in EXPLAINERS if which in (None, kind) for line in explainer(obj, client)],
        "watcher": inspection.watcher(broker)["leader"],
        "workers": len(inspection.workers(broker)),
    }
    if output is Format.JSON:
        print_json(report)
    else:
        print(*_lines(report), sep="\n")


def _find_kind(client: Client, typed: str) -> Kind:
    short = {resource.KIND: definition.short_names for resource, definition in Resource.DEFINED.items()}
    names = {n: k for k in KNOWN.values() for n in (k.kind.lower(), k.plural, k.resource, *short.get(k, ()))}
    wanted = typed.strip().lower()
    if wanted in names:
        return names[wanted]
    for version in [
        "v1",
        *(group["preferredVersion"]["groupVersion"] for group in client.request("GET", "/apis")["groups"]),
    ]:
        try:
            resources = client.request("GET", api_path(version))["resources"]
        except ApiError:
            continue
        for each in resources:
            kind = Kind(version, each["kind"], each["name"], each["namespaced"])
            if "/" not in kind.plural and wanted in (
                kind.kind.lower(),
                kind.plural,
                kind.resource,
                *each.get("shortNames", ()),
            ):
                return kind
    near = get_close_matches(wanted, names, 1)
    raise Failure(f"there is no kind {typed!r}" + (f"; did you mean {names[near[0]].kind}?" if near else ""))


def _lines(report: Json) -> Iterator[str]:
    yield f"{report['kind']} {report['key']}"
    conditions = [
        [each.get(field, "") for field in ("type", "status", "reason", "message")] for each in report["conditions"]
    ]
    recent = [
        (f"{format_duration(round(run['secondsAgo']))} ago", run["task"], run["state"], run["text"])
        for run in report["history"]
    ]
    sections = {
        "Now": list(_now(report)) or ["nothing is failing or waiting"],
        "Conditions": conditions and table(("TYPE", "STATUS", "REASON", "MESSAGE"), conditions),
        "Details": report["notes"],
        "Depends on": sorted({target for task in report["tasks"] for target in task["dependsOn"]}),
        "Recent tasks": recent and table(("WHEN", "TASK", "STATE", "RESULT"), recent),
    }
    for title, lines in sections.items():
        if lines:
            yield f"\n{title}:"
            yield from (f"  {line}" for line in lines)


def _now(report: Json) -> Iterator[str]:
    if not report["watcher"]:
        yield "no watcher is leading, so changes go unnoticed"
    if not report["workers"]:
        yield "no worker is running"
    for each in report["conditions"]:
        if each.get("type") == "Ready" and each.get("status") != "True":
            yield f"it is not Ready: {each.get('message') or each.get('reason')}"
    if report["deletionWaitsFor"]:
        yield f"its deletion waits for the finalizers {', '.join(report['deletionWaitsFor'])}"
    for task in report["tasks"]:
        if failure := task["failure"]:
            yield f"{task['task']} is failing: {failure['error']}"
            yield f"  tried {failure['attempts']} time(s); next retry {next_retry(failure)}"
        elif task["running"] or task["queued"]:
            yield f"{task['task']} is {'running' if task['running'] else 'in line'}"
        elif task["timerInSeconds"] is not None:
            yield f"{task['task']} runs again in {format_duration(round(task['timerInSeconds']))}"
