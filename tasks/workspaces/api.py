"""The kinds of `tenancy.towline.dev`: Shard, WorkspaceType and Workspace."""

from typing import Annotated, Any, Literal

from pydantic import Field

from towline import Column, Condition, LabelSelector, Model, Resource, Rule, Status

GROUP, VERSION = "tenancy.towline.dev", "v1alpha1"
MAX_TYPES = 64
"""The most types that one type may stand for, itself included."""

Name = Annotated[str, Field(min_length=1, max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
Gates = Annotated[list[Annotated[str, Field(max_length=253)]], Field(max_length=MAX_TYPES + 1)]
Amounts = Annotated[dict[str, Any], Field(max_length=100)]
"""Quantities by resource name. They are of any type so that `cpu: 0.5` is taken, as in a ResourceQuota."""
Phase = Literal["Scheduling", "Initializing", "Ready", "Unavailable", "Terminating", "Deleting"]
MemberRole = Literal["admin", "edit", "view"]


class SecretKey(Model):
    name: Name
    key: str = Field(default="kubeconfig", min_length=1, max_length=253)


class ShardSpec(Model):
    kubeconfig_secret_ref: SecretKey | None = None
    """A Secret in Towline's own namespace. Leave it out for the management cluster itself."""
    external_url: str | None = Field(default=None, alias="externalURL", max_length=2048, pattern=r"^https://[!-?A-~]+$")
    """The API server's address for tenants. By default the one that Towline uses."""
    unschedulable: bool = False
    """Keeps new workspaces away."""
    max_workspaces: int | None = Field(default=None, ge=0)
    """No more than this many are placed here."""


class ShardStatus(Status):
    identity: str | None = None
    """The UID of the cluster's kube-system namespace."""
    version: str | None = None
    url: str | None = Field(default=None, alias="URL")
    """The address that tenants get."""
    endpoint_digest: str | None = None
    """Changes with the address or its CA, and so has kubeconfigs issued again."""
    workspaces: int | None = None
    orphans: list[str] = Field(default_factory=list)
    """Up to 100 namespaces that were made for a Workspace that no longer exists."""
    retained: int | None = None
    """How many namespaces the deletion policy Retain has left behind."""


class Shard(
    Resource,
    group=GROUP,
    version=VERSION,
    namespaced=False,
    columns=(
        Column.condition("Ready"),
        Column("Workspaces", ".status.workspaces", "integer"),
        Column("Limit", ".spec.maxWorkspaces", "integer"),
        Column("Unschedulable", ".spec.unschedulable", "boolean"),
        Column("Version", ".status.version"),
        Column("URL", ".status.URL", wide=True),
        Column.condition("Ready", "message", name="Message", wide=True),
    ),
):
    """A cluster that workspaces can be placed on."""

    spec: ShardSpec = ShardSpec()
    status: ShardStatus = ShardStatus()


class TypeReference(Model):
    name: Name


class Extend(Model):
    bases: list[TypeReference] = Field(default_factory=list, alias="with", max_length=16)


class Quota(Model):
    hard: Amounts = Field(default_factory=dict)


class Limit(Model):
    type: Literal["Container", "Pod", "PersistentVolumeClaim"] = "Container"
    min: Amounts = Field(default_factory=dict)
    max: Amounts = Field(default_factory=dict)
    default: Amounts = Field(default_factory=dict)
    default_request: Amounts = Field(default_factory=dict)
    max_limit_request_ratio: Amounts = Field(default_factory=dict)


class Limits(Model):
    limits: list[Limit] = Field(default_factory=list, max_length=16)


class WorkspaceTypeSpec(Model):
    extend: Extend | None = None
    """The types that this one builds on. Where they disagree, the most derived wins."""
    initializer: bool = False
    """A new workspace waits until this type's name is removed from its status.initializers."""
    terminator: bool = False
    """A deleted workspace keeps its content until this type's name is removed from its status.terminators."""
    additional_workspace_labels: dict[str, Annotated[str, Field(max_length=63)]] = Field(
        default_factory=dict, max_length=64
    )
    """Labels for new Workspaces of exactly this type. They never replace the user's."""
    shard_selector: LabelSelector | None = None
    """A shard must match this as well as the workspace's own selector."""
    allowed_namespaces: list[Annotated[str, Field(max_length=63)]] | None = Field(default=None, max_length=1000)
    """The namespaces whose Workspaces may use this type, by name or as `team-*`. By default all."""
    quota: Quota | None = None
    """As in a ResourceQuota's spec."""
    limit_range: Limits | None = None
    """As in a LimitRange's spec."""
    pod_security: Literal["privileged", "baseline", "restricted"] | None = None
    """The Pod Security level to enforce. By default baseline."""
    network_isolation: bool | None = None
    """Deny ingress from outside the namespace. On by default."""
    templates: list[dict[str, Any]] = Field(default_factory=list, max_length=200)
    """Manifests for each workspace. Values may hold ${workspace.name}, ${workspace.namespace}, ${workspace.shard}."""
    allow_cluster_scoped_templates: bool | None = None
    """Let templates be of cluster-scoped kinds. Off by default."""
    lifecycle: Literal["Maintain", "InitializeOnly"] | None = None
    """Whether fences and templates follow the type and are repaired (the default), or are applied only once."""


class WorkspaceType(Resource, group=GROUP, version=VERSION, namespaced=False, short_names=("wst",)):
    """What a workspace contains, and how it is fenced."""

    spec: WorkspaceTypeSpec = WorkspaceTypeSpec()
    status: Status = Status()

    rules = (Rule("!(self.metadata.name in ['any', 'system'])", "the names any and system are reserved"),)


class Location(Model):
    selector: LabelSelector | None = None
    """Over the Shards' labels. It is read only until a shard is chosen."""


class Member(Model):
    kind: Literal["User", "Group", "ServiceAccount"] = "User"
    """As the shard knows it. A ServiceAccount is one of the workspace's own namespace."""
    name: str = Field(max_length=253, pattern="[^ \t\r\n]")
    role: MemberRole = "view"

    rules = (
        Rule(
            "!has(self.kind) || self.kind != 'ServiceAccount' || self.name.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",
            "a ServiceAccount's name is lower-case letters, digits, dashes and dots",
        ),
    )


_TTL = Rule(
    "self.matches('^([0-9]{1,5}([.][0-9]+)?[hms])+$') && duration(self) > duration('0s')",
    "write a time above zero in hours, minutes and seconds, like 30m or 72h",
)


class WorkspaceSpec(Model):
    type: Annotated[TypeReference, Rule("self == oldSelf", "the type cannot change")] = TypeReference(name="default")
    """Its WorkspaceType."""
    location: Location | None = None
    members: list[Member] = Field(default_factory=list, max_length=200)
    """Who else may work in it."""
    ttl: Annotated[str, Field(max_length=32), _TTL] | None = None
    """The Workspace is deleted this long after its creation."""
    deletion_policy: Literal["Delete", "Retain"] = "Delete"
    """Retain leaves the namespace and its content behind, and only withdraws access."""


class WorkspaceCondition(Condition):
    severity: Literal["Info", "Error"] | None = None
    """Of a False condition: whether it is only a wait."""


class QuotaUse(Model):
    hard: dict[str, str] = Field(default_factory=dict)
    used: dict[str, str] = Field(default_factory=dict)


class TemplateKind(Model):
    api_version: str
    kind: str


def _fixed(field: str) -> Rule:
    rule = f"!has(oldSelf.{field}) || (has(self.{field}) && self.{field} == oldSelf.{field})"
    return Rule(rule, f"the {field.strip('_')} cannot change once it is set")


def _shrinks(field: str) -> Rule:
    subset = f"has(oldSelf.{field}) && self.{field}.all(entry, entry in oldSelf.{field})"
    return Rule(f"!has(oldSelf.shard) || !has(self.{field}) || ({subset})", f"{field} can only be removed")


class WorkspaceStatus(Status):
    conditions: list[WorkspaceCondition] = Field(default_factory=list)  # type: ignore[assignment]
    phase: Phase | None = None
    shard: str | None = Field(default=None, max_length=253)
    """Its home, which never changes. The initializers and terminators are assigned with it."""
    namespace: str | None = Field(default=None, max_length=63)
    """Its namespace on the shard."""
    url: str | None = Field(default=None, alias="URL")
    """The shard's API server."""
    provisioned: bool | None = None
    """True once the namespace has been made, fenced and filled from the templates."""
    initializers: Gates = Field(default_factory=list)
    """Access is granted once this is empty. Each controller removes its own entry."""
    terminators: Gates = Field(default_factory=list)
    """The namespace is deleted once this is empty. Each controller removes its own entry."""
    kubeconfig_secret_ref: SecretKey | None = None
    """A Secret beside the Workspace."""
    quota: QuotaUse | None = None
    template_kinds: list[TemplateKind] = Field(default_factory=list)
    """The kinds that templates may have left in the namespace, for pruning."""
    expires_at: str | None = None
    abandoned: bool | None = None
    """Set by an administrator, so that deletion does not wait for a shard that is lost."""

    rules = (_fixed("shard"), _fixed("__namespace__"), _shrinks("initializers"), _shrinks("terminators"))


class Workspace(
    Resource,
    group=GROUP,
    version=VERSION,
    short_names=("ws",),
    columns=(
        Column("Type", ".spec.type.name"),
        Column("Region", ".metadata.labels.region"),
        Column("Phase", ".status.phase"),
        Column("Shard", ".status.shard"),
        Column("URL", ".status.URL"),
        Column("Home", ".status.namespace", wide=True),
        Column.condition("Ready", "message", name="Message", wide=True),
    ),
):
    """A fenced namespace on some shard, with a kubeconfig for it."""

    spec: WorkspaceSpec = WorkspaceSpec()
    status: WorkspaceStatus = WorkspaceStatus()

    rules = (
        Rule(
            "size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')",
            "the name must be a DNS label: at most 63 characters, without dots",
        ),
        Rule(
            "self.metadata.name != 'kube' && !self.metadata.name.startsWith('kube-')",
            "namespaces that start with kube- are reserved for Kubernetes; choose another name",
        ),
    )
