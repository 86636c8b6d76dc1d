"""Workspaces through kubectl, small and large: templates, members, a type's edit, and a crowd that fits no shard."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import orjson

from benchmarks.figures import RUNS, Figure, cpu_seconds, main, medians
from towline import SET_LABEL, Client, ConfigMap, Kind, Object, condition_is_true, connect, dig
from towline.lab import Cluster, Lab
from towline.tasks.workspaces import Shard, Workspace, WorkspaceType
from towline.tasks.workspaces.names import PHASE_LABEL
from towline.testing import ADMIN, Stack, wait_until

CROWDS = (60, int(os.environ.get("BENCH_UNPLACED", "600")))
UNITS = {"time": "ms", "Towline's CPU": "ms", "Towline's requests, Events aside": ""}
Cost = dict[str, float]


@dataclass(frozen=True)
class Rig:
    """The hub is its own shard."""

    cluster: Cluster
    hub: Client
    stack: Stack

    def apply(self, *manifests: Object) -> None:
        listed = orjson.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}).decode()
        self.cluster.kubectl("apply", "--server-side", "--validate=false", "-f", "-", stdin=listed)

    def requests(self) -> int:
        """Events are sent late, and would be counted against the next measurement."""
        return sum(each.resource not in ("events", "leases") for each in self.stack.user.requests())

    def cost(self, act: Callable[[], object], kind: Kind, count: int, is_done: Callable[[Object], object]) -> Cost:
        """From the start of `act` until a watch has seen `count` objects of a kind be done."""
        pids, done = [process.pid for process in self.stack.processes], set[str]()
        since = next(self.hub.api.pages(kind, "", {"labelSelector": "none"})).resource_version
        requests, cpu, began = self.requests(), cpu_seconds(pids), time.monotonic()
        act()
        for changes in self.hub.api.watch(kind, "", {}, since):
            done |= {obj.key for type, obj in changes if type != "BOOKMARK" and is_done(obj)}
            if len(done) == count:
                spent = (time.monotonic() - began) * 1000, (cpu_seconds(pids) - cpu) * 1000
                return dict(zip(UNITS, (*spent, self.requests() - requests), strict=True))
        raise RuntimeError(f"only {len(done)} of {count} objects were done")

    def ready(self, *workspaces: Object) -> Cost:
        names = {each.name for each in workspaces}
        return self.cost(
            lambda: self.apply(*workspaces),
            Workspace.KIND,
            len(names),
            lambda obj: obj.name in names and condition_is_true(obj, "Ready"),
        )


def workspace(name: str, type: str, **spec: object) -> Object:
    return Workspace.KIND(name, "default", spec={"type": {"name": type}, **spec})


def workspace_type(name: str, templates: int, version: str = "first") -> Object:
    data = {"of": "${workspace.name}", "text": "x" * 1000}
    made = [ConfigMap(f"t{each}", data=data | {"version": "" if each else version}) for each in range(templates)]
    return WorkspaceType.KIND(name, spec={"templates": made})


def with_templates(rig: Rig, name: str, count: int) -> Cost:
    rig.apply(workspace_type(name, count))
    return rig.ready(workspace(name, name))


def with_members(rig: Rig, name: str, count: int) -> Cost:
    rig.apply(workspace_type(name, 0))
    members = [{"name": f"user{each}", "role": ("admin", "edit", "view")[each % 3]} for each in range(count)]
    return rig.ready(workspace(name, name, members=members))


def edit(rig: Rig, name: str, workspaces: int, templates: int) -> Cost:
    """One template changes."""
    rig.apply(workspace_type(name, templates))
    rig.ready(*(workspace(f"{name}-{each}", name) for each in range(workspaces)))
    return rig.cost(
        lambda: rig.apply(workspace_type(name, templates, name)),
        ConfigMap,
        workspaces,
        lambda obj: SET_LABEL in obj.labels and dig(obj, "data", "version") == name,
    )


def unplaced(rig: Rig, name: str, count: int) -> Cost:
    """The cost of one that fits, while `count` wait. Those arrive faster than kubectl could send them."""
    rig.apply(workspace_type(name, 0))
    nowhere = {"selector": {"matchLabels": {"region": "none"}}}

    def create() -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(rig.hub.create, (workspace(f"{name}-{n}", name, location=nowhere) for n in range(count))))

    rig.cost(create, Workspace.KIND, count, lambda obj: obj.name.startswith(name) and obj.labels)
    cost = rig.ready(workspace(name, name))
    rig.hub.request("DELETE", Workspace.KIND.path("default"), query={"labelSelector": f"{PHASE_LABEL}=Scheduling"})
    return cost


CASES: dict[str, tuple[Callable[[Rig, str, int], Cost], int, int]] = {
    "One workspace with {} templates": (with_templates, 1, 200),
    "One workspace with {} members": (with_members, 1, 200),
    "An edit of a type with {} templates and 5 workspaces": (lambda rig, name, n: edit(rig, name, 5, n), 1, 200),
    "An edit of a type with {} workspaces": (lambda rig, name, n: edit(rig, name, n, 1), 6, 60),
    "One workspace, while {} fit no shard": (unplaced, *CROWDS),
}


def run(lab: Lab) -> Iterator[Figure]:
    cluster = lab.add_cluster(controllers="hub")
    try:
        with Stack(lab, cluster=cluster, families=["workspaces"], rules=ADMIN, beat=False) as stack:
            rig = Rig(cluster, connect(cluster.kubeconfig), stack)
            rig.apply(Shard.KIND("home"))
            wait_until(lambda: condition_is_true(rig.hub.get(Shard, "home"), "Ready"))
            with_templates(rig, "warm-up", 1)
            for number, (title, (measure, *sizes)) in enumerate(CASES.items()):
                small, large = (
                    medians([measure(rig, f"case{number}-size{size}-run{each}", size) for each in range(RUNS)])
                    for size in sizes
                )
                for what, unit in UNITS.items():
                    name = f"{title.format(f'{sizes[1]:,}')}: {what}"
                    yield Figure(name, large[what], unit, small[what], f"with {sizes[0]}:")
    finally:
        lab.remove_cluster(cluster)


if __name__ == "__main__":
    main(run)
