"""The status of a RedisCluster. It is also the operator's only memory: the slot plan and the accepted settings."""

from typing import Literal

from towline import Model, Status

UNTRIED = "no server has answered yet, to try the rules on"


class NodeAddress(Model):
    host: str
    port: int
    bus_port: int


class NodeStatus(Model):
    pod: str
    shard: int
    id: str | None = None
    """The cluster node ID. It is absent, like the role, while the server does not answer."""
    ip: str | None = None
    port: int | None = None
    role: Literal["primary", "replica"] | None = None
    slots: str | None = None
    primary_id: str | None = None
    """The node that a replica follows."""
    host: str | None = None
    """The Kubernetes node."""
    version: str | None = None
    """The product and version, as the server reports them."""
    announced: NodeAddress | None = None
    """The external address that clients are sent to."""


class ShardPlan(Model):
    index: int
    slots: str
    """The slots that the shard should own. Empty for a shard that is being removed."""
    pods: int
    """It falls to what the spec asks only once the pods above that are safe to lose."""


class SlotMove(Model):
    slots: str
    source: int
    destination: int
    source_marked: bool = False
    destination_marked: bool = False


class Migration(Model):
    moved: int
    total: int
    progress: str
    """Slots moved out of the total, for `kubectl get`."""
    progressed_at: str
    moves: tuple[SlotMove, ...] = ()
    """What is left, in runs of slots that are in the same state; at most 64 runs."""


class Setting(Model):
    name: str
    value: str | None = None
    """The last value that a server accepted. Absent once the setting has left the spec."""
    reads: tuple[str, ...] = ()
    """How servers spell that value."""
    default: str | None = None
    """What the servers had before."""
    restart: bool = False
    """The server takes it only at startup."""
    error: str | None = None
    """Why a server refused the value in the spec."""
    refused_generation: int | None = None


class Failover(Model):
    primary_id: str
    at: str


class Loss(Model):
    at: str
    slots: str
    cause: str


class UserReport(Model):
    name: str
    uid: str
    generation: int
    username: str
    problem: str | None = None


class RedisClusterStatus(Status):
    formed: bool = False
    """The cluster has served all its slots, so an empty shard now means lost data."""
    ready_shards: int = 0
    """The shards whose primary serves slots."""
    nodes: tuple[NodeStatus, ...] = ()
    shards: tuple[ShardPlan, ...] = ()
    """The slot plan."""
    migration: Migration | None = None
    settings: tuple[Setting, ...] = ()
    users: tuple[UserReport, ...] = ()
    """The RedisUsers that the servers have been told of."""
    last_failover: Failover | None = None
    """The last failover that the operator asked for."""
    losses: tuple[Loss, ...] = ()
    """The last ten times that data was lost."""
