"""The task that finds the Plans which a change to a node, or to another Plan, bears on.

A run of SyncPlan reads every node. Were each Plan to have one for each node that another upgrades, a hundred Plans at
rest would hold up the one that is not.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from towline import Context, Node, Object, Terminal, Watch, controller, dig, find_condition
from towline.tasks.plans import names
from towline.tasks.plans.api import Plan
from towline.tasks.plans.holds import hold_on_jobs
from towline.tasks.plans.nodes import is_ready, opted_out, outstanding, selected
from towline.tasks.plans.settings import plan_settings
from towline.tasks.plans.snapshot import plans_in
from towline.tasks.plans.sync_plan import sync_plan

_NAMESPACE = plan_settings().controller_namespace
_GATHER_SECONDS = 0.05
"""A finished node's label and its Plan's status are written moments apart."""


def _the_namespace(_: object) -> list[str]:
    return [_NAMESPACE]


def _standing(plan: Object) -> Any:
    """What its dependants go by; and what `is_at_rest` checks, as a run may have judged by what has changed since."""
    facts = [dig(plan, "status", part) for part in ("observedGeneration", "latestHash", "progress")]
    return [plan.generation, facts, find_condition(plan, "Complete")]


@controller(
    "WakePlans",
    watches=[
        Watch(Node, to=_the_namespace, when=lambda node: [node.labels, is_ready(node)], delay=_GATHER_SECONDS),
        Watch(Plan, namespace=_NAMESPACE, to=_the_namespace, when=_standing, delay=_GATHER_SECONDS),
    ],
    keys=_the_namespace,
)
def wake_plans(_: str, ctx: Context) -> str:
    """Run SyncPlan for each Plan that is under way, or whose status no longer matches its nodes and prerequisites."""
    plans = plans_in(ctx, _NAMESPACE)
    nodes = ctx.list(Node) if plans else []
    woken = ctx.enqueue_all(sync_plan, (plan.key for plan in plans.values() if not is_at_rest(plan, plans, nodes)))
    return f"woke {woken} of {len(plans)} Plans"


def is_at_rest(stored: Object, plans: Mapping[str, Object], nodes: Sequence[Object]) -> bool:
    """Whether it holds no node, and its status already says all that there is to say of these nodes and Plans."""
    complete = find_condition(stored, "Complete") or {}
    if names.FINALIZER in stored.finalizers or complete.get("reason") not in ("Complete", "Suspended", "Waiting"):
        return False
    try:
        plan = Plan.parse(stored)
        chosen = selected(plan, nodes)
    except (Terminal, ValueError):
        return False
    status, counts = plan.status, plan.status.progress
    waiting = len(outstanding(plan, status.latest_hash or "", chosen))
    recounted = (len(chosen), waiting, opted_out(plan, chosen))
    if not counts or (counts.total, counts.waiting, counts.disabled) != recounted:
        return False
    if waiting and plan.spec.depends_on:
        hold = hold_on_jobs(plan, status.latest_version or "", plans, nodes)
        return hold is not None and hold.message == complete.get("message")
    return True
