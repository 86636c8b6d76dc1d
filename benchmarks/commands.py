"""How long each command takes, from start to exit, with every family loaded, beside few objects and beside many."""

import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.figures import RUNS, Figure, main
from towline import Client, ConfigMap, condition_is_true, connect
from towline.lab import Lab
from towline.tasks.workspaces import Shard, Workspace, WorkspaceType
from towline.testing import ADMIN, Stack, wait_until
from towline.workers.loading import available_families

FEW, MANY = 10, int(os.environ.get("BENCH_OBJECTS", "3000"))
FIXED = (
    "tasks",
    "install",
    "install --print",
    "rbac",
    "explain ws one",
    "explain shard home",
    "workspace kubeconfig one",
    "workspace abandon stranded",
)
GROWING = (
    "status",
    "status -o json",
    "dependants",
    "explain configmap c1",
    "enqueue Choose c0",
    "enqueue Choose c0 --wait",
    "enqueue Choose --selector half=even --wait",
    "enqueue Choose --all",
)


def milliseconds(stack: Stack, command: str) -> float:
    # An installed Towline has its bytecode, which a checkout may not be allowed to keep.
    env = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(stack.folder / "bytecode")}
    times = []
    for _ in range(RUNS):
        wait_until(lambda: is_quiet(stack), timeout=120)
        began = time.perf_counter()
        stack.towline(*command.split(), env=env)
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


def is_quiet(stack: Stack) -> bool:
    with stack.broker.client() as broker:
        return not broker.exists("tl:sent", "tl:leases")


def add_objects(stack: Stack, hub: Client, first: int, total: int) -> None:
    def create(number: int) -> None:
        hub.create(ConfigMap(f"c{number}", "default", metadata={"labels": {"half": ("even", "odd")[number % 2]}}))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, range(first, total)))
    with stack.broker.client() as broker:
        wait_until(lambda: broker.hlen("tl:failing") >= total // 2, timeout=120)


def add_workspaces(hub: Client) -> None:
    """One that is Ready, and one whose shard is lost. A finalizer keeps that there to be abandoned again."""
    for manifest in (Shard.KIND("home"), WorkspaceType.KIND("default"), Workspace.KIND("one", "default")):
        hub.create(manifest)
    held = {"finalizers": ["example.com/hold"]}
    stranded = hub.create(Workspace.KIND("stranded", "default", metadata=held, spec={"type": {"name": "absent"}}))
    hub.patch(stranded, {"status": {"shard": "lost"}}, subresource="status", guard=False)
    hub.delete(stranded, guard=False)
    wait_until(lambda: condition_is_true(hub.get(Workspace, "default/one"), "Ready"))


def run(lab: Lab) -> Iterator[Figure]:
    cluster = lab.add_cluster(controllers="hub")
    hub, include = connect(cluster.kubeconfig), [Path(__file__).with_name("operators") / "choosy.py"]
    try:
        with Stack(
            lab, cluster=cluster, families=available_families(), include=include, rules=ADMIN, audit=False, beat=False
        ) as stack:
            add_workspaces(hub)
            add_objects(stack, hub, 0, FEW)
            for command in ("--help", "enqueue Choose c0"):  # These write the bytecode.
                milliseconds(stack, command)
            quickest = milliseconds(stack, "--help")
            yield Figure("`towline --help`", quickest, "ms", target="300 ms", met=quickest <= 300)
            for command in FIXED:
                yield Figure(f"`towline {command}`", milliseconds(stack, command), "ms")
            few = {command: milliseconds(stack, command) for command in GROWING}
            add_objects(stack, hub, FEW, MANY)
            for command in GROWING:
                name = f"`towline {command}`, with {MANY:,} objects, half of them failing"
                yield Figure(name, milliseconds(stack, command), "ms", few[command], f"with {FEW}:")
    finally:
        lab.remove_cluster(cluster)


if __name__ == "__main__":
    main(run)
