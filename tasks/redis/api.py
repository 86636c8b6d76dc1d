"""The kinds RedisCluster and RedisUser, and the names and labels of the objects behind them."""

from typing import Annotated, Any, Literal

from pydantic import Field

from towline import QUANTITY_PATTERN, Column, Model, Resource, Rule, Scale, Status
from towline.tasks.redis.status import RedisClusterStatus

GROUP = "redis.towline.dev"
CLUSTER_LABEL = f"{GROUP}/cluster"
SHARD_LABEL = f"{GROUP}/shard"
RETIRED = f"{GROUP}/retired"
"""Marks the claim of a pod that was removed once its data was safe elsewhere."""
BUS_OFFSET = 10000
MAX_SHARDS = 128

Name = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
Quantity = int | Annotated[str, Field(max_length=32, pattern=QUANTITY_PATTERN)]
NodePort = Annotated[int, Field(ge=1, le=65535)]
Strings = Annotated[dict[str, str], Field(max_length=64)]
Objects = Annotated[tuple[dict[str, Any], ...], Field(max_length=64)]


def _unchanged(field: str) -> Rule:
    same = f"has(self.{field}) == has(oldSelf.{field}) && (!has(self.{field}) || self.{field} == oldSelf.{field})"
    return Rule(same, f"{field} cannot be changed; create a new cluster")


class Resources(Model):
    requests: dict[str, Quantity] = Field(default_factory=dict, max_length=16)
    limits: dict[str, Quantity] = Field(default_factory=dict, max_length=16)


class Storage(Model):
    size: Quantity = "1Gi"
    """Of each pod's volume. It can grow, if the storage class allows that."""
    class_name: Name | None = None
    delete_claims: bool = False
    """Delete the volumes along with the cluster, and those of a removed shard or replica."""
    ephemeral: bool = False
    """Use no volumes: data then lives only as long as one pod of its shard does."""

    rules = (_unchanged("className"), _unchanged("ephemeral"))


class Auth(Model):
    secret_name: Name | None = None
    """A Secret whose key `password` is the password of the user `default`. Without it one is generated."""
    disabled: bool = False
    """Let the user `default` in without a password."""
    grace_seconds: int = Field(300, ge=0, le=30 * 86400)
    """How long the previous password keeps working after a change."""

    rules = (
        Rule("!(self.?disabled.orValue(false) && has(self.secretName))", "set either secretName or disabled, not both"),
    )


class Tls(Model):
    secret_name: Name
    """A Secret with `tls.crt`, `tls.key` and `ca.crt`. The servers reload it when it changes."""


class Expose(Model):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """Any type but ClusterIP gives each pod a Service of its own, whose address its server announces."""
    annotations: Strings = Field(default_factory=dict)
    access_port: NodePort | None = None
    """The node port of the entry Service."""
    node_ports: tuple[NodePort, ...] = Field((), max_length=MAX_SHARDS * 6)
    """Fixed node ports for the pods' Services. A pod keeps the one that it is first given."""


class Exporter(Model):
    image: str = Field("oliver006/redis_exporter:v1.80.0", min_length=1, max_length=512)
    args: tuple[str, ...] = Field((), max_length=64)
    env: Objects = ()
    resources: Resources | None = None
    """By default 100m of CPU and 300Mi of memory."""


