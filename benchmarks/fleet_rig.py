"""A fleet on clusters of its own, and the ways in which the fleet's benchmarks watch it."""

import queue
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from benchmarks.figures import cpu_seconds
from towline import Client, Failure, Kind, Object, Secret, connect, secret_data
from towline.lab import Lab
from towline.lab.cluster import Cluster as LabCluster
from towline.tasks.fleet.api import Cluster
from towline.tasks.fleet.clusters.join import wait_until_ready
from towline.testing import Stack

_WRITES = re.compile(r'^apiserver_request_total\{.*resource="(\w+)".*subresource="\w*",verb="(\w+)".*\} (\d+)', re.M)


class Rig:
    """`clusters` are the members as the lab sees them, and `members` their clients. None has joined yet."""

    def __init__(self, stack: Stack, home: LabCluster, clusters: list[LabCluster]) -> None:
        self.stack, self.home, self.clusters = stack, home, clusters
        self.hub, self.members = connect(home.kubeconfig), [connect(cluster.kubeconfig) for cluster in clusters]

    def register(self, name: str, cluster: LabCluster, *, impersonator: bool = False) -> None:
        """As `towline join` would, for a cluster that has no controller to issue a token."""
        login = secret_data(token=cluster.token, caBundle=cluster.ca_file.read_text())
        self.hub.create(Secret(name, "kube-system", data=login))
        secret = {"namespace": "kube-system", "name": name}
        spec = {"syncMode": "Push", "apiEndpoint": cluster.url, "secretRef": secret}
        self.hub.create(Cluster.KIND(name, spec=spec | ({"impersonatorSecretRef": secret} if impersonator else {})))
        wait_until_ready(self.hub, name, 120)

    def cpu(self) -> float:
        """The seconds that Towline's processes have used."""
        return cpu_seconds(process.pid for process in self.stack.processes)

    def writes(self) -> Counter[str]:
        """By resource, and attempts too, by the hub's own count."""
        counts: Counter[str] = Counter()
        for resource, verb, count in _WRITES.findall(self.hub.request("GET", "/metrics")):
            if verb not in ("GET", "LIST", "WATCH") and resource != "leases":
                counts[resource] += int(count)
        return counts

    def wait_for_quiet(self) -> float:
        """Wait until even Events have stopped. Returns when the last write of another kind was seen."""
        seen, began = self.writes(), time.monotonic()
        last = began
        while time.monotonic() - began < 600:
            time.sleep(2)
            if not (new := self.writes() - seen):
                return last
            seen += new
            last = time.monotonic() if new.keys() - {"events"} else last
        raise TimeoutError("the fleet did not settle in ten minutes")


@contextmanager
def running_fleet(lab: Lab, members: int, *, controllers: str = "none", audit: bool = False) -> Iterator[Rig]:
    kinds = [{"controllers": "hub", "families": ["fleet"]}, *[{"controllers": controllers}] * members]
    with ExitStack() as cleanup:

        def add(options: dict[str, object]) -> LabCluster:
            cluster = lab.add_cluster(**options)
            cleanup.callback(lab.remove_cluster, cluster)
            return cluster

        with ThreadPoolExecutor(3) as pool:
            home, *clusters = pool.map(add, kinds)
        with Stack(lab, families=["fleet"], cluster=home, audit=audit, install=False, worker_args=()) as stack:
            yield Rig(stack, home, clusters)


def count(client: Client, kind: Kind, namespace: str) -> int:
    page = client.request("GET", kind.path(namespace), query={"limit": 1})
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)


def stopwatch(member: Client, kind: Kind, namespace: str) -> Callable[[float, Callable[[Object], bool]], float]:
    """A function for the milliseconds from a moment until a watch on the member shows an object that passes a test."""
    arrivals: queue.Queue[tuple[Object, float]] = queue.Queue()

    def watch(since: str) -> None:
        with suppress(Failure):
            for events in member.api.watch(kind, namespace, {}, since):
                for change, obj in events:
                    if change in ("ADDED", "MODIFIED"):
                        arrivals.put((obj, time.monotonic()))

    def elapsed(began: float, test: Callable[[Object], bool]) -> float:
        while True:
            obj, moment = arrivals.get(timeout=60)
            if moment > began and test(obj):
                return (moment - began) * 1000

    since = member.request("GET", kind.path(namespace), query={"limit": 1})["metadata"]["resourceVersion"]
    threading.Thread(target=watch, args=(since,), daemon=True).start()
    return elapsed
