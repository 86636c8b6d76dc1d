"""Running the `towline` command as a user would, cut off from the settings and clusters of whoever runs the tests."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

# -P: like the installed script, do not put the current folder's modules ahead of ours.
TOWLINE = (sys.executable, "-P", "-m", "towline")

_STEERING = ("TOWLINE_", "CELERY_", "FLOWER_", "KUBERNETES_")


def isolated_env(env: Mapping[str, str]) -> dict[str, str]:
    """This process's variables without those that steer Towline, and then `env`."""
    inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith(_STEERING)}
    inherited = {name: value for name, value in inherited.items() if not name.lower().endswith("_proxy")}
    return {**inherited, "KUBECONFIG": os.devnull, "PYTHONUNBUFFERED": "1", **env}


def run_towline(
    *args: str | Path,
    env: Mapping[str, str] | None = None,
    check: bool = True,
    stdin: str = "",
    cwd: Path | None = None,
    timeout: float = 120,
) -> subprocess.CompletedProcess[str]:
    """Run `towline ARGS` to its end. With `check`, a non-zero exit fails the test and shows the output."""
    __tracebackhide__ = True
    full_env = isolated_env({"COLUMNS": "200", **(env or {})})
    done = subprocess.run(
        [*TOWLINE, *args], env=full_env, input=stdin, cwd=cwd, timeout=timeout, capture_output=True, text=True
    )
    if check and done.returncode:
        command = " ".join(map(str, args))
        raise AssertionError(f"towline {command} exited with code {done.returncode}:\n{done.stdout}{done.stderr}")
    return done
