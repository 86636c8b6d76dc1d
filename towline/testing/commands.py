"""Running the `towline` command as a user would."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from towline.lab.isolation import TOWLINE, isolated_env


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
