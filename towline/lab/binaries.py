"""Pinned servers from conda-forge, downloaded once into the user's cache folder."""

import asyncio
import fcntl
import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from towline.lab.errors import LabError

KUBERNETES_VERSION = "1.34.3"

PACKAGES = {
    "kubernetes": (
        f"kubernetes-server=={KUBERNETES_VERSION}",
        f"kubernetes-client=={KUBERNETES_VERSION}",
        "etcd==3.4.16",
    ),
    "redis-8.8": ("redis-server==8.8.0",),
    "redis-8.6": ("redis-server==8.6.2",),
    "redis-7.4": ("redis-server==7.4.7",),
    "redis-7.2": ("redis-server==7.2.11",),
    "redis-7.0": ("redis-server==7.0.12",),
    "valkey-9.1": ("valkey-server==9.1.0",),
    "valkey-9.0": ("valkey-server==9.0.3",),
}
"""Each package is installed apart from the others. The versions of one server are listed newest first."""

REDIS = "redis-8.8"


def bin_folder(package: str) -> Path:
    """The folder that holds the programs of one of `PACKAGES`. Only the first call ever needs the network."""
    if package not in PACKAGES:
        raise LabError(f"The lab has no package {package!r}. Choose one of: {', '.join(PACKAGES)}.")
    cache = platformdirs.user_cache_path("towline")
    pins = hashlib.sha256(" ".join(PACKAGES[package]).encode()).hexdigest()[:8]
    prefix = cache / f"{package}-{pins}"
    complete = prefix / ".complete"
    if not complete.exists():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "download.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    _download(PACKAGES[package], prefix)
                    complete.touch()
        except Exception as error:  # The installer's errors share no base class.
            raise LabError(
                f"Could not install {package} from conda-forge into {cache}: {error}. "
                "Check the network and that folder, then try again."
            ) from error
    return prefix / "bin"


def binary(name: str, package: str | None = None) -> Path:
    """The path of one program, such as `binary("kubectl")` or `binary("valkey-cli", "valkey-9.0")`."""
    default = {"redis": REDIS, "valkey": "valkey-9.1"}.get(name.partition("-")[0], "kubernetes")
    path = bin_folder(package or default) / name
    if not path.exists():
        raise LabError(f"The lab's package {package or default} has no program {name!r}.")
    return path


def _download(specs: tuple[str, ...], prefix: Path) -> None:
    import rattler  # Large, and needed only once.

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=prefix.parent / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=prefix.parent / "packages", execute_link_scripts=False, show_progress=True
        )

    print(f"Downloading {', '.join(specs)} from conda-forge into {prefix.parent} (only once)", file=sys.stderr)
    # In a thread of its own, as the caller may already be running an event loop.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, fetch()).result()
