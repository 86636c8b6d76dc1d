"""The ClusterRoles that tenants are bound to. Pure.

The stock `admin` and `edit` roles may change NetworkPolicies, and so open the fence. These may only read it.
"""

from collections.abc import Mapping

from towline import ClusterRole, Json, Object
from towline.tasks.workspaces.api import GROUP, MemberRole
from towline.tasks.workspaces.names import MANAGED_LABEL

ROLES: tuple[MemberRole, ...] = ("admin", "edit", "view")

_READ, _WRITE = "get list watch", "create update patch delete deletecollection"
_WORKLOADS = {
    "": "configmaps persistentvolumeclaims pods replicationcontrollers replicationcontrollers/scale serviceaccounts "
    "services events",
    "apps": "daemonsets deployments deployments/scale replicasets replicasets/scale statefulsets statefulsets/scale",
    "autoscaling": "horizontalpodautoscalers",
    "batch": "cronjobs jobs",
    "events.k8s.io": "events",
    "networking.k8s.io": "ingresses",
    "policy": "poddisruptionbudgets",
}
# Writing endpoints would let a tenant route traffic into another namespace.
_ONLY_SEEN = {
    "": "endpoints limitranges namespaces pods/log pods/status resourcequotas",
    "apps": "controllerrevisions",
    "discovery.k8s.io": "endpointslices",
    "networking.k8s.io": "networkpolicies",
}
_PRIVATE = {
    "": "secrets pods/attach pods/exec pods/portforward pods/proxy services/proxy",
    "coordination.k8s.io": "leases",
}


def _rules(verbs: str, resources: Mapping[str, str]) -> list[Json]:
    return [{"apiGroups": [api], "resources": each.split(), "verbs": verbs.split()} for api, each in resources.items()]


_ADDED: dict[MemberRole, list[Json]] = {
    "view": _rules(_READ, _WORKLOADS) + _rules(_READ, _ONLY_SEEN),
    "edit": _rules(_WRITE, _WORKLOADS)
    + _rules(f"{_READ} {_WRITE}", _PRIVATE)
    + _rules("create", {"": "pods/eviction serviceaccounts/token"})
    + _rules("update patch", {"": "pods/ephemeralcontainers"}),
    "admin": _rules(f"{_READ} {_WRITE}", {"rbac.authorization.k8s.io": "roles rolebindings"})
    + _rules("create", {"authorization.k8s.io": "localsubjectaccessreviews"}),
}


def role_name(role: MemberRole) -> str:
    return f"towline:workspace:{role}"


def cluster_roles() -> list[Object]:
    """Each role gathers its own rules and the lesser roles' by label, so that an administrator can add to it."""
    made = []
    for rank, role in enumerate(ROLES):
        labels = {MANAGED_LABEL: "true"}
        part = labels | {f"{GROUP}/aggregate-to-{role}": "true"}
        selectors = [{"matchLabels": {f"{GROUP}/aggregate-to-{each}": "true"}} for each in ROLES[rank:]]
        made += [
            ClusterRole(f"{role_name(role)}:built-in", metadata={"labels": part}, rules=_ADDED[role]),
            ClusterRole(
                role_name(role), metadata={"labels": labels}, aggregationRule={"clusterRoleSelectors": selectors}
            ),
        ]
    return made
