"""The part of a copy's status that goes back to the hub, and the verdict on its health."""

from collections.abc import Callable

from towline import Json, Object, condition_is_true, dig
from towline.tasks.fleet import marks
from towline.tasks.fleet.pods import group_kind

COUNTERS = {
    "apps/Deployment": ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "unavailableReplicas"),
    "apps/StatefulSet": ("replicas", "currentReplicas", "updatedReplicas", "readyReplicas", "availableReplicas"),
    "apps/ReplicaSet": ("replicas", "readyReplicas", "availableReplicas"),
    "apps/DaemonSet": (
        *("currentNumberScheduled", "desiredNumberScheduled", "updatedNumberScheduled"),
        *("numberReady", "numberAvailable", "numberUnavailable", "numberMisscheduled"),
    ),
    "batch/Job": ("active", "succeeded", "failed"),
    "policy/PodDisruptionBudget": ("currentHealthy", "desiredHealthy", "expectedPods", "disruptionsAllowed"),
    "autoscaling/HorizontalPodAutoscaler": ("currentReplicas", "desiredReplicas"),
}
"""The fields that are reflected, and summed onto the template."""

_ALSO = {
    "batch/Job": ("conditions", "startTime", "completionTime"),
    "policy/PodDisruptionBudget": ("disruptedPods",),
}


def tracks_generation(kind: str) -> bool:
    return kind.startswith("apps/") and kind in COUNTERS


def reflect(copy: Object) -> Json | None:
    """Raises `ValueError` for a status or a generation annotation that is malformed."""
    kind, status = group_kind(copy), copy.get("status")
    if status is not None and not isinstance(status, dict):
        raise ValueError("its status is not an object")
    if kind == "/Service":
        return {"loadBalancer": dig(status, "loadBalancer", default={})} if _is_balanced(copy) else None
    if kind not in COUNTERS:
        return status or None
    reflected = {key: status[key] for key in (*COUNTERS[kind], *_ALSO.get(kind, ())) if status and status.get(key)}
    if tracks_generation(kind):
        reflected |= {"generation": copy.generation, "observedGeneration": dig(status, "observedGeneration", default=0)}
        if (source := copy.annotations.get(marks.TEMPLATE_GENERATION)) is not None:
            if not source.isdecimal() or len(source) > 18:
                raise ValueError(f"its annotation {marks.TEMPLATE_GENERATION} is not a number")
            reflected["resourceTemplateGeneration"] = int(source)
    return reflected or None


def _count(copy: Object, field: str) -> int:
    return int(dig(copy, "status", field, default=0))


def _rolled_out(copy: Object, wanted: int, updated: str, available: str) -> bool:
    is_current = _count(copy, "observedGeneration") == copy.generation
    return is_current and wanted <= _count(copy, updated) <= _count(copy, available)


def _replicated(updated: str) -> Callable[[Object], bool]:
    return lambda copy: _rolled_out(copy, dig(copy, "spec", "replicas", default=1), updated, "availableReplicas")


def _is_balanced(service: Object) -> bool:
    return bool(dig(service, "spec", "type") == "LoadBalancer")


def _has_address(copy: Object) -> bool:
    return any(e.get("ip") or e.get("hostname") for e in dig(copy, "status", "loadBalancer", "ingress", default=()))


def _pod_is_well(pod: Object) -> bool:
    phase = dig(pod, "status", "phase")
    return bool(phase == "Succeeded" or (phase == "Running" and condition_is_true(pod, "Ready")))


_RULES: dict[str, Callable[[Object], bool]] = {
    "apps/Deployment": _replicated("updatedReplicas"),
    "apps/StatefulSet": _replicated("updatedReplicas"),
    "apps/ReplicaSet": _replicated("availableReplicas"),
    "apps/DaemonSet": lambda copy: _rolled_out(
        copy, _count(copy, "desiredNumberScheduled"), "updatedNumberScheduled", "numberAvailable"
    ),
    "/Service": lambda copy: not _is_balanced(copy) or _has_address(copy),
    "networking.k8s.io/Ingress": _has_address,
    "/Pod": _pod_is_well,
    "/PersistentVolumeClaim": lambda copy: dig(copy, "status", "phase") == "Bound",
    "policy/PodDisruptionBudget": lambda copy: _count(copy, "currentHealthy") >= _count(copy, "desiredHealthy"),
}


def has_health_rule(api_version: str, kind: str) -> bool:
    return group_kind({"apiVersion": api_version, "kind": kind}) in _RULES


def health(copy: Object) -> str:
    """Healthy or Unhealthy. Raises `ValueError` when the kind's rule cannot be evaluated on this copy."""
    kind = group_kind(copy)
    if tracks_generation(kind):
        reflect(copy)  # Health that cannot be tied to a generation of the template says nothing about it.
    try:
        return "Healthy" if kind not in _RULES or _RULES[kind](copy) else "Unhealthy"
    except (TypeError, AttributeError):
        raise ValueError("its status does not have the shape of its kind") from None
