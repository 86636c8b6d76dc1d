"""These tests run only through `python -m tests.nodes`."""

import os

import pytest

SANDBOXED = "TOWLINE_NODES_RUN" in os.environ
collect_ignore_glob = [] if SANDBOXED else ["*"]


def pytest_runtest_setup():
    if not SANDBOXED:
        pytest.skip("it needs real nodes: python -m tests.nodes")
