"""Which images are real processes in the lab. The command of any other image is never executed."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from towline.lab.binaries import PACKAGES, bin_folder, binary
from towline.lab.credentials import write_private
from towline.lab.errors import LabError

SHELL_IMAGE = "lab.invalid/shell"
"""This machine's own `sh` and tools. No registry has it, so no real manifest runs here by accident."""

_ENTRYPOINTS = {
    "redis": "redis-server",
    "library/redis": "redis-server",
    "valkey/valkey": "valkey-server",
    "rancher/kubectl": "kubectl",
    "bitnami/kubectl": "kubectl",
    "registry.k8s.io/kubectl": "kubectl",
    SHELL_IMAGE: "sh",
}
_REFERENCE = re.compile(r"(?:docker\.io/)?(?P<repository>[^:@]+)(?::(?P<tag>[^@/]+))?(?:@.+)?")


@dataclass(frozen=True)
class Image:
    entrypoint: str
    tag: str

    def argv(self, command: list[str], args: list[str]) -> list[str]:
        if command:
            return command + args
        # As in the stock images, the arguments are a command of their own unless they are options or a config file.
        if args and self.entrypoint != "kubectl" and not (args[0].startswith("-") or args[0].endswith(".conf")):
            return args
        return [self.entrypoint, *args]

    def package(self) -> str | None:
        """The server that the tag asks for: `8`, `8.8`, `8.8.0` and `8.8-alpine` all give Redis 8.8."""
        server, _, is_server = self.entrypoint.partition("-")
        if not is_server:
            return None
        offered = [name for name in PACKAGES if name.startswith(f"{server}-")]
        version = re.match(r"\d+(\.\d+)?", self.tag)
        for name in offered:
            if f"{name}.".startswith(f"{server}-{version[0]}.") if version else self.tag in ("latest", "alpine"):
                return name
        raise LabError(f"The lab has no {server} for the tag {self.tag!r}. It has: {', '.join(offered)}.")

    def search_path(self, folder: Path) -> str:
        """A PATH with the image's programs, which are fetched if need be and linked under `folder`."""
        package = self.package()
        programs = folder / (package or self.entrypoint)
        if package:
            # A pod has no network of its own here, so a server is held to the pod's address and a client aimed at it.
            server, tools = package.partition("-")[0], bin_folder(package)
            bind = '--bind "$TOWLINE_BIND_IP" --bind-source-addr "$TOWLINE_BIND_IP"'
            for alias in {server, "redis"}:
                _wrap(programs / f"{alias}-server", tools / f"{server}-server", f'"$@" {bind}')
                _wrap(programs / f"{alias}-cli", tools / f"{server}-cli", '-h "$TOWLINE_BIND_IP" "$@"')
        else:
            _wrap(programs / "kubectl", binary("kubectl"), '"$@"')
        return f"{programs}{os.pathsep}{os.defpath}"


def known_image(reference: str) -> Image | None:
    parts = _REFERENCE.fullmatch(reference)
    if parts and parts["repository"] in _ENTRYPOINTS:
        return Image(_ENTRYPOINTS[parts["repository"]], parts["tag"] or "latest")
    return None


def _wrap(script: Path, program: Path, arguments: str) -> None:
    if not script.exists():
        write_private(script, f"#!/bin/sh\nexec {shlex.quote(str(program))} {arguments}\n", 0o700)
