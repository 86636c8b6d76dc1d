"""One pod on one node: a thread that sleeps until something changes, then acts and reports as a kubelet would."""

import logging
import math
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path

from towline import timestamp
from towline.lab.api import Api, ApiError, Json
from towline.lab.credentials import write_kubeconfig
from towline.lab.errors import LabError
from towline.lab.nodes import status
from towline.lab.nodes.container import Container
from towline.lab.nodes.environment import expand, map_paths, variables
from towline.lab.nodes.execution import Launch
from towline.lab.nodes.images import Image, known_image
from towline.lab.nodes.node import Node
from towline.lab.nodes.sources import Sources
from towline.lab.nodes.volumes import Volumes, inside

log = logging.getLogger(__name__)


class PodRunner:
    """`folder` is the cluster's. `done` is called once the pod is gone and its processes have ended."""

    def __init__(
        self, api: Api, sources: Sources, folder: Path, node: Node, address: str, pod: Json, done: Callable[[], object]
    ) -> None:
        self._api, self._sources, self._images, self._done = api, sources, folder / "images", done
        self.node, self.pod, self._address = node, pod, address
        meta, spec, reported = pod["metadata"], pod["spec"], pod["status"]
        self.path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}"
        self._folder = folder / "pods" / f"{meta['namespace']}_{meta['name'][:100]}_{meta['uid']}"
        self.wake = threading.Event()
        host_root = folder / "nodes" / node.name
        self._volumes = Volumes(api, self._folder / "volumes", host_root, folder / "volumes", self._read)
        past = {s["name"]: s for key in ("initContainerStatuses", "containerStatuses") for s in reported.get(key, [])}

        def container(entry: Json, policy: str) -> Container:
            policy = entry.get("restartPolicy", policy)
            return Container(entry, policy, past.get(entry["name"], {}), self._folder, self.wake)

        init_policy = "Never" if spec["restartPolicy"] == "Never" else "OnFailure"
        self._inits = [container(entry, init_policy) for entry in spec.get("initContainers", [])]
        self._mains = [container(entry, spec["restartPolicy"]) for entry in spec["containers"]]
        self.containers = self._mains + self._inits
        self._start_time = reported.get("startTime") or timestamp()
        self._over_already = reported.get("phase") in ("Succeeded", "Failed")
        self._sent: Json = {}
        self._sent_at = 0.0
        self._grace = math.inf
        self.gone = self._killed = False
        self._starting = threading.Lock()
        threading.Thread(target=self._run, name=self.path, daemon=True).start()

    def update(self, pod: Json, gone: bool) -> None:
        self.pod, self.gone = pod, gone
        self.wake.set()

    def kill(self) -> None:
        """End its processes now and report nothing, as when a node loses power."""
        self._killed = True
        self.wake.set()
        with self._starting:
            for container in self.containers:
                if execution := container.execution:
                    execution.process.kill()

    def _run(self) -> None:
        delay: float | None = 0
        while delay is not None:
            self.wake.wait(None if delay == math.inf else delay)
            self.wake.clear()
            try:
                delay = None if self._killed else self._step(self.pod)
            except ApiError as error:
                log.info("%s: %s", self.path, error)
                delay = 1
            except Exception:
                log.exception("Could not run %s", self.path)
                delay = 5
        self._sources.release(self.wake)
        if self.gone:
            for scratch in ("volumes", "root"):  # Its logs stay.
                shutil.rmtree(self._folder / scratch, ignore_errors=True)
            self._done()

    def _step(self, pod: Json) -> float | None:
        """Move toward the spec. Returns the seconds until the next look, or None when there is no pod left."""
        entries = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
        for container, entry in zip(self.containers, entries, strict=True):
            container.spec = entry
            container.observe()
        deleting = self.gone or "deletionTimestamp" in pod["metadata"]
        delay = math.inf
        if not deleting and not self._over():
            delay = self._advance(pod)
        if deleting or self._over():
            self._wind_down(pod)
        stopped = not any(container.execution for container in self.containers)
        if self.gone:
            return None if stopped else math.inf
        if not self._over_already:
            delay = min(delay, self._report(pod, deleting, stopped))
        if deleting and stopped and pod["metadata"].get("deletionGracePeriodSeconds") and not self._killed:
            self._api.delete(self.path, {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}})
        return delay

    def _over(self) -> bool:
        return self._over_already or status.phase(self._inits, self._mains) in ("Succeeded", "Failed")

    def _advance(self, pod: Json) -> float:
        with self._starting:
            if self._killed:
                return 0
            if any(known_image(container.spec["image"]) for container in self.containers):
                try:
                    self._volumes.sync(self._with_addresses(pod))
                except LabError as error:
                    for container in self.containers:
                        if "waiting" in container.state:
                            container.wait("ContainerCreating", str(error))
                    return 2
            delay, blocked = math.inf, False
            for container in self._inits + self._mains:
                if not blocked:
                    delay = min(delay, container.advance(self._prepare, pod["spec"]["terminationGracePeriodSeconds"]))
                    blocked = container in self._inits and not status.passed(container)
                elif "waiting" in container.state:
                    container.wait("PodInitializing")
            return delay

    def _wind_down(self, pod: Json) -> None:
        grace = pod["metadata"].get("deletionGracePeriodSeconds", pod["spec"]["terminationGracePeriodSeconds"])
        if grace < self._grace:  # A second deletion may shorten it.
            self._grace = grace
            for container in self.containers:
                container.stop(grace)

    def _prepare(self, container: Container, image: Image) -> Launch:
        pod, spec = self._with_addresses(self.pod), container.spec
        mounts = {spec["terminationMessagePath"]: container.last_words, **self._volumes.mounts(spec)}
        root = self._folder / "root"
        # Without one, kubectl would try localhost:8080.
        kubeconfig = write_kubeconfig(
            root / ".kube" / "config",
            "pod",
            self._api.url,
            self._api.ca_file,
            self._volumes.token or "none",
            pod["metadata"]["namespace"],
        )
        own = variables(pod, spec, mounts, self._read)
        env = {
            "HOME": str(root),
            "TMPDIR": str(mounts.get("/tmp", root)),
            "HOSTNAME": pod["spec"].get("hostname") or pod["metadata"]["name"],
            "KUBECONFIG": str(kubeconfig),
            **own,
            "PATH": image.search_path(self._images),
            "TOWLINE_BIND_IP": self._address,
        }
        command, args = ([expand(map_paths(w, mounts), own) for w in spec.get(key, [])] for key in ("command", "args"))
        working = spec.get("workingDir") or ("/data" if image.package() else "/")
        mapped = map_paths(working, mounts)
        cwd = inside(root, working) if mapped == working else Path(mapped)
        cwd.mkdir(parents=True, exist_ok=True)
        return Launch(image.argv(command, args), env, cwd, mounts, self._address)

    def _report(self, pod: Json, deleting: bool, stopped: bool) -> float:
        phase = status.phase(self._inits, self._mains)
        if deleting and stopped:
            phase = "Succeeded" if all(container.exit_code == 0 for container in self._mains) else "Failed"
        elif self._over() and not stopped:
            phase = "Running"  # Its sidecars are still stopping.
        report: Json = {
            "phase": phase,
            "conditions": status.conditions(pod, self._inits, self._mains, self.node.ready),
            "initContainerStatuses": [{**init.status(), "ready": status.passed(init)} for init in self._inits],
            "containerStatuses": [container.status() for container in self._mains],
        }
        truths = {condition["type"]: condition["status"] for condition in report["conditions"]}
        summary = {**report, "conditions": truths}
        if summary == self._sent:
            shown = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
            if truths.items() <= shown.items():
                return math.inf
            # Our write has not come back yet, or the node controller has overruled it. Do not race either.
            if (pause := self._sent_at + 1 - time.monotonic()) > 0:
                return pause
        if not self._killed:
            addresses = {
                "podIP": self._address,
                "podIPs": [{"ip": self._address}, {"$patch": "replace"}],
                "hostIP": self.node.address,
                "hostIPs": [{"ip": self.node.address}],
            }
            body = {**report, **addresses, "startTime": self._start_time}
            self._api.patch(f"{self.path}/status", {"metadata": {"uid": pod["metadata"]["uid"]}, "status": body})
            self._sent, self._sent_at = summary, time.monotonic()
        return math.inf

    def _with_addresses(self, pod: Json) -> Json:
        return {**pod, "status": {"podIP": self._address, "hostIP": self.node.address}}

    def _read(self, plural: str, name: str, optional: bool) -> dict[str, bytes]:
        return self._sources.read(self.wake, self.pod["metadata"]["namespace"], plural, name, optional)
