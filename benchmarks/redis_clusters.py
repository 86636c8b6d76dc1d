"""Forming a cluster, beside `redis-cli --cluster create`; and what fifty idle clusters cost."""

import statistics
import time
from collections.abc import Callable, Iterator

from benchmarks.figures import RUNS, Figure, cpu_seconds, main
from benchmarks.redis_rig import PORT, Rig, member, moment, operator
from towline import Client, Pod, condition_is_true
from towline.lab import Lab
from towline.testing import wait_until

_IDLE_CLUSTERS, _IDLE_SECONDS = 50, 30
_POD_AGE = 2.5
"""A server refuses writes for its first two seconds. On a real node, a pod takes longer than that to be ready."""


def run(lab: Lab) -> Iterator[Figure]:
    with operator(lab) as (_, hub, namespace):
        ours, theirs = (
            statistics.median(_form(hub, namespace, f"{way.__name__.strip('_')}{n}", way) for n in range(RUNS))
            for way in (_ours, _theirs)
        )
    name = "From six ready pods to a usable cluster of three shards with replicas"
    yield Figure(name, ours, "s", theirs, "redis-cli --cluster create", "3 times faster", ours * 3 <= theirs)

    with operator(lab, audit=True) as (stack, hub, namespace):
        for rig in [Rig(hub, namespace, f"idle{number}").create() for number in range(_IDLE_CLUSTERS)]:
            rig.wait()
        # The last Events are still on their way.
        time.sleep(5)
        pids = [process.pid for process in stack.processes]
        writes, cpu = len(stack.user.writes()), cpu_seconds(pids)
        time.sleep(_IDLE_SECONDS)
        writes, cpu = len(stack.user.writes()) - writes, cpu_seconds(pids) - cpu
    title = f"{_IDLE_CLUSTERS} idle clusters for {_IDLE_SECONDS} s"
    yield Figure(f"{title}: API writes", writes, "writes", target="none", met=not writes)
    yield Figure(f"{title}: CPU", 100 * cpu / _IDLE_SECONDS, "% of a core")


def _form(hub: Client, namespace: str, name: str, way: Callable[[Rig], float]) -> float:
    # A layout that is refused keeps the servers blank until the clock starts.
    rig = Rig(hub, namespace, name).create(replicasPerShard=1, slots=["0"])
    rig.wait("InvalidSlots")

    def all_ready() -> bool:
        pods = hub.list(Pod, namespace, labels={"redis.towline.dev/cluster": name})
        return sum(condition_is_true(pod, "Ready") for pod in pods) == 6

    wait_until(all_ready)
    time.sleep(_POD_AGE)
    took = way(rig)
    rig.delete()
    return took


def _ours(rig: Rig) -> float:
    began = time.monotonic()
    rig.edit(slots=None)
    return moment(lambda: rig.says("Healthy")) - began


def _theirs(rig: Rig) -> float:
    rig.edit(suspend=True)
    rig.wait("Suspended")
    wires = rig.wires()
    for wire in wires:
        # The CLI pairs servers as it likes, across our shards.
        wire.configure({"masteruser": "towline-operator", "masterauth": wire.login.password})

    def usable() -> bool:
        servers = [member(wire).server for wire in wires]
        return all(server.ok for server in servers) and sum(server.link_up for server in servers) == 3

    began = time.monotonic()
    rig.cli("redis-cli", "redis-8.8", "create", *(f"{wire.host}:{PORT}" for wire in wires), "--cluster-replicas", "1")
    return moment(usable) - began


if __name__ == "__main__":
    main(run)
