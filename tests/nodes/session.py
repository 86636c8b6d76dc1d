"""Inside the sandbox: starts a lab whose hub has real nodes, and runs pytest attached to it."""

import contextlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.deploy.tools import tool
from tests.nodes.images import serve_registry
from tests.nodes.kubelets import KubeletPool
from tests.nodes.machine import GATEWAY, SERVICES, STATE, ip, lay_network
from towline.lab import Process
from towline.lab.supervisor import Supervisor

API_FLAGS = (
    "--kubelet-preferred-address-types=InternalIP",
    "--kubelet-client-certificate=hub/tls.crt",
    "--kubelet-client-key=hub/tls.key",
)
PYTEST = (
    *("-p", "tests.nodes.plugin"),
    *("-o", "testpaths=tests/nodes tests/tasks/redis"),
    *("-m", "not long"),
)


class RealNodes(Supervisor):
    """Its hub is an ordinary cluster, with every controller, Services and DNS."""

    def add_cluster(self, name, controllers, nodes, families=(), *more):
        if name != "hub":
            return super().add_cluster(name, controllers, nodes, families, *more)
        super().add_cluster(name, "none", 0, families, API_FLAGS, GATEWAY)
        plane = self._planes[name]
        pool = self._pools[name] = KubeletPool(plane)
        corefile = plane.folder / "Corefile"
        corefile.write_text(
            f".:53 {{\nbind {GATEWAY}\nkubernetes cluster.local {{\nkubeconfig {plane.kubeconfig} hub\n}}\n}}\n"
        )
        self._cleanup.callback(Process([tool("coredns"), "-conf", corefile], plane.folder / "coredns.log", {}).kill)
        zones = {
            f"node{number + 1}": {"topology.kubernetes.io/zone": f"zone-{'abc'[number]}"} for number in range(nodes)
        }
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda node: pool.add(node, zones[node], []), zones))
        # The tests reach Services through one node's kube-proxy.
        ip(f"route add {SERVICES} via {pool.address('node1')}")
        return None

    def restart_controllers(self, name):
        if name != "hub":
            return super().restart_controllers(name)
        return self._planes[name].start_controllers("*")


def main(arguments):
    lay_network()
    serve_registry()
    (scratch := STATE / "tmp").mkdir()
    with contextlib.ExitStack() as cleanup:
        RealNodes(STATE / "lab", cleanup).start(0, 3)
        signal.signal(signal.SIGINT, lambda *_: None)
        env = os.environ | {"TOWLINE_LAB_DIR": str(STATE / "lab"), "TMPDIR": str(scratch)}
        return subprocess.call([sys.executable, "-m", "pytest", *PYTEST, *arguments], env=env)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
