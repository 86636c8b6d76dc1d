"""How soon a rollout over 1,000 nodes hands a slot on, and what the nodes' heartbeats cost.

The cluster has no controllers and no kubelets. The benchmark ends each Job itself, and times from sending that
write to seeing the next Job on a watch, so Kubernetes' own scheduling is left out.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

from benchmarks.figures import RUNS, Figure, main, percentile
from towline import Client, Job, Namespace, Node, Object, connect, timestamp
from towline.lab import Lab
from towline.tasks.plans.api import Plan
from towline.testing import Stack, wait_until

NODES, HANDOVERS, HOME = 1000, 40 * RUNS, "system-upgrade"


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


def run(lab: Lab) -> Iterator[Figure]:
    cluster = lab.add_cluster(controllers="none", families=["plans"])
    try:
        hub = connect(cluster.kubeconfig)
        jobs = _new_jobs(hub, hub.create(Namespace(HOME)).resource_version)
        with ThreadPoolExecutor(4) as pool:
            nodes = list(pool.map(lambda number: hub.create(_node(number)), range(NODES)))
        with Stack(lab, families=["plans"], cluster=cluster, install=False, worker_args=()) as stack:
            spec = {"version": "v2", "concurrency": 1, "nodeSelector": {}, "cordon": True, "upgrade": {"image": "os"}}
            hub.create(Plan.KIND("os", HOME, spec=spec))
            job, times = next(jobs), []
            _settled_runs(stack)
            for _ in range(HANDOVERS):
                began = time.perf_counter()
                _complete(hub, job)
                job = next(jobs)
                times.append((time.perf_counter() - began) * 1000)
                time.sleep(0.4)  # No real Job ends sooner.
            median = percentile(times, 0.5)
            title = f"Plans, {NODES:,} nodes: one Job complete to the next Job made"
            yield Figure(f"{title}, p50", median, "ms", target="under 200 ms", met=median < 200)
            yield Figure(f"{title}, p95", percentile(times, 0.95), "ms")

            before = _settled_runs(stack)
            for node in nodes:
                hub.patch(node, {"status": {"conditions": _conditions(timestamp())}}, subresource="status", guard=False)
            after = _settled_runs(stack)
            # Shows that the count would have noticed a run, and that the watcher has got past the heartbeats.
            hub.patch(nodes[0], {"metadata": {"labels": {"edited": "yes"}}}, guard=False)
            wait_until(lambda: _runs(stack) > after)
            caused = _settled_runs(stack) - before - 1
            yield Figure(f"Plans: tasks caused by {NODES:,} node heartbeats", caused, "", target="none", met=not caused)
    finally:
        lab.remove_cluster(cluster)


if __name__ == "__main__":
    main(run)
