"""Whose cordon a node has. Pure: each function gives a patch for the Node, empty if there is nothing to do.

A Job's own container cordons the node. Before it can, the Plan puts its name on the Node, unless somebody else has
cordoned it. The last Plan to take its name off lifts the cordon. `living` names the Plans that exist, since one that
was deleted by force must not keep a node cordoned.
"""

from collections.abc import Container

from towline import Json, Object, dig, parse_time
from towline.tasks.plans.names import CORDONED_BY, listed
from towline.tasks.plans.outcomes import cordons, ended_at, ending


def holders(node: Object) -> list[str]:
    return listed(node.annotations.get(CORDONED_BY, ""))


def is_cordoned(node: Object) -> bool:
    return bool(dig(node, "spec", "unschedulable"))


def claim(node: Object, plan: str, living: Container[str], job: Object) -> Json:
    """`job` is about to run there, or is being adopted."""
    others = [name for name in holders(node) if name in living]
    if plan in others or not cordons(job) or (is_cordoned(node) and not others and not _cordoned_by(job, node)):
        return {}
    return _held_by([*others, plan])


def release(node: Object, plan: str, living: Container[str]) -> Json:
    if plan not in holders(node):
        return {}
    others = [name for name in holders(node) if name != plan and name in living]
    return _held_by(others) | ({} if others else {"spec": {"unschedulable": None}})


def _held_by(plans: list[str]) -> Json:
    return {"metadata": {"annotations": {CORDONED_BY: ",".join(plans) or None}}}


def _cordoned_by(job: Object, node: Object) -> bool:
    """An adopted Job left no name on the node, but the taint that follows a cordon is dated."""
    if not (created := job["metadata"].get("creationTimestamp")):
        return False
    taints = dig(node, "spec", "taints", default=[])
    since = next((t.get("timeAdded") for t in taints if t["key"] == "node.kubernetes.io/unschedulable"), None)
    if since is None:
        return True
    return parse_time(created) <= parse_time(since) and (
        not ending(job) or parse_time(since) <= parse_time(ended_at(job))
    )
