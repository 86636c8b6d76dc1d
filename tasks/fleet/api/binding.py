"""ResourceBinding and ClusterResourceBinding: one template's placement, and the state of its copies."""

from typing import Annotated, Any

from pydantic import Field

from towline import Column, Model, Resource, Status
from towline.tasks.fleet.api.placement import ConflictResolution, Failover, Placement, PurgeMode, Suspension, purge_mode
from towline.tasks.fleet.api.shapes import MAX_CLUSTERS, Count, Health, Name, RequiredName, Text, Time


class ObjectReference(Model):
    api_version: RequiredName
    kind: RequiredName
    namespace: Name | None = None
    name: RequiredName
    uid: Name | None = None
    resource_version: Name | None = None


class ReplicaRequirements(Model):
    resource_request: dict[str, str] | None = None
    """What one replica asks for."""
    node_claim: dict[str, Any] | None = None
    """Its nodeSelector, hardNodeAffinity and tolerations."""
    namespace: Name | None = None
    priority_class_name: Name | None = None


class TargetCluster(Model):
    name: RequiredName
    replicas: Count | None = None


Targets = Annotated[tuple[TargetCluster, ...], Field(max_length=MAX_CLUSTERS)]


class Requirer(Model):
    """A binding whose workload needs this object in these clusters."""

    namespace: Name | None = None
    name: RequiredName
    clusters: Targets = ()


class EvictionTask(Model):
    from_cluster: RequiredName
    reason: RequiredName
    producer: RequiredName
    purge_mode: PurgeMode | None = None
    replicas: Count | None = None
    message: Text | None = None
    grace_period_seconds: Count | None = None
    suppress_deletion: bool | None = None
    creation_timestamp: Time | None = None


class BindingSuspension(Suspension):
    scheduling: bool | None = None
    """Stops scheduling. No policy sets or clears it."""


class BindingSpec(Model):
    resource: ObjectReference
    replicas: Count | None = None
    replica_requirements: ReplicaRequirements | None = None
    clusters: Targets = ()
    """The scheduler's result."""
    required_by: Annotated[tuple[Requirer, ...], Field(max_length=10000)] = ()
    reschedule_triggered_at: Time | None = None
    """A time after the last scheduling asks for a fresh run, which may move running replicas."""
    graceful_eviction_tasks: Annotated[tuple[EvictionTask, ...], Field(max_length=MAX_CLUSTERS)] = ()
    placement: Placement | None = None
    propagate_deps: bool | None = None
    scheduler_name: Name | None = None
    failover: Failover | None = None
    conflict_resolution: ConflictResolution = "Abort"
    preserve_resources_on_deletion: bool | None = None
    suspension: BindingSuspension | None = None
    schedule_priority: dict[str, object] | None = None
    """Accepted, without effect."""
    components: Annotated[tuple[dict[str, object], ...], Field(max_length=64)] = ()
    """Accepted, without effect."""

    @property
    def is_workload(self) -> bool:
        return bool(self.replicas) or self.replica_requirements is not None

    @property
    def assigned(self) -> dict[str, int]:
        return {target.name: target.replicas or 0 for target in self.clusters}

    @property
    def targets(self) -> list[str]:
        """The clusters that should hold a copy: the scheduled ones, and those where a workload needs it."""
        needed = {target.name for parent in self.required_by for target in parent.clusters}
        return sorted(needed | {target.name for target in self.clusters})

    @property
    def leaving(self) -> list[str]:
        """The clusters whose copies are spared until their eviction has finished."""
        tasks = self.graceful_eviction_tasks
        return sorted(task.from_cluster for task in tasks if purge_mode(task.purge_mode) != "Directly")


class AggregatedItem(Model):
    cluster_name: str
    status: dict[str, Any] | None = None
    applied: bool | None = None
    applied_message: str | None = None
    health: Health | None = None


class BindingStatus(Status):
    scheduler_observed_generation: int | None = None
    scheduler_observing_affinity_name: str | None = None
    last_scheduled_time: Time | None = None
    aggregated_status: tuple[AggregatedItem, ...] = ()


_COLUMNS = (
    Column("Scheduled", '.status.conditions[?(@.type=="Scheduled")].status'),
    Column("FullyApplied", '.status.conditions[?(@.type=="FullyApplied")].status'),
)


class ResourceBinding(
    Resource,
    group="work.karmada.io",
    version="v1alpha2",
    plural="resourcebindings",
    short_names=("rb",),
    columns=_COLUMNS,
):
    """Binds a namespaced template to member clusters."""

    spec: BindingSpec
    status: BindingStatus = BindingStatus()


class ClusterResourceBinding(
    Resource,
    group="work.karmada.io",
    version="v1alpha2",
    plural="clusterresourcebindings",
    namespaced=False,
    short_names=("crb",),
    columns=_COLUMNS,
):
    """Binds a cluster-scoped template to member clusters."""

    spec: BindingSpec
    status: BindingStatus = BindingStatus()


Binding = ResourceBinding | ClusterResourceBinding