class RedisClusterSpec(Model):
    shards: int = Field(3, ge=3, le=MAX_SHARDS)
    replicas_per_shard: int = Field(1, ge=0, le=5)
    image: str = Field("redis:8.8", max_length=512, pattern=r"^\S+$")
    """A stock image of Redis 7 or later, or of Valkey."""
    port: int = Field(6379, ge=1024, le=65535 - BUS_OFFSET)
    """The client port. The cluster bus listens 10000 above it."""
    config: dict[str, Any] = Field(default_factory=dict, max_length=256)
    """Server settings, as text, numbers or booleans."""
    storage: Storage = Storage()
    auth: Auth = Auth()
    tls: Tls | None = None
    expose: Expose = Expose()
    exporter: Exporter | None = None
    """If present, each pod gets a Prometheus exporter on port 9121."""
    resources: Resources | None = None
    """By default requests of 200m and 256Mi, and limits of 1 CPU and 2Gi."""
    slots: tuple[Annotated[str, Field(max_length=65536)], ...] = Field((), max_length=MAX_SHARDS)
    """The starting layout, such as `0-1000,1002` for each shard. Read only when the cluster is first formed."""
    suspend: bool = False
    """Stop reconciling."""
    hibernate: bool = False
    """Stop the pods and keep the volumes."""
    take_over_from: tuple[Annotated[str, Field(pattern="^[0-9a-f]{40}$")], ...] = Field((), max_length=MAX_SHARDS)
    """IDs of dead primaries to replace without waiting for them. Writes that only they had are lost."""
    placement: Literal["Preferred", "RequiredInShard", "Required"] = "Preferred"
    """Whether pods should, or must, run on different hosts: those of a shard, or all of them."""
    affinity: dict[str, Any] | None = None
    """Replaces what `placement` generates."""
    node_selector: Strings = Field(default_factory=dict)
    tolerations: Objects = ()
    priority_class_name: Name | None = None
    annotations: Strings = Field(default_factory=dict)
    """For the pods."""
    env: Objects = ()
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    image_pull_secrets: Objects = ()
    security_context: dict[str, Any] | None = None
    """Replaces the pods' default: user 999, group 1000, not root."""
    container_security_context: dict[str, Any] | None = None
    """Replaces the containers' default: a read-only root filesystem and no capabilities."""
    ip_family: Literal["IPv4", "IPv6"] | None = None
    """For the Services."""

    rules = (
        _unchanged("port"),
        Rule("has(self.tls) == has(oldSelf.tls)", "TLS cannot be turned on or off; create a new cluster"),
        Rule(
            "!(self.?hibernate.orValue(false) && self.?storage.?ephemeral.orValue(false))",
            "hibernating an ephemeral cluster would lose its data",
        ),
    )


class RedisCluster(
    Resource,
    group=GROUP,
    version="v1alpha1",
    short_names=("rdc",),
    scale=Scale(".spec.shards", ".status.readyShards"),
    columns=(
        Column("Shards", ".spec.shards", "integer"),
        Column("Replicas", ".spec.replicasPerShard", "integer"),
        Column.condition("Available"),
        Column.condition("Ready"),
        Column.condition("Ready", "reason", name="Status"),
        Column("Moved", ".status.migration.progress"),
        Column("Access", ".spec.expose.type", wide=True),
        Column.condition("Ready", "message", name="Message", wide=True),
    ),
):
    """A sharded Redis or Valkey cluster."""

    spec: RedisClusterSpec = RedisClusterSpec()
    status: RedisClusterStatus = RedisClusterStatus()

    rules = (
        Rule(
            "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,40}[a-z0-9])?$')",
            "the name must start with a letter, hold no dot and be at most 42 characters long",
        ),
    )

    @property
    def selector(self) -> dict[str, str]:
        return {CLUSTER_LABEL: self.name}

    @property
    def internal_secret(self) -> str:
        return f"{self.name}-internal"

    @property
    def connection_secret(self) -> str:
        return f"{self.name}-connection"

    @property
    def config_map(self) -> str:
        return f"{self.name}-config"

    def shard_labels(self, shard: int) -> dict[str, str]:
        return self.selector | {SHARD_LABEL: str(shard)}

    def shard_name(self, shard: int) -> str:
        return f"{self.name}-shard-{shard}"

    def pod_name(self, shard: int, ordinal: int) -> str:
        return f"{self.shard_name(shard)}-{ordinal}"

    def key_of(self, name: str) -> str:
        return f"{self.namespace}/{name}"

    def with_status(self, **changes: Any) -> "RedisCluster":
        return self.model_copy(update={"status": self.status.but(**changes)})


class RedisUserSpec(Model):
    cluster_name: Name
    """A RedisCluster in the same namespace. It need not exist yet."""
    username: Annotated[
        str,
        Field(max_length=128, pattern=r"^[A-Za-z0-9_][-A-Za-z0-9_.:@]*$"),
        Rule("self != 'default' && !self.startsWith('towline-')", "default and towline-* belong to the cluster"),
    ]
    password_secrets: tuple[Name, ...] = Field(min_length=1, max_length=8)
    """Secrets with the key `password`. All of them are valid at once."""
    acl_rules: str = Field(min_length=1, max_length=8192)
    """Commands, keys and channels, such as `+@read ~cache:*`."""

    rules = (_unchanged("clusterName"),)


class RedisUser(
    Resource,
    group=GROUP,
    version="v1alpha1",
    columns=(
        Column("Cluster", ".spec.clusterName"),
        Column("Username", ".spec.username"),
        Column.condition("Ready"),
        Column.condition("Ready", "message", name="Message"),
    ),
):
    """An ACL user on every server of a RedisCluster."""

    spec: RedisUserSpec
    status: Status = Status()
