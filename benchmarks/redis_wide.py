"""Each change that a user can make to a Redis cluster, sent with kubectl, at 3 shards and at 30.

A change is timed from the start of kubectl until it is in force, so the wall time includes starting and stopping pods
and the servers' own timers. The CPU is that of all Towline's processes, up to a moment later.
"""

import json
import time
from collections.abc import Callable, Iterator

from benchmarks.figures import RUNS, Figure, cpu_seconds, main, medians
from benchmarks.redis_rig import SPEC, Rig, operator
from towline import Json, Pod, Secret, condition_is_true, secret_text
from towline.lab import Lab
from towline.tasks.redis import RedisCluster, RedisUser
from towline.testing import wait_until

SIZES = (3, 30)
_AFTERMATH = 0.5
"""Seconds for the last inspection and the Events that follow a change."""


def run(lab: Lab) -> Iterator[Figure]:
    with operator(lab) as (stack, hub, namespace):
        pids = [process.pid for process in stack.processes]
        for shards in SIZES:
            runs = [_measure(lab, Rig(hub, namespace, f"wide{shards}-{n}"), shards, pids) for n in range(RUNS)]
            for name, seconds in medians(runs).items():
                yield Figure(f"Redis, {shards} shards: {name}", seconds, "s")


def _measure(lab: Lab, rig: Rig, shards: int, pids: list[int]) -> dict[str, float]:
    figures = {}
    began, cpu = time.monotonic(), cpu_seconds(pids)
    for change, in_force in _changes(lab, rig, shards):
        wait_until(in_force, change, 300, show=lambda: rig.object.get("status"))
        figures[change] = time.monotonic() - began
        time.sleep(_AFTERMATH)
        figures[f"{change}, CPU"] = cpu_seconds(pids) - cpu
        began, cpu = time.monotonic(), cpu_seconds(pids)
    return figures


def _changes(lab: Lab, rig: Rig, shards: int) -> Iterator[tuple[str, Callable[[], object]]]:
    """Makes one change at a time, and gives its name and how to tell that it is in force."""
    hub, namespace, name = rig.hub, rig.namespace, rig.name

    def kubectl(*args: str, stdin: str | None = None) -> None:
        lab.hub.kubectl("-n", namespace, *args, stdin=stdin)

    def apply(*objects: Json) -> None:
        kubectl("apply", "-f", "-", stdin="\n".join(map(json.dumps, objects)))

    def patch(**spec: object) -> None:
        kubectl("patch", "rediscluster", name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def healthy() -> bool:
        return rig.says("Healthy")

    apply(RedisCluster.KIND(name, spec=SPEC | {"shards": shards, "storage": {"deleteClaims": True}}))
    yield "create", healthy

    for change, count in (("add a shard", shards + 1), ("remove a shard", shards)):
        kubectl("scale", "rediscluster", name, f"--replicas={count}")
        yield change, healthy

    patch(config={"maxmemory-policy": "allkeys-lru"})
    yield "change a setting", healthy

    apply(Secret(f"{name}-password", stringData={"password": "rotated"}))
    patch(auth={"secretName": f"{name}-password"})
    yield (
        "change the password",
        lambda: secret_text(hub.get(Secret, f"{rig.key}-connection") or {}, "password") == "rotated",
    )

    user = {"clusterName": name, "username": "shop", "passwordSecrets": [f"{name}-password"], "aclRules": "+get ~*"}
    apply(RedisUser.KIND(name, spec=user))
    yield "add a user", lambda: condition_is_true(hub.get(RedisUser.KIND, rig.key) or {}, "Ready")

    def replaced(shard: int) -> Callable[[], bool]:
        old = rig.object["status"]["nodes"][shard]["ip"]
        return lambda: healthy() and rig.object["status"]["nodes"][shard]["ip"] != old

    healed = replaced(0)
    kubectl("delete", "pod", f"{name}-shard-0-0", "--wait=false")
    yield "heal after a pod is deleted", healed

    rolled = replaced(1)
    kubectl("rollout", "restart", f"statefulset/{name}-shard-1")
    yield "roll one shard", rolled

    kubectl("delete", "rediscluster,redisuser", name, "--wait=false")
    yield "delete", lambda: not hub.list(Pod, namespace)


if __name__ == "__main__":
    main(run)
