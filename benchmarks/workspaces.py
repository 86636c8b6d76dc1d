"""Workspaces: how soon one is Ready, and 500 at once against a plain script that makes the same writes."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from benchmarks.figures import RUNS, Figure, cpu_seconds, main, medians
from towline import (
    Client,
    ConfigMap,
    Conflict,
    Secret,
    ServiceAccount,
    condition,
    condition_is_true,
    connect,
    dig,
    with_condition,
)
from towline.lab import Cluster, Lab
from towline.tasks.workspaces import Shard, Workspace, WorkspaceType, kubeconfigs, manifests, names, phases, templates
from towline.tasks.workspaces.lineage import resolve
from towline.tasks.workspaces.roles import cluster_roles
from towline.tasks.workspaces.shards import endpoint
from towline.testing import Stack, wait_until

CROWD = int(os.environ.get("BENCH_WORKSPACES", "500"))
SINGLES = 15
THREADS = 12
"""As many as a worker has."""
TYPE = WorkspaceType.KIND(
    "default",
    spec={
        "quota": {"hard": {"pods": 10}},
        "limitRange": {"limits": [{"default": {"cpu": "100m"}}]},
        "templates": [ConfigMap("about", data={"name": "${workspace.name}"})],
    },
)
BLUEPRINT = resolve(TYPE.name, lambda _: WorkspaceType.parse(TYPE))


@dataclass(frozen=True)
class Rig:
    cluster: Cluster
    hub: Client
    shards: list[Cluster]


@contextmanager
def fresh_clusters(lab: Lab) -> Iterator[Rig]:
    """New ones for each measurement, since Kubernetes' own controllers go on working through a crowd for minutes."""
    with ExitStack() as cleanup, ThreadPoolExecutor() as pool:
        starting = [pool.submit(lab.add_cluster, controllers="hub", families=["workspaces"])]
        starting += [pool.submit(lab.add_cluster) for _ in range(2)]
        hub, *shards = clusters = [each.result() for each in starting]
        for cluster in clusters:
            cleanup.callback(lab.remove_cluster, cluster)
        yield Rig(hub, connect(hub.kubeconfig), shards)


def seconds_until_ready(hub: Client, count: int, work: Callable[[int], object]) -> float:
    """From the first request until a watch has seen `count` more Workspaces turn Ready."""
    page = next(hub.api.pages(Workspace.KIND, "default", {}))
    ready = {each.name for each in page.objects}
    goal, start = len(ready) + count, time.monotonic()
    with ThreadPoolExecutor(THREADS) as pool:
        jobs = [pool.submit(work, number) for number in range(len(ready), goal)]
        for changes in hub.api.watch(Workspace.KIND, "default", {}, page.resource_version):
            ready |= {each.name for _, each in changes if dig(each, "status", "phase") == "Ready"}
            if len(ready) == goal:
                return time.monotonic() - start
            if not changes and (failed := next((job for job in jobs if job.done() and job.exception()), None)):
                failed.result()
    raise RuntimeError(f"only {len(ready)} of {goal} workspaces became Ready")


def with_towline(lab: Lab, rig: Rig) -> dict[str, float]:
    hub = rig.hub
    with Stack(
        lab, cluster=rig.cluster, families=["workspaces"], workers=2, audit=False, install=False, worker_args=()
    ) as stack:
        hub.create(TYPE)
        for shard in rig.shards:
            hub.create(Secret(shard.name, "default", stringData={"kubeconfig": shard.kubeconfig.read_text()}))
            hub.create(Shard.KIND(shard.name, spec={"kubeconfigSecretRef": {"name": shard.name}}))
        wait_until(lambda: all(condition_is_true(each, "Ready") for each in hub.list(Shard)))

        def ask(number: int) -> None:
            hub.create(Workspace.KIND(f"w{number}", "default"))

        singles = []
        for _ in range(SINGLES):
            singles.append(seconds_until_ready(hub, 1, ask))
            time.sleep(0.1)  # Lets the last one's Events and Kubernetes' own controllers finish.
        pids = [process.pid for process in stack.processes]
        before = cpu_seconds(pids)
        crowd = seconds_until_ready(hub, CROWD, ask)
        return {"single": statistics.median(singles), "crowd": crowd, "cpu": cpu_seconds(pids) - before}


def with_a_script(rig: Rig) -> dict[str, float]:
    """It reads nothing, watches nothing and records no Event or quota use."""
    hub, sites = rig.hub, [connect(shard.kubeconfig) for shard in rig.shards]
    for site in sites:
        for role in cluster_roles():
            site.create(role)

    def build(number: int) -> None:
        site, shard = sites[number % 2], rig.shards[number % 2].name
        obj = hub.create(Workspace.KIND(f"w{number}", "default"))
        home = names.namespace_name(obj.name, obj.uid)
        status = {"phase": "Initializing", "shard": shard, "namespace": home, "initializers": BLUEPRINT.initializers}
        workspace = Workspace.parse(hub.update_status(obj, status | conditions(False)))
        claimed = phases.mirrored(workspace.raw, workspace.status, None)
        claimed["metadata"]["finalizers"] = [names.FINALIZER]
        obj = hub.update(workspace, claimed)
        site.create(manifests.namespace(workspace, BLUEPRINT))
        filled = [templates.render(each, name=obj.name, namespace=home, shard=shard) for each in BLUEPRINT.templates]
        wanted = [*manifests.fences(BLUEPRINT), *filled, *manifests.grants(workspace)]
        for manifest in wanted:
            made = site.apply(manifests.marked(manifest, workspace))
            if made.kind == "ResourceQuota":
                with suppress(Conflict):
                    site.update_status(made, {"hard": BLUEPRINT.quota, "used": dict.fromkeys(BLUEPRINT.quota, "0")})
        grant = site.request("POST", ServiceAccount.path(home, manifests.OBJECT_NAME, "token"), {"spec": {}})
        text = kubeconfigs.render(workspace, endpoint(Shard(), site), grant["status"]["token"])
        owned = {"ownerReferences": [obj.owner_reference()]}
        hub.apply(Secret(f"{obj.name}-kubeconfig", "default", metadata=owned, stringData={"kubeconfig": text}))
        done = workspace.status.but(phase="Ready", initializers=[])
        hub.update_status(hub.update(obj, phases.mirrored(obj, done, None)), done.dump() | conditions(True))

    return {"script": seconds_until_ready(hub, CROWD, build)}


def conditions(done: bool) -> dict[str, object]:
    states = {"WorkspaceScheduled": True, "WorkspaceInitialized": done, "Ready": done}
    return {"conditions": [with_condition([], condition(name, state, "Script"))[0] for name, state in states.items()]}


def run(lab: Lab) -> list[Figure]:
    runs = []
    for _ in range(RUNS):
        with fresh_clusters(lab) as rig:
            ours = with_towline(lab, rig)
        with fresh_clusters(lab) as rig:
            runs.append(ours | with_a_script(rig))
    got = medians(runs)
    single, crowd, script = got["single"] * 1000, got["crowd"], got["script"]
    return [
        Figure("One workspace Ready (p50)", single, "ms", target="250 ms", met=single <= 250),
        Figure(
            f"{CROWD} workspaces at once", crowd, "s", script, "a plain script", "at most 1.5", crowd <= 1.5 * script
        ),
        Figure("Towline's CPU for each of them", got["cpu"] / CROWD * 1000, "ms"),
    ]


if __name__ == "__main__":
    main(run)
