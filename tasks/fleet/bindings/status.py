"""A binding's status: what the scheduler made of it, and what its Works report. Pure."""

from collections.abc import Mapping

from towline import (
    Json,
    Object,
    condition,
    condition_is_true,
    dig,
    find_condition,
    parse_time,
    timestamp,
    with_condition,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import BindingSpec
from towline.tasks.fleet.rendering.render import assigned
from towline.tasks.fleet.scheduling.schedule import Decision


def binding_status(
    binding: Object, spec: BindingSpec, works: Mapping[str, Object], decision: Decision | None, *, moved: bool = False
) -> Json:
    """The whole status. Its halves are written together, so that no reader pairs a new schedule with old health.

    `decision` is one that the binding's spec already holds, and `moved` says that it has just changed the spec.
    """
    status = dict(binding.get("status") or {})
    conditions = status.get("conditions") or []
    if decision is not None:
        status |= _scheduling(binding, spec, decision, moved)
        error = decision.error
        outcome = (False, error.reason, str(error)) if error else (True, "Success", "the binding is scheduled")
        conditions = with_condition(conditions, condition("Scheduled", *outcome))

    items = [_item(spec, cluster, work) for cluster, work in sorted(works.items()) if not work.deleting]
    expected = {*spec.targets, *(cluster for cluster in spec.leaving if cluster in works)}
    applied = {item["clusterName"] for item in items if item["applied"]}
    if expected and expected == applied and len(items) == len(applied):
        full = condition("FullyApplied", True, "FullyAppliedSuccess", "every Work is applied")
    else:
        behind = sorted(expected - applied | {item["clusterName"] for item in items} - expected)
        message = f"not settled in {', '.join(behind)}" if behind else "it has no cluster"
        full = condition("FullyApplied", False, "FullyAppliedFailed", message)
    status |= {"aggregatedStatus": items, "conditions": with_condition(conditions, full)}
    return {key: value for key, value in status.items() if value}


def _scheduling(binding: Object, spec: BindingSpec, decision: Decision, moved: bool) -> Json:
    if decision.error:
        return {}
    fields: Json = {
        "schedulerObservedGeneration": binding.generation,
        "schedulerObservingAffinityName": decision.affinity_name,
    }
    if moved or decision.fresh or not condition_is_true(binding, "Scheduled"):
        # Never before the request, or a clock that is ahead of ours would ask for fresh runs without end.
        fields["lastScheduledTime"] = max(timestamp(), spec.reschedule_triggered_at or timestamp(), key=parse_time)
    return fields


def _item(spec: BindingSpec, cluster: str, work: Object) -> Json:
    applied = find_condition(work, "Applied") or {}
    entry = dig(work, "status", "manifestStatuses", 0, default={})
    item: Json = {"clusterName": cluster, "applied": applied.get("status") == "True", "health": "Unknown"}
    if not item["applied"]:
        return item | ({"appliedMessage": applied["message"]} if applied.get("message") else {})
    # Health that was judged on an earlier manifest, or for another share, must not end an eviction.
    share = work.annotations.get(marks.ASSIGNED_REPLICAS)
    up_to_date = applied.get("observedGeneration") == work.generation and (
        cluster not in spec.assigned or share in (None, assigned(spec, cluster))
    )
    if up_to_date or work["spec"].get("suspendDispatching"):
        item["health"] = entry.get("health", "Unknown")
    return item | ({"status": entry["status"]} if entry.get("status") else {})
