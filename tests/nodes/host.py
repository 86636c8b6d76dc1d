"""What real nodes need of this machine. As a script, it prints the Debian packages to install, or why not to.

It uses the standard library alone, as it runs before anything is set up.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
CONTROLLERS = ("blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids")
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
MEMORY_GIB = 12

PACKAGES = {
    "busybox": "busybox-static",
    "containerd": "containerd",
    "runc": "runc",
    "/usr/lib/cni/ptp": "containernetworking-plugins",
    "iptables": "iptables",
    "ip": "iproute2",
    "dockerd": "docker.io",
}


def unsupported():
    """Why no package would make this machine run real nodes, if that is so."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return "they need Linux on x86-64"
    if os.geteuid():
        return "they need root"
    if (CGROUPS / "cgroup.controllers").exists():
        return "they need cgroup v1, and this machine has cgroup v2"
    if absent := [name for name in CONTROLLERS if not os.access(CGROUPS / name / "tasks", os.W_OK)]:
        return f"they need to write to the cgroup controllers {', '.join(absent)}"
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < (MEMORY_GIB - 1) * 2**30:
        return f"they keep their disks in memory, and need {MEMORY_GIB} GiB"
    if not Path("/bin").is_symlink():
        return "they need a merged /usr"
    trial = "mount -t tmpfs none /run && mount -t overlay -o lowerdir=/usr:/etc none /run"
    argv = ["sh", "-c", 'unshare --mount --net --pid --cgroup --fork sh -c "$0"', trial]
    done = subprocess.run(argv, capture_output=True, text=True, env={"PATH": PATH})
    if done.returncode:
        return f"they need namespaces and overlay mounts, which fail here: {done.stderr.strip()}"
    return None


def missing_packages():
    return [package for program, package in PACKAGES.items() if not shutil.which(program, path=PATH)]


if __name__ == "__main__":
    if reason := unsupported():
        print(f"Installing nothing for the tests on real nodes: {reason}.", file=sys.stderr)
    else:
        print(*missing_packages())
