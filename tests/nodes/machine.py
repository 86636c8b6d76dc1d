"""A machine inside the sandbox: its own processes, cgroups, network and root filesystem.

The root is a folder in memory. Of the real machine it shows only /usr and the Kubernetes programs, through overlays,
and no disk, so even a privileged pod with a hostPath of `/` writes to no real file.
"""

import contextlib
import itertools
import os
import shutil
import subprocess
from pathlib import Path

from tests.nodes import host
from towline.lab import Process, bin_folder
from towline.testing import wait_until

RUN = "TOWLINE_NODES_RUN"
"""Set inside the sandbox, to the name of the run's cgroups."""

STATE = Path("/run/towline")
SHARED = STATE / "shared"
"""Every machine has this folder, at the same path."""

GATEWAY = "10.99.0.1"
"""Where the tests, the control plane, DNS and the registry are. No route leads on from there."""
PODS, SERVICES = "10.244.0.0/16", "10.96.0.0/16"


def run(*argv, **options):
    done = subprocess.run([*map(str, argv)], capture_output=True, text=True, **options)
    assert not done.returncode, f"{' '.join(map(str, argv))} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def ip(*commands, netns=None):
    run("ip", *(["-netns", netns] if netns else []), "-batch", "-", input="\n".join(commands))


def cgroups(name):
    """A child of this process's own cgroup in each hierarchy, so that the limits on the caller still hold."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {controllers: path.lstrip("/") for _, controllers, path in lines}
    return [
        host.CGROUPS / names / path / name for names, path in own.items() if names.split(",")[0] in host.CONTROLLERS
    ]


def lay_network():
    assert not run("ip", "route"), "This is not a new network namespace. Run: python -m tests.nodes"
    ip("link set lo up", "link add lan type bridge", f"address add {GATEWAY}/24 dev lan")
    # A bridge otherwise takes the address of a port, and loses it when that machine dies.
    ip("link set lan address 02:00:00:00:00:01 up")
    for name, value in {"ip_forward": 1, "conf/all/send_redirects": 0, "conf/lan/send_redirects": 0}.items():
        Path("/proc/sys/net/ipv4", name).write_text(str(value))
    SHARED.mkdir(parents=True)


class Machine:
    """`root` is its filesystem, also for the tests. That outlasts `power_off`; nothing else does."""

    def __init__(self, name, root, number):
        self.name, self.root = name, root
        self.address, self.pod_range = f"10.99.0.{10 + number}", f"10.244.{number}.0/24"
        self.netns, self._mac = f"machine{number}", f"02:00:00:00:01:{number:02x}"
        self._cgroups = cgroups(f"{os.environ[RUN]}/{self.netns}")
        self._boots = itertools.count()
        self._process = None
        for folder in (
            "dev",
            "etc",
            "proc",
            "root",
            "run",
            "sys",
            "tmp",
            "var/lib",
            "var/log",
            SHARED.relative_to("/"),
        ):
            (root / folder).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        (root / "var/run").symlink_to("../run")
        for link in ("bin", "sbin", "lib", "lib64"):
            (root / link).symlink_to(f"usr/{link}")
        self._overlay("/usr", "usr")
        self._overlay(bin_folder("kubernetes"), "opt/kubernetes")
        shutil.copytree("/etc/alternatives", root / "etc/alternatives", symlinks=True)
        self.write("etc/passwd", "root:x:0:0::/root:/bin/sh\n")
        self.write("etc/group", "root:x:0:\n")
        self.write("etc/hosts", f"127.0.0.1 localhost\n{self.address} {name}\n")
        self.write("etc/resolv.conf", f"nameserver {GATEWAY}\n")
        self.write("etc/machine-id", f"{number:032x}\n")
        self.write("etc/os-release", 'PRETTY_NAME="Towline test machine"\n')
        self.write("etc/boot.sh", Path(__file__).with_name("boot.sh").read_text())

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def power_on(self, script):
        """Runs a shell script as the machine's first process."""
        self._link = f"{self.netns}-{next(self._boots)}"
        ip(
            f"netns add {self.netns}",
            f"link add {self._link} type veth peer eth0 address {self._mac} netns {self.netns}",
            f"link set {self._link} master lan up",
            f"route replace {self.pod_range} via {self.address}",
        )
        routes = [f"route add {addresses} via {GATEWAY}" for addresses in (PODS, SERVICES)]
        routes.append(f"route add unreachable {self.pod_range}")
        ip("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up", *routes, netns=self.netns)
        for group in self._cgroups:
            for folder in (group.parent, group):
                folder.mkdir(exist_ok=True)
                for file in ("cpuset.cpus", "cpuset.mems"):
                    if (folder / file).exists():
                        (folder / file).write_text((folder.parent / file).read_text())
        env = {
            "PATH": f"{host.PATH}:/opt/kubernetes",
            "GROUPS_TO_JOIN": " ".join(map(str, self._cgroups)),
            "HIERARCHIES": " ".join(group.relative_to(host.CGROUPS).parts[0] for group in self._cgroups),
        }
        join = 'set -e; for group in $GROUPS_TO_JOIN; do echo 0 >"$group/cgroup.procs"; done; exec "$@"'
        argv = [
            *("sh", "-c", join, "join", *self.enter_network),
            *("unshare", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork", "--kill-child"),
            *("sh", self.root / "etc/boot.sh", self.root, SHARED, self.name, script),
        ]
        self._process = Process(argv, self.root / "var/log/boot.log", env)
        self._process.name = self.name

    @property
    def enter_network(self):
        """A prefix for a command that is to see this machine's network."""
        return ["nsenter", f"--net=/run/netns/{self.netns}"]

    @property
    def powered(self):
        return self._process is not None

    def wait_ready(self, ready):
        self._process.wait_ready(ready)

    def power_off(self):
        """The cable goes first, so that its peers hear nothing more, not even that its connections have closed."""
        if self._process:
            ip(f"link delete {self._link}", f"netns delete {self.netns}")
            self._process.kill()
            self._process = None
            wait_until(self._remove_cgroups, f"the processes of {self.name} to end", ignore=OSError)

    def pid_in_cgroup(self, name):
        """The first process, as the tests number it, of the container with this id."""
        for file in self._cgroups[0].glob(f"**/{name}/cgroup.procs"):
            with contextlib.suppress(OSError):
                return min(map(int, file.read_text().split()), default=None)
        return None

    def _remove_cgroups(self):
        for group in self._cgroups:
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
        return True

    def _overlay(self, real, inside):
        upper, work = (self.root.with_name(f".{self.netns}") / inside / part for part in ("upper", "work"))
        for folder in (upper, work, self.root / inside):
            folder.mkdir(parents=True)
        layers = f"lowerdir={real},upperdir={upper},workdir={work}"
        run("mount", "-t", "overlay", "-o", layers, "overlay", self.root / inside)
