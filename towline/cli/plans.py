"""`towline plan preview` and `towline plan retry`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from towline import Client, Failure, Json, NotServed, Object, dig, join_key, read_manifests, split_key
from towline.cli.options import (
    Format,
    Kubeconfig,
    KubeContext,
    NamespaceOption,
    Output,
    full_key,
    hub,
    print_json,
    print_yaml,
    table,
)
from towline.tasks.plans import names
from towline.tasks.plans.api import Plan, PlanSpec
from towline.tasks.plans.channel import followed_channel, poll
from towline.tasks.plans.explain import not_honoured
from towline.tasks.plans.nodes import in_turn, selected
from towline.tasks.plans.report import conditions_of
from towline.tasks.plans.rollout import Rollout
from towline.tasks.plans.settings import plan_settings
from towline.tasks.plans.snapshot import take
from towline.workers.model import explain_invalid

app = typer.Typer(name="plan", help="Work with node upgrade Plans.", no_args_is_help=True, add_completion=False)


@app.command()
def retry(
    name: Annotated[str, typer.Argument(help="The Plan.")],
    nodes: Annotated[list[str] | None, typer.Option("--node", help="Only this node. May be repeated.")] = None,
    namespace: NamespaceOption = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Run a Plan's Job again on the nodes where it failed."""
    client = hub(kubeconfig, context)
    plan = _stored(client, name, namespace)
    if cause := not_honoured(plan.namespace):
        raise Failure(cause)
    failed = [slot["name"] for slot in dig(plan, "status", "nodes", default=[]) if slot.get("phase") == "Failed"]
    wanted = names.listed(",".join(nodes or ())) or failed
    if not failed:
        raise Failure(f"no node of the Plan {plan.name} has failed; `towline explain plan {plan.key}` shows its state")
    if others := [node for node in wanted if node not in failed]:
        raise Failure(f"the Plan {plan.name} has not failed on {others[0]}, but on {', '.join(failed)}")
    asked = dict.fromkeys([*names.listed(plan.annotations.get(names.RETRY, "")), *wanted])
    client.patch(plan, {"metadata": {"annotations": {names.RETRY: ",".join(asked)}}}, guard=False)
    later = ", once it is no longer suspended" if dig(plan, "spec", "suspend") else ""
    print(f"the Plan {plan.name} will run again on {', '.join(wanted)}{later}")


@app.command()
def preview(
    name: Annotated[str | None, typer.Argument(help="A Plan in the cluster, or one of those in the files.")] = None,
    files: Annotated[
        list[Path] | None, typer.Option("--filename", "-f", help="Plans as they would be applied.")
    ] = None,
    namespace: NamespaceOption = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Show a Plan's hash, the order of its nodes and its Job. Nothing is written."""
    if not (name or files):
        raise Failure("name a Plan, or give a file with -f")
    client = hub(kubeconfig, context)
    plans = list(_from_files(client, files, name, namespace)) if files else [_stored(client, str(name), namespace)]
    if not plans:
        raise Failure(f"there is no Plan{f' named {name}' if name else ''} in {', '.join(map(str, files or ()))}")
    reports = [_foresee(client, Plan.parse(plan), plans) for plan in plans]
    if output is Format.JSON:
        print_json(reports)
        return
    for number, report in enumerate(reports):
        print(end="\n" if number else "")
        _print(report)


def _stored(client: Client, name: str, namespace: str | None) -> Object:
    key = full_key(
        client, Plan.KIND, name, namespace or (None if "/" in name else plan_settings().controller_namespace)
    )
    if (plan := client.get(Plan.KIND, key)) is None:
        raise Failure(f"the Plan {key} does not exist")
    return plan


def _from_files(client: Client, files: list[Path], name: str | None, namespace: str | None) -> Iterator[Object]:
    """Each Plan as it would be stored: an existing one keeps its UID, its status and any other metadata."""
    for plan in read_manifests(files):
        is_plan = (plan["apiVersion"], plan.kind) == (Plan.KIND.api_version, "Plan")
        if not is_plan or (name and plan.name != split_key(name.strip())[1]):
            continue
        try:
            PlanSpec.model_validate(plan.get("spec"), extra="forbid", strict=True, by_name=False)
        except ValidationError as error:
            raise Failure(f"the spec of the Plan {plan.name}: {explain_invalid(error)}") from None
        home = plan.namespace or namespace or plan_settings().controller_namespace
        try:
            old = client.get(Plan.KIND, join_key(home, plan.name))
        except NotServed:
            old = None
        metadata = {**dig(old, "metadata", default={}), "name": plan.name, "namespace": home, "resourceVersion": ""}
        for part in ("labels", "annotations"):
            given = plan["metadata"].get(part) or {}
            if not isinstance(given, dict) or not all(isinstance(value, str) for value in given.values()):
                raise Failure(f"the {part} of the Plan {plan.name} must all be text; put their values in quotes")
            metadata[part] = metadata.get(part, {}) | given
        yield Object(plan, metadata=metadata, status=dig(old, "status", default={}))


def _foresee(client: Client, plan: Plan, together: list[Object]) -> Json:
    if url := followed_channel(plan):
        answer = poll(client, url, plan.status.latest_version)
        plan = Plan.parse(plan.raw | {"status": plan.status.but(channel=answer).dump()})
    seen = take(client, plan)
    seen = replace(seen, plans={**seen.plans, **{other.name: other for other in together}})
    target = seen.target
    if not target.usable:
        raise Failure(f"the Plan {plan.name} would start no Job: {target.validated.message or target.resolved.message}")
    rollout = Rollout(seen)
    step = rollout.decide()
    held = {slot.name for slot in plan.status.nodes}
    states = {
        name: "next" if name in step.start and name not in held else slot.phase.lower()
        for name, slot in sorted(step.slots.items(), key=lambda item: item[0] not in held)
    }
    states |= {node.name: "waiting" for node in in_turn(plan, target.hash, step.waiting)}
    chosen = selected(plan, seen.nodes)
    first = next(iter(states), chosen[0].name if chosen else None)
    for node in chosen:
        states.setdefault(node.name, "disabled" if node.labels.get(rollout.label) == names.DISABLED else "done")
    notes = [not_honoured(plan.namespace), conditions_of(seen, step)["Complete"].message if step.hold else None]
    if not plan.uid:
        notes.append("the order depends on the Plan's UID, so it is final only once the Plan exists")
    return {
        "plan": plan.key,
        "version": target.version,
        "hash": target.hash,
        "storedHash": plan.status.latest_hash,
        "nodes": [{"name": name, "state": state} for name, state in states.items()],
        "notes": list(filter(None, notes)),
        "job": rollout.job_for(rollout.nodes[first]) if first else None,
    }


def _print(report: Json) -> None:
    stored = report["storedHash"]
    change = "" if not stored else " (unchanged)" if stored == report["hash"] else f" (was {stored})"
    print(f"Plan:     {report['plan']}\nVersion:  {report['version']}\nHash:     {report['hash']}{change}")
    for note in report["notes"]:
        print(f"Note:     {note}")
    if not report["job"]:
        print("\nIt selects no node.")
        return
    print("", *table(("NODE", "STATE"), [(node["name"], node["state"]) for node in report["nodes"]]), "\n---", sep="\n")
    print_yaml([report["job"]])
