"""Why a valid Plan may not go on. Pure."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from towline import Object, Terminal, condition_is_true
from towline.tasks.plans.api import Plan
from towline.tasks.plans.channel import followed_channel
from towline.tasks.plans.nodes import outstanding, selected
from towline.tasks.plans.target import Finding
from towline.tasks.plans.validation import prerequisites
from towline.tasks.plans.versions import distribution, is_older
from towline.tasks.plans.window import Hours


def hold_on_jobs(plan: Plan, version: str, plans: Mapping[str, Object], nodes: Sequence[Object]) -> Finding | None:
    """Why no Job may start, not even on a node that has its slot."""
    if plan.spec.suspend:
        return Finding(False, "Suspended", "spec.suspend is set, so no Job is started")
    for name in prerequisites(plan.raw):
        if lack := _lack(plan, version, plans.get(name), nodes):
            return Finding(False, "Waiting", f"waiting for the Plan {name}, which {lack}")
    return None


def rollout_hash(plan: Plan) -> str | None:
    """The hash of the rollout that is under way. system-upgrade-controller's is always its latest."""
    return (plan.status.rollout_hash or plan.status.latest_hash) if plan.status.applying else None


def hold_on_slots(plan: Plan, hash: str, now: datetime) -> Finding | None:
    """Why no further node gets a slot.

    A rollout that has begun runs on after its window closes. A new hash is a new rollout, or else one failed node would
    keep the window open for every later version.
    """
    spec = plan.spec
    if spec.concurrency < 1:
        return Finding(False, "Waiting", f"spec.concurrency is {spec.concurrency}, so no node gets a turn")
    if spec.window and rollout_hash(plan) != hash and not (hours := Hours.of(spec.window)).include(now):
        return Finding(False, "Waiting", f"waiting for the window: {hours}")
    return None


def _lack(plan: Plan, version: str, prerequisite: Object | None, nodes: Sequence[Object]) -> str | None:
    if prerequisite is None:
        return "does not exist"
    try:
        other = Plan.parse(prerequisite)
        # Its condition alone may not yet know of an edit, or of a node that has just joined.
        unfinished = outstanding(other, other.status.latest_hash or "", selected(other, nodes))
    except (Terminal, ValueError):
        return "is not valid"
    if unfinished or other.status.observed_generation != other.generation or not condition_is_true(other, "Complete"):
        return "is not complete"
    # Two Plans are polled or edited one after the other, and agents must not get ahead of servers in between.
    theirs, url = other.status.latest_version or "", followed_channel(plan)
    same_channel = url and url == followed_channel(other)
    same_product = distribution(version) and distribution(version) == distribution(theirs)
    if (same_channel and theirs != version) or (same_product and is_older(theirs, version)):
        return f"is at {theirs} and not yet at {version}"
    return None
