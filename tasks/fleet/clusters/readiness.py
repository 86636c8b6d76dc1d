"""How probes move a member's Ready condition, and the taints that follow from it."""

from datetime import datetime
from typing import NamedTuple

from towline import Json, Object, condition, dig, find_condition, parse_time, timestamp, with_condition
from towline.tasks.fleet import marks


class Probe(NamedTuple):
    ready: bool
    reason: str
    message: str


def after_probe(cluster: Object, probe: Probe, moment: datetime, patience: float) -> Json:
    """The cluster's whole status. Ready flips only once probes have contradicted it for `patience` seconds."""
    status = dict(cluster.get("status") or {})
    since = status.pop("probeDiffersSince", None) or timestamp(moment, micro=True)
    shown = dig(find_condition(cluster, "Ready"), "status")
    if shown == str(not probe.ready) and (moment - parse_time(since)).total_seconds() < patience:
        return status | {"probeDiffersSince": since}
    return status | {"conditions": with_condition(status.get("conditions") or [], condition("Ready", *probe))}


def condition_taints(cluster: Object, moment: datetime) -> list[Json]:
    """The cluster's taints, with the one for its Ready condition, and with a time on each that can evict."""
    ready = dig(find_condition(cluster, "Ready"), "status")
    wanted = {"True": None, "Unknown": marks.UNREACHABLE_TAINT}.get(ready, marks.NOT_READY_TAINT)
    stale = {marks.NOT_READY_TAINT, marks.UNREACHABLE_TAINT} - {wanted}
    stamp = {"timeAdded": timestamp(moment)}
    taints = [
        stamp | taint if taint["effect"] == "NoExecute" else taint
        for taint in dig(cluster, "spec", "taints", default=())
        if not (taint["key"] in stale and taint["effect"] == "NoSchedule")
    ]
    if wanted and not any(taint["key"] == wanted and taint["effect"] == "NoSchedule" for taint in taints):
        taints.append({"key": wanted, "effect": "NoSchedule", **stamp})
    return taints


def describe_taints(taints: list[Json]) -> str:
    return ", ".join(f"{taint['key']}:{taint['effect']}" for taint in taints) or "none"
