"""What scheduling and overrides need to know of a cluster, and whether it matches an affinity."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

from towline import dig, parse_quantity
from towline.tasks.fleet.api.shapes import Affinity, Taint


@dataclass(frozen=True)
class Member:
    """A view of a Cluster object. Each part is worked out on first use, since most runs need few of them."""

    cluster: Mapping[str, Any] = field(repr=False)

    @property
    def name(self) -> str:
        return str(self.cluster["metadata"]["name"])

    @property
    def labels(self) -> Mapping[str, str]:
        return self.cluster["metadata"].get("labels") or {}

    @property
    def terminating(self) -> bool:
        return "deletionTimestamp" in self.cluster["metadata"]

    @cached_property
    def taints(self) -> tuple[Taint, ...]:
        return tuple(Taint.model_validate(taint) for taint in dig(self.cluster, "spec", "taints") or ())

    @cached_property
    def left(self) -> dict[str, Decimal]:
        """What is neither allocated nor waiting to be, by resource."""
        summary = dig(self.cluster, "status", "resourceSummary") or {}
        taken = [summary.get(part) or {} for part in ("allocated", "allocating")]
        return {
            resource: parse_quantity(total) - sum(parse_quantity(part.get(resource, "0")) for part in taken)
            for resource, total in (summary.get("allocatable") or {}).items()
        }

    def values(self, key: str) -> list[str]:
        """Its provider, its region or its zones; empty when unset."""
        spec = self.cluster.get("spec") or {}
        if key == "zone" and spec.get("zones"):
            return list(spec["zones"])
        return [spec[key]] if spec.get(key) else []

    def serves(self, api_version: str, kind: str) -> bool:
        return any(
            resource["kind"] == kind
            for api in dig(self.cluster, "status", "apiEnablements") or ()
            if api["groupVersion"] == api_version
            for resource in api.get("resources") or ()
        )

    def matches(self, affinity: Affinity | None) -> bool:
        if affinity is None:
            return True
        if self.name in affinity.exclude or (affinity.cluster_names and self.name not in affinity.cluster_names):
            return False
        if affinity.label_selector is not None and not affinity.label_selector.matches(self.labels):
            return False
        requirements = affinity.field_selector.match_expressions if affinity.field_selector else ()
        return all(
            any(value in wanted.values for value in self.values(wanted.key)) == (wanted.operator == "In")
            for wanted in requirements
        )

    def room_for(self, request: Mapping[str, Decimal]) -> int:
        """How many more replicas fit, by the cluster's totals."""
        fits = [self.left.get(resource, 0) // amount for resource, amount in request.items() if amount > 0]
        return max(0, int(min([self.left.get("pods", 0), *fits])))
