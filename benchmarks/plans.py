"""How soon a rollout hands a slot on and what that costs, by the number of nodes and Plans; and what heartbeats cost.

The cluster has no controllers and no kubelets. The benchmark ends each Job itself, and times from sending that
write to seeing the next Job on a watch, so Kubernetes' own scheduling is left out.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

from benchmarks.figures import RUNS, Figure, cpu_seconds, main, percentile
from towline import Client, Job, Json, Namespace, Node, Object, connect, timestamp
from towline.lab import Lab
from towline.tasks.plans.api import Plan
from towline.testing import Stack, wait_until

FEW_NODES, NODES, PLANS, HOME = 10, 1000, 100, "system-upgrade"


def _conditions(moment: str) -> list[dict[str, str]]:
    types = ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    return [{"type": type, "status": str(type == "Ready"), "lastHeartbeatTime": moment} for type in types]


def _node(number: int) -> Object:
    """About 6 KB, like a real one, most of it the list of images."""
    name = f"node-{number:04}"
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        **{f"example.com/{n}": "x" for n in range(10)},
    }
    images = [
        {
            "names": [f"example.com/app-{n}@sha256:{sha256(bytes(n)).hexdigest()}", f"example.com/app-{n}:v1"],
            "sizeBytes": n,
        }
        for n in range(35)
    ]
    return Node(name, metadata={"labels": labels}, status={"conditions": _conditions(timestamp()), "images": images})


def _new_jobs(hub: Client, position: str) -> Iterator[Object]:
    heard = time.monotonic()
    while True:
        for events in hub.api.watch(Job, HOME, {}, position):
            for type, job in events:
                position = job.resource_version
                if type == "ADDED":
                    heard = time.monotonic()
                    yield job
            if time.monotonic() - heard > 120:
                raise TimeoutError("no Job has been made for two minutes")


def _complete(hub: Client, job: Object) -> None:
    moment = timestamp()
    ends = [
        {"type": type, "status": "True", "lastTransitionTime": moment} for type in ("SuccessCriteriaMet", "Complete")
    ]
    status = {"startTime": moment, "completionTime": moment, "succeeded": 1, "conditions": ends}
    hub.patch(job, {"status": status}, subresource="status", guard=False)


def _runs(stack: Stack) -> int:
    """Each run of SyncPlan, the only task that watches nodes, begins by reading its Plan from the API server."""
    return sum((each.verb, each.resource) == ("get", "plans") for each in stack.user.requests())


def _settled_runs(stack: Stack) -> int:
    while True:
        before = _runs(stack)
        time.sleep(2)
        if _runs(stack) == before:
            return before


def _plan(name: str, selector: Json) -> Object:
    spec = {"version": "v2", "concurrency": 1, "nodeSelector": selector, "cordon": True, "upgrade": {"image": "os"}}
    return Plan.KIND(name, HOME, spec=spec)


class _Rollout:
    """A Plan for every node, which always has one Job running."""

    def __init__(self, hub: Client, stack: Stack) -> None:
        self.hub, self.stack = hub, stack
        self.jobs = _new_jobs(hub, hub.create(_plan("os", {})).resource_version)
        self.job = next(self.jobs)

    def figures(self, size: str, handovers: int) -> Iterator[Figure]:
        pids, times = [process.pid for process in self.stack.processes], []
        _settled_runs(self.stack)
        cpu = cpu_seconds(pids)
        for _ in range(handovers):
            began = time.perf_counter()
            _complete(self.hub, self.job)
            self.job = next(self.jobs)
            times.append((time.perf_counter() - began) * 1000)
            time.sleep(0.4)  # No real Job ends sooner.
        _settled_runs(self.stack)
        median, title = percentile(times, 0.5), f"Plans, {size}: one Job complete to the next Job made"
        yield Figure(f"{title}, p50", median, "ms", target="under 200 ms", met=median < 200)
        if handovers >= 20:
            yield Figure(f"{title}, p95", percentile(times, 0.95), "ms")
        yield Figure(f"Plans, {size}: CPU for each node upgraded", (cpu_seconds(pids) - cpu) * 1000 / handovers, "ms")
        yield Figure(f"Plans, {size}: `towline plan preview`", percentile(map(self._preview, range(RUNS)), 0.5), "s")

    def _preview(self, _: int) -> float:
        began = time.perf_counter()
        self.stack.towline("plan", "preview", "os")
        return time.perf_counter() - began


def _heartbeats(hub: Client, stack: Stack, nodes: list[Object]) -> Figure:
    before = _settled_runs(stack)
    for node in nodes:
        hub.patch(node, {"status": {"conditions": _conditions(timestamp())}}, subresource="status", guard=False)
    after = _settled_runs(stack)
    # Shows that the count would have noticed a run, and that the watcher has got past the heartbeats.
    hub.patch(nodes[0], {"metadata": {"labels": {"edited": "yes"}}}, guard=False)
    wait_until(lambda: _runs(stack) > after)
    caused = _settled_runs(stack) - before - 1
    return Figure(f"Plans: tasks caused by {NODES:,} node heartbeats", caused, "", target="none", met=not caused)


def run(lab: Lab) -> Iterator[Figure]:
    cluster = lab.add_cluster(controllers="none", families=["plans"])
    try:
        hub = connect(cluster.kubeconfig)
        hub.create(Namespace(HOME))
        nodes = [hub.create(_node(number)) for number in range(FEW_NODES)]
        with Stack(lab, families=["plans"], cluster=cluster, install=False) as stack:
            rollout = _Rollout(hub, stack)
            yield from rollout.figures(f"{FEW_NODES} nodes", FEW_NODES - 2)

            with ThreadPoolExecutor(4) as pool:
                nodes += pool.map(lambda number: hub.create(_node(number)), range(FEW_NODES, NODES))
            yield from rollout.figures(f"{NODES:,} nodes", 20 * RUNS)
            yield _heartbeats(hub, stack, nodes)

            for number in range(1, PLANS):
                hub.create(_plan(f"idle-{number}", {"matchLabels": {"example.com/pool": str(number)}}))
            yield from rollout.figures(f"{NODES:,} nodes and {PLANS - 1} more Plans at rest", 5 * RUNS)
    finally:
        lab.remove_cluster(cluster)


if __name__ == "__main__":
    main(run)
