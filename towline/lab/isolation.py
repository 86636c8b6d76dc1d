"""How to run `towline` cut off from the settings, clusters and modules of whoever started the lab."""

import os
import sys
from collections.abc import Mapping

# -P: like the installed script, do not put the current folder's modules ahead of ours.
TOWLINE = (sys.executable, "-P", "-m", "towline")


def isolated_env(env: Mapping[str, str]) -> dict[str, str]:
    """This process's variables without those that steer Towline, and then `env`."""
    inherited = {name: value for name, value in os.environ.items() if not _steers(name.upper())}
    return {**inherited, "KUBECONFIG": os.devnull, "PYTHONUNBUFFERED": "1", **env}


def _steers(name: str) -> bool:
    prefixes = ("TOWLINE_", "CELERY_", "FLOWER_", "KUBERNETES_", "SYSTEM_UPGRADE_")
    return name.startswith(prefixes) or name.endswith("_PROXY")
