"""Nodes of kubelet, kube-proxy, containerd and runc, behind the interface of the lab's process nodes."""

import contextlib
import itertools
import json
import shutil
from pathlib import Path

from tests.nodes.images import PAUSE, REGISTRY
from tests.nodes.machine import GATEWAY, PODS, SHARED, Machine
from towline import timestamp
from towline.lab import LabError
from towline.lab.api import ApiError
from towline.lab.nodes.node import _taint as parse_taint
from towline.lab.nodes.storage import Provisioner

CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
disable_apparmor = true
# Without CAP_SYS_RESOURCE, a sandbox cannot lower its score and fails to start.
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni" }}
registry = {{ config_path = "/etc/containerd/registries" }}
"""

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"webhook": {"enabled": False}, "x509": {"clientCAFile": "/etc/kubernetes/ca.crt"}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "clusterDNS": [GATEWAY],
    "clusterDomain": "cluster.local",
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "volumePluginDir": "/var/lib/kubelet/flex",
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "100Mi"},
    "registryPullQPS": 0,
    # The defaults are a minute, and up to five minutes.
    "syncFrequency": "5s",
    "featureGates": {"KubeletCrashLoopBackOffMax": True},
    "crashLoopBackOff": {"maxContainerRestartPeriod": "10s"},
}

BOOT = """
containerd >>/var/log/containerd.log 2>&1 &
kube-proxy --kubeconfig=/etc/kubernetes/kubeconfig --cluster-cidr={pods} --conntrack-max-per-core=0 \
    --oom-score-adj=0 >>/var/log/kube-proxy.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
kubelet --kubeconfig=/etc/kubernetes/kubeconfig --config=/etc/kubernetes/kubelet.json --node-ip={address} \
    --housekeeping-interval=60s 2>&1 | tee -a /var/log/kubelet.log
"""


class LocalVolumes(Provisioner):
    """Folders that every node has, as with a network disk. The kubelet applies `fsGroup` to this type."""

    def _source(self, name):
        (self._folder / name).mkdir(parents=True, exist_ok=True)
        anywhere = [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}]
        return {
            "local": {"path": str(self._folder / name)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": anywhere}},
        }


class KubeletPool:
    def __init__(self, plane):
        self._plane, self._api = plane, plane.api
        self._machines = {}
        self._numbers = itertools.count(1)
        self._volumes = LocalVolumes(self._api, SHARED / "volumes")

    def add(self, name, labels, taints):
        machine = self._machines[name] = Machine(name, self._plane.folder / "nodes" / name, next(self._numbers))
        addresses = {"type": "host-local", "subnet": machine.pod_range, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
        machine.write("etc/cni/pods.conflist", json.dumps(network))
        machine.write("etc/containerd/config.toml", CONTAINERD)
        machine.write("etc/containerd/registries/_default/hosts.toml", f'server = "{REGISTRY}"\n[host."{REGISTRY}"]\n')
        machine.write("etc/kubernetes/kubelet.json", json.dumps(KUBELET))
        shutil.copy(self._plane.kubeconfig, machine.root / "etc/kubernetes/kubeconfig")
        shutil.copy(self._api.ca_file, machine.root / "etc/kubernetes")
        # A kubelet may not give itself every label.
        node = {
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": [parse_taint(each) for each in taints]},
        }
        self._api.create("/api/v1/nodes", node)
        self.start(name)

    def start(self, name):
        machine, since = self._machine(name), timestamp()
        machine.power_on(BOOT.format(pods=PODS, address=machine.address))

        def schedulable():
            node = self._api.get(f"/api/v1/nodes/{name}")
            ready = [each for each in node["status"].get("conditions", ()) if each["type"] == "Ready"]
            unready = any(
                "not-ready" in each["key"] or "unreachable" in each["key"] for each in node["spec"].get("taints", ())
            )
            return ready and ready[0]["status"] == "True" and ready[0]["lastHeartbeatTime"] >= since and not unready

        machine.wait_ready(schedulable)

    def kill(self, name, report):
        self._machine(name).power_off()
        if report:
            lost = {
                "type": "Ready",
                "status": "Unknown",
                "reason": "NodeStatusUnknown",
                "lastTransitionTime": timestamp(),
            }
            self._api.patch(f"/api/v1/nodes/{name}/status", {"status": {"conditions": [lost]}})
            for pod in self._pods_on(name):
                with contextlib.suppress(ApiError):  # It has gone meanwhile.
                    self._api.patch(f"{pod}/status", {"status": {"conditions": [lost | {"status": "False"}]}})

    def remove(self, name):
        if name in self._machines:
            self._machines.pop(name).power_off()
            self._api.delete(f"/api/v1/nodes/{name}")
            for pod in self._pods_on(name):
                self._api.delete(pod, {"gracePeriodSeconds": 0})

    def set_ready(self, name, ready):
        raise LabError("A real kubelet reports its own readiness. Use kill_node and start_node.")

    def find_container(self, namespace, pod, name):
        try:
            found = self._api.get(f"/api/v1/namespaces/{namespace}/pods/{pod}")
        except ApiError:
            return None
        name = name or found["spec"]["containers"][0]["name"]
        parts = (
            (found["spec"], "containers", "initContainers"),
            (found["status"], "containerStatuses", "initContainerStatuses"),
        )
        spec, status = (
            next((each for field in fields for each in part.get(field, ()) if each["name"] == name), None)
            for part, *fields in parts
        )
        if not status:
            return None
        machine = self._machine(found["spec"]["nodeName"])
        pid = machine.pid_in_cgroup(status.get("containerID", "none").rpartition("/")[2])
        logs = machine.root / f"var/log/pods/{namespace}_{pod}_{found['metadata']['uid']}" / name
        mounts = {each["mountPath"]: f"/proc/{pid}/root{each['mountPath']}" for each in spec.get("volumeMounts", ())}
        return {"pid": pid, "log": str(Path(logs, f"{status['restartCount']}.log")), "mounts": mounts if pid else {}}

    def address(self, name):
        return self._machine(name).address

    def close(self):
        for watch in self._volumes.watches:
            watch.close()
        for machine in self._machines.values():
            machine.power_off()

    def _machine(self, name):
        if name not in self._machines:
            raise LabError(f"There is no node {name!r}. There are: {', '.join(self._machines)}.")
        return self._machines[name]

    def _pods_on(self, name):
        pods = self._api.get(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")["items"]
        return ["/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"]) for pod in pods]
