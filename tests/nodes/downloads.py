"""Everything that comes from the network. It is fetched first, as the sandbox has no route out."""

import hashlib
import shutil
import subprocess
import sys
import tomllib

import platformdirs

from tests.deploy.tools import CHECKOUT, TOOLS
from towline.lab import bin_folder

SERVERS = ("redis-8.8", "redis-7.4", "valkey-9.1")


def fetch_all():
    for package in ("kubernetes", *SERVERS, *TOOLS):
        bin_folder(package)
    wheels()


def wheels():
    """A folder with all that the Dockerfile would get from the package index."""
    project, pins = tomllib.loads((CHECKOUT / "pyproject.toml").read_text()), CHECKOUT / "constraints.txt"
    needs = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    digest = hashlib.sha256(f"{sys.version} {needs} {pins.read_text()}".encode()).hexdigest()[:8]
    folder = platformdirs.user_cache_path("towline") / f"wheels-{digest}"
    if not folder.exists():
        print(f"Downloading the image's Python packages into {folder} (only once)", file=sys.stderr)
        draft = folder.with_suffix(".part")
        shutil.rmtree(draft, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "-qq", "--disable-pip-version-check"]
        subprocess.run([*pip, "wheel", "--wheel-dir", draft, "--constraint", pins, *needs], check=True)
        draft.rename(folder)
    return folder
