"""Access from outside Kubernetes: the address of a pod's own Service, and the settings that announce it."""

import ipaddress

from towline import Object, dig
from towline.tasks.redis.api import BUS_OFFSET, RedisCluster
from towline.tasks.redis.snapshot import Member, Snapshot
from towline.tasks.redis.status import NodeAddress


def exposed(cluster: RedisCluster) -> bool:
    return cluster.spec.expose.type != "ClusterIP"


def service_address(cluster: RedisCluster, service: Object | None, host_ip: str) -> NodeAddress | None:
    if not exposed(cluster) or dig(service, "spec", "type") != cluster.spec.expose.type:
        return None
    if cluster.spec.expose.type == "NodePort":
        ports = {port["name"]: port["nodePort"] for port in dig(service, "spec", "ports")}
        return NodeAddress(host=host_ip, port=ports["client"], bus_port=ports["bus"]) if host_ip else None
    ingress = dig(service, "status", "loadBalancer", "ingress", 0, default={})
    host = ingress.get("ip") or ingress.get("hostname")
    return NodeAddress(host=host, port=cluster.spec.port, bus_port=cluster.spec.port + BUS_OFFSET) if host else None


def announced(cluster: RedisCluster, member: Member) -> NodeAddress | None:
    """The external address that a server gives to clients now, if any."""
    host = member.server.config.get("cluster-announce-hostname") or member.me.ip
    if (host, member.me.port) == (member.ip, cluster.spec.port):
        return None
    return NodeAddress(host=host, port=member.me.port, bus_port=member.me.bus_port)


def misannounced(s: Snapshot) -> list[Member]:
    return [m for m in s.live if not m.terminating and announced(s.cluster, m) != m.external]


def announcement(cluster: RedisCluster, address: NodeAddress | None, pod_ip: str) -> dict[str, str]:
    """An IP is announced to peers as well. A host name cannot be, so then they stay on the pod network."""
    named = address is not None and not _is_ip(address.host)
    direct = address if not named else None
    return {
        "cluster-announce-ip": direct.host if direct else pod_ip,
        "cluster-announce-tls-port" if cluster.spec.tls else "cluster-announce-port": str(direct.port if direct else 0),
        "cluster-announce-bus-port": str(direct.bus_port if direct else 0),
        "cluster-announce-hostname": address.host if address and named else "",
        "cluster-preferred-endpoint-type": "hostname" if named else "ip",
    }


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
