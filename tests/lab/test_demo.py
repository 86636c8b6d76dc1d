"""The demo checks its own results, and works wherever and by whomever Towline is installed."""

import contextlib
import io
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from rich.console import Console

from towline.demo.show import play
from towline.demo.tour import Tour
from towline.lab import Process
from towline.lab.isolation import TOWLINE, isolated_env

ROOT = Path(__file__).parents[2]
PASSED = "every check passed"
TRAP = "raise SystemExit('somebody else\\'s module was imported')\n"

USERS_TEST = """
from towline import Kind
from towline.testing import wait_until

Widget = Kind("example.towline.dev/v1", "Widget", "widgets")

def test_a_widget_becomes_ready(start_stack, hub, kubectl, namespace):
    start_stack(include=["widget.py"], namespaces=[namespace])
    hub.create(Widget("blue", namespace, spec={}))
    wait_until(lambda: "True" in kubectl("get", "widget", "blue"))
"""


def test_a_failed_check_fails_its_chapter_and_the_tour_goes_on(lab):
    def untrue(tour):
        """Untrue"""
        tour.check("pigs fly", False)

    def refused(tour):
        """Refused"""
        tour.kubectl("get", "namespace", "no-such-thing")

    def fine(tour):
        """Fine"""
        tour.check("the hub has nodes", "node1" in tour.kubectl("get", "nodes"))

    console = Console(file=io.StringIO(), width=200)
    assert play(Tour(lab, None, console), [untrue, refused, fine], console) == ["Untrue", "Refused"]
    said = console.file.getvalue()
    for line in ("✗ It is not true that pigs fly", "NotFound", "$ kubectl get nodes", "✓ the hub has nodes"):
        assert line in said


@pytest.fixture
def home():
    """A folder that any user can reach, which pytest's own are not."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(home, *requirements, python=sys.executable):
    run(python, "-m", "venv", "--without-pip", home / "venv")
    pip = [sys.executable, "-m", "pip", "--python", home / "venv/bin/python"]
    run(*pip, "install", "--constraint", ROOT / "constraints.txt", *requirements)


def python_for(user):
    """Ours may lie in root's home."""
    for python in (os.path.realpath(sys.executable), shutil.which("python3", path=os.defpath)):
        with contextlib.suppress(PermissionError):
            if python and not subprocess.run([python, "-c", "import tomllib"], **user).returncode:
                return python
    pytest.skip("there is no Python 3.11 or later that an ordinary user may run")


def project_with_its_own_modules(home):
    project = home / "project"
    project.mkdir()
    for module in ("tasks", "workers", "beat", "celeryconfig", "flowerconfig"):
        (project / f"{module}.py").write_text(TRAP)
    return project


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_from_a_wheel_an_ordinary_user_gets_the_demo_and_the_plugin(home):
    account = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
    user = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []} if os.getuid() == 0 else {}
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", home, ROOT)
    install(home, f"{next(home.glob('*.whl'))}[lab]", "pytest", python=python_for(user))
    project = project_with_its_own_modules(home)
    shutil.copy(ROOT / "examples/widget.py", project)
    (project / "test_widget.py").write_text(USERS_TEST)
    os.chown(project, account.pw_uid, account.pw_gid)
    # A new home has an empty cache, so this downloads the binaries as well.
    env = {**os.environ, "HOME": str(project), "XDG_CACHE_HOME": str(project / ".cache"), "TOWLINE_LAB_DIR": ""}

    assert PASSED in run(home / "venv/bin/towline", "demo", "--exit", cwd=project, env=env, **user)
    assert not (project / ".kube").exists()
    assert "1 passed" in run(home / "venv/bin/pytest", "test_widget.py", cwd=project, env=env, **user)


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_from_a_git_url_the_demo_ignores_the_user_s_own_settings(home):
    install(home, f"towline[lab] @ git+file://localhost{ROOT}")
    project = project_with_its_own_modules(home)
    (project / "kubeconfig").write_text("not even: [yaml")
    own = {"KUBECONFIG": "kubeconfig", "TOWLINE_CONTEXT": "production", "TOWLINE_INCLUDE": "tasks"}
    assert PASSED in run(home / "venv/bin/towline", "demo", "--exit", cwd=project, env=os.environ | own)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_demo_stays_up_until_it_is_told_to_stop(tmp_path):
    demo = Process([*TOWLINE, "demo"], tmp_path / "output", isolated_env({"COLUMNS": "200"}))
    try:
        demo.wait_ready(lambda: "Ctrl-C" in demo.output(), timeout=800)
        env = Path(demo.output().partition("another shell: . ")[2].splitlines()[0])
        script = '. "$0"; kubectl get nodes; "$@" status'
        assert "node3" in run("sh", "-c", script, env, *TOWLINE, env=isolated_env({}))
        family = psutil.Process(demo.pid).children(recursive=True)
        demo.terminate()
        assert demo.wait(60) == 0, demo.output()
        assert not psutil.wait_procs(family, timeout=30)[1]
        assert not env.parent.exists()
    finally:
        demo.kill()
