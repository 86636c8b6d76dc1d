"""honcho runs the Procfile against a lab, with several workers on one machine."""

import os
import sys
from pathlib import Path

import pytest

from towline.lab import Process, free_port
from towline.lab.isolation import isolated_env
from towline.testing import wait_until

ROOT = Path(__file__).parents[2]


@pytest.mark.long
def test_honcho_runs_every_process_and_three_workers(start_stack, kubectl, namespace, tmp_path):
    gadget = Path(__file__).with_name("gadget.py")
    stack = start_stack(include=[gadget], namespaces=[namespace], watchers=0, workers=0, beat=False)
    scripts = Path(sys.executable).parent
    env = stack.env | {"PATH": f"{scripts}{os.pathsep}{os.defpath}", "FLOWER_PORT": str(free_port())}
    argv = [scripts / "honcho", "-f", ROOT / "Procfile", "start", "-c", "worker=3"]
    honcho = Process(argv, tmp_path / "output", isolated_env(env), tmp_path)
    try:
        honcho.wait_ready(lambda: honcho.output().count("worker ready") == 3)
        manifest = "{apiVersion: lab.test.towline.dev/v1, kind: Gadget, metadata: {name: blue}}"
        kubectl("apply", "-f", "-", stdin=f"---\n{manifest}")
        wait_until(lambda: "True" in kubectl("get", "gadget", "blue"), show=honcho.output)
        assert "stopped" not in honcho.output()
    finally:
        honcho.stop(60)
    assert honcho.output().count("stopped (rc=") == 6
