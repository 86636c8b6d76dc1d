"""What the Redis benchmarks share: a cluster on the lab, and its servers."""

import os
import secrets
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from towline import Client, Json, Namespace, Object, Secret, connect, find_condition, secret_text
from towline.lab import Lab, binary
from towline.tasks.redis import RedisCluster
from towline.tasks.redis.server import read_server
from towline.tasks.redis.snapshot import Member
from towline.tasks.redis.wire import Login, Wire
from towline.testing import Stack, wait_until

PORT = 6379
SPEC: Json = {
    "replicasPerShard": 0,
    "resources": {"requests": {"cpu": "1m", "memory": "16Mi"}, "limits": {"memory": "2Gi"}},
}


@contextmanager
def operator(lab: Lab, *, audit: bool = False) -> Iterator[tuple[Stack, Client, str]]:
    """A running Towline, and the namespace that it watches."""
    hub = connect(lab.hub.kubeconfig)
    namespace = hub.create(Namespace(f"bench-{secrets.token_hex(3)}"))
    try:
        with Stack(lab, families=["redis"], namespaces=[namespace.name], audit=audit, worker_args=()) as stack:
            yield stack, hub, namespace.name
    finally:
        hub.delete(namespace, guard=False)


def moment(condition: Callable[[], object], timeout: float = 600) -> float:
    """When `condition` first held, to within about ten milliseconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s in vain")
        time.sleep(0.01)
    return time.monotonic()


class Rig:
    """One cluster, which need not exist yet."""

    def __init__(self, hub: Client, namespace: str, name: str) -> None:
        self.hub, self.namespace, self.name, self.key = hub, namespace, name, f"{namespace}/{name}"

    def create(self, **spec: Any) -> Self:
        """With no volumes, so that what is timed is the protocol and not this machine's disk."""
        self.hub.create(
            RedisCluster.KIND(self.name, self.namespace, spec=SPEC | {"storage": {"ephemeral": True}} | spec)
        )
        return self

    @property
    def object(self) -> Object:
        found = self.hub.get(RedisCluster.KIND, self.key)
        assert found
        return found

    def edit(self, **spec: Any) -> None:
        self.hub.patch(self.object, {"spec": spec}, guard=False)

    def delete(self) -> None:
        self.hub.delete(self.object, guard=False)

    def says(self, reason: str) -> bool:
        found = self.object
        ready = find_condition(found, "Ready") or {}
        return (ready.get("reason"), ready.get("observedGeneration")) == (reason, found.generation)

    def wait(self, reason: str = "Healthy") -> None:
        wait_until(lambda: self.says(reason), reason, 600, show=lambda: self.object.get("status"))

    def password(self, account: str) -> str:
        return secret_text(self.hub.get(Secret, f"{self.key}-internal") or {}, f"{account}-password") or ""

    def wires(self) -> list[Wire]:
        login = Login(self.password("operator"))
        return [Wire(node["pod"], node["ip"], PORT, login, lambda: None) for node in self.object["status"]["nodes"]]

    def cli(self, program: str, package: str, *args: str) -> None:
        password = self.password("default")
        env = os.environ | {"REDISCLI_AUTH": password, "VALKEYCLI_AUTH": password}
        command = [binary(program, package), "--cluster", *args, "--cluster-yes"]
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)


def member(wire: Wire) -> Member:
    shard = int(wire.pod.split("-")[-2])
    return Member(wire.pod, shard, 0, answer=read_server(wire, shard, ()))
