"""What only a real kubelet can show of Redis pods: their confinement, an eviction, and the loss of a node."""

import pytest

from tests.tasks.redis.driver import Driver
from towline import ApiError, Pod
from towline.lab import LabError
from towline.testing import Stack, stays, wait_until


@pytest.fixture(scope="module")
def stack(lab, module_namespace):
    with Stack(lab, families=["redis"], namespaces=[module_namespace]) as running:
        yield running


@pytest.fixture(scope="module")
def shared(lab, hub, module_namespace, stack):
    driver = Driver(lab, hub, module_namespace, "cache")
    yield driver.create(config={"cluster-node-timeout": 3000}).wait_ready().fill()
    driver.delete()


@pytest.fixture
def cluster(shared):
    return shared.wait_ready()


def evict(cluster, node):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": node["pod"]}}
    return cluster.hub.request("POST", Pod.path(cluster.namespace, node["pod"], "eviction"), body)


def test_a_server_is_not_root_and_can_write_only_to_its_volumes(lab, cluster):
    def inside(*command):
        return lab.hub.kubectl("exec", "-n", cluster.namespace, cluster.primary(0)["pod"], "--", *command)

    status = dict(line.split(":\t", 1) for line in inside("cat", "/proc/1/status").splitlines())
    assert (status["Name"], status["Uid"].split()[0]) == ("redis-server", "999")
    assert (int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    with pytest.raises(LabError, match="Read-only file system"):
        inside("touch", "/tmp/file")
    assert "nodes.conf" in inside("ls", "/data")
    assert "kubernetes.io" not in inside("ls", "/var/run/secrets")


def test_an_evicted_primary_hands_over_by_itself_and_its_replica_is_not_evicted_too(cluster, stack):
    primary, replica = cluster.primary(1), cluster.replica(1)
    (worker,) = stack.workers
    with cluster.writing():
        worker.stop(30)
        try:
            wait_until(lambda: evict(cluster, primary), "the budget to allow an eviction", ignore=ApiError)
            with pytest.raises(ApiError, match="disruption budget"):
                evict(cluster, replica)
            cluster.wait(lambda: cluster.ask(replica, "ROLE")[0] == b"master", "the replica to take over")
        finally:
            stack.restart(worker)
        cluster.wait(lambda: cluster.primary(1)["id"] == replica["id"])
        cluster.wait_ready()
    cluster.check()


@pytest.mark.long
def test_a_drained_node_loses_no_write(lab, cluster):
    host = cluster.primary(0)["host"]
    with cluster.writing():
        try:
            selector = f"--pod-selector=redis.towline.dev/cluster={cluster.name}"
            lab.hub.kubectl("drain", host, selector, "--delete-emptydir-data", "--timeout=200s")
            cluster.wait_ready()
            assert host not in {node["host"] for node in cluster.nodes()}
        finally:
            lab.hub.kubectl("uncordon", host)
    cluster.check()


def test_a_node_that_loses_power_is_failed_over_and_its_pods_rejoin_when_it_boots(lab, hub, module_namespace, stack):
    cluster = Driver(lab, hub, module_namespace, "spread")
    cluster.create(placement="RequiredInShard", config={"cluster-node-timeout": 3000}).wait_ready().fill()

    def host_of_one_primary():
        hosts = [node["host"] for node in cluster.nodes(role="primary")]
        return next((host for host in hosts if hosts.count(host) == 1), None)

    # The other primaries must be a majority.
    if not host_of_one_primary():
        cluster.ask(cluster.replica(0), "CLUSTER", "FAILOVER")
    host = cluster.wait(host_of_one_primary)
    cluster.wait_ready()
    lost, uids = {node["id"] for node in cluster.nodes() if node["host"] == host}, cluster.uids()

    lab.hub.kill_node(host, report=False)
    try:
        cluster.wait(lambda: len({node["id"] for node in cluster.nodes(role="primary")} - lost) == 3, "a failover")
        cluster.wait_reason("Serving", "Available")
        cluster.check()
        # Nothing says yet that the node is dead rather than cut off, so its pods are left alone.
        stays(lambda: cluster.uids() == uids)
    finally:
        lab.hub.start_node(host)
    cluster.wait_ready().check()
    assert lost <= {node["id"] for node in cluster.nodes(role="replica")}
    cluster.delete()
