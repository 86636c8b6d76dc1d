"""Images made of busybox and the lab's programs, and a registry from which the nodes pull them by their usual names."""

import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tests.nodes import host
from tests.nodes.machine import GATEWAY, STATE, run
from towline.lab import LabError, bin_folder, binary
from towline.lab.nodes.images import known_image

REGISTRY = f"http://{GATEWAY}:5000"
PAUSE = "lab.invalid/pause:1"
SEARCH_PATH = "PATH=/usr/local/bin:/bin"

_FOLDER = STATE / "registry"
_OCI = "application/vnd.oci.image"
_ENTRYPOINT = '#!/bin/sh\ncase "${1:--}" in -*|*.conf) set -- %s "$@";; esac\nexec "$@"\n'


class Layer:
    """A root filesystem in a tar file, which starts with busybox."""

    def __init__(self, path):
        self.path = path
        self._tar = tarfile.open(path, "w", dereference=True)  # noqa: SIM115
        self._libraries = set()
        busybox = shutil.which("busybox", path=host.PATH)
        self.program(busybox, "bin/busybox")
        for applet in set(run(busybox, "--list").split()) - {"busybox"}:
            self.link(f"bin/{applet}", "busybox")
        self.link("usr/bin/env", "/bin/busybox")
        self.text("etc/passwd", "root:x:0:0::/root:/bin/sh\nredis:x:999:1000::/data:/bin/sh\n")
        self.text("etc/group", "root:x:0:\nredis:x:1000:\n")
        self._entry("tmp", type=tarfile.DIRTYPE, mode=0o1777)

    def copy(self, source, name, skip=()):
        def owned(entry):
            entry.uid = entry.gid = 0
            return None if any(map(Path(entry.name).match, skip)) else entry

        self._tar.add(source, name, filter=owned)

    def program(self, source, name):
        self.copy(source, name)
        self.libraries_of(source)

    def libraries_of(self, *programs):
        listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
        self.libraries(re.findall(r"(/\S+) \(0x", listed))

    def libraries(self, paths):
        """The system's own stay where they are, and the others go beside /usr/local/bin."""
        for library in set(paths) - self._libraries:
            self._libraries.add(library)
            system = library.startswith(("/lib", "/usr/lib"))
            self.copy(library, library[1:] if system else f"usr/local/lib/{Path(library).name}")

    def text(self, name, text, mode=0o644):
        self._entry(name, io.BytesIO(text.encode()), size=len(text.encode()), mode=mode)

    def link(self, name, target):
        self._entry(name, type=tarfile.SYMTYPE, linkname=target)

    def close(self):
        self._tar.close()
        return self.path

    def _entry(self, name, content=None, **fields):
        entry = tarfile.TarInfo(name)
        for field, value in fields.items():
            setattr(entry, field, value)
        self._tar.addfile(entry, content)


def stock(reference, path):
    """Writes the one layer of an image that process nodes also run, or of the pause image. Returns its settings."""
    image = known_image(reference)
    if not image and reference != PAUSE:
        raise LabError(f"There is no image {reference}.")
    package = image and image.package()
    layer = Layer(path)
    if package:
        server = package.partition("-")[0]
        for part in ("server", "cli"):
            layer.program(bin_folder(package) / f"{server}-{part}", f"usr/local/bin/{server}-{part}")
            if server != "redis":
                layer.link(f"usr/local/bin/redis-{part}", f"{server}-{part}")
        layer.text("usr/local/bin/docker-entrypoint.sh", _ENTRYPOINT % image.entrypoint, 0o755)
        settings = {"Entrypoint": ["docker-entrypoint.sh"], "WorkingDir": "/data"}
    elif image:
        layer.program(binary("kubectl"), "usr/local/bin/kubectl")
        # ldd calls it static, as it needs no library, yet it asks for the loader.
        layer.libraries(["/lib64/ld-linux-x86-64.so.2"])
        settings = {"Entrypoint" if image.entrypoint == "kubectl" else "Cmd": [image.entrypoint]}
    else:
        settings = {"Entrypoint": ["sh", "-c", "trap exit TERM; sleep 999999 & wait"], "User": "65535"}
    layer.close()
    return settings | {"Env": [SEARCH_PATH]}


def publish(reference, layers, settings):
    """Lets the nodes pull `reference`, a full name with its tag. `layers` are uncompressed tar files' contents."""
    stored = [_store(layer, "layer.v1.tar") for layer in layers]
    rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in stored]}
    config = json.dumps({"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs}).encode()
    manifest = {"schemaVersion": 2, "config": _store(config, "config.v1+json"), "layers": stored}
    _tag(reference).symlink_to(_store(json.dumps(manifest).encode(), "manifest.v1+json")["digest"])


def _tag(reference):
    return _FOLDER / reference.replace("/", "+")


def _store(content, kind):
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    if not (_FOLDER / digest).exists():
        (_FOLDER / digest).write_bytes(content)
    return {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": len(content)}


class _Pulls(SimpleHTTPRequestHandler):
    building = threading.Lock()

    def translate_path(self, path):
        url = urlsplit(path)
        repository, _, name = url.path.removeprefix("/v2/").rsplit("/", 2)
        if name.startswith("sha256:"):
            return str(_FOLDER / name)
        reference = f"{parse_qs(url.query)['ns'][0]}/{repository}:{name}"
        with self.building:
            if not _tag(reference).exists():
                try:
                    settings = stock(reference, _FOLDER / "draft")
                except LabError:
                    return ""
                publish(reference, [(_FOLDER / "draft").read_bytes()], settings)
        return str(_tag(reference))

    def guess_type(self, path):
        return f"{_OCI}.manifest.v1+json" if "/manifests/" in self.path else "application/octet-stream"

    def log_message(self, *_):
        pass


def serve_registry():
    _FOLDER.mkdir()
    server = ThreadingHTTPServer((GATEWAY, urlsplit(REGISTRY).port), partial(_Pulls, directory=_FOLDER))
    threading.Thread(target=server.serve_forever, name="registry", daemon=True).start()
