"""The tests on real nodes stay out of a plain run, and off a machine that cannot run them."""

import subprocess
import sys

import pytest

from tests.deploy.tools import CHECKOUT
from tests.nodes import __main__ as entry
from tests.nodes import host


@pytest.fixture
def nothing_starts(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda argv, **_: pytest.fail(f"It started {argv}."))


def test_a_user_who_is_not_root_is_told_so(monkeypatch, capsys, nothing_starts):
    monkeypatch.setattr(host.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(host.os, "geteuid", lambda: 1000)
    assert entry.main([]) == 0
    assert capsys.readouterr().out == "Skipping the tests on real nodes: they need root.\n"


def test_cgroup_v2_is_named(monkeypatch, capsys, tmp_path, nothing_starts):
    (tmp_path / "cgroup.controllers").touch()
    monkeypatch.setattr(host.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(host.os, "geteuid", lambda: 0)
    monkeypatch.setattr(host, "CGROUPS", tmp_path)
    assert entry.main([]) == 0
    assert "this machine has cgroup v2" in capsys.readouterr().out


def test_missing_packages_are_named(monkeypatch, capsys, tmp_path, nothing_starts):
    monkeypatch.setattr(host, "unsupported", lambda: None)
    monkeypatch.setattr(host, "PATH", str(tmp_path))
    assert entry.main([]) == 0
    assert "containerd, runc" in capsys.readouterr().out


def test_a_plain_run_collects_none_of_them():
    argv = [sys.executable, "-m", "pytest", "--collect-only", "-p", "no:cacheprovider", "tests/nodes"]
    assert subprocess.run(argv, cwd=CHECKOUT, capture_output=True).returncode == pytest.ExitCode.NO_TESTS_COLLECTED
