"""Each pod announces its own Service's address, once that leads to it. Proxies stand in for the network."""

import contextlib

import pytest

from towline import Service, dig
from towline.testing import Proxy


def announced(cluster):
    return {(peer.ip, peer.port) for node in cluster.nodes() for peer in cluster.view(node).values()}


@pytest.fixture
def forward():
    with contextlib.ExitStack() as proxies:
        yield lambda node, port, host, at: proxies.enter_context(Proxy(f"tcp://{node['ip']}:{port}", host, at))


def test_node_ports_are_announced_only_once_they_work(cluster, forward):
    pods = {(node["ip"], 6379) for node in cluster.nodes()}
    cluster.edit(expose={"type": "NodePort", "accessPort": 30079, "nodePorts": [30080, 30081]})
    assert "cannot reach" in cluster.wait_reason("ExternalAddressUnreachable", "Failing")
    assert announced(cluster) == pods

    services, external = cluster.objects(Service), set()
    assert dig(services[cluster.name], "spec", "ports", 0, "nodePort") == 30079
    for node in cluster.nodes():
        host = cluster.pods()[node["pod"]]["status"]["hostIP"]
        client, bus = services[node["pod"]]["spec"]["ports"]
        for port in (client, bus):
            forward(node, port["port"], host, port["nodePort"])
        external.add((host, client["nodePort"]))
    assert {30080, 30081} <= {port for _, port in external}
    assert announced(cluster.wait_ready()) == external
    cluster.fill().check()

    replica = cluster.replica(0)
    file = cluster.container(replica).mounts["/etc/towline"] / f"announce-{replica['pod']}"
    cluster.wait(file.exists)
    cluster.edit(suspend=True).wait_reason("Suspended")
    cluster.crash(replica)
    cluster.wait(lambda: cluster.restarts(replica) and announced(cluster) == external)

    cluster.edit(suspend=False, expose=None).wait_ready()
    assert announced(cluster) == pods
    cluster.wait(lambda: len(cluster.objects(Service)) == 4)


def test_a_load_balancers_address_is_announced(cluster, forward):
    cluster.edit(expose={"type": "LoadBalancer", "annotations": {"example.com/internal": "true"}})
    cluster.wait_reason("NoExternalAddress")
    cluster.wait_reason("Succeeded", "ResourcesReady")
    services, external = cluster.objects(Service), set()
    for node in cluster.nodes():
        assert services[node["pod"]].annotations["example.com/internal"] == "true"
        # An address beside the pod's own, in a range that the lab does not use.
        host = "127.{}.250.{}".format(*node["ip"].split(".")[1:2], len(external) + 1)
        for port in (6379, 16379):
            forward(node, port, host, port)
        cluster.hub.update_status(services[node["pod"]], {"loadBalancer": {"ingress": [{"ip": host}]}}, guard=False)
        external.add((host, 6379))
    cluster.wait_reason("Healthy")
    assert announced(cluster.wait_ready()) == external
    cluster.fill().check()
    cluster.edit(expose=None).wait_ready()


def test_the_exporter_has_a_login_that_reads_no_key(cluster):
    password = cluster.secret("internal", "exporter-password")
    with cluster.server(cluster.primary(0), "towline-exporter", password) as server:
        assert server.info()["cluster_enabled"]
        with pytest.raises(Exception, match="no permissions"):
            server.get("key:1")
