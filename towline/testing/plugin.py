"""The pytest plugin. It loads in every project that has Towline installed, so it imports nothing until it is used."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from towline import Client
    from towline.lab import Cluster, Lab
    from towline.testing.stack import Stack
    from towline.testing.sweep import CrashSweep

_RUN = pytest.StashKey[tuple[str, int]]()
"""The directory for this run's lab, and the id of the process that lasts as long as the run."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("towline_members", "Member clusters in Towline's lab.", default="0")
    parser.addini("towline_nodes", "Process nodes on the hub of Towline's lab.", default="1")


def pytest_configure(config: pytest.Config) -> None:
    own = (str(Path(tempfile.gettempdir(), f"towline-lab-{secrets.token_hex(6)}")), os.getpid())
    config.stash[_RUN] = getattr(config, "workerinput", {}).get("towline_run", own)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["towline_run"] = node.config.stash[_RUN]


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    """Stop the lab if a test started it. Its directory is kept, for the logs, only after a failure."""
    directory, owner = session.config.stash[_RUN]
    if owner == os.getpid() and os.path.exists(directory):
        from towline.lab import Lab, LabError

        with contextlib.suppress(LabError):
            Lab.attach(directory).stop()
        if not session.testsfailed:
            shutil.rmtree(directory, ignore_errors=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and (module := sys.modules.get("towline.testing.stack")):
        report.sections += [(f"Logs of {stack.name}", stack.logs(last=40)) for stack in module.Stack.running]
    return report


@pytest.fixture(scope="session")
def lab(pytestconfig: pytest.Config) -> Lab:
    """The one lab of this run, shared by all xdist workers. With `TOWLINE_LAB_DIR`, the one running there."""
    import fcntl

    from towline.lab import Lab

    if running := os.environ.get("TOWLINE_LAB_DIR", "").strip():
        return Lab.attach(running)
    name, owner = pytestconfig.stash[_RUN]
    directory = Path(name)
    directory.mkdir(mode=0o700, exist_ok=True)
    with (directory / "start.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (directory / "lab.json").exists():
            return Lab.attach(directory)
        members, nodes = (int(pytestconfig.getini(f"towline_{size}")) for size in ("members", "nodes"))
        return Lab.start(directory, members, nodes, owner)


@pytest.fixture(scope="session")
def hub(lab: Lab) -> Client:
    """An admin's client for the hub."""
    from towline import connect

    return connect(lab.hub.kubeconfig)


@pytest.fixture(scope="session")
def members(lab: Lab) -> list[Client]:
    """An admin's client for each member."""
    from towline import connect

    return [connect(member.kubeconfig) for member in lab.members]


@contextlib.contextmanager
def _new_namespace(cluster: Cluster, hint: str) -> Iterator[str]:
    from towline.testing.waiting import wait_until

    stem = re.sub(r"[^a-z0-9]+", "-", hint.lower().removeprefix("test_"))[:20].strip("-") or "test"
    name = f"{stem}-{secrets.token_hex(3)}"
    cluster.api.create("/api/v1/namespaces", {"metadata": {"name": name}})
    # Pods are refused until this is there.
    wait_until(lambda: cluster.api.answers(f"/api/v1/namespaces/{name}/serviceaccounts/default"))
    yield name
    cluster.api.delete(f"/api/v1/namespaces/{name}")


@pytest.fixture
def namespace(lab: Lab, request: pytest.FixtureRequest) -> Iterator[str]:
    """A new namespace on the hub, deleted after the test."""
    with _new_namespace(lab.hub, request.node.name) as name:
        yield name


@pytest.fixture(scope="module")
def module_namespace(lab: Lab, request: pytest.FixtureRequest) -> Iterator[str]:
    """A new namespace on the hub, shared by a module's tests."""
    with _new_namespace(lab.hub, request.path.stem) as name:
        yield name


@pytest.fixture
def kubectl(lab: Lab, namespace: str) -> Callable[..., str]:
    """kubectl on the hub, in the test's namespace."""
    return partial(lab.hub.kubectl, f"--namespace={namespace}")


@pytest.fixture
def start_stack(lab: Lab) -> Iterator[Callable[..., Stack]]:
    """Starts a `Stack` with the given options, and stops it after the test."""
    from towline.testing.stack import Stack

    with contextlib.ExitStack() as cleanup:
        yield lambda **options: cleanup.enter_context(Stack(lab, **options))


@pytest.fixture
def start_sweep(lab: Lab) -> Iterator[Callable[..., CrashSweep]]:
    """Starts a `CrashSweep`, with the options of a `Stack`, and stops it after the test."""
    from towline.testing.sweep import CrashSweep

    with contextlib.ExitStack() as cleanup:
        yield lambda **options: cleanup.enter_context(CrashSweep(lab, **options))


@pytest.fixture
def add_cluster(lab: Lab) -> Iterator[Callable[..., Cluster]]:
    """`lab.add_cluster`, undone after the test."""
    with contextlib.ExitStack() as cleanup:

        def add(*args: Any, **options: Any) -> Cluster:
            cluster = lab.add_cluster(*args, **options)
            cleanup.callback(lab.remove_cluster, cluster)
            return cluster

        yield add


@pytest.fixture
def add_node(lab: Lab, namespace: str) -> Iterator[Callable[..., str]]:
    """Adds a node to the hub for this test alone, with any further labels, and returns its name.

    It has the label and the NoSchedule taint `lab.towline.dev/reserved=<namespace>`, which keep others' pods off it.
    """
    key = "lab.towline.dev/reserved"
    with contextlib.ExitStack() as cleanup:

        def add(name: str = "", labels: dict[str, str] | None = None) -> str:
            name = f"{namespace}-{name or secrets.token_hex(2)}"
            cleanup.callback(lab.hub.remove_node, name)
            return lab.hub.add_node(name, {key: namespace, **(labels or {})}, [f"{key}={namespace}:NoSchedule"])

        yield add
