"""Takes a snapshot: reads the pods, and asks every server at once."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from towline import (
    ApiError,
    Context,
    Json,
    Node,
    Object,
    Pod,
    Secret,
    Service,
    StatefulSet,
    condition_is_true,
    dig,
    find_condition,
    now,
    secret_text,
    timestamp,
)
from towline.tasks.redis import exposure, manifests, pod, settings
from towline.tasks.redis.api import RedisCluster
from towline.tasks.redis.server import Peer, read_server
from towline.tasks.redis.slots import Slots
from towline.tasks.redis.snapshot import Member, Snapshot, pod_counts
from towline.tasks.redis.status import Failover, Loss
from towline.tasks.redis.wire import Login, NoAnswer, Refused, Wire, in_parallel

_SHUT_DOWN = {"node.kubernetes.io/out-of-service", "node.cloudprovider.kubernetes.io/shutdown"}


@dataclass
class Scene:
    """A snapshot, with the means to act on it."""

    ctx: Context
    snapshot: Snapshot
    pods: Mapping[str, Object]
    stateful_sets: Mapping[int, Object]
    wires: Mapping[str, Wire]

    @property
    def cluster(self) -> RedisCluster:
        return self.snapshot.cluster

    def wire(self, member: Member) -> Wire:
        return self.wires[member.pod]

    def note(self, **changes: Any) -> None:
        """Changes the status, to be written when the run ends."""
        if any(getattr(self.cluster.status, name) != value for name, value in changes.items()):
            self.snapshot = replace(self.snapshot, cluster=self.cluster.with_status(**changes))
        self.ctx.set_status(self.cluster.status.but(conditions=[]))

    def record(self, **changes: Any) -> None:
        """Writes the status now, before acting on it. Raises `Conflict` if the cluster changed since it was read."""
        self.note(**changes)
        self.ctx.save_status()

    def record_failover(self, primary_id: str) -> None:
        self.record(last_failover=Failover(primary_id=primary_id, at=timestamp()))

    def record_loss(self, slots: Slots, cause: str) -> None:
        losses = self.cluster.status.losses
        if not any(
            loss.slots == str(slots) and loss.cause == cause and self.snapshot.since(loss.at) < 10 for loss in losses
        ):
            self.record(losses=(*losses[-9:], Loss(at=timestamp(), slots=str(slots), cause=cause)))
            self.ctx.event("DataLost", f"slots {slots.brief()}: {cause}", warning=True)


def read_internal(cluster: RedisCluster, ctx: Context) -> Object | None:
    return ctx.get(Secret, cluster.key_of(cluster.internal_secret), labels=cluster.selector, live=True)


@contextmanager
def observe(cluster: RedisCluster, ctx: Context, internal: Json | None, *, live: bool = False) -> Iterator[Scene]:
    """`live` reads the pods from the API server, for an actor that may act on one's being gone."""
    pods = {found.name: found for found in ctx.list(Pod, cluster.namespace, labels=cluster.selector, live=live)}
    sets = manifests.by_shard(cluster, ctx.list(StatefulSet, cluster.namespace, labels=cluster.selector))
    services = ctx.list(Service, cluster.namespace, labels=cluster.selector) if exposure.exposed(cluster) else []
    counts = pod_counts(cluster, manifests.sizes(sets))
    places = {(shard, ordinal) for shard, count in counts.items() for ordinal in range(count)}
    names = (re.fullmatch(rf"{cluster.name}-shard-([0-9]{{1,3}})-([0-9]{{1,3}})", name) for name in pods)
    places |= {(int(match[1]), int(match[2])) for match in names if match}
    by_name = {service.name: service for service in services}
    members = [_member(cluster, *place, pods, sets, by_name) for place in sorted(places)]

    login = _login(cluster, internal)
    wires = {m.pod: Wire(m.pod, m.ip, cluster.spec.port, login, ctx.guard) for m in members if m.ip and login}
    watched = settings.watched(cluster)
    # Every server lists every other, nearly always in the same words.
    peer = cache(Peer.parse)

    def ask(member: Member) -> Member:
        if member.pod not in wires:
            return member
        try:
            return replace(member, answer=read_server(wires[member.pod], member.shard, watched, peer))
        except (NoAnswer, Refused) as error:
            return replace(member, trouble=str(error)) if member.running else member

    host_gone = cache(lambda host: _host_gone(ctx, host))
    try:
        members = [
            replace(m, host_gone=host_gone(m.host)) if m.host and not m.answer and (m.ip or m.terminating) else m
            for m in in_parallel(ask, members)
        ]
        digest = secret_text(internal or {}, "digest") or ""
        stale = _stale(cluster, counts, sets)
        snapshot = Snapshot(cluster, tuple(members), now(), manifests.sizes(sets), stale, digest)
        yield Scene(ctx, snapshot, pods, sets, wires)
    finally:
        for wire in wires.values():
            wire.close()


