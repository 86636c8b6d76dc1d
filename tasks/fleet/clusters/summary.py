"""Sums a member's nodes and pods into the summary that the scheduler estimates from."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from towline import Json, Object, condition_is_true, dig, parse_quantity
from towline.tasks.fleet.pods import format_resources, pod_request


def summarise(nodes: Iterable[Object], pods: Iterable[Object]) -> Json:
    """The `nodeSummary` and `resourceSummary` of a Cluster's status."""
    sums: dict[str, dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    total = ready = 0
    for node in nodes:
        total, ready = total + 1, ready + condition_is_true(node, "Ready")
        for resource, amount in dig(node, "status", "allocatable", default={}).items():
            sums["allocatable"][resource] += parse_quantity(amount)
    for pod in pods:
        if dig(pod, "status", "phase") not in ("Succeeded", "Failed"):
            part = sums["allocated" if pod["spec"].get("nodeName") else "allocating"]
            for resource, asked in (pod_request(pod["spec"]) | {"pods": Decimal(1)}).items():
                part[resource] += asked
    return {
        "nodeSummary": {"totalNum": total, "readyNum": ready},
        "resourceSummary": {part: format_resources(amounts) for part, amounts in sums.items()},
    }
