"""The task that carries a Plan's rollout one step on, and lets go of its nodes when the Plan is deleted."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from towline import (
    ALL_NAMESPACES,
    Conflict,
    Context,
    Failure,
    Job,
    Node,
    Object,
    Outcome,
    Pod,
    PodDisruptionBudget,
    Secret,
    Terminal,
    Wait,
    Watch,
    controller,
    dig,
    find_condition,
    join_key,
    merge_patch,
    parse_duration,
    some,
)
from towline.tasks.plans import cordons, names, report
from towline.tasks.plans.api import Plan
from towline.tasks.plans.job import deadline, drain_timeout
from towline.tasks.plans.nodes import completion_labels, is_ready
from towline.tasks.plans.outcomes import ending, is_paused
from towline.tasks.plans.rollout import Step, decide
from towline.tasks.plans.settings import plan_settings
from towline.tasks.plans.snapshot import Snapshot, jobs_of, plans_in, take
from towline.tasks.plans.stalls import stage
from towline.tasks.plans.target import Finding

_NAMESPACE = plan_settings().controller_namespace
_OURS = {names.CONTROLLER: plan_settings().controller_name}


def _inputs(plan: Object) -> Any:
    answer = [dig(plan, "status", "channel", part) for part in ("url", "version", "error")]
    return [plan.generation, plan.deleting, plan.labels, plan.annotations, answer]


def _its_plan(obj: Object) -> list[str]:
    ours = obj.labels.items() >= _OURS.items() and obj.labels.get(names.PLAN)
    return [join_key(obj.namespace, obj.labels[names.PLAN])] if ours else []


@controller(
    "SyncPlan",
    Plan.KIND,
    namespace=_NAMESPACE,
    when=_inputs,
    watches=[
        Watch(Job, namespace=_NAMESPACE, to=_its_plan, when=lambda job: [ending(job), is_paused(job), job.deleting]),
        Watch(Pod, namespace=_NAMESPACE, labels=_OURS, to=lambda pod: _its_plan(pod) if stage(pod) else [], when=stage),
    ],
    reads=[Node, Watch(Secret, namespace=_NAMESPACE)],
    uses={
        Job: "create patch delete",
        Node: "patch",
        Watch(Pod, namespace=ALL_NAMESPACES): "list",
        Watch(PodDisruptionBudget, namespace=ALL_NAMESPACES): "list",
    },
    live=True,
    while_deleting=True,
    succeeded=None,
    failed=None,
)
def sync_plan(stored: Object, ctx: Context) -> Outcome:
    """Upgrade a Plan's nodes in turn: resolve its hash, start Jobs in the free slots, and label the finished nodes."""
    if stored.deleting:
        return _retire(stored, ctx)
    try:
        plan = Plan.parse(stored)
    except Terminal as error:
        _report_fault(ctx, "Validated", "ValidateFailed", error)
        ctx.set_condition("Complete", False, "NotReady", str(error))
        raise
    try:
        seen = take(ctx, plan, partial(ctx.depend_on, Secret))
        step = decide(seen)
        complete = _carry_out(ctx, seen, step)
    except Failure as error:
        if not isinstance(error, Conflict):
            _report_fault(ctx, "Complete", "SyncFailed", error)
        raise
    if step.timers:
        ctx.enqueue(sync_plan, after=min(step.timers))
    if complete.reason.endswith("Failed") or False in (seen.target.validated.status, seen.target.resolved.status):
        raise Terminal(complete.message)
    return Outcome(complete.message or f"every node is at {seen.target.version}", done=bool(complete.status))


def _report_fault(ctx: Context, condition: str, event: str, error: Failure) -> None:
    fault = Finding(False, "Error", ctx.scrub(str(error)))
    if report.changed(ctx.object, condition, fault):
        ctx.event(event, fault.message, warning=True)
    ctx.set_condition(condition, *fault)


def _carry_out(ctx: Context, seen: Snapshot, step: Step) -> Finding:
    plan, nodes = seen.plan, {node.name: node for node in seen.nodes}
    living = {*seen.plans, plan.name}
    for name in step.start:
        nodes[name] = _confirmed(ctx, nodes[name])
    if step.slots or step.adopt:
        ctx.add_finalizer(ctx.object, names.FINALIZER)
    for name, job in step.adopt.items():
        nodes[name] = ctx.patch(nodes[name], cordons.claim(nodes[name], plan.name, living, job))
    for job in step.delete:
        _delete(ctx, job)
    if seen.target.hash:
        _let_go(ctx, seen, step, nodes)

    complete = _record(ctx, seen, step)
    for name, job in step.start.items():
        ctx.patch(nodes[name], cordons.claim(nodes[name], plan.name, living, job))
        _start(ctx, seen, job)
    if names.RETRY in plan.annotations:
        ctx.patch(ctx.object, {"metadata": {"annotations": {names.RETRY: None}}})
    # An idle Plan has nothing to undo, and so can be deleted even when Towline is not running.
    if seen.target.hash and not (step.slots or step.stopping):
        ctx.remove_finalizer(ctx.object, names.FINALIZER)
    return complete


