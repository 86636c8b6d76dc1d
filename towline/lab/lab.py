"""A handle on a running lab, from any process of the same user."""

import contextlib
import fcntl
import json
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Sequence
from functools import cached_property, partial
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any, Self

import psutil

from towline.lab.binaries import REDIS, bin_folder
from towline.lab.cluster import Cluster
from towline.lab.controlplane import Controllers
from towline.lab.errors import LabError


class Lab:
    """Get one from `Lab.start` or `Lab.attach`. As a context manager, it stops the lab on the way out."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        try:
            self._record = json.loads((directory / "lab.json").read_text())
        except OSError as error:
            raise self._absent() from error
        self.pid: int = self._record["pid"]
        if not psutil.pid_exists(self.pid):  # It was killed, and its port may be somebody else's by now.
            raise self._absent()
        self.broker_url: str = self._record["env"]["TOWLINE_BROKER_URL"]

    @classmethod
    def attach(cls, directory: Path | str) -> Self:
        lab = cls(Path(directory).expanduser().resolve())
        lab._ask(None, "clusters")
        return lab

    @classmethod
    def start(cls, directory: Path | str, members: int = 2, nodes: int = 3, owner: int | None = None) -> Self:
        """Start a lab in the background. It ends with the process `owner`, by default this one."""
        for package in ("kubernetes", REDIS):
            bin_folder(package)  # Here, where the progress bar can be seen.
        # -P: the current folder may hold modules that would shadow ours.
        argv = [sys.executable, "-P", "-m", "towline.lab", *map(str, (directory, members, nodes, owner or os.getpid()))]
        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
        )
        assert process.stdout
        try:
            said = []
            for line in process.stdout:
                if line == b"ready\n":
                    threading.Thread(target=process.communicate, daemon=True).start()
                    return cls.attach(directory)
                said.append(line.decode(errors="replace"))
            raise LabError("".join(said).strip() or "The lab was stopped before it was ready.")
        except BaseException:
            process.kill()
            process.communicate()
            raise

    @cached_property
    def hub(self) -> Cluster:
        return self.cluster("hub")

    @cached_property
    def members(self) -> list[Cluster]:
        """The members that the lab started with."""
        return [self.cluster(name) for name in self._record["members"]]

    @property
    def env(self) -> dict[str, str]:
        """The variables that the lab's `env` file sets."""
        return {**self._record["env"], "PATH": f"{self.directory / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"}

    def cluster(self, name: str) -> Cluster:
        found = self._ask(name, "describe")
        kubeconfig = self.directory / f"{name}.kubeconfig"
        return Cluster(name, kubeconfig, found["url"], found["token"], Path(found["folder"]), partial(self._ask, name))

    def add_cluster(
        self,
        name: str | None = None,
        *,
        controllers: Controllers = "member",
        nodes: int = 0,
        families: Sequence[str] = (),
        api_flags: Sequence[str] = (),
        address: str = "127.0.0.1",
    ) -> Cluster:
        """Start another cluster, with the CRDs of `families`. With `controllers="none"` it is only an API server.

        Its API server listens on `address`. In `api_flags`, its own files are `NAME/ca.crt`, `NAME/tls.crt` and so on.
        """
        name = name or f"extra-{secrets.token_hex(3)}"
        self._ask(None, "add_cluster", name, controllers, nodes, list(families), list(api_flags), address)
        return self.cluster(name)

    def remove_cluster(self, cluster: Cluster | str) -> None:
        name = cluster if isinstance(cluster, str) else cluster.name
        if name == "hub":
            raise LabError("The hub cannot be removed. Stop the lab instead.")
        self._ask(None, "remove_cluster", name)

    def stop(self) -> None:
        """Stop the lab and wait until its processes are gone. Its logs stay in the directory."""
        with contextlib.suppress(LabError):  # It has stopped already.
            self._ask(None, "stop")
            with (self.directory / "lab.lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _ask(self, cluster: str | None, verb: str, *args: object) -> Any:
        try:
            with Client(("127.0.0.1", self._record["port"]), authkey=self._record["key"].encode()) as connection:
                connection.send_bytes(json.dumps({"cluster": cluster, "do": verb, "args": args}).encode())
                reply = json.loads(connection.recv_bytes())
        except (OSError, EOFError, AuthenticationError) as error:
            raise self._absent() from error
        if "error" in reply:
            raise LabError(reply["error"])
        return reply["result"]

    def _absent(self) -> LabError:
        return LabError(f"No lab is running in {self.directory}. Start one: towline lab --dir {self.directory}")
