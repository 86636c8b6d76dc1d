"""A Docker engine on a machine of its own, with a copy of the checkout and the images that it would pull."""

import json
import os
import shutil
import sys
import sysconfig
import tarfile
from importlib.util import find_spec
from pathlib import Path

from tests.deploy.tools import CHECKOUT, tool
from tests.nodes import downloads, host, images
from tests.nodes.machine import GATEWAY, SHARED, STATE, Machine, run

BASE = "lab.invalid/python:1"
IMAGE = "towline:local"

# What a wheel may expect of the system.
_MANYLINUX = ("dl.so.2", "gcc_s.so.1", "pthread.so.0", "resolv.so.2", "rt.so.1", "stdc++.so.6", "util.so.1")


class Engine:
    def __init__(self, kubeconfig):
        self.machine = Machine("docker", STATE / "docker", 200)
        self.project = SHARED / "checkout"
        shutil.copytree(CHECKOUT, self.project, symlinks=True, ignore=shutil.ignore_patterns(".[!d]*", "__pycache__"))
        # As in a home folder, only its owner can read it.
        own = Path(shutil.copy(kubeconfig, self.project / "kubeconfig"))
        os.chown(own, 1000, 1000)
        (self.project / ".env").write_text("TOWLINE_FAMILIES=redis\n")
        socket = self.machine.root / "run/docker.sock"
        self.env = {
            "PATH": host.PATH,
            "HOME": str(self.project),
            "DOCKER_HOST": f"unix://{socket}",
            "DOCKER_BUILDKIT": "0",
            "KUBECONFIG": str(own),
        }
        self.machine.power_on(f"dockerd --oom-score-adjust=0 --dns={GATEWAY}")
        self.machine.wait_ready(socket.exists)

    def docker(self, *args):
        return run("docker", *args, env=self.env)

    def compose(self, *args, **env):
        return run(tool("docker-compose"), *args, env=self.env | env, cwd=self.project)

    def load(self, name, write):
        """`write(path)` writes the image's one layer, and returns its settings."""
        settings = write(layer := STATE / "layer.tar")
        changes = [f"ENV {each}" for each in settings["Env"]]
        changes += [f"ENTRYPOINT {json.dumps(settings['Entrypoint'])}"] if "Entrypoint" in settings else []
        self.docker("import", *(f"--change={change}" for change in changes), layer, name)
        layer.unlink()

    def build(self):
        self.load(BASE, _python)
        self.compose("build", BASE=BASE)

    def push(self, name, reference):
        """Lets the Kubernetes nodes pull an image of this engine."""
        self.docker("save", "--output", saved := STATE / "saved.tar", name)
        with tarfile.open(saved) as archive:
            (listed,) = json.load(archive.extractfile("manifest.json"))
            layers = (archive.extractfile(layer).read() for layer in listed["Layers"])
            images.publish(reference, layers, json.load(archive.extractfile(listed["Config"]))["config"])
        saved.unlink()


def _python(path):
    """This interpreter and pip, with a folder of wheels in place of the package index."""
    library = Path(sysconfig.get_path("stdlib"))
    layer = images.Layer(path)
    layer.program(Path(sys.executable).resolve(), "usr/local/bin/python3")
    unneeded = ("*-packages", "test", "config-*", "idlelib", "ensurepip", "*.opt-?.pyc", "EXTERNALLY-MANAGED")
    layer.copy(library, f"usr/local/lib/{library.name}", skip=unneeded)
    layer.libraries_of(*library.glob("lib-dynload/*.so"))
    layer.libraries(f"/lib/x86_64-linux-gnu/lib{name}" for name in _MANYLINUX)
    layer.copy(Path(find_spec("pip").origin).parent, "opt/tools/pip")
    layer.copy(downloads.wheels(), "opt/wheels")
    layer.close()
    paths = ["LD_LIBRARY_PATH=/usr/local/lib", "PYTHONPATH=/opt/tools"]
    return {"Env": [images.SEARCH_PATH, *paths, "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/opt/wheels"]}
