"""Where copies go and how replicas are shared: the part of a policy that its bindings inherit."""

from typing import Annotated, Literal

from pydantic import Field

from towline import Model, Rule
from towline.tasks.fleet.api.shapes import MAX_CLUSTERS, Affinity, ClusterNames, Count, Toleration

PurgeMode = Literal["Directly", "Gracefully", "Never", "Immediately", "Graciously"]
ConflictResolution = Literal["Abort", "Overwrite"]
DEFAULT_SCHEDULER = "default-scheduler"
DEFAULT_GRACE_SECONDS = 600


def purge_mode(mode: str | None) -> str:
    """The present spelling of a purge mode; unset means Gracefully."""
    return {"Immediately": "Directly", "Graciously": "Gracefully"}.get(mode or "", mode or "Gracefully")


class AffinityTerm(Affinity):
    affinity_name: Annotated[
        str,
        Field(
            min_length=1,
            max_length=32,
            pattern=r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$",
        ),
    ]
    overflow_affinities: Annotated[tuple[dict[str, object], ...], Field(max_length=64)] = ()
    """Accepted, without effect."""


class SpreadConstraint(Model):
    """Bounds the number of clusters, regions or label values that are used."""

    spread_by_field: Literal["cluster", "region", "zone", "provider"] | None = None
    spread_by_label: Annotated[str, Field(min_length=1, max_length=317)] | None = None
    min_groups: Count = 1
    max_groups: Count | None = None
    """Absent or 0 means no upper limit."""

    rules = (
        Rule("!has(self.spreadByField) || !has(self.spreadByLabel)", "set spreadByField or spreadByLabel, not both"),
        Rule(
            "!has(self.maxGroups) || self.maxGroups == 0 || self.maxGroups >= self.minGroups",
            "maxGroups must not be below minGroups",
        ),
    )

    @property
    def field(self) -> str | None:
        return None if self.spread_by_label else self.spread_by_field or "cluster"

    @property
    def least(self) -> int:
        return max(self.min_groups, 1)


class StaticWeight(Model):
    target_cluster: Affinity
    weight: Annotated[int, Field(ge=1, le=2**53)]


class WeightPreference(Model):
    static_weight_list: Annotated[tuple[StaticWeight, ...], Field(max_length=MAX_CLUSTERS)] = ()
    dynamic_weight: Literal["AvailableReplicas"] | None = None
    """Weigh clusters by the replicas that still fit. Wins over a static list."""


class ReplicaScheduling(Model):
    replica_scheduling_type: Literal["Duplicated", "Divided"] = "Divided"
    replica_division_preference: Literal["Weighted", "Aggregated"] = "Weighted"
    weight_preference: WeightPreference | None = None


_BY_CLUSTER = "(!has(c.spreadByLabel) && (!has(c.spreadByField) || c.spreadByField == 'cluster'))"
_ONCE_EACH = " && ".join(
    [f"size(self.filter(c, {_BY_CLUSTER})) <= 1"]
    + [
        f"size(self.filter(c, has(c.spreadByField) && c.spreadByField == '{field}')) <= 1"
        for field in ("region", "zone", "provider")
    ]
)

Strategy = Literal["Duplicated", "StaticWeight", "DynamicWeight", "Aggregated"]


class Placement(Model):
    cluster_affinity: Affinity | None = None
    cluster_affinities: Annotated[
        tuple[AffinityTerm, ...],
        Field(max_length=32),
        Rule(
            "self.all(a, self.exists_one(b, a.affinityName == b.affinityName))",
            "each affinityName must be unique",
        ),
    ] = ()
    """Groups of clusters, tried in order until one fits."""
    cluster_tolerations: Annotated[tuple[Toleration, ...], Field(max_length=128)] = ()
    spread_constraints: Annotated[
        tuple[SpreadConstraint, ...],
        Field(max_length=8),
        Rule(_ONCE_EACH, "each spreadByField may appear only once"),
        Rule(
            f"!self.exists(c, has(c.spreadByField)) || self.exists(c, {_BY_CLUSTER})",
            "spreading by region, zone or provider also needs a constraint with spreadByField: cluster",
        ),
    ] = ()
    replica_scheduling: ReplicaScheduling | None = None
    """Absent means Duplicated."""
    workload_affinity: dict[str, object] | None = None
    """Accepted, without effect."""

    rules = (
        Rule(
            "!has(self.clusterAffinity) || !has(self.clusterAffinities) || size(self.clusterAffinities) == 0",
            "set clusterAffinity or clusterAffinities, not both",
        ),
    )

    @property
    def strategy(self) -> Strategy:
        scheduling = self.replica_scheduling
        if scheduling is None or scheduling.replica_scheduling_type == "Duplicated":
            return "Duplicated"
        if scheduling.replica_division_preference == "Aggregated":
            return "Aggregated"
        weights = scheduling.weight_preference
        return "DynamicWeight" if weights and weights.dynamic_weight else "StaticWeight"


class DecisionConditions(Model):
    toleration_seconds: Count = 300
    """How long a copy may be unhealthy before it is moved."""


class ApplicationFailover(Model):
    decision_conditions: DecisionConditions
    purge_mode: PurgeMode = "Gracefully"
    grace_period_seconds: Annotated[int, Field(ge=1, le=2**31 - 1)] | None = None
    """The longest wait for a healthy replacement; 600 when absent."""
    state_preservation: dict[str, object] | None = None
    """Accepted, without effect."""

    rules = (
        Rule(
            "!has(self.gracePeriodSeconds) || self.purgeMode in ['Gracefully', 'Graciously']",
            "gracePeriodSeconds applies only with purgeMode: Gracefully",
        ),
    )


class ClusterFailover(Model):
    purge_mode: Literal["Directly", "Gracefully", "Immediately", "Graciously"] = "Gracefully"
    state_preservation: dict[str, object] | None = None
    """Accepted, without effect."""


class Failover(Model):
    application: ApplicationFailover | None = None
    cluster: ClusterFailover | None = None


class SuspendedClusters(Model):
    cluster_names: ClusterNames = ()


class Suspension(Model):
    dispatching: bool | None = None
    """Hold back changes from every cluster."""
    dispatching_on_clusters: SuspendedClusters | None = None

    rules = (
        Rule(
            "!has(self.dispatching) || !self.dispatching || !has(self.dispatchingOnClusters)"
            " || !has(self.dispatchingOnClusters.clusterNames) || size(self.dispatchingOnClusters.clusterNames) == 0",
            "suspend dispatching everywhere or on named clusters, not both",
        ),
    )

    def covers(self, cluster: str) -> bool:
        named = self.dispatching_on_clusters
        return bool(self.dispatching) or (named is not None and cluster in named.cluster_names)
