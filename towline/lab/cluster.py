"""A handle on one of the lab's clusters: its credentials, its API server, its nodes and their pods."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from towline.lab.api import Api, Json
from towline.lab.binaries import binary
from towline.lab.errors import LabError
from towline.lab.users import User, create_user


@dataclass(frozen=True)
class Container:
    """Where a pod's container is on this machine."""

    pid: int | None
    """None while it is not running, and always for an image that is only reported."""
    log: Path
    mounts: dict[str, Path]
    """The folder behind each mount path."""

    def logs(self) -> str:
        return self.log.read_text(errors="replace") if self.log.exists() else ""


@dataclass(frozen=True)
class Cluster:
    name: str
    kubeconfig: Path
    url: str
    token: str = field(repr=False)
    folder: Path
    """Its certificates, its servers' logs, and its nodes' files."""
    _ask: Callable[..., Any] = field(repr=False, compare=False)

    @property
    def ca_file(self) -> Path:
        return self.folder / "ca.crt"

    @cached_property
    def api(self) -> Api:
        return Api(self.url, self.ca_file, self.token)

    def kubectl(self, *args: str | Path, stdin: str | None = None, kubeconfig: Path | None = None) -> str:
        """Run kubectl as this cluster's admin, or with `kubeconfig`, and return its output. Failure is a LabError."""
        env = {"KUBECONFIG": str(kubeconfig or self.kubeconfig), "HOME": str(self.folder), "PATH": os.defpath}
        done = subprocess.run([binary("kubectl"), *args], input=stdin or "", capture_output=True, text=True, env=env)
        if done.returncode:
            raise LabError(f"kubectl {' '.join(map(str, args))} failed on {self.name}: {done.stderr.strip()}")
        return done.stdout

    def user(self, name: str, rules: Sequence[Json] | None = None, audit: bool = True) -> User:
        """An identity of its own, allowed the RBAC `rules` or else everything. `audit` records its requests."""
        return create_user(self.api, self.folder, name, rules, audit)

    def stop_api(self) -> None:
        """Kill the API server. Its objects stay, and its pods keep running."""
        self._ask("stop_api")

    def start_api(self) -> None:
        self._ask("start_api")

    def restart_api(self) -> None:
        self.stop_api()
        self.start_api()

    def restart_controllers(self) -> None:
        """Make the garbage collector learn of new CRDs now, rather than within 30 seconds."""
        self._ask("restart_controllers")

    def add_node(self, name: str, labels: Mapping[str, str] | None = None, taints: Sequence[str] = ()) -> str:
        """Add a process node and wait until it takes pods. A taint reads as for kubectl: `key=value:NoSchedule`."""
        self._ask("add_node", name, dict(labels or {}), list(taints))
        return name

    def remove_node(self, name: str) -> None:
        """Kill a node's processes, and delete it and its pods."""
        self._ask("remove_node", name)

    def kill_node(self, name: str, report: bool = True) -> None:
        """Cut a node's power: its processes die, and its pods stay in the API, deleted or not.

        With `report`, it is marked not Ready at once. Without, Kubernetes takes its usual 50 seconds to notice.
        """
        self._ask("kill_node", name, report)

    def start_node(self, name: str) -> None:
        """Boot a killed node. Its pods start again, on new addresses."""
        self._ask("start_node", name)

    def set_node_ready(self, name: str, ready: bool) -> None:
        """Make a node report that it is Ready, or that it is not. Its processes keep running."""
        self._ask("set_node_ready", name, ready)

    def container(self, namespace: str, pod: str, name: str | None = None, timeout: float = 30) -> Container:
        """A pod's container, by default its first, once a node has taken the pod."""
        deadline = time.monotonic() + timeout
        while not (found := self._ask("find_container", namespace, pod, name)):
            if time.monotonic() > deadline:
                raise LabError(f"No process node of {self.name} has the pod {namespace}/{pod}.")
            time.sleep(0.1)
        return Container(found["pid"], Path(found["log"]), {at: Path(path) for at, path in found["mounts"].items()})
