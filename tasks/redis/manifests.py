"""The Kubernetes objects of a cluster, as a function of its spec, its status and the objects that exist."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files

from towline import ConfigMap, Json, Object, PodDisruptionBudget, Service, StatefulSet, dig
from towline.tasks.redis import exposure, pod, settings
from towline.tasks.redis.api import BUS_OFFSET, RedisCluster
from towline.tasks.redis.pod import present
from towline.tasks.redis.snapshot import pod_counts


def by_shard(cluster: RedisCluster, stateful_sets: Iterable[Object]) -> dict[int, Object]:
    numbered = ((re.fullmatch(rf"{cluster.name}-shard-([0-9]{{1,3}})", found.name), found) for found in stateful_sets)
    return {int(match[1]): found for match, found in numbered if match and not found.deleting}


def sizes(stateful_sets: Mapping[int, Object]) -> dict[int, int]:
    return {shard: found["spec"]["replicas"] for shard, found in stateful_sets.items()}


def wanted_pods(cluster: RedisCluster, stateful_sets: Mapping[int, Object]) -> dict[str, int]:
    """Each pod's shard, by its name."""
    counts = pod_counts(cluster, sizes(stateful_sets))
    return {cluster.pod_name(shard, ordinal): shard for shard, count in counts.items() for ordinal in range(count)}


def manifests(
    cluster: RedisCluster, stateful_sets: Mapping[int, Object], services: Mapping[str, Object], config: Object | None
) -> list[Object]:
    counts = pod_counts(cluster, sizes(stateful_sets))
    pods = wanted_pods(cluster, stateful_sets)
    made = [_config_map(cluster, pods, config), _entry_service(cluster)]
    for shard, count in counts.items():
        made += [_headless_service(cluster, shard), _budget(cluster, shard)]
        made.append(_stateful_set(cluster, shard, count, stateful_sets.get(shard)))
    return made + _pod_services(cluster, pods, services)


@cache
def _scripts() -> dict[str, str]:
    folder = files("towline.tasks.redis") / "scripts"
    return {f"{name}.sh": (folder / f"{name}.sh").read_text() for name in ("shared", "start", "probe", "stop")}


def _config_map(cluster: RedisCluster, pods: Iterable[str], live: Object | None) -> Object:
    data = _scripts() | {
        "settings.conf": settings.render(settings.stored(cluster)),
        "memory-percent": str(settings.memory_percent(cluster)),
    }
    nodes = {node.pod: node for node in cluster.status.nodes}
    for name in pods if exposure.exposed(cluster) else ():
        node, key = nodes.get(name), f"announce-{name}"
        if node and node.announced:
            # The start script fills in the addresses that a new pod does not share with the one before.
            on_host = cluster.spec.expose.type == "NodePort"
            address = node.announced.but(host="0.0.0.0") if on_host else node.announced
            lines = settings.render(exposure.announcement(cluster, address, "POD_IP"))
            data[key] = lines.replace('"0.0.0.0"', '"HOST_IP"')
        elif not (node and node.id) and (kept := dig(live, "data", key)):
            data[key] = kept
    return ConfigMap(cluster.config_map, cluster.namespace, metadata={"labels": cluster.selector}, data=data)


def _stateful_set(cluster: RedisCluster, shard: int, pods: int, live: Object | None) -> Object:
    labels, storage = cluster.shard_labels(shard), cluster.spec.storage
    # A claim template cannot be changed, so it keeps its first size and each claim is grown by itself.
    size = dig(live, "spec", "volumeClaimTemplates", 0, "spec", "resources", "requests", "storage")
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size or str(storage.size)}},
        "storageClassName": storage.class_name,
    }
    claims = [] if storage.ephemeral else [{"metadata": {"name": pod.DATA, "labels": labels}, "spec": present(claim)}]
    spec = {
        "replicas": 0 if cluster.spec.hibernate else pods,
        "serviceName": cluster.shard_name(shard),
        "selector": {"matchLabels": labels},
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "OnDelete"},
        "template": pod.template(cluster, shard, dig(live, "spec", "template", "metadata", "annotations", default={})),
        "volumeClaimTemplates": claims,
    }
    return StatefulSet(cluster.shard_name(shard), cluster.namespace, metadata={"labels": labels}, spec=present(spec))


def _budget(cluster: RedisCluster, shard: int) -> Object:
    labels = cluster.shard_labels(shard)
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": labels}}
    return PodDisruptionBudget(cluster.shard_name(shard), cluster.namespace, metadata={"labels": labels}, spec=spec)


def _port(name: str, number: int, node_port: int | None = None) -> Json:
    return present({"name": name, "port": number, "targetPort": number, "protocol": "TCP", "nodePort": node_port})


def _service(cluster: RedisCluster, name: str, labels: dict[str, str], spec: Json) -> Object:
    external = spec.get("type", "ClusterIP") != "ClusterIP"
    metadata = present({"labels": labels, "annotations": cluster.spec.expose.annotations if external else None})
    family = {"ipFamilies": [cluster.spec.ip_family]} if cluster.spec.ip_family else {}
    return Service(name, cluster.namespace, metadata=metadata, spec={"selector": labels} | spec | family)


def _entry_service(cluster: RedisCluster) -> Object:
    expose = cluster.spec.expose
    ports = [_port("client", cluster.spec.port, expose.access_port if exposure.exposed(cluster) else None)]
    return _service(cluster, cluster.name, cluster.selector, {"type": expose.type, "ports": ports})


def _headless_service(cluster: RedisCluster, shard: int) -> Object:
    ports = [_port("client", cluster.spec.port), _port("bus", cluster.spec.port + BUS_OFFSET)]
    # Here, and not on the entry Service, which may face the internet: the exporter has no login.
    ports += [_port("metrics", pod.EXPORTER_PORT)] if cluster.spec.exporter else []
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "ports": ports}
    return _service(cluster, cluster.shard_name(shard), cluster.shard_labels(shard), spec)


def _pod_services(cluster: RedisCluster, pods: Mapping[str, int], live: Mapping[str, Object]) -> list[Object]:
    """A Service outlives the wish for it for as long as its pod announces it."""
    in_use = {node.pod: node.shard for node in cluster.status.nodes if node.announced and node.pod in live}
    wanted = dict(pods) | in_use if exposure.exposed(cluster) else in_use
    fixed = cluster.spec.expose.node_ports
    held = {name: dig(live.get(name), "spec", "ports", 0, "nodePort") for name in wanted}
    free = (port for port in dict.fromkeys(fixed) if port not in held.values())
    services = []
    for name, shard in wanted.items():
        node_port = held[name] if held[name] in fixed else next(free, None)
        spec = {
            "type": cluster.spec.expose.type if exposure.exposed(cluster) else live[name]["spec"]["type"],
            "selector": cluster.selector | {"statefulset.kubernetes.io/pod-name": name},
            "publishNotReadyAddresses": True,
            "ports": [_port("client", cluster.spec.port, node_port), _port("bus", cluster.spec.port + BUS_OFFSET)],
        }
        services.append(_service(cluster, name, cluster.shard_labels(shard), spec))
    return services
