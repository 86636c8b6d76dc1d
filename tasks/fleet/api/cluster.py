"""Cluster: a member of the fleet, how to reach it, and what was last seen of it."""

from typing import Annotated, Literal

from pydantic import Field

from towline import Column, Model, Resource, Rule, Status
from towline.tasks.fleet.api.shapes import LabelValue, Name, RequiredName, Taint, Text, Time

NAME_PATTERN = "^[a-z0-9]([-a-z0-9]{0,46}[a-z0-9])?$"
NAME_RULE = "a cluster's name is a DNS label (lower-case letters, digits and '-') of at most 48 characters"


class SecretRef(Model):
    namespace: RequiredName
    name: RequiredName


class ClusterSpec(Model):
    sync_mode: Literal["Push", "Pull"]
    """Only Push clusters are probed and written to."""
    id: Annotated[str, Field(max_length=128)] | None = None
    """Tells clusters apart; `towline join` uses the UID of the member's kube-system namespace."""
    api_endpoint: (
        Annotated[
            str,
            Field(max_length=2048),
            Rule(
                "self.matches('^https?://[^/@?# ]+(/[^?# ]*)?$')",
                "apiEndpoint is a URL with a host and no user, query or fragment, such as https://10.0.0.1:6443",
            ),
        ]
        | None
    ) = None
    secret_ref: SecretRef | None = None
    """A Secret on the hub with the keys `token` and `caBundle`."""
    impersonator_secret_ref: SecretRef | None = None
    insecure_skip_tls_verification: bool = Field(False, alias="insecureSkipTLSVerification")
    proxy_url: (
        Annotated[
            str,
            Field(max_length=2048),
            Rule("self.matches('^(https?|socks5)://[^/ ]+')", "proxyURL starts with http://, https:// or socks5://"),
        ]
        | None
    ) = Field(None, alias="proxyURL")
    proxy_header: Annotated[dict[str, Text], Field(max_length=32)] | None = None
    provider: LabelValue | None = None
    region: LabelValue | None = None
    zone: LabelValue | None = None
    """The older spelling of a one-item `zones`."""
    zones: Annotated[tuple[LabelValue, ...], Field(max_length=64)] = ()
    taints: Annotated[tuple[Taint, ...], Field(max_length=128)] = ()
    resource_models: Annotated[tuple[dict[str, object], ...], Field(max_length=64)] = ()
    """Accepted, without effect."""

    rules = (
        Rule(
            "!has(self.zone) || size(self.zone) == 0 || !has(self.zones) || size(self.zones) == 0",
            "set zones or zone, not both",
        ),
    )


class ApiResource(Model):
    name: str
    kind: str


class ApiEnablement(Model):
    group_version: str
    resources: tuple[ApiResource, ...] = ()


class NodeSummary(Model):
    total_num: int = 0
    ready_num: int = 0


class ResourceSummary(Model):
    allocatable: dict[str, str] | None = None
    """The sum over all nodes."""
    allocating: dict[str, str] | None = None
    """Requests of pods that wait for a node."""
    allocated: dict[str, str] | None = None
    """Requests of pods that have a node and have not finished."""


class ClusterStatus(Status):
    kubernetes_version: Name | None = None
    api_enablements: tuple[ApiEnablement, ...] = ()
    node_summary: NodeSummary | None = None
    resource_summary: ResourceSummary | None = None
    probe_differs_since: Time | None = None
    """Since when probes have contradicted the Ready condition, which follows once that has lasted."""


class Cluster(
    Resource,
    group="cluster.karmada.io",
    version="v1alpha1",
    plural="clusters",
    namespaced=False,
    columns=(
        Column("Version", ".status.kubernetesVersion"),
        Column("Mode", ".spec.syncMode"),
        Column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
        Column("Region", ".spec.region", wide=True),
        Column("Endpoint", ".spec.apiEndpoint", wide=True),
    ),
):
    """A member cluster."""

    spec: ClusterSpec
    status: ClusterStatus = ClusterStatus()

    rules = (Rule(f"self.metadata.name.matches('{NAME_PATTERN}')", NAME_RULE),)
