"""Reads the state of an upgrade Job, whether Towline or system-upgrade-controller made it. Pure."""

from towline import Json, Object, condition_is_true, dig, find_condition


def ending(job: Object) -> Json | None:
    """Its `Complete` or `Failed` condition, once it has one."""
    return next((find_condition(job, type) for type in ("Complete", "Failed") if condition_is_true(job, type)), None)


def ended_at(job: Object) -> str:
    return str(dig(ending(job), "lastTransitionTime", default=job["metadata"]["creationTimestamp"]))


def is_paused(job: Object) -> bool:
    """system-upgrade-controller makes a Job with no pod, and starts it once the node's slot is on record."""
    return bool(dig(job, "spec", "parallelism") == 0)


def cordons(job: Object) -> bool:
    steps = dig(job, "spec", "template", "spec", "initContainers", default=[])
    return any(step["name"] in ("cordon", "drain") for step in steps)
