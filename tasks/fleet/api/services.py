"""MultiClusterService, and the ServiceExport and ServiceImport of Kubernetes' multi-cluster Services API."""

from typing import Annotated, Any, Literal

from pydantic import Field

from towline import Column, Model, Resource, Rule, Status
from towline.tasks.fleet.api.shapes import MAX_CLUSTERS, ClusterNames, Name, RequiredName

_PortNumber = Annotated[int, Field(ge=1, le=65535)]
_PortName = Annotated[str, Field(max_length=63)]


class ExposedPort(Model):
    name: _PortName | None = None
    port: _PortNumber


class NamedCluster(Model):
    name: RequiredName


class MultiClusterServiceSpec(Model):
    types: Annotated[
        tuple[Literal["CrossCluster", "LoadBalancer"], ...],
        Field(min_length=1, max_length=8),
        Rule("self.all(t, t == self[0])", "choose one type"),
        Rule("self == oldSelf", "types cannot be changed"),
    ]
    """LoadBalancer is accepted, without effect."""
    ports: Annotated[
        tuple[ExposedPort, ...],
        Field(max_length=100),
        Rule(
            "self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && a.name == b.name))",
            "each port name must be unique",
        ),
    ] = ()
    """Accepted, without effect: the ports are the Service's."""
    provider_clusters: Annotated[tuple[NamedCluster, ...], Field(max_length=MAX_CLUSTERS)] = ()
    """Where the endpoints come from. Empty means every cluster."""
    consumer_clusters: Annotated[tuple[NamedCluster, ...], Field(max_length=MAX_CLUSTERS)] = ()
    """Where they go. Empty means every cluster."""
    range: dict[str, object] | None = None
    """Obsolete, and ignored."""
    service_provision_clusters: ClusterNames = ()
    """Obsolete, and ignored."""
    service_consumption_clusters: ClusterNames = ()
    """Obsolete, and ignored."""


class MultiClusterServiceStatus(Status):
    load_balancer: dict[str, Any] | None = None


class MultiClusterService(
    Resource,
    group="networking.karmada.io",
    version="v1alpha1",
    plural="multiclusterservices",
    short_names=("mcs",),
    columns=(Column.condition("ServiceApplied"), Column.condition("EndpointSliceDispatched", name="Dispatched")),
):
    """Lets the Service of the same name reach, from some clusters, its endpoints in others."""

    spec: MultiClusterServiceSpec
    status: MultiClusterServiceStatus = MultiClusterServiceStatus()

    rules = (
        Rule(
            "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",
            "the name is a Service's: at most 63 lower-case letters, digits and '-', starting with a letter",
        ),
    )


class ServiceExport(
    Resource, group="multicluster.x-k8s.io", version="v1alpha1", plural="serviceexports", short_names=("svcex",)
):
    """Offers the endpoints of the Service of the same name to other clusters."""

    spec: dict[str, Any] | None = None
    """Accepted, without effect."""
    status: dict[str, Any] | None = None


class ImportedPort(Model):
    name: _PortName | None = None
    """Must equal the name of the exported Service's port."""
    protocol: Literal["TCP", "UDP", "SCTP"] | None = None
    app_protocol: Name | None = None
    port: _PortNumber


class ServiceImportSpec(Model):
    type: Literal["ClusterSetIP", "Headless"]
    """Headless is accepted, without effect."""
    ports: Annotated[tuple[ImportedPort, ...], Field(max_length=100)]
    ips: Annotated[tuple[Name, ...], Field(max_length=2)] = ()
    """Accepted, without effect."""
    session_affinity: Name | None = None
    """Accepted, without effect."""
    session_affinity_config: dict[str, object] | None = None
    """Accepted, without effect."""


class ServiceImport(
    Resource,
    group="multicluster.x-k8s.io",
    version="v1alpha1",
    plural="serviceimports",
    short_names=("svcim",),
    columns=(Column("Type", ".spec.type"),),
):
    """Makes the exported endpoints of that name reachable as the Service `derived-<name>`."""

    spec: ServiceImportSpec
    status: dict[str, Any] | None = None
