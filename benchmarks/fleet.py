"""How fast existing objects reach two members under a new policy, at what cost in hub writes, and how fast an edit.

The members run no controllers. Karmada's figures were measured in the same way on a like machine, its limits lifted.
"""

import queue
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from benchmarks.figures import RUNS, Figure, cpu_seconds, main, medians, percentile
from towline import (
    Client,
    ConfigMap,
    Deployment,
    Failure,
    Kind,
    Namespace,
    Object,
    Secret,
    condition_is_true,
    connect,
    secret_data,
)
from towline.lab import Lab
from towline.tasks.fleet.api import Cluster, PropagationPolicy, ResourceBinding
from towline.tasks.fleet.clusters.join import wait_until_ready
from towline.testing import Stack, wait_until

OBJECTS = 500
EDITS = 100
_WRITES = re.compile(r'^apiserver_request_total\{.*resource="(\w+)".*subresource="(\w*)",verb="(\w+)".*\} (\d+)', re.M)


def run(lab: Lab) -> Iterator[Figure]:
    for kind in (Deployment, ConfigMap):
        result = medians([measure(lab, kind) for _ in range(RUNS)])
        rate, writes, edit = result["rate"], result["writes"], result["edit"]
        peer = {"rate": 12, "writes": 22, "edit": 39, "cpu": 42, "settled": 44} if kind == Deployment else {}
        work = f"Fleet, {OBJECTS} {kind.kind}s to two members"
        yield from [
            Figure(work, rate, "objects/s", peer.get("rate"), "Karmada", "at least 36", rate >= 36),
            Figure(
                f"{work}: hub writes", writes, "per object", peer.get("writes"), "Karmada", "at most 9", writes <= 9
            ),
            Figure(f"{work}: our CPU, with status and Events", result["cpu"], "ms each", peer.get("cpu"), "Karmada"),
            Figure(
                f"{work}: until every status is back",
                result["settled"],
                "s",
                peer.get("settled"),
                "Karmada",
                "at most 22",
                result["settled"] <= 22,
            ),
            Figure(f"{work}: one edit, p50", edit, "ms", peer.get("edit"), "Karmada", "at most 20", edit <= 20),
        ]


def measure(lab: Lab, kind: Kind, objects: int = OBJECTS, member_count: int = 2) -> dict[str, float]:
    with ExitStack() as cleanup:
        clusters = [lab.add_cluster(controllers="hub", families=["fleet"])]
        clusters += [lab.add_cluster(controllers="none") for _ in range(member_count)]
        for cluster in clusters:
            cleanup.callback(lab.remove_cluster, cluster)
        hub, *members = (connect(cluster.kubeconfig) for cluster in clusters)
        hub.create(Namespace("bench"))
        for number in range(objects):
            hub.create(_template(kind, f"app-{number}"))
        stack = cleanup.enter_context(
            Stack(
                lab,
                families=["fleet"],
                cluster=clusters[0],
                audit=False,
                install=False,
                worker_args=(),
            )
        )
        for number, cluster in enumerate(clusters[1:], 1):
            name = f"member{number}"
            login = secret_data(token=cluster.token, caBundle=cluster.ca_file.read_text())
            hub.create(Secret(name, "kube-system", data=login))
            reach = {"apiEndpoint": cluster.url, "secretRef": {"namespace": "kube-system", "name": name}}
            hub.create(Cluster.KIND(name, spec={"syncMode": "Push", **reach}))
            wait_until_ready(hub, name, 60)
        wait_until(lambda: all(member.get(Namespace, "bench") for member in members))
        _wait_for_quiet(hub)

        ours = [process.pid for process in stack.processes]
        writes, cpu, began = _writes(hub), cpu_seconds(ours), time.monotonic()
        selector = {
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "labelSelector": {"matchLabels": {"in": "bench"}},
        }
        hub.create(PropagationPolicy.KIND("all", "bench", spec={"resourceSelectors": [selector]}))
        while any(_count(member, kind) < objects for member in members):
            _pause(0.1, began)
        delivered = time.monotonic() - began
        settled = _wait_for_quiet(hub) - began
        if not all(condition_is_true(binding, "FullyApplied") for binding in hub.list(ResourceBinding.KIND, "bench")):
            raise RuntimeError("the hub went quiet before every binding was fully applied")
        made = _writes(hub) - writes
        return {
            "rate": objects / delivered,
            "settled": settled,
            "writes": sum(count for (resource, _, _), count in made.items() if resource != "events") / objects,
            "cpu": (cpu_seconds(ours) - cpu) * 1000 / objects,
            "edit": percentile(_edit_times(hub, members, kind), 0.5),
        }


def _template(kind: Kind, name: str) -> Object:
    metadata = {"labels": {"in": "bench"}}
    if kind == ConfigMap:
        return kind(name, "bench", metadata=metadata, data={"colour": "blue"})
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": name}}, "template": pod}
    return kind(name, "bench", metadata=metadata, spec=spec)


def _count(member: Client, kind: Kind) -> int:
    page = member.request("GET", kind.path("bench"), query={"limit": 1})
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)


def _writes(hub: Client) -> Counter[tuple[str, str, str]]:
    """Attempts too, by the API server's own count."""
    counts: Counter[tuple[str, str, str]] = Counter()
    for resource, subresource, verb, count in _WRITES.findall(hub.request("GET", "/metrics")):
        if verb not in ("GET", "LIST", "WATCH") and resource != "leases":
            counts[resource, subresource, verb] += int(count)
    return counts


def _wait_for_quiet(hub: Client) -> float:
    """Wait until even Events have stopped. Returns when the last write of another kind was seen."""
    seen, began = _writes(hub), time.monotonic()
    last = began
    while True:
        _pause(2, began)
        if not (new := _writes(hub) - seen):
            return last
        seen += new
        last = time.monotonic() if any(resource != "events" for resource, _, _ in new) else last


def _pause(seconds: float, began: float) -> None:
    if time.monotonic() - began > 600:
        raise TimeoutError("the fleet did not settle in ten minutes")
    time.sleep(seconds)


def _edit_times(hub: Client, members: list[Client], kind: Kind) -> Iterator[float]:
    """From sending an edit until watches on both members have seen it."""
    arrivals: queue.Queue[tuple[str, float]] = queue.Queue()

    def watch(member: Client, since: str) -> None:
        with suppress(Failure):
            for events in member.api.watch(kind, "bench", {}, since):
                for _, copy in events:
                    arrivals.put((copy.annotations.get("edit", ""), time.monotonic()))

    for member in members:
        since = member.request("GET", kind.path("bench"), query={"limit": 1})["metadata"]["resourceVersion"]
        threading.Thread(target=watch, args=(member, since), daemon=True).start()
    for number in range(EDITS):
        time.sleep(0.1)
        began, seen = time.monotonic(), []
        hub.patch(kind(f"app-{number}", "bench"), {"metadata": {"annotations": {"edit": str(number)}}})
        while len(seen) < len(members):
            edit, moment = arrivals.get(timeout=30)
            seen += [moment] * (edit == str(number))
        yield (max(seen) - began) * 1000


if __name__ == "__main__":
    main(run)
