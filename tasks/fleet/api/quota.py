"""FederatedResourceQuota: a namespace's quota for the whole fleet, and each member's share of it."""

from typing import Annotated

from pydantic import Field

from towline import QUANTITY_PATTERN, Column, Model, Resource, Rule
from towline.tasks.fleet.api.shapes import MAX_CLUSTERS, RequiredName

_Quantity = Annotated[
    int | Annotated[str, Field(max_length=64, pattern=QUANTITY_PATTERN)],
    Rule("type(self) == int ? self >= 0 : !self.startsWith('-')", "a quota cannot be negative"),
]
Amounts = Annotated[dict[str, _Quantity], Field(max_length=128)]


class Assignment(Model):
    cluster_name: RequiredName
    hard: Amounts


class QuotaSpec(Model):
    overall: Amounts
    """The most that the assignments may add up to."""
    static_assignments: Annotated[
        tuple[Assignment, ...],
        Field(
            max_length=MAX_CLUSTERS,
            json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["clusterName"]},
        ),
    ] = ()
    """Each becomes a ResourceQuota in that cluster."""

    rules = (
        Rule(
            "!has(self.staticAssignments) || self.staticAssignments.all(a, a.hard.all(r, r in self.overall))",
            "every resource that is assigned to a cluster must also be listed in overall",
        ),
    )


class ClusterUsage(Model):
    cluster_name: str
    hard: dict[str, str] | None = None
    used: dict[str, str] | None = None


class QuotaStatus(Model):
    overall: dict[str, int | str] | None = None
    overall_used: dict[str, str] | None = None
    aggregated_status: tuple[ClusterUsage, ...] = ()


class FederatedResourceQuota(
    Resource,
    group="policy.karmada.io",
    version="v1alpha1",
    plural="federatedresourcequotas",
    columns=(Column("Overall", ".status.overall"), Column("Overall-Used", ".status.overallUsed")),
):
    """Shares a namespace's quota among member clusters."""

    spec: QuotaSpec
    status: QuotaStatus = QuotaStatus()

    rules = (Rule("size(self.metadata.name) <= 63", "the name may have at most 63 characters"),)
