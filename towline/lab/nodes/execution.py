"""One run of a container as a local process, with its probes and hooks."""

import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import urllib3

from towline.lab.api import Json
from towline.lab.nodes.environment import map_paths
from towline.lab.processes import Process, accepts


@dataclass(frozen=True)
class Launch:
    """All that it takes to start a container, in this machine's terms."""

    argv: list[str]
    env: Mapping[str, str]
    cwd: Path
    mounts: Mapping[str, Path]
    address: str


class Execution:
    """Starts at once, and sets `changed` whenever `started`, `ready` or `exit_code` changes."""

    def __init__(self, spec: Json, launch: Launch, log: Path, grace: float, changed: threading.Event) -> None:
        self._spec, self._launch, self._grace, self._changed = spec, launch, grace, changed
        self.process = Process(launch.argv, log, launch.env, launch.cwd)
        self.started = self.ready = self._stopping = False
        self.exit_code: int | None = None
        self._ended = threading.Event()
        _background(self._await_exit)
        _background(self._start_up)

    def stop(self, grace: float) -> None:
        """Begin to run preStop, send SIGTERM, and after `grace` seconds in all, SIGKILL."""
        deadline = time.monotonic() + grace
        first, self._stopping = not self._stopping, True

        def wind_down() -> None:
            if first:
                if hook := self._spec.get("lifecycle", {}).get("preStop"):
                    self._succeeds(hook, grace)
                self.process.terminate()
            if not self._ended.wait(max(deadline - time.monotonic(), 2)):
                self.process.kill()

        _background(wind_down)

    def _await_exit(self) -> None:
        code = self.process.wait()
        self.process.kill()  # What it left behind ends with it, as in a container.
        self.exit_code = code if code >= 0 else 128 - code
        self._ended.set()
        self._changed.set()

    def _start_up(self) -> None:
        hook, probe = self._spec.get("lifecycle", {}).get("postStart"), self._spec.get("startupProbe")
        if (hook and not self._succeeds(hook, 120)) or (probe and not self._probe_until(probe, True, give_up=True)):
            self.stop(self._grace)
            return
        self.started, self.ready = True, "readinessProbe" not in self._spec
        self._changed.set()
        if "livenessProbe" in self._spec:
            _background(self._guard_life)
        while "readinessProbe" in self._spec and self._probe_until(self._spec["readinessProbe"], not self.ready):
            self.ready = not self.ready
            self._changed.set()

    def _guard_life(self) -> None:
        if self._probe_until(self._spec["livenessProbe"], False) and not self._stopping:
            self.stop(self._grace)

    def _probe_until(self, probe: Json, wanted: bool, give_up: bool = False) -> bool:
        """Probe until enough results in a row are `wanted`. False if the process ends first, or we give up."""
        period = probe["periodSeconds"]
        begun, streak = time.monotonic(), 0
        pause = probe.get("initialDelaySeconds", 0) or (0.1 if wanted else period)
        while not self._ended.wait(pause):
            streak = streak + 1 if self._succeeds(probe, probe["timeoutSeconds"]) == wanted else 0
            if streak >= probe["successThreshold" if wanted else "failureThreshold"]:
                return True
            waited = time.monotonic() - begun - probe.get("initialDelaySeconds", 0)
            if give_up and waited > period * probe["failureThreshold"]:
                break
            # Good news is looked for sooner than a kubelet would, as every test waits for it.
            pause = min(period, 0.15 + waited / 10) if wanted else period
        return False

    def _succeeds(self, action: Json, timeout: float) -> bool:
        try:
            if "exec" in action:
                argv = [map_paths(word, self._launch.mounts) for word in action["exec"]["command"]]
                command = self.process.spawn(argv, subprocess.DEVNULL)
                limit = threading.Timer(timeout, command.kill)
                limit.daemon = True
                limit.start()
                code = command.wait()
                limit.cancel()
                return code == 0
            if "sleep" in action:
                return not self._ended.wait(min(action["sleep"]["seconds"], timeout))
            if request := action.get("httpGet"):
                url = f"http://{self._launch.address}:{self._port(request)}/{request.get('path', '').lstrip('/')}"
                return urllib3.request("GET", url, timeout=timeout, retries=False).status < 400
            return accepts(self._launch.address, self._port(action.get("tcpSocket") or action["grpc"]))
        except (OSError, urllib3.exceptions.HTTPError):
            return False

    def _port(self, target: Json) -> int:
        named = {port.get("name"): port["containerPort"] for port in self._spec.get("ports", [])}
        return target["port"] if isinstance(target["port"], int) else int(named.get(target["port"], 0))


def _background(work: Callable[[], None]) -> None:
    threading.Thread(target=work, daemon=True).start()
