"""Puts a rollout's step into a Plan's status, conditions and Events. Pure."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from towline import Json, Object, find_condition, some
from towline.tasks.plans.channel import followed_channel
from towline.tasks.plans.holds import rollout_hash
from towline.tasks.plans.rollout import Step, retries_itself
from towline.tasks.plans.snapshot import Snapshot
from towline.tasks.plans.target import Finding


class Notice(NamedTuple):
    reason: str
    message: str
    warning: bool = False


def status_of(seen: Snapshot, step: Step) -> Json:
    """Without its conditions."""
    plan, target = seen.plan, seen.target
    status = plan.status.but(
        conditions=[], observed_generation=plan.generation, channel=followed_channel(plan) and plan.status.channel
    )
    if target.hash:
        slots = [slot for _, slot in sorted(step.slots.items())]
        status = status.but(
            latest_version=target.version,
            latest_hash=target.hash,
            applying=[slot.hostname for slot in slots],
            rollout_hash=target.hash if step.granted else rollout_hash(plan) if slots else None,
            nodes=slots,
            progress=step.progress,
        )
    return status.dump()


def conditions_of(seen: Snapshot, step: Step) -> dict[str, Finding]:
    return {
        "Validated": seen.target.validated,
        "LatestResolved": seen.target.resolved,
        "Complete": _complete(seen, step),
    }


def _complete(seen: Snapshot, step: Step) -> Finding:
    plan, target, slots = seen.plan, seen.target, [slot for _, slot in sorted(step.slots.items())]
    if failed := [slot for slot in slots if slot.phase == "Failed"]:
        by_itself = all(retries_itself(slot, plan.spec.deadline_retries) for slot in failed)
        advice = "it will be tried again" if by_itself else f"mend the cause, then run `towline plan retry {plan.name}`"
        return Finding(False, "JobFailed", f"{some([str(slot.message) for slot in failed], '; ')}; {advice}")
    if not target.usable:
        cause = target.validated.message or target.resolved.message
        return Finding(False, "SelectNodesFailed" if cause.startswith("spec.nodeSelector") else "NotReady", cause)
    if not (slots or step.waiting or step.stopping):
        return Finding(True, "Complete", "" if step.progress and step.progress.total else "it selects no node")
    if step.hold and (step.hold.reason != "Waiting" or not any(slot.job for slot in slots)):
        return step.hold
    if slots:
        doing = f"upgrading {some([slot.name for slot in slots])} to {target.version}"
        details = [f"{slot.name}: {slot.message}" for slot in slots if slot.message]
        return Finding(False, "SyncJob", "; ".join([doing, *details[:3]]))
    return Finding(False, "Waiting", f"waiting for the Job on {some(sorted(step.stopping))} to stop")


def changed(plan: Object, type: str, finding: Finding) -> bool:
    old = find_condition(plan, type) or {}
    return (old.get("reason"), old.get("message", "")) != (finding.reason, finding.message)


def notices(seen: Snapshot, step: Step, conditions: Mapping[str, Finding]) -> Iterator[Notice]:
    """The Events for what this step changes in the status."""
    plan, target, complete = seen.plan, seen.target, conditions["Complete"]
    news = {type for type, finding in conditions.items() if changed(plan.raw, type, finding)}
    if "Validated" in news:
        valid = target.validated.status
        yield Notice("Validated", "the Plan is valid") if valid else Notice("ValidateFailed", target.validated[2], True)
    if target.usable and ("LatestResolved" in news or target.hash != plan.status.latest_hash):
        yield Notice("Resolved", f"the version is {target.version}, and the hash {target.hash}")
    elif target.resolved.status is False and "LatestResolved" in news:
        yield Notice("ResolveFailed", target.resolved.message, True)
    before = {slot.name: slot for slot in plan.status.nodes}
    for name, slot in step.slots.items():
        old = before.get(name)
        if old and (old.hash, old.attempt, old.phase) == (slot.hash, slot.attempt, slot.phase):
            continue
        if slot.phase == "Running":
            again = f", attempt {slot.attempt}" if slot.attempt > 1 else ""
            yield Notice("SyncJob", f"upgrading {name} to {target.version}{again}")
        elif slot.phase == "Succeeded":
            yield Notice("JobCompleteWaiting", f"the Job succeeded on {name}; {slot.message}")
        else:
            yield Notice("JobFailed", str(slot.message), True)
    if complete.status and ("Complete" in news or target.hash != plan.status.latest_hash):
        yield Notice("Complete", complete.message or f"every selected node is at {target.version}")
    elif "Complete" in news and complete.reason in ("Waiting", "Suspended", "SelectNodesFailed", "ValidationFailed"):
        yield Notice(complete.reason, complete.message, complete.reason.endswith("Failed"))
