"""A fleet of this folder's own, since a NoExecute taint or an outage moves every workload on a member."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.tasks.fleet.driver import QUICK, Fleet, unique
from tests.tasks.fleet.failover.scenes import MEMBERS, taint
from towline import Deployment
from towline.tasks.fleet.api.taints import ClusterTaintPolicy
from towline.testing import Proxy, Stack

ENV = QUICK | {
    # As by default, several probes long, so that members which fail together are seen to.
    "TOWLINE_FLEET_READY_SECONDS": "4",
    "TOWLINE_FLEET_DESCHEDULE_SECONDS": "1",
    "TOWLINE_FLEET_UNSCHEDULABLE_SECONDS": "1",
}


@pytest.fixture(scope="package")
def fleet(lab):
    """A bare hub with `member1` and `member2`, each behind the `Proxy` in `fleet.lines`."""
    kinds = [{"controllers": "hub", "families": ["fleet"]}, {"nodes": 1}, {"nodes": 1}]
    with ExitStack() as cleanup:
        with ThreadPoolExecutor() as pool:
            hub, *members = pool.map(lambda options: lab.add_cluster(**options), kinds)
        for cluster in (hub, *members):
            cleanup.callback(lab.remove_cluster, cluster)
        running = Fleet(hub, cleanup.enter_context(Stack(lab, families=["fleet"], cluster=hub, env=ENV, install=False)))
        running.lines = {}
        for name, cluster in zip(MEMBERS, members, strict=True):
            running.lines[name] = cleanup.enter_context(Proxy(cluster.url))
            running.register(name, cluster, running.lines[name].url)
        yield running


@pytest.fixture
def ns(fleet):
    """A new namespace, in a fleet whose members are ready and untainted and hold no other test's workloads."""
    for name in MEMBERS:
        fleet.ready(name)
    yield (namespace := fleet.namespace(unique("failover")))
    for leftover in [*fleet.hub.list(Deployment, namespace), *fleet.hub.list(ClusterTaintPolicy.KIND)]:
        fleet.hub.delete(leftover, guard=False)
    for name in MEMBERS:
        fleet.lines[name].resume()
        taint(fleet, name, None)
