"""The process that is the lab: it owns every server, and takes requests from those attached to it."""

import contextlib
import itertools
import json
import logging
import os
import re
import resource
import secrets
import shlex
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, Listener, answer_challenge, deliver_challenge
from pathlib import Path
from typing import Any

import psutil

from towline.lab.api import Json
from towline.lab.binaries import binary
from towline.lab.broker import Broker
from towline.lab.controlplane import CONTROLLERS, Controllers, ControlPlane, start_etcd
from towline.lab.credentials import write_private
from towline.lab.directory import TOOLS, claim_directory
from towline.lab.errors import LabError
from towline.lab.isolation import TOWLINE, isolated_env
from towline.lab.nodes.addresses import Addresses
from towline.lab.nodes.pool import NodePool
from towline.workers.loading import available_families

MAX_MEMBERS = 20
MAX_NODES = 100

log = logging.getLogger(__name__)


def run(directory: Path, members: int, nodes: int, ready: Callable[[], None], owner: int | None = None) -> None:
    """Run a lab in `directory` until SIGINT, SIGTERM, a request to stop, or the end of the process `owner`."""
    if not (0 <= members <= MAX_MEMBERS and 0 <= nodes <= MAX_NODES):
        raise LabError(f"A lab has 0 to {MAX_MEMBERS} members and 0 to {MAX_NODES} nodes, not {members} and {nodes}.")
    parent = psutil.Process(owner) if owner else None
    # Every pod holds a pipe and a few watches, and the usual limit is 1,024 open files.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as cleanup:
        supervisor = Supervisor(directory.expanduser().resolve(), cleanup)
        supervisor.start(members, nodes)
        ready()
        while not supervisor.stopping.wait(0.5) and (parent is None or _alive(parent)):
            supervisor.check()


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Supervisor:
    def __init__(self, directory: Path, cleanup: contextlib.ExitStack) -> None:
        self._directory, self._state, self._cleanup = directory, directory / "state", cleanup
        self.stopping = threading.Event()
        self._planes: dict[str, ControlPlane] = {}
        self._pools: dict[str, NodePool] = {}
        self._controllers: dict[str, Controllers] = {}
        self._indexes = itertools.count()
        self._lock = threading.Lock()

    def start(self, members: int, nodes: int) -> None:
        names = [f"member{number}" for number in range(1, members + 1)]
        self._cleanup.enter_context(claim_directory(self._directory, ["hub", *names]))
        logging.basicConfig(filename=self._state / "lab.log", level=logging.INFO, format="%(asctime)s %(message)s")
        tools = self._directory / "bin"
        for name in TOOLS:
            (tools / name).symlink_to(binary(name))

        self._addresses = Addresses()
        self._etcd = start_etcd(self._state)
        self._cleanup.callback(self._etcd.kill)
        self._broker = Broker(self._state / "broker.d")
        self._cleanup.callback(self._broker.stop)
        families = available_families()
        threads = ThreadPoolExecutor(members + 1)
        self._cleanup.callback(self._remove_clusters)
        starts = [threads.submit(self.add_cluster, "hub", "hub", nodes, families)]
        starts += [threads.submit(self.add_cluster, name, "member", 1) for name in names]
        for start in starts:
            start.result()

        env = {
            "KUBECONFIG": str(self._planes["hub"].kubeconfig),
            "TOWLINE_BROKER_URL": self._broker.url,
            "TOWLINE_FAMILIES": ",".join(families),
            "TOWLINE_FLEET_HUB": "bare",
        }
        key = secrets.token_hex(32)
        listener = Listener(("127.0.0.1", 0), backlog=64)
        threading.Thread(target=self._listen, args=(listener, key.encode()), daemon=True).start()
        record = {"pid": os.getpid(), "port": listener.address[1], "key": key, "members": names, "env": env}
        exports = [f"export {name}={shlex.quote(value)}\n" for name, value in env.items()]
        exports.append(f'export PATH={shlex.quote(str(tools))}:"$PATH"\n')
        for file, content in (("lab.json", json.dumps(record)), ("env", "".join(exports))):
            self._cleanup.callback(write_private(self._directory / file, content).unlink, missing_ok=True)

    def check(self) -> None:
        """Fail if a server that the whole lab needs has died."""
        for process in (self._etcd, *self._planes["hub"].exited()):
            if not process.running:
                raise LabError(f"The lab's {process.name} exited. The end of {process.log}:\n{process.output(15)}")

    def add_cluster(
        self,
        name: str,
        controllers: Controllers,
        nodes: int,
        families: Sequence[str] = (),
        api_flags: Sequence[str] = (),
        address: str = "127.0.0.1",
    ) -> None:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?", name) or name == "etcd":
            raise LabError(f"{name!r} cannot name a cluster. Use up to 40 lower-case letters, digits and dashes.")
        if controllers not in (*CONTROLLERS, "none"):
            raise LabError(f"A cluster's controllers are 'hub', 'member' or 'none', not {controllers!r}.")
        with self._lock:
            if self.stopping.is_set():
                raise LabError("The lab is stopping.")
            if name in self._planes:
                raise LabError(f"The lab already has a cluster {name!r}. Choose another name.")
            shutil.rmtree(self._state / name, ignore_errors=True)
            kubeconfig = self._directory / f"{name}.kubeconfig"
            index = next(self._indexes)
            plane = ControlPlane(self._state, name, kubeconfig, index=index, address=address, api_flags=api_flags)
            pool = NodePool(plane.api, plane.folder, self._addresses, managed=controllers != "none")
            self._planes[name], self._pools[name], self._controllers[name] = plane, pool, controllers
        try:
            plane.start_api()
            if families:
                _install(kubeconfig, families)
            self.restart_controllers(name)
            for number in range(1, nodes + 1):
                pool.add(f"node{number}", {"topology.kubernetes.io/zone": f"zone-{'abc'[(number - 1) % 3]}"}, [])
        except BaseException:
            self.remove_cluster(name)
            plane.stop()
            raise

    def remove_cluster(self, name: str) -> None:
        with self._lock:
            if plane := self._planes.pop(name, None):
                self._pools.pop(name).close()
                plane.stop()
                plane.kubeconfig.unlink(missing_ok=True)

    def restart_controllers(self, name: str) -> None:
        if self._controllers[name] != "none":
            self._planes[name].start_controllers(CONTROLLERS[self._controllers[name]])

    def _remove_clusters(self) -> None:
        self.stopping.set()
        for name in list(self._planes):
            self.remove_cluster(name)

    def _listen(self, listener: Listener, key: bytes) -> None:
        while True:
            threading.Thread(target=self._answer, args=(listener.accept(), key), daemon=True).start()

    def _answer(self, connection: "Connection[Any, Any]", key: bytes) -> None:
        with connection, contextlib.suppress(AuthenticationError, EOFError, OSError):
            deliver_challenge(connection, key)
            answer_challenge(connection, key)
            request = json.loads(connection.recv_bytes())
            try:
                reply = {"result": self._operation(request["do"], request["cluster"])(*request["args"])}
            except Exception as error:
                log.exception("Could not %s", request["do"])
                reply = {"error": str(error)}
            connection.send_bytes(json.dumps(reply).encode())

    def _operation(self, verb: str, name: str | None) -> Callable[..., object]:
        operations: dict[str, Callable[..., object]]
        if name is None:
            operations = {
                "add_cluster": self.add_cluster,
                "remove_cluster": self.remove_cluster,
                "clusters": lambda: list(self._planes),
                "stop": self.stopping.set,
            }
        elif name in self._planes:
            plane, pool = self._planes[name], self._pools[name]
            operations = {
                "describe": lambda: _describe(plane),
                "start_api": plane.start_api,
                "stop_api": plane.stop_api,
                "restart_controllers": lambda: self.restart_controllers(name),
                "add_node": pool.add,
                "remove_node": pool.remove,
                "kill_node": pool.kill,
                "start_node": pool.start,
                "set_node_ready": pool.set_ready,
                "find_container": pool.find_container,
            }
        else:
            raise LabError(f"The lab has no cluster {name!r}. It has: {', '.join(self._planes)}.")
        return operations[verb]


def _describe(plane: ControlPlane) -> Json:
    return {"url": plane.api.url, "token": plane.token, "folder": str(plane.folder)}


def _install(kubeconfig: Path, families: Sequence[str]) -> None:
    """In a process of its own, which the settings of whoever started the lab cannot reach."""
    env = isolated_env({"KUBECONFIG": str(kubeconfig)})
    done = subprocess.run([*TOWLINE, "install", *families], env=env, capture_output=True, text=True)
    if done.returncode:
        raise LabError(f"Could not install the CRDs: {done.stderr.strip().removeprefix('error: ')}")
