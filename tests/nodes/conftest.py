"""These tests run only through `python -m tests.nodes`."""

import os

import pytest

from tests.nodes.engine import Engine
from tests.nodes.machine import RUN

collect_ignore_glob = [] if RUN in os.environ else ["*"]


def pytest_runtest_setup():
    if RUN not in os.environ:
        pytest.skip("it needs real nodes: python -m tests.nodes")


@pytest.fixture(scope="session")
def engine(lab):
    """A Docker engine that has built the Dockerfile."""
    engine = Engine(lab.hub.kubeconfig)
    engine.build()
    yield engine
    engine.machine.power_off()
