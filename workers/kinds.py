"""Kubernetes' built-in kinds. Any other kind is a `Kind(...)`, a `Resource` class or `client.resolve(...)` away."""

from towline.workers.objects import Kind

KNOWN: dict[tuple[str, str], Kind] = {}
"""The kinds that need no discovery, by apiVersion and kind. Each `Resource` class adds its own."""


def known(api_version: str, kind: str, plural: str = "", *, namespaced: bool = True) -> Kind:
    KNOWN[api_version, kind] = Kind(api_version, kind, plural or _plural(kind), namespaced)
    return KNOWN[api_version, kind]


def _plural(kind: str) -> str:
    word = kind.lower()
    if word.endswith("y") and word[-2] not in "aeiou":
        return word[:-1] + "ies"
    return word + ("es" if word.endswith(("s", "x", "ch", "sh")) else "s")


ConfigMap = known("v1", "ConfigMap")
Event = known("v1", "Event")
LimitRange = known("v1", "LimitRange")
Namespace = known("v1", "Namespace", namespaced=False)
Node = known("v1", "Node", namespaced=False)
PersistentVolume = known("v1", "PersistentVolume", namespaced=False)
PersistentVolumeClaim = known("v1", "PersistentVolumeClaim")
Pod = known("v1", "Pod")
ResourceQuota = known("v1", "ResourceQuota")
Secret = known("v1", "Secret")
Service = known("v1", "Service")
ServiceAccount = known("v1", "ServiceAccount")
DaemonSet = known("apps/v1", "DaemonSet")
Deployment = known("apps/v1", "Deployment")
ReplicaSet = known("apps/v1", "ReplicaSet")
StatefulSet = known("apps/v1", "StatefulSet")
CronJob = known("batch/v1", "CronJob")
Job = known("batch/v1", "Job")
CustomResourceDefinition = known("apiextensions.k8s.io/v1", "CustomResourceDefinition", namespaced=False)
EndpointSlice = known("discovery.k8s.io/v1", "EndpointSlice")
Ingress = known("networking.k8s.io/v1", "Ingress")
Lease = known("coordination.k8s.io/v1", "Lease")
NetworkPolicy = known("networking.k8s.io/v1", "NetworkPolicy")
PodDisruptionBudget = known("policy/v1", "PodDisruptionBudget")
StorageClass = known("storage.k8s.io/v1", "StorageClass", namespaced=False)
ClusterRole = known("rbac.authorization.k8s.io/v1", "ClusterRole", namespaced=False)
ClusterRoleBinding = known("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", namespaced=False)
Role = known("rbac.authorization.k8s.io/v1", "Role")
RoleBinding = known("rbac.authorization.k8s.io/v1", "RoleBinding")