def _login(cluster: RedisCluster, internal: Json | None) -> Login | None:
    if not internal or not (password := secret_text(internal, "operator-password")):
        return None
    # A server keeps its old certificate until its pod sees the new one.
    authorities = "\n".join(secret_text(internal, key) or "" for key in ("ca.crt", "previous-ca.crt"))
    return Login(password, authorities if cluster.spec.tls else None)


def _member(
    cluster: RedisCluster,
    shard: int,
    ordinal: int,
    pods: Mapping[str, Object],
    sets: Mapping[int, Object],
    services: Mapping[str, Object],
) -> Member:
    name = cluster.pod_name(shard, ordinal)
    if not (found := pods.get(name)):
        return Member(name, shard, ordinal, trouble=f"{name} does not exist yet")
    containers = dig(found, "status", "containerStatuses", default=())
    state: Json = next((each.get("state", {}) for each in containers if each["name"] == pod.SERVER), {})
    revision = dig(sets.get(shard), "status", "updateRevision") if _observed(sets.get(shard)) else None
    environment = pod.environment(found["spec"])
    return Member(
        name,
        shard,
        ordinal,
        uid=found.uid,
        ip=dig(found, "status", "podIP", default=""),
        host=dig(found, "spec", "nodeName", default=""),
        running="running" in state,
        ready=condition_is_true(found, "Ready"),
        terminating=found.deleting,
        outdated=revision is not None and found.labels.get("controller-revision-hash") != revision,
        memory_limit=int(environment.get("MEMORY_LIMIT", 0)),
        start_settings=environment.get("START_SETTINGS", ""),
        external=exposure.service_address(cluster, services.get(name), dig(found, "status", "hostIP", default="")),
        trouble=_not_running(found, state),
    )


def _not_running(found: Object, state: Json) -> str:
    scheduled = find_condition(found, "PodScheduled")
    if scheduled and scheduled["status"] == "False":
        return f"{found.name} cannot be scheduled: {scheduled.get('message', '')}"
    reason = dig(state, "waiting", "reason") or dig(state, "terminated", "reason")
    return f"{found.name} is not running" + (f" ({reason})" if reason else "")


def _observed(stateful_set: Object | None) -> bool:
    return stateful_set is not None and dig(stateful_set, "status", "observedGeneration") == stateful_set.generation


def _stale(cluster: RedisCluster, counts: Mapping[int, int], sets: Mapping[int, Object]) -> tuple[str, ...]:
    start_settings = settings.render(settings.at_start(cluster))
    return tuple(
        cluster.shard_name(shard)
        for shard, count in counts.items()
        if not _observed(sets.get(shard))
        or sets[shard]["spec"]["replicas"] != count
        or pod.environment(sets[shard]["spec"]["template"]["spec"]).get("START_SETTINGS", "") != start_settings
    )


def _host_gone(ctx: Context, host: str) -> bool:
    """A node that is only not ready may be cut off and still running its pods."""
    try:
        node = ctx.get(Node, host, live=True)
    except ApiError:
        return False
    return node is None or any(taint["key"] in _SHUT_DOWN for taint in dig(node, "spec", "taints", default=()))
