"""The arithmetic of a federated quota. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal

from towline import Json, Object, condition_is_true, dig, parse_quantity
from towline.tasks.fleet.api.quota import QuotaSpec
from towline.tasks.fleet.names import cluster_of
from towline.tasks.fleet.pods import format_resources


def total(parts: Iterable[Mapping[str, int | str]]) -> dict[str, Decimal]:
    sums: dict[str, Decimal] = defaultdict(Decimal)
    for part in parts:
        for resource, amount in part.items():
            sums[resource] += parse_quantity(amount)
    return sums


def excesses(spec: QuotaSpec) -> list[str]:
    """A line for each resource of which more is assigned than there is."""
    assigned = total(each.hard for each in spec.static_assignments)
    return [
        f"{resource}: {text} is assigned, but overall has {spec.overall.get(resource, 0)}"
        for resource, text in format_resources(assigned).items()
        if assigned[resource] > parse_quantity(spec.overall.get(resource, 0))
    ]


def usage(spec: QuotaSpec, works: Iterable[Object]) -> Json:
    """The quota's whole status."""
    items = []
    for work in sorted(works, key=lambda each: each.namespace):
        if condition_is_true(work, "Applied") and not work.deleting:
            reflected = dig(work, "status", "manifestStatuses", 0, "status", default={})
            amounts = {part: reflected[part] for part in ("hard", "used") if reflected.get(part)}
            items.append({"clusterName": cluster_of(work.namespace), **amounts})
    used = format_resources(total(item.get("used", {}) for item in items))
    status = {"overall": spec.overall, "overallUsed": used, "aggregatedStatus": items}
    return {key: value for key, value in status.items() if value}
