"""A cluster of Widgets, an operator to run on it, and the means to watch it work."""

import re
import sys
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.figures import cpu_seconds
from examples.widget import Widget
from towline import Object, connect, crd, dig
from towline.lab import Cluster, Lab, Process
from towline.testing import Stack
from towline.testing.commands import isolated_env
from towline.workers.install import install

ROOT = Path(__file__).parent.parent
OURS, KOPF, KOPF_EVENTS = "towline", "handlers", "events"
WRITES = "POST|PATCH|APPLY|PUT|DELETE"


@dataclass
class Operator:
    processes: list[Process]
    started: float
    startup_cpu: float
    stack: Stack | None = None

    def cpu_seconds(self) -> float:
        """Since it finished starting."""
        return cpu_seconds(process.pid for process in self.processes) - self.startup_cpu

    def wait_quiet(self) -> None:
        while True:
            before = self.cpu_seconds()
            time.sleep(0.5)
            if self.cpu_seconds() - before <= 0.021:
                return


class Rig:
    def __init__(self, lab: Lab, cluster: Cluster, count: int) -> None:
        self.lab, self.cluster, self.count = lab, cluster, count
        self.client = connect(cluster.kubeconfig)
        install(self.client, [crd(Widget)])
        with ThreadPoolExecutor(8) as pool:
            made = pool.map(
                lambda n: self.client.create(Widget.KIND(f"w{n}", "default", spec={})).resource_version, range(count)
            )
            self._position = max(made, key=int)

    def changes(self) -> Iterator[Object]:
        """Each change to a Widget since the last one that was taken from here."""
        heard = time.monotonic()
        while True:
            for events in self.client.api.watch(Widget.KIND, "default", {}, self._position):
                for type, widget in events:
                    self._position = widget.resource_version
                    if type != "BOOKMARK":
                        heard = time.monotonic()
                        yield widget
                if time.monotonic() - heard > 120:
                    raise TimeoutError("the operator has done nothing for two minutes")

    def wait_for_statuses(self) -> None:
        done = set()
        for widget in self.changes():
            if dig(widget, "status", "size"):
                done.add(widget.name)
            if len(done) == self.count:
                return

    def resize(self, name: str, size: int) -> None:
        self.client.patch(Widget.KIND(name, "default"), {"spec": {"size": size}})

    def time_change(self, changes: Iterator[Object], name: str, size: int) -> float:
        """Milliseconds from sending an edit to seeing its status."""
        began = time.perf_counter()
        self.resize(name, size)
        next(widget for widget in changes if widget.name == name and dig(widget, "status", "size") == size)
        return (time.perf_counter() - began) * 1000

    def requests(self, verbs: str = f"GET|LIST|{WRITES}") -> int:
        """The server's own count of requests for Widgets, ConfigMaps and Events."""
        series = rf'^apiserver_request_total{{.*resource="(?:widgets|configmaps|events)".*verb="(?:{verbs})".*}} (\d+)'
        return sum(map(int, re.findall(series, self.client.request("GET", "/metrics"), re.MULTILINE)))

    @contextmanager
    def operator(
        self, which: str, env: Mapping[str, str] | None = None, *, workers: int = 1, threads: int = 12
    ) -> Iterator[Operator]:
        """Its clock starts once its processes have loaded, just before they first ask for Widgets."""
        settings = {"PYTHONPATH": str(ROOT), **(env or {})}
        if which == OURS:
            include = ["benchmarks.operators.on_towline" if env else "examples.widget"]
            options = {"cluster": self.cluster, "kubeconfig": self.cluster.kubeconfig, "audit": False, "install": False}
            arguments = [f"--concurrency={threads}"]
            with Stack(
                self.lab, include=include, env=settings, watchers=0, workers=workers, worker_args=arguments, **options
            ) as stack:
                stack.start("watcher", wait=False)
                yield _started(stack.processes, "watcher started", stack)
            return
        settings |= {"BENCH_SERVER": self.cluster.url, "BENCH_TOKEN": self.cluster.token}
        settings |= {"BENCH_CA_FILE": str(self.cluster.ca_file), "BENCH_STYLE": which}
        command = [
            sys.executable,
            "-m",
            "kopf",
            "run",
            "--standalone",
            "-A",
            "--quiet",
            "-m",
            "benchmarks.operators.on_kopf",
        ]
        process = Process(command, self.cluster.folder / f"kopf-{time.monotonic_ns()}.log", isolated_env(settings))
        try:
            yield _started([process], "operator started")
        finally:
            process.kill()


def _started(processes: list[Process], line: str, stack: Stack | None = None) -> Operator:
    while line not in processes[-1].output():
        if not processes[-1].running:
            raise RuntimeError(processes[-1].output())
        time.sleep(0.005)
    return Operator(list(processes), time.perf_counter(), cpu_seconds(process.pid for process in processes), stack)


@contextmanager
def rig(lab: Lab, count: int) -> Iterator[Rig]:
    """A new cluster with no controllers, holding `count` Widgets."""
    cluster = lab.add_cluster(controllers="none")
    try:
        yield Rig(lab, cluster, count)
    finally:
        lab.remove_cluster(cluster)
