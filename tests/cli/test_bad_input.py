"""A command that cannot work says why in one line, and exits with a failure."""

import json
import subprocess
import sys

import psutil
import pytest
import yaml

from tests.workers.rig import ROOT
from towline.cli.main import COMMANDS, app
from towline.lab import Process, free_port
from towline.testing import run_towline
from towline.testing.commands import isolated_env

WIDGET = str(ROOT / "examples/widget.py")


@pytest.fixture(scope="module")
def env(lab):
    chosen = {**lab.env, "TOWLINE_FAMILIES": "", "TOWLINE_INCLUDE": WIDGET}
    run_towline("install", env=chosen)
    return chosen


def refusal(*command, env):
    done = run_towline(*command, env=env, check=False)
    assert done.returncode == 1, done.stdout + done.stderr
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("command", "settings", "cause"),
    [
        ("enqueue SyncWiget a", {}, "no task is named 'SyncWiget'; did you mean SyncWidget?"),
        ("enqueue SyncWidget absent", {}, "Widget default/absent does not exist"),
        ("enqueue SyncWidget", {}, "name the keys"),
        ("enqueue SyncWidget -l a=nothing", {}, "no object matches"),
        ("explain wigdet a", {}, "did you mean Widget?"),
        ("install rediss", {}, "there is no family 'rediss'; did you mean redis?"),
        ("install --context typo", {}, "no context named 'typo'"),
        ("install --kubeconfig /nowhere", {}, "cannot read /nowhere"),
        ("worker", {"TOWLINE_BROKER_URL": "amqp://:hunter22@x"}, "TOWLINE_BROKER_URL: expected redis://"),
        ("watcher", {"TOWLINE_METRICS_PORT": "http"}, "TOWLINE_METRICS_PORT: Input should be a valid integer"),
        ("beat", {"TOWLINE_INCLUDE": ""}, "no task is loaded"),
        ("tasks", {"TOWLINE_INCLUDE": "absent_module"}, "cannot import absent_module"),
        ("flower --address=0.0.0.0", {}, "will not listen on 0.0.0.0 without a login"),
    ],
)
def test_the_cause_is_named(env, command, settings, cause):
    line = refusal(*command.split(), env=env | settings)
    assert cause in line
    assert "hunter22" not in line


def test_an_unreachable_broker_or_api_server_is_named_without_credentials(env, lab, tmp_path):
    port = free_port()
    line = refusal("status", env=env | {"TOWLINE_BROKER_URL": f"redis://:hunter22@127.0.0.1:{port}/0"})
    assert f"cannot use the broker at redis://127.0.0.1:{port}" in line
    assert "hunter22" not in line
    (tmp_path / "dead").write_text(lab.hub.kubeconfig.read_text().replace(lab.hub.url, f"https://127.0.0.1:{port}"))
    line = refusal("enqueue", "SyncWidget", "a", "--kubeconfig", tmp_path / "dead", env=env)
    assert line == f"error: cannot reach the API server at https://127.0.0.1:{port}: no connection"


def test_an_absent_crd_says_how_to_install_it(env, lab):
    line = refusal("enqueue", "SyncWidget", "a", "--kubeconfig", lab.members[0].kubeconfig, env=env)
    assert "does not serve widgets.example.towline.dev; install its CRD with `towline install`" in line


def test_settings_are_read_as_people_type_them_and_a_misspelt_one_is_noticed(env):
    typed = {"TOWLINE_FAMILIES": " Redis, ,\r", "TOWLINE_INCLUDE": f" {WIDGET} ,", "TOWLINE_LOG_LEVEL": "INFO\r"}
    listed = json.loads(run_towline("tasks", "-o", "JSON", env=env | typed).stdout)
    assert {task["family"] for task in listed} == {"redis", "widget"}
    printed = run_towline("install", "--print", env=env | {"TOWLINE_FAMILY": "redis"})
    assert "TOWLINE_FAMILY is not a setting; did you mean TOWLINE_FAMILIES?" in printed.stderr
    assert [each["metadata"]["name"] for each in yaml.safe_load_all(printed.stdout)] == ["widgets.example.towline.dev"]


@pytest.mark.parametrize("launcher", [["towline"], ["celery", "-A", "towline"]])
def test_flower_listens_on_loopback_only(env, launcher, tmp_path):
    flower = Process([sys.executable, "-m", *launcher, "flower", "--port=0"], tmp_path / "log", isolated_env(env))

    def addresses():
        return {each.laddr.ip for each in psutil.Process(flower.pid).net_connections() if each.status == "LISTEN"}

    try:
        flower.wait_ready(addresses)
        assert addresses() == {"127.0.0.1"}
    finally:
        flower.kill()


def test_help_lists_every_command_without_loading_the_engine():
    script = "import sys, atexit, towline.cli.main as m; atexit.register(lambda: print(sorted(sys.modules))); m.main()"
    shown = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True).stdout
    assert all(f" {name} " in shown for name in COMMANDS)
    assert "towline.workers" not in shown


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name, capsys):
    assert app([name, "--help"], prog_name="towline", standalone_mode=False) == 0
    assert f"towline {name}" in capsys.readouterr().out


def test_the_shell_completes_commands():
    words = {"_TOWLINE_COMPLETE": "complete_bash", "COMP_WORDS": "towline enq", "COMP_CWORD": "1"}
    assert run_towline(env=words).stdout.split() == ["enqueue"]