def _confirmed(ctx: Context, node: Object) -> Object:
    """The cache may not yet know that the node is done, has opted out or has been cordoned."""
    live = ctx.get(Node, node.name, live=True)
    if live is None or (live.uid, live.labels) != (node.uid, node.labels):
        raise Conflict(f"the node {node.name} changed during the run", 409)
    return live


def _delete(ctx: Context, job: Object) -> None:
    # In the foreground, a Job stays in sight, and counted, until its pod has stopped.
    ctx.delete(job, guard=False, propagation="Background" if ending(job) else "Foreground")


def _let_go(ctx: Context, seen: Snapshot, step: Step, nodes: dict[str, Object]) -> None:
    """Lifts the cordons that are no longer needed, and labels the nodes that are done."""
    plan, target, finished = seen.plan, seen.target, {slot.name for slot in step.finish}
    for name, node in nodes.items():
        held = names.CORDONED_BY in node.annotations and not step.needs_cordon(name)
        patch = cordons.release(node, plan.name, seen.plans) if held else {}
        if name in finished:
            labels = merge_patch(node.labels, node.labels | completion_labels(plan, target.version, target.hash))
            patch["metadata"] = patch.get("metadata", {}) | {"labels": labels}
        if patch:
            node = nodes[name] = ctx.patch(node, patch)
        if name in finished:
            kept = "; it stays cordoned, as that cordon is not this Plan's" if cordons.is_cordoned(node) else ""
            ctx.event("JobComplete", f"{name} is at {target.version}{kept}")


def _record(ctx: Context, seen: Snapshot, step: Step) -> Finding:
    """Stores the slots. Returns the `Complete` condition."""
    found = report.conditions_of(seen, step)
    conditions: Mapping[str, Finding] = {t: f._replace(message=ctx.scrub(f.message)) for t, f in found.items()}
    # While a Job is being refused, the refusal stays on show rather than alternating with "upgrading".
    retrying = step.start and dig(find_condition(ctx.object, "Complete"), "reason") == "Error"
    for type, finding in conditions.items():
        if not (retrying and type == "Complete"):
            ctx.set_condition(type, *finding)
    saved = ctx.save_status(report.status_of(seen, step))
    if not dig(saved, "status", "observedGeneration"):
        raise Failure("the Plan CRD is not Towline's, and drops its records; run `towline install plans --take-over`")
    ctx.set_condition("Complete", *conditions["Complete"])
    for notice in report.notices(seen, step, conditions):
        ctx.event(notice.reason, notice.message, warning=notice.warning)
    return conditions["Complete"]


def _start(ctx: Context, seen: Snapshot, job: Object) -> None:
    if is_paused(job):
        ctx.patch(job, {"spec": {"parallelism": 1}}, guard=False)
        return
    # One at a time and never pruned: a Job that exists keeps its template, whatever the Plan has become.
    ctx.apply_children([job], prune=())
    drain, limit = seen.plan.spec.drain, deadline(seen.plan.spec, seen.settings)
    if drain and limit and parse_duration(drain_timeout(drain) or "0") > limit:
        ctx.log.warning(f"spec.drain.timeout is longer than the Job's deadline of {limit} s")


def _retire(plan: Object, ctx: Context) -> Outcome:
    """Stops the Jobs before it lifts the cordons, or a pod that is just starting would cordon its node again."""
    if names.FINALIZER not in plan.finalizers:
        return Outcome("being deleted")
    unfinished = [job for job in jobs_of(ctx, plan) if not ending(job)]
    for job in unfinished:
        _delete(ctx, job)
    nodes, living = ctx.list(Node, live=True), plans_in(ctx, plan.namespace)
    busy = {job.labels.get(names.NODE) for job in unfinished}
    if stopping := [node.name for node in nodes if names.shortened(node.name) in busy and is_ready(node)]:
        raise Wait(f"waiting for the Job on {some(stopping)} to stop", after=5)
    for node in nodes:
        ctx.patch(node, cordons.release(node, plan.name, living))
    ctx.remove_finalizer(ctx.object, names.FINALIZER)
    return Outcome("stopped its Jobs and lifted its cordons")
