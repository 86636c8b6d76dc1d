"""ClusterTaintPolicy: taints that follow a member's conditions."""

from typing import Annotated, Literal

from pydantic import Field

from towline import Model, Resource, Rule
from towline.tasks.fleet.api.shapes import Affinity, LabelValue, RequiredName


class ConditionMatch(Model):
    condition_type: RequiredName
    operator: Literal["In", "NotIn"]
    status_values: Annotated[tuple[Literal["True", "False", "Unknown"], ...], Field(min_length=1, max_length=3)]
    """Quote them in YAML."""


class PolicyTaint(Model):
    key: Annotated[str, Field(min_length=1, max_length=317)]
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: LabelValue | None = None


class TaintPolicySpec(Model):
    target_clusters: Affinity | None = None
    """Absent means every cluster."""
    add_on_conditions: Annotated[tuple[ConditionMatch, ...], Field(max_length=32)] = ()
    """The taints are added when all of these hold."""
    remove_on_conditions: Annotated[tuple[ConditionMatch, ...], Field(max_length=32)] = ()
    """The taints are removed when all of these hold."""
    taints: Annotated[
        tuple[PolicyTaint, ...],
        Field(min_length=1, max_length=32),
        Rule(
            "self.all(a, self.exists_one(b, a.key == b.key && a.effect == b.effect))",
            "each pair of key and effect may appear only once",
        ),
    ]


class ClusterTaintPolicy(
    Resource, group="policy.karmada.io", version="v1alpha1", plural="clustertaintpolicies", namespaced=False
):
    """Taints and untaints member clusters as their conditions change."""

    spec: TaintPolicySpec
