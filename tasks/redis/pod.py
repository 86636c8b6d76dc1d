"""The pod template: a stock image, started by a script from the cluster's ConfigMap, with no API token."""

from collections.abc import Mapping, Sequence

from towline import Json, dig, parse_quantity, parse_time
from towline.tasks.redis import settings
from towline.tasks.redis.api import BUS_OFFSET, Exporter, RedisCluster, RedisClusterSpec, Resources

SERVER = "server"
DATA = "data"
EXPORTER_PORT = 9121
EXPORTER_USER = "towline-exporter"
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"

_DIRS = {DATA: "/data", "config": "/etc/towline", "secret": "/var/run/secrets/towline", "run": "/run/towline"}
_SERVER_RESOURCES = Resources(requests={"cpu": "200m", "memory": "256Mi"}, limits={"cpu": 1, "memory": "2Gi"})
_EXPORTER_RESOURCES = Resources(requests={"cpu": "100m", "memory": "300Mi"}, limits={"cpu": "100m", "memory": "300Mi"})
_POD_SECURITY = {
    "runAsNonRoot": True,
    "runAsUser": 999,
    "runAsGroup": 1000,
    "fsGroup": 1000,
    "fsGroupChangePolicy": "OnRootMismatch",
    "seccompProfile": {"type": "RuntimeDefault"},
}
_CONTAINER_SECURITY = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}


def memory_limit(spec: RedisClusterSpec) -> int:
    """In bytes; 0 if there is none."""
    return int(parse_quantity((spec.resources or _SERVER_RESOURCES).limits.get("memory", 0)))


def environment(pod_spec: Json | None) -> dict[str, str]:
    """The plain variables of the server's container."""
    server: Json = next((each for each in dig(pod_spec, "containers", default=()) if each["name"] == SERVER), {})
    return {variable["name"]: variable.get("value", "") for variable in server.get("env", ())}


def merge_annotations(desired: Mapping[str, str], live: Mapping[str, str]) -> dict[str, str]:
    """The annotations to apply. Other writers' keys stay theirs, and a `kubectl rollout restart` is never undone."""
    merged = dict(desired)
    if RESTARTED_AT in desired and RESTARTED_AT in live:
        try:
            later = parse_time(desired[RESTARTED_AT]) > parse_time(live[RESTARTED_AT])
        except ValueError:
            later = False
        merged[RESTARTED_AT] = (desired if later else live)[RESTARTED_AT]
    return merged


def template(cluster: RedisCluster, shard: int, live_annotations: Mapping[str, str]) -> Json:
    spec = cluster.spec
    volumes: list[Json] = [
        {"name": "config", "configMap": {"name": cluster.config_map}},
        {"name": "secret", "secret": {"secretName": cluster.internal_secret}},
        {"name": "run", "emptyDir": {"medium": "Memory"}},
        *([{"name": DATA, "emptyDir": {}}] if spec.storage.ephemeral else []),
    ]
    pod = {
        "containers": [_server(cluster, shard), *([_exporter(cluster, spec.exporter)] if spec.exporter else [])],
        "volumes": volumes,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 300,
        "securityContext": _POD_SECURITY if spec.security_context is None else spec.security_context,
        "affinity": _spread(cluster, shard) if spec.affinity is None else spec.affinity,
        "nodeSelector": spec.node_selector,
        "tolerations": list(spec.tolerations),
        "priorityClassName": spec.priority_class_name,
        "imagePullSecrets": list(spec.image_pull_secrets),
    }
    metadata = {
        "labels": cluster.shard_labels(shard),
        "annotations": merge_annotations(spec.annotations, live_annotations),
    }
    return {"metadata": present(metadata), "spec": present(pod)}


def present(fields: Json) -> Json:
    """Without the fields that are unset or empty."""
    return {name: value for name, value in fields.items() if value not in (None, {}, [])}


