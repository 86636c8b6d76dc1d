"""WorkloadRebalancer: a request to schedule some workloads afresh."""

from typing import Annotated, Literal

from pydantic import Field

from towline import Column, Model, Resource
from towline.tasks.fleet.api.shapes import Count, Name, RequiredName, Time


class WorkloadReference(Model):
    api_version: RequiredName
    kind: RequiredName
    name: RequiredName
    namespace: Name | None = None


class RebalancerSpec(Model):
    workloads: Annotated[tuple[WorkloadReference, ...], Field(min_length=1, max_length=1000)]
    ttl_seconds_after_finished: Count | None = None
    """Delete this object so long after it has finished."""


class ObservedWorkload(Model):
    workload: WorkloadReference
    result: Literal["Successful", "Failed"] | None = None
    """Successful means that scheduling was requested. It is absent while the request is being retried."""
    reason: str | None = None


class RebalancerStatus(Model):
    observed_workloads: tuple[ObservedWorkload, ...] = ()
    observed_generation: int | None = None
    finish_time: Time | None = None


class WorkloadRebalancer(
    Resource,
    group="apps.karmada.io",
    version="v1alpha1",
    plural="workloadrebalancers",
    namespaced=False,
    columns=(Column("Finished", ".status.finishTime", "date"),),
):
    """Has workloads scheduled again, without regard to where their replicas are."""

    spec: RebalancerSpec
    status: RebalancerStatus = RebalancerStatus()
