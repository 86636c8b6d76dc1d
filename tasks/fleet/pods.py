"""What a workload kind says about its pods: where their spec is, how many there are, and what each one needs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal

from towline import Json, dig, format_quantity, parse_quantity

_TEMPLATE = ("spec", "template", "spec")
_POD_SPECS = {
    "/Pod": ("spec",),
    "apps/Deployment": _TEMPLATE,
    "apps/ReplicaSet": _TEMPLATE,
    "apps/StatefulSet": _TEMPLATE,
    "apps/DaemonSet": _TEMPLATE,
    "batch/Job": _TEMPLATE,
    "batch/CronJob": ("spec", "jobTemplate", *_TEMPLATE),
}
REPLICA_FIELDS = {
    "apps/Deployment": "replicas",
    "apps/ReplicaSet": "replicas",
    "apps/StatefulSet": "replicas",
    "batch/Job": "parallelism",
}


def group_kind(obj: Json) -> str:
    """Such as `apps/Deployment` or `/Pod`, so that a custom kind is never taken for its built-in namesake."""
    return f"{obj['apiVersion'].rpartition('/')[0]}/{obj['kind']}"


def pod_spec(obj: Json) -> Json | None:
    path = _POD_SPECS.get(group_kind(obj))
    spec: Json | None = dig(obj, *path) if path else None
    return spec


def containers(spec: Json, *lists: str) -> Iterator[Json]:
    for name in lists:
        yield from spec.get(name) or ()


def replicas_of(obj: Json) -> int | None:
    """None for kinds whose pods are not counted."""
    kind = group_kind(obj)
    if kind not in REPLICA_FIELDS:
        return 1 if kind == "/Pod" else None
    count = dig(obj, "spec", REPLICA_FIELDS[kind], default=1)
    return int(min(count, dig(obj, "spec", "completions", default=count)))


def pod_request(spec: Json) -> dict[str, Decimal]:
    """What the pod takes from a node, by resource."""

    def asked(container: Json) -> Iterator[tuple[str, Decimal]]:
        resources = container.get("resources") or {}
        for resource, amount in ((resources.get("limits") or {}) | (resources.get("requests") or {})).items():
            yield resource, parse_quantity(amount)

    total: dict[str, Decimal] = defaultdict(Decimal)
    for container in containers(spec, "containers"):
        for resource, amount in asked(container):
            total[resource] += amount
    for container in containers(spec, "initContainers"):
        for resource, amount in asked(container):
            total[resource] = max(total[resource], amount)
    for resource, overhead in (spec.get("overhead") or {}).items():
        total[resource] += parse_quantity(overhead)
    return dict(total)


def format_resources(amounts: Mapping[str, Decimal]) -> dict[str, str]:
    def in_bytes(resource: str) -> bool:
        return any(word in resource for word in ("memory", "storage", "hugepages"))

    return {
        resource: format_quantity(amount, binary=True)
        if in_bytes(resource)
        else (str(int(amount)) if amount == int(amount) else format_quantity(amount))
        for resource, amount in sorted(amounts.items())
    }


def requirements_of(obj: Json) -> Json | None:
    """A binding's `replicaRequirements`; None when the pods ask for nothing."""
    spec = pod_spec(obj)
    if spec is None or replicas_of(obj) is None:
        return None
    claim = {
        "nodeSelector": spec.get("nodeSelector"),
        "tolerations": spec.get("tolerations"),
        "hardNodeAffinity": dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"),
    }
    parts = {
        "resourceRequest": format_resources(pod_request(spec)),
        "nodeClaim": {key: value for key, value in claim.items() if value},
    }
    return {key: value for key, value in parts.items() if value} or None
