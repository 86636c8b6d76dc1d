"""The Dockerfile and compose.yaml, on a real Docker engine."""

import base64
import json
import subprocess
from functools import partial

import psutil
import pytest

from tests.nodes import images
from tests.nodes.engine import IMAGE
from towline import Kind, condition_is_true
from towline.testing import wait_until

pytestmark = pytest.mark.timeout(900)

Widget = Kind("example.towline.dev/v1", "Widget", "widgets")


@pytest.fixture(scope="module")
def compose(engine, module_namespace):
    engine.load("redis:8.8", partial(images.stock, "redis:8.8"))
    (engine.project / ".env").write_text(
        f"\ufeffTOWLINE_FAMILIES=redis\r\nTOWLINE_INCLUDE=widget.py\r\nTOWLINE_NAMESPACES={module_namespace}\r\n"
    )
    try:
        engine.compose("up", "--wait", "--scale", "worker=4")
        yield engine.compose
    finally:
        print(engine.compose("logs", "--tail=20"))
        engine.compose("down", "--volumes", "--timeout=0")


def containers(engine):
    found = json.loads(engine.docker("inspect", *engine.compose("ps", "--quiet").split()))
    return {each["Name"].removeprefix("/towline-"): each for each in found}


def secret(compose, name):
    return compose("exec", "flower", "cat", f"/secrets/{name}").strip()


def test_the_image_runs_as_nobody_special_and_holds_no_credentials(engine):
    script = "id -u; ls -A /usr/src/towline"
    user, *files = engine.docker("run", "--rm", "--network=none", "--entrypoint=sh", IMAGE, "-c", script).split()
    assert user == "65532"
    assert "pyproject.toml" in files
    assert not {".env", "kubeconfig"} & set(files)


def test_four_healthy_workers_reconcile_a_users_own_kind(engine, compose, hub, module_namespace):
    health = {name: each["State"]["Health"]["Status"] for name, each in containers(engine).items()}
    workers = [f"worker-{number}" for number in range(1, 5)]
    assert health == dict.fromkeys(["broker-1", "watcher-1", "beat-1", "flower-1", *workers], "healthy")
    widget = hub.create(Widget("blue", module_namespace, spec={}))
    wait_until(lambda: condition_is_true(hub.get(Widget, widget.key), "Ready"))
    assert len(json.loads(compose("run", "--rm", "cli", "status", "-o", "json"))["workers"]) == 4


def test_flower_asks_for_its_login_and_only_flower_has_a_port_on_loopback(engine, compose):
    def fetch(*options):
        argv = [*engine.machine.enter_network, "busybox", "wget", "-O-", *options, "http://127.0.0.1:5555/api/tasks"]
        return subprocess.run(argv, capture_output=True, text=True, env=engine.env)

    assert "401" in fetch().stderr
    login = base64.b64encode(secret(compose, "flower-login").encode()).decode()
    assert isinstance(json.loads(fetch(f"--header=Authorization: Basic {login}").stdout), dict)
    published = {name: each["HostConfig"]["PortBindings"] for name, each in containers(engine).items()}
    loopback = {"5555/tcp": [{"HostIp": "127.0.0.1", "HostPort": "5555"}]}
    assert {name: ports for name, ports in published.items() if ports} == {"flower-1": loopback}


def test_the_brokers_password_is_needed_kept_and_shown_nowhere(engine, compose):
    assert "NOAUTH" in compose("exec", "broker", "redis-cli", "ping")
    password = secret(compose, "broker-password")
    compose("run", "--rm", "setup")
    assert secret(compose, "broker-password") == password
    assert len(password) >= 32
    # The sandbox sees the processes of all its machines.
    commands = [process.info["cmdline"] for process in psutil.process_iter(["cmdline"])]
    assert password not in f"{containers(engine)} {compose('logs')} {commands}"


def test_every_container_stops_cleanly(engine, compose):
    ids = compose("ps", "--quiet").split()
    compose("stop")
    assert set(engine.docker("inspect", "--format={{.State.ExitCode}}", *ids).split()) == {"0"}
