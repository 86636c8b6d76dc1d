"""Folds the statuses of all copies into one status for their template."""

from collections.abc import Callable, Mapping

import orjson

from towline import Json, Object, condition_is_true, dig, timestamp
from towline.tasks.fleet.pods import group_kind
from towline.tasks.fleet.works.health import COUNTERS, tracks_generation

Statuses = Mapping[str, Json]
"""Reflected statuses by cluster, in order of name; empty for a copy that has reported none."""


def template_status(template: Object, statuses: Statuses) -> Json:
    """The template's whole status. It equals the present one when there is nothing to write."""
    kind, old = group_kind(template), template.get("status") or {}
    fields: Json = {key: sum(status.get(key, 0) for status in statuses.values()) for key in COUNTERS.get(kind, ())}
    if tracks_generation(kind) and all(_has_caught_up(status, template) for status in statuses.values()):
        fields["observedGeneration"] = template.generation
    if kind == "batch/Job":
        fields = _job(old, fields, statuses)
    elif kind in _FOLDS:
        fields |= _FOLDS[kind](template, statuses)
    # The API server leaves out zeros and empty lists, so those are no change.
    return old | {key: value for key, value in fields.items() if (value or None) != (old.get(key) or None)}


def _has_caught_up(status: Json, template: Object) -> bool:
    return bool(
        status.get("observedGeneration", 0) >= status.get("generation", 1)
        and status.get("resourceTemplateGeneration", 0) >= template.generation
    )


def _is_true(status: Json, condition: str) -> bool:
    return condition_is_true({"status": status}, condition)


def _job(old: Json, sums: Json, statuses: Statuses) -> Json:
    if _is_true(old, "Complete") or _is_true(old, "Failed"):
        return {}
    # The API server refuses counts that fall, as they would when a cluster is dropped.
    fields = sums | {key: max(sums[key], old.get(key, 0)) for key in ("succeeded", "failed")}
    starts = [status["startTime"] for status in statuses.values() if status.get("startTime")]
    failed = [cluster for cluster, status in statuses.items() if _is_true(status, "Failed")]
    complete = bool(statuses) and all(_is_true(status, "Complete") for status in statuses.values())
    if not old.get("startTime") and (failed or complete or (starts and len(starts) == len(statuses))):
        fields["startTime"] = min(starts, default=timestamp())
    if not (failed or complete):
        return fields
    # It also refuses a finished Job that has active pods, or that lacks the condition which leads up to the end.
    if failed:
        types, reason, message = ("FailureTarget", "Failed"), "JobFailed", f"The Job failed in {', '.join(failed)}"
    else:
        types, reason, message = ("SuccessCriteriaMet", "Complete"), "Completed", "The Job completed in every cluster"
        ends = [status.get("completionTime") or timestamp() for status in statuses.values()]
        fields["completionTime"] = max(*ends, old.get("startTime") or fields["startTime"])
    times = dict.fromkeys(("lastProbeTime", "lastTransitionTime"), timestamp())
    conditions = [{"type": type, "status": "True", "reason": reason, "message": message, **times} for type in types]
    return fields | {"active": 0, "conditions": conditions}


def _cron_job(_: Object, statuses: Statuses) -> Json:
    latest = {
        key: max((status[key] for status in statuses.values() if status.get(key)), default=None)
        for key in ("lastScheduleTime", "lastSuccessfulTime")
    }
    return latest | {"active": [job for status in statuses.values() for job in status.get("active") or ()]}


def _addresses(template: Object, statuses: Statuses) -> Json:
    if template.kind == "Service" and dig(template, "spec", "type") != "LoadBalancer":
        return {}
    entries = {
        (entry.get("ip", ""), entry.get("hostname", ""), orjson.dumps(entry, option=orjson.OPT_SORT_KEYS)): entry
        for status in statuses.values()
        for entry in dig(status, "loadBalancer", "ingress", default=())
    }
    return {"loadBalancer": {"ingress": [entries[key] for key in sorted(entries)]} if entries else {}}


def _first_phase(statuses: Statuses, *order: str) -> Json:
    phases = {status.get("phase") or "Pending" for status in statuses.values()}
    return next(({"phase": phase} for phase in order if phase in phases), {})


def _pod(_: Object, statuses: Statuses) -> Json:
    blank = {"name": "", "image": "", "imageID": "", "restartCount": 0, "lastState": {}}
    return _first_phase(statuses, "Failed", "Pending", "Running", "Succeeded") | {
        key: [
            blank | {"ready": container.get("ready", False), "state": container.get("state") or {}}
            for status in statuses.values()
            for container in status.get(key) or ()
        ]
        for key in ("containerStatuses", "initContainerStatuses")
    }


def _budget(_: Object, statuses: Statuses) -> Json:
    return {
        "disruptedPods": {
            f"{cluster}/{pod}": since
            for cluster, status in statuses.items()
            for pod, since in (status.get("disruptedPods") or {}).items()
        }
    }


_FOLDS: dict[str, Callable[[Object, Statuses], Json]] = {
    "batch/CronJob": _cron_job,
    "/Service": _addresses,
    "networking.k8s.io/Ingress": _addresses,
    "/Pod": _pod,
    "/PersistentVolumeClaim": lambda _, statuses: _first_phase(statuses, "Lost", "Pending", "Bound"),
    "/PersistentVolume": lambda _, s: _first_phase(s, "Failed", "Pending", "Available", "Bound", "Released"),
    "policy/PodDisruptionBudget": _budget,
}


def is_aggregated(api_version: str, kind: str) -> bool:
    name = group_kind({"apiVersion": api_version, "kind": kind})
    return name in COUNTERS or name in _FOLDS
