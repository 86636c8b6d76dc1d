"""Child processes that cannot outlive their parent, and free ports for them."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from towline.lab.errors import LabError

# The guard leads the child's process group and waits on a pipe from us. However we end, SIGKILL included, the
# kernel closes that pipe, and the guard kills the group.
_GUARD = "trap '' HUP INT TERM; read -r _; kill -s KILL 0"

_reserved_ports: list[socket.socket] = []


class Process:
    """A running program and all that it starts, with their output appended to `log`."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.name = Path(argv[0]).name
        self.log = log
        self._lock = threading.Lock()
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            process_group=0,
        )
        self._env, self._cwd = env, cwd
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            with log.open("ab") as output:
                self._child = self.spawn(argv, output.fileno())
        except BaseException:
            self._guard.communicate()
            raise

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def spawn(self, argv: Sequence[str | Path], output: int) -> subprocess.Popen[bytes]:
        """Start another program beside this one: same environment, same folder, same end."""
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=self._env,
            cwd=self._cwd,
            process_group=self._guard.pid,
        )

    def wait(self, timeout: float | None = None) -> int:
        """The exit code, or minus the signal's number."""
        return self._child.wait(timeout)

    def terminate(self) -> None:
        self._child.terminate()

    def stop(self, grace: float = 10) -> None:
        """SIGTERM, and SIGKILL for whatever is left after `grace` seconds."""
        self.resume()
        self.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(grace)
        self.kill()

    def kill(self) -> None:
        """SIGKILL the program and all that it started."""
        with self._lock:
            self._signal_group(signal.SIGKILL)
            if self._guard.returncode is None:
                self._guard.communicate()
        self._child.kill()
        self._child.wait()

    def freeze(self) -> None:
        """SIGSTOP the program and all that it started, until `resume`."""
        with self._lock:
            self._signal_group(signal.SIGSTOP)
            self._guard.send_signal(signal.SIGCONT)

    def resume(self) -> None:
        with self._lock:
            self._signal_group(signal.SIGCONT)

    def output(self, last: int | None = None) -> str:
        """What the program has written: all of it, or its `last` lines."""
        text = self.log.read_text(errors="replace")
        return text if last is None else "\n".join(text.splitlines()[-last:])

    def wait_ready(self, ready: Callable[[], object], timeout: float = 180) -> None:
        """Wait until `ready()` is true, and fail at once if the program exits instead."""
        deadline = time.monotonic() + timeout
        while not ready():
            if not self.running or time.monotonic() > deadline:
                what = f"was not ready after {timeout:g} s" if self.running else f"exited with code {self.wait()}"
                raise LabError(f"{self.name} {what}. The end of {self.log}:\n{self.output(15)}")
            time.sleep(0.1)

    def _signal_group(self, number: signal.Signals) -> None:
        # Until the guard is reaped, its id cannot pass to a stranger's process group.
        if self._guard.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._guard.pid, number)


def free_port(address: str = "127.0.0.1") -> int:
    """A TCP port that stays free for this process, also while the server on it restarts.

    It lies below the range that the kernel gives to outgoing connections, and holding its UDP twin keeps other labs
    away from it.
    """
    for _ in range(1000):
        port = 20000 + secrets.randbelow(10000)
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind((address, port))
            with socket.socket() as probe:
                probe.bind((address, port))
        except OSError:
            claim.close()
        else:
            _reserved_ports.append(claim)
            return port
    raise LabError(f"Found no free port on {address} between 20000 and 29999. Is that an address of this machine?")


def accepts(address: str, port: int) -> bool:
    """Whether something listens there."""
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((address, port)) == 0