def _server(cluster: RedisCluster, shard: int) -> Json:
    spec = cluster.spec
    values = {f"{name.upper()}_DIR": path for name, path in _DIRS.items()} | {
        "PORT": str(spec.port),
        "SHARD": str(shard),
        "TLS": "yes" if spec.tls else "no",
        "EPHEMERAL": "yes" if spec.storage.ephemeral else "no",
        "MEMORY_LIMIT": str(memory_limit(spec)),
        "START_SETTINGS": settings.render(settings.at_start(cluster)),
    }
    own = [{"name": name, "value": value} for name, value in values.items() if value] + [
        {"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}}
        for name, path in (("POD_NAME", "metadata.name"), ("POD_IP", "status.podIP"), ("HOST_IP", "status.hostIP"))
    ]
    return _container(cluster, SERVER, spec.image, spec.resources or _SERVER_RESOURCES) | {
        "command": _script("start"),
        "env": _overlay(spec.env, own),
        "ports": [
            {"name": "client", "containerPort": spec.port, "protocol": "TCP"},
            {"name": "bus", "containerPort": spec.port + BUS_OFFSET, "protocol": "TCP"},
        ],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in _DIRS.items()],
        "readinessProbe": {"exec": {"command": _script("probe", "ready")}, "periodSeconds": 3, "timeoutSeconds": 5},
        # The delay outlasts the start script's wait for a replica to take over.
        "livenessProbe": {
            "exec": {"command": _script("probe", "alive")},
            "initialDelaySeconds": 30,
            "periodSeconds": 10,
            "timeoutSeconds": 5,
            "failureThreshold": 6,
        },
        "lifecycle": {"preStop": {"exec": {"command": _script("stop")}}},
    }


def _exporter(cluster: RedisCluster, exporter: Exporter) -> Json:
    scheme = "rediss" if cluster.spec.tls else "redis"
    password = {"secretKeyRef": {"name": cluster.internal_secret, "key": "exporter-password"}}
    own: list[Json] = [
        {"name": "REDIS_ADDR", "value": f"{scheme}://localhost:{cluster.spec.port}"},
        {"name": "REDIS_USER", "value": EXPORTER_USER},
        {"name": "REDIS_PASSWORD", "valueFrom": password},
        # It does without CONFIG, which would show it the replication password.
        {"name": "REDIS_EXPORTER_CONFIG_COMMAND", "value": "-"},
    ]
    if cluster.spec.tls:
        # The connection never leaves the pod, and the certificate does not name localhost.
        own.append({"name": "REDIS_EXPORTER_SKIP_TLS_VERIFICATION", "value": "true"})
    ports = [{"name": "metrics", "containerPort": EXPORTER_PORT, "protocol": "TCP"}]
    container = _container(cluster, "exporter", exporter.image, exporter.resources or _EXPORTER_RESOURCES)
    return container | present({"args": list(exporter.args), "env": _overlay(exporter.env, own), "ports": ports})


def _container(cluster: RedisCluster, name: str, image: str, resources: Resources) -> Json:
    security = cluster.spec.container_security_context
    amounts = {part: {key: str(amount) for key, amount in values.items()} for part, values in resources.dump().items()}
    return present(
        {
            "name": name,
            "image": image,
            "imagePullPolicy": cluster.spec.image_pull_policy,
            "resources": present(amounts),
            "securityContext": _CONTAINER_SECURITY if security is None else security,
        }
    )


def _overlay(theirs: Sequence[Json], own: list[Json]) -> list[Json]:
    taken = {"START_SETTINGS", *(variable["name"] for variable in own)}
    return [*own, *(variable for variable in theirs if variable.get("name") not in taken)]


def _script(name: str, *args: str) -> list[str]:
    return ["sh", f"{_DIRS['config']}/{name}.sh", *args]


def _spread(cluster: RedisCluster, shard: int) -> Json:
    def apart(labels: dict[str, str], topology: str) -> Json:
        return {"labelSelector": {"matchLabels": labels}, "topologyKey": topology}

    shard_hosts = apart(cluster.shard_labels(shard), "kubernetes.io/hostname")
    shard_zones = apart(cluster.shard_labels(shard), "topology.kubernetes.io/zone")
    all_hosts = apart(cluster.selector, "kubernetes.io/hostname")
    required = {"Preferred": [], "RequiredInShard": [shard_hosts], "Required": [all_hosts]}[cluster.spec.placement]
    preferred = [
        {"weight": weight, "podAffinityTerm": term}
        for weight, term in ((100, shard_hosts), (80, shard_zones), (20, all_hosts))
        if term not in required
    ]
    return {
        "podAntiAffinity": present(
            {
                "requiredDuringSchedulingIgnoredDuringExecution": required,
                "preferredDuringSchedulingIgnoredDuringExecution": preferred,
            }
        )
    }
