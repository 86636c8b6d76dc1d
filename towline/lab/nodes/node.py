"""A node's registration, conditions and heartbeat."""

import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from towline import timestamp
from towline.lab.api import Api, Json
from towline.lab.binaries import KUBERNETES_VERSION
from towline.lab.errors import LabError

_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
# Nothing is enforced, so requests should never be why a pod stays pending.
_CAPACITY = {"cpu": "256", "memory": "1Ti", "ephemeral-storage": "10Ti", "pods": "1000"}


@dataclass
class Node:
    api: Api
    name: str
    address: str
    uid: str = ""
    powered: bool = True
    ready: bool = True

    @property
    def path(self) -> str:
        return f"/api/v1/nodes/{self.name}"

    def register(self, labels: Mapping[str, str], taints: Sequence[str]) -> None:
        usual = {"kubernetes.io/hostname": self.name, "kubernetes.io/os": "linux", "kubernetes.io/arch": _ARCHITECTURE}
        pressures = [
            {"type": kind, "status": "False", "lastHeartbeatTime": timestamp(), "lastTransitionTime": timestamp()}
            for kind in ("MemoryPressure", "DiskPressure", "PIDPressure")
        ]
        body = {
            "metadata": {"name": self.name, "labels": {**usual, **labels}},
            "spec": {"taints": [_taint(text) for text in taints]},
            "status": {
                "capacity": _CAPACITY,
                "allocatable": _CAPACITY,
                "conditions": [*pressures, self._readiness()],
                "addresses": [
                    {"type": "InternalIP", "address": self.address},
                    {"type": "Hostname", "address": self.name},
                ],
                "nodeInfo": {
                    "kubeletVersion": f"v{KUBERNETES_VERSION}",
                    "operatingSystem": "linux",
                    "architecture": _ARCHITECTURE,
                    "osImage": "Towline process node",
                    "containerRuntimeVersion": "process://1",
                },
            },
        }
        self.uid = self.api.create("/api/v1/nodes", body)["metadata"]["uid"]
        self.heartbeat()

    def heartbeat(self) -> None:
        renewed = timestamp(micro=True)
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": self.uid}]},
            "spec": {"holderIdentity": self.name, "leaseDurationSeconds": 40, "renewTime": renewed},
        }
        self.api.apply(f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{self.name}", lease)

    def report(self) -> None:
        self.api.patch(f"{self.path}/status", {"status": {"conditions": [self._readiness()]}})

    def repair_report(self) -> None:
        """After an outage of the API server, the node controller may have given a healthy node up."""
        for condition in self.api.get(self.path)["status"]["conditions"]:
            if condition["status"] == "Unknown":
                fresh = self._readiness() if condition["type"] == "Ready" else {**condition, "status": "False"}
                self.api.patch(f"{self.path}/status", {"status": {"conditions": [fresh]}})

    def _readiness(self) -> Json:
        status, reason = ("True", "KubeletReady") if self.ready else ("False", "KubeletNotReady")
        if not self.powered:
            status, reason = "Unknown", "NodeStatusUnknown"
        now = timestamp()
        return {
            "type": "Ready",
            "status": status,
            "reason": reason,
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        }


def _taint(text: str) -> Json:
    parts = re.fullmatch(r"([^=:]+)(?:=([^:]*))?:(\w+)", text)
    if not parts:
        raise LabError(f"{text!r} is not a taint. Write key=value:Effect or key:Effect.")
    return {"key": parts[1], "value": parts[2] or "", "effect": parts[3]}
