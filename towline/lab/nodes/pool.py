"""The process nodes of one cluster. One watch hands every pod to a runner on its node."""

import contextlib
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from towline import timestamp
from towline.lab.api import Api, ApiError, Json, Watch
from towline.lab.errors import LabError
from towline.lab.nodes.addresses import Addresses
from towline.lab.nodes.node import Node
from towline.lab.nodes.pod import PodRunner
from towline.lab.nodes.sources import Sources
from towline.lab.nodes.storage import Provisioner

_HEARTBEAT_SECONDS = 10
_NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class NodePool:
    """`managed` says that a node controller runs, and so will lift the taint that every new node is given."""

    def __init__(self, api: Api, folder: Path, addresses: Addresses, managed: bool) -> None:
        self._api, self._folder, self._addresses, self._managed = api, folder, addresses, managed
        self._sources = Sources(api)
        self._nodes: dict[str, Node] = {}
        self._pods: dict[str, Json] = {}
        self._runners: dict[str, PodRunner] = {}
        self._watches: list[Watch] = []
        self._lock = threading.RLock()
        self._closed = threading.Event()

    def add(self, name: str, labels: Mapping[str, str], taints: Sequence[str]) -> None:
        node = Node(self._api, name, self._addresses.take())
        node.register(labels, taints)
        with self._lock:
            if not self._watches:
                self._watches += Provisioner(self._api, self._folder / "volumes").watches
                self._watches.append(Watch(self._api, "/api/v1/pods", self._pod_changed))
                threading.Thread(target=self._beat, name="heartbeats", daemon=True).start()
            self._nodes[name] = node
            self._boot(node)
        self._await_schedulable(node)

    def remove(self, name: str) -> None:
        """Does nothing about a node that has been removed already."""
        if name in self._nodes:
            self.kill(name, report=False)
            self._api.delete(self._nodes.pop(name).path)
            for pod in self._api.get(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")["items"]:
                with contextlib.suppress(ApiError):  # Its name may have passed to a new pod.
                    self._api.delete(_path(pod), {"gracePeriodSeconds": 0, "preconditions": _identity(pod)})

    def kill(self, name: str, report: bool) -> None:
        node = self._node(name)
        with self._lock:
            node.powered = False
            runners = [self._runners.pop(uid) for uid, runner in list(self._runners.items()) if runner.node is node]
        for runner in runners:
            runner.kill()
        if report:
            node.report()
            unready = {"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": timestamp()}]}
            for runner in runners:
                with contextlib.suppress(ApiError):  # It has gone meanwhile.
                    self._api.patch(f"{runner.path}/status", {"metadata": _identity(runner.pod), "status": unready})

    def start(self, name: str) -> None:
        node = self._node(name)
        with self._lock:
            node.powered = node.ready = True
            self._boot(node)
        node.heartbeat()
        self.set_ready(name, True)

    def set_ready(self, name: str, ready: bool) -> None:
        node = self._node(name)
        if not node.powered:
            raise LabError(f"The node {name} has been killed. Start it first.")
        node.ready = ready
        node.report()
        for runner in list(self._runners.values()):
            if runner.node is node:
                runner.wake.set()

    def find_container(self, namespace: str, pod: str, name: str | None) -> Json | None:
        for runner in list(self._runners.values()):
            if runner.path == f"/api/v1/namespaces/{namespace}/pods/{pod}" and not runner.gone:
                container = next((c for c in runner.containers if name in (None, c.spec["name"])), None)
                if container is None:
                    raise LabError(f"The pod {namespace}/{pod} has no container {name!r}.")
                execution, launch = container.execution, container.launch
                return {
                    "pid": execution.process.pid if execution else None,
                    "log": str(container.log),
                    "mounts": {at: str(path) for at, path in launch.mounts.items()} if launch else {},
                }
        return None

    def close(self) -> None:
        self._closed.set()
        for watch in self._watches:
            watch.close()
        for name in list(self._nodes):
            self.kill(name, report=False)

    def _node(self, name: str) -> Node:
        if name not in self._nodes:
            raise LabError(f"There is no process node {name!r}. There are: {', '.join(self._nodes) or 'none'}.")
        return self._nodes[name]

    def _boot(self, node: Node) -> None:
        for pod in list(self._pods.values()):
            if pod["spec"]["nodeName"] == node.name:
                self._pod_changed(pod, False)

    def _pod_changed(self, pod: Json, gone: bool) -> None:
        uid, name = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        if not name:
            return
        with self._lock:
            self._pods[uid] = pod
            if gone:
                del self._pods[uid]
            node = self._nodes.get(name)
            if runner := self._runners.get(uid):
                runner.update(pod, gone)
            elif node and node.powered and not gone:
                address = self._addresses.take()
                self._runners[uid] = PodRunner(
                    self._api, self._sources, self._folder, node, address, pod, lambda: self._runners.pop(uid, None)
                )

    def _beat(self) -> None:
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            for node in list(self._nodes.values()):
                if node.powered:
                    with contextlib.suppress(ApiError):  # The API server is down, or someone deleted the Node.
                        node.repair_report()
                        node.heartbeat()

    def _await_schedulable(self, node: Node) -> None:
        deadline = time.monotonic() + 120
        while self._managed:
            taints = self._api.get(node.path)["spec"].get("taints", [])
            if not any(taint["key"] in _NOT_READY_TAINTS for taint in taints):
                return
            if time.monotonic() > deadline:
                raise LabError(f"The node {node.name} is still tainted as not ready. See the logs in {self._folder}.")
            time.sleep(0.05)


def _path(pod: Json) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _identity(pod: Json) -> Json:
    return {"uid": pod["metadata"]["uid"]}
