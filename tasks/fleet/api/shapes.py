"""Shapes that several fleet kinds share.

Every list and string is bounded: the API server prices a CEL rule by the largest value its schema allows.
"""

from typing import Annotated, Literal

from pydantic import Field

from towline import LabelSelector, Model, Rule

MAX_CLUSTERS = 1000
MAX_REPLICAS = 2**31 - 1

Name = Annotated[str, Field(max_length=253)]
RequiredName = Annotated[str, Field(min_length=1, max_length=253)]
Text = Annotated[str, Field(max_length=32768)]
Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
Count = Annotated[int, Field(ge=0, le=MAX_REPLICAS)]
LabelValue = Annotated[str, Field(max_length=63, pattern=r"^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$")]
ClusterNames = Annotated[tuple[Name, ...], Field(max_length=MAX_CLUSTERS)]
Health = Literal["Healthy", "Unhealthy", "Unknown"]


class ResourceSelector(Model):
    """Chooses objects of one kind on the hub."""

    api_version: RequiredName
    kind: RequiredName
    namespace: Name | None = None
    """A namespaced policy sees only its own namespace, whatever is written here."""
    name: Name | None = None
    """When set, labelSelector is ignored."""
    label_selector: LabelSelector | None = None


class FieldRequirement(Model):
    key: Literal["provider", "region", "zone"]
    operator: Literal["In", "NotIn"]
    values: Annotated[tuple[Name, ...], Field(max_length=256)] = ()


class FieldSelector(Model):
    match_expressions: Annotated[tuple[FieldRequirement, ...], Field(max_length=32)] = ()


class Affinity(Model):
    """Chooses clusters. A cluster must pass every part that is given."""

    label_selector: LabelSelector | None = None
    field_selector: FieldSelector | None = None
    cluster_names: ClusterNames = ()
    exclude: ClusterNames = ()


class Taint(Model):
    key: Annotated[str, Field(min_length=1, max_length=317)]
    value: Name | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    time_added: Time | None = None


class Toleration(Model):
    key: Annotated[str, Field(max_length=317)] | None = None
    operator: Literal["Exists", "Equal", ""] | None = None
    value: Name | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute", ""] | None = None
    toleration_seconds: int | None = None

    rules = (
        Rule(
            "!has(self.operator) || self.operator != 'Exists' || !has(self.value) || size(self.value) == 0",
            "a toleration with operator Exists takes no value",
        ),
    )

    def covers(self, taint: Taint) -> bool:
        if self.effect and self.effect != taint.effect:
            return False
        if self.operator == "Exists":
            return not self.key or self.key == taint.key
        return self.key == taint.key and (self.value or "") == (taint.value or "")
