"""One Towline for the folder, in a namespace of its own, and clusters that are deleted after their test."""

import contextlib
import itertools
import secrets

import pytest

from tests.tasks.redis.driver import Driver
from towline import Namespace
from towline.testing import Stack


@pytest.fixture(scope="session")
def redis_namespace(hub):
    created = hub.create(Namespace(f"redis-{secrets.token_hex(3)}"))
    yield created.name
    hub.delete(created, guard=False)


@pytest.fixture(scope="session")
def stack(lab, redis_namespace):
    with Stack(lab, families=["redis"], namespaces=[redis_namespace]) as running:
        yield running


@pytest.fixture(scope="session")
def named(lab, hub, redis_namespace, stack):
    """Gives a driver for a cluster that does not exist yet, and deletes that at the end of the `with`."""
    numbers = itertools.count(1)

    @contextlib.contextmanager
    def driver():
        made = Driver(lab, hub, redis_namespace, f"cache{next(numbers)}")
        try:
            yield made
        finally:
            made.delete()

    return driver


@pytest.fixture
def fresh(named):
    """A driver whose cluster the test creates."""
    with named() as driver:
        yield driver


@pytest.fixture(scope="module")
def shared(named):
    """Three shards with a replica each, and keys, for the tests of a module. Each leaves it Ready."""
    with named() as driver:
        yield driver.create().wait_ready().fill()


@pytest.fixture
def cluster(shared):
    return shared.wait_ready()


@pytest.fixture
def operator_down(stack):
    """Within the `with`, no task runs."""

    @contextlib.contextmanager
    def down():
        workers = stack.workers
        for worker in workers:
            worker.stop(30)
        try:
            yield
        finally:
            for worker in workers:
                stack.restart(worker)

    return down
