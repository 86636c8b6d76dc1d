"""PropagationPolicy and ClusterPropagationPolicy: which objects go to which clusters."""

from typing import Annotated, Literal

from pydantic import Field

from towline import Column, Model, Resource, Rule
from towline.tasks.fleet.api.placement import DEFAULT_SCHEDULER, ConflictResolution, Failover, Placement, Suspension
from towline.tasks.fleet.api.shapes import Name, ResourceSelector


class PolicySpec(Model):
    resource_selectors: Annotated[tuple[ResourceSelector, ...], Field(min_length=1, max_length=1000)]
    placement: Placement | None = None
    """Absent means a full copy in every cluster."""
    priority: Annotated[int, Field(ge=-(2**31), le=2**31 - 1)] = 0
    """Among the policies that match an unclaimed object, the highest wins."""
    preemption: Literal["Always", "Never"] = "Never"
    """Always takes objects over from policies of lower priority."""
    propagate_deps: bool = False
    """Send along the ConfigMaps, Secrets, ServiceAccounts and claims that a workload names."""
    dependent_overrides: Annotated[tuple[Name, ...], Field(max_length=256)] = ()
    """Override policies that must exist before anything is propagated."""
    scheduler_name: Annotated[Name, Rule("self == oldSelf", "schedulerName cannot be changed")] = DEFAULT_SCHEDULER
    conflict_resolution: ConflictResolution = "Abort"
    """What to do when a member already has an object of that name which is not a copy."""
    activation_preference: Literal["Lazy"] | None = None
    """Lazy holds changes to this policy back until the object itself next changes."""
    preserve_resources_on_deletion: bool = False
    suspension: Suspension | None = None
    failover: Failover | None = None
    association: bool | None = None
    """Accepted, without effect."""
    schedule_priority: dict[str, object] | None = None
    """Accepted, without effect."""

    rules = (
        Rule(
            "self.preemption != 'Always' || self.resourceSelectors.all(s, has(s.name) && size(s.name) > 0)",
            "with preemption: Always, every resource selector needs a name",
        ),
        Rule(
            "!has(self.failover) || !has(self.failover.application) || self.propagateDeps",
            "application failover needs propagateDeps: true",
        ),
    )


_COLUMNS = (
    Column("Conflict-Resolution", ".spec.conflictResolution"),
    Column("Priority", ".spec.priority", type="integer"),
)


class PropagationPolicy(
    Resource,
    group="policy.karmada.io",
    version="v1alpha1",
    plural="propagationpolicies",
    short_names=("pp",),
    columns=_COLUMNS,
):
    """Propagates objects of its own namespace to member clusters."""

    spec: PolicySpec


class ClusterPropagationPolicy(
    Resource,
    group="policy.karmada.io",
    version="v1alpha1",
    plural="clusterpropagationpolicies",
    namespaced=False,
    short_names=("cpp",),
    columns=_COLUMNS,
):
    """Propagates cluster-scoped objects, and objects of any namespace, to member clusters."""

    spec: PolicySpec


Policy = PropagationPolicy | ClusterPropagationPolicy
