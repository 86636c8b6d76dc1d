"""One fleet for this folder's tests.

It has a hub and members of its own, since the fleet acts on a whole cluster: on a bare hub it copies every namespace.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.tasks.fleet.driver import QUICK, Fleet, unique
from towline import Namespace, NotFound
from towline.tasks.fleet import marks
from towline.testing import Proxy, Stack


@pytest.fixture(scope="package")
def fleet_clusters(lab):
    """A hub, two ordinary members with a node each, and a spare one with no controllers."""
    kinds = [{"controllers": "hub", "families": ["fleet"]}, {"nodes": 1}, {"nodes": 1}, {"controllers": "none"}]
    with ThreadPoolExecutor() as pool:
        clusters = list(pool.map(lambda options: lab.add_cluster(**options), kinds))
    yield clusters
    for cluster in clusters:
        lab.remove_cluster(cluster)


@pytest.fixture(scope="package")
def fleet(lab, fleet_clusters):
    """A bare hub with `member1` and `member2`. A test leaves both of them ready and untainted."""
    hub, first, second, _ = fleet_clusters
    # Longer than any test waits, so that a call which hangs cannot hide behind its timeout.
    env = QUICK | {"TOWLINE_REQUEST_TIMEOUT": "100"}
    with Stack(lab, families=["fleet"], cluster=hub, env=env, install=False) as stack:
        running = Fleet(hub, stack)
        running.join("member1", first, labels={"tier": "gold"}, region="east")
        running.join("member2", second, labels={"tier": "silver"}, region="west")
        yield running


@pytest.fixture
def ns(fleet, request):
    """A new namespace on the fleet's hub. It is left there, as deleting it from three clusters is slow."""
    name = fleet.namespace(request.node.name[5:25].replace("_", "-").partition("[")[0].strip("-"))
    yield name
    with suppress(NotFound):  # Members that join later can do without it.
        fleet.patch(Namespace(name), {"metadata": {"labels": {marks.SKIP_NAMESPACE: "true"}}})


@pytest.fixture
def third(fleet, fleet_clusters):
    """A further member, with no controllers, behind a line that can be broken: its name, and the `Proxy`.

    Its taint keeps other tests' objects away; a placement reaches it with `TOLERANT`.
    """
    name = unique("third")
    with ExitStack() as cleanup:
        proxy = cleanup.enter_context(Proxy(fleet_clusters[3].url))
        fleet.register(name, fleet_clusters[3], proxy.url, taints=[{"key": "spare", "effect": "NoSchedule"}])
        cleanup.callback(lambda: name in fleet.members and fleet.forget(name))
        fleet.ready(name)
        yield name, proxy
