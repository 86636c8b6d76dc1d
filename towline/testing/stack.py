"""One running Towline: a broker of its own, and the Procfile's processes, against a cluster of the lab."""

import itertools
import os
import secrets
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

import urllib3

from towline.lab import Broker, Cluster, Lab, LabError, Process, free_port
from towline.lab.api import Json
from towline.lab.isolation import TOWLINE, isolated_env
from towline.lab.processes import accepts
from towline.testing.commands import run_towline
from towline.testing.permissions import grant_generated

_READY_LINES = {"watcher": "watcher started", "worker": "worker ready", "beat": "beat started"}


class Stack:
    """Installs the CRDs of `families` and `include`, then starts. As a context manager, it stops on the way out.

    It acts on `cluster` (the hub by default) as `user`, an identity of its own that is allowed the RBAC `rules` or
    else what `towline rbac` grants, and whose requests are recorded unless `audit` is false. `kubeconfig` replaces
    that identity.
    """

    running: ClassVar[list["Stack"]] = []

    def __init__(
        self,
        lab: Lab,
        *,
        families: Sequence[str] = (),
        include: Sequence[str | Path] = (),
        namespaces: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        cluster: Cluster | None = None,
        kubeconfig: Path | None = None,
        rules: Sequence[Json] | None = None,
        audit: bool = True,
        install: bool = True,
        watchers: int = 1,
        workers: int = 1,
        worker_args: Sequence[str] = (),
        beat: bool = True,
        flower: bool = False,
    ) -> None:
        self.name = f"stack-{secrets.token_hex(4)}"
        self.cluster = cluster or lab.hub
        self.folder = lab.directory / "state" / "stacks.d" / self.name
        self.user = self.cluster.user(self.name, rules or (), audit)
        self.broker = Broker(self.folder)
        self.env = {
            **lab.env,
            "KUBECONFIG": str(kubeconfig or self.user.kubeconfig),
            "TOWLINE_BROKER_URL": self.broker.url,
            "TOWLINE_INSTANCE": self.name,
            "TOWLINE_FAMILIES": ",".join(families),
            "TOWLINE_INCLUDE": ",".join(map(str, include)),
            "TOWLINE_NAMESPACES": ",".join(namespaces),
            "FLOWER_BASIC_AUTH": f"towline:{secrets.token_hex(8)}",
            **(env or {}),
        }
        """What its processes are started with. A change applies to those started afterwards."""
        self.flower_url = ""
        self.processes: list[Process] = []
        self._commands: dict[Process, tuple[str, tuple[str, ...], Mapping[str, str]]] = {}
        self._numbers = itertools.count(1)
        self._worker_args = worker_args
        generated = rules is None and self.env["KUBECONFIG"] == str(self.user.kubeconfig)
        admin = {"KUBECONFIG": str(self.cluster.kubeconfig)}
        # Commands are a person's, and the generated rules are for the processes alone.
        self._command_env = admin if generated else {}
        Stack.running.append(self)
        try:
            if install:
                self.towline("install", env=admin)
            if generated and (self.env["TOWLINE_FAMILIES"] or self.env["TOWLINE_INCLUDE"]):
                grant_generated(self.cluster, self.user, self.name, self.env)
            roles = ["watcher"] * watchers + ["worker"] * workers + ["beat"] * beat + ["flower"] * flower
            for process in [self.start(role, wait=False) for role in roles]:
                self.wait_ready(process)
        except BaseException:
            self.stop()
            raise

    @property
    def watchers(self) -> list[Process]:
        return self._alive("watcher")

    @property
    def workers(self) -> list[Process]:
        return self._alive("worker")

    @property
    def beats(self) -> list[Process]:
        return self._alive("beat")

    def start(self, role: str, *args: str, env: Mapping[str, str] | None = None, wait: bool = True) -> Process:
        """Start one more `watcher`, `worker`, `beat` or `flower`. The process can be stopped, killed or frozen."""
        if role == "worker" and not args:
            args = tuple(self._worker_args)
        if role == "flower" and not args:
            port = free_port()
            args, self.flower_url = (f"--port={port}",), f"http://127.0.0.1:{port}"
        name = f"{role}-{next(self._numbers)}"
        if role == "flower":
            args = (f"--conf={os.devnull}", *args)  # Or it would execute a flowerconfig.py in the current folder.
        full_env = isolated_env(self.env | dict(env or {}))
        process = Process([*TOWLINE, role, *args], self.folder / f"{name}.log", full_env)
        process.name = name
        self.processes.append(process)
        self._commands[process] = (role, args, env or {})
        if wait:
            self.wait_ready(process)
        return process

    def restart(self, process: Process) -> Process:
        """Stop a process gracefully, if it still runs, and start its like."""
        role, args, env = self._commands[process]
        process.stop(30)
        return self.start(role, *args, env=env)

    def wait_ready(self, process: Process) -> None:
        """Wait until a process has started up. A watcher may still be waiting to lead, or listing."""
        role, _, env = self._commands[process]
        if role in _READY_LINES and {**self.env, **env}.get("TOWLINE_LOG_LEVEL", "info") in ("debug", "info"):
            process.wait_ready(lambda: _READY_LINES[role] in process.output())
        elif role == "flower" and (port := urlsplit(self.flower_url).port):
            process.wait_ready(lambda: accepts("127.0.0.1", port))

    def towline(
        self, *args: str | Path, env: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Run a command against this stack, with the options of `run_towline`."""
        __tracebackhide__ = True
        return run_towline(*args, env=self.env | self._command_env | dict(env or {}), **options)

    def flower(self, path: str, body: Json | None = None) -> Any:
        """Log in to Flower's API and GET `path`, such as `/api/tasks`, or POST `body` to it."""
        login = urllib3.make_headers(basic_auth=self.env["FLOWER_BASIC_AUTH"])
        method = "GET" if body is None else "POST"
        answer = urllib3.request(method, self.flower_url + path, json=body, headers=login, timeout=60)
        if answer.status != 200:
            raise LabError(f"Flower answered {method} {path} with {answer.status}: {answer.data[:500]!r}")
        return answer.json()

    def logs(self, last: int | None = None) -> str:
        """What its processes have written, dead ones too: everything, or the `last` lines of each."""
        return "\n".join(f"--- {process.log}\n{process.output(last)}" for process in self.processes)

    def stop(self) -> None:
        for process in self.processes:
            process.kill()
        self.broker.stop()
        if self in Stack.running:
            Stack.running.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _alive(self, role: str) -> list[Process]:
        return [process for process in self.processes if self._commands[process][0] == role and process.running]
