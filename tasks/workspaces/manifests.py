"""What a workspace consists of on its shard: the namespace, its fences, and the grants of access. Pure."""

from towline import LimitRange, Namespace, NetworkPolicy, Object, ResourceQuota, RoleBinding, ServiceAccount
from towline.tasks.workspaces.api import Member, Workspace
from towline.tasks.workspaces.lineage import Blueprint
from towline.tasks.workspaces.names import MANAGED_LABEL, owner_marks
from towline.tasks.workspaces.roles import ROLES, role_name

FENCE_KINDS = (ResourceQuota, LimitRange, NetworkPolicy)
ACCESS_KINDS = (RoleBinding, ServiceAccount)
OBJECT_NAME = "workspace"
"""Of the quota, the limit range, the network policy and the ServiceAccount."""

_RBAC = "rbac.authorization.k8s.io"


def namespace(workspace: Workspace, blueprint: Blueprint | None) -> Object:
    """Without a blueprint, only the marks of ownership."""
    labels = {MANAGED_LABEL: "true"}
    if blueprint:
        for mode in ("enforce", "warn"):
            labels[f"pod-security.kubernetes.io/{mode}"] = blueprint.pod_security
            labels[f"pod-security.kubernetes.io/{mode}-version"] = "latest"
    metadata = {"labels": labels, "annotations": owner_marks(workspace.raw)}
    return Namespace(workspace.status.namespace or "", metadata=metadata)


def fences(blueprint: Blueprint) -> list[Object]:
    made = []
    if blueprint.quota:
        made.append(ResourceQuota(OBJECT_NAME, spec={"hard": blueprint.quota}))
    if blueprint.limits:
        made.append(LimitRange(OBJECT_NAME, spec={"limits": blueprint.limits}))
    if blueprint.network_isolation:
        # Egress stays open, which is what lets DNS through on any cluster.
        policy = {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": {}}]}]}
        made.append(NetworkPolicy(OBJECT_NAME, spec=policy))
    return made


def grants(workspace: Workspace) -> list[Object]:
    """The kubeconfig's ServiceAccount comes first."""
    made = [ServiceAccount(OBJECT_NAME, automountServiceAccountToken=False)]
    members = dict.fromkeys([Member(kind="ServiceAccount", name=OBJECT_NAME, role="admin"), *workspace.spec.members])
    for role in ROLES:
        subjects = [
            {"kind": member.kind, "name": member.name.strip()}
            | ({"namespace": workspace.status.namespace} if member.kind == "ServiceAccount" else {"apiGroup": _RBAC})
            for member in members
            if member.role == role
        ]
        if subjects:
            reference = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": role_name(role)}
            made.append(RoleBinding(f"{OBJECT_NAME}-{role}", roleRef=reference, subjects=subjects))
    return made


def marked(manifest: Object, workspace: Workspace) -> Object:
    """The manifest, put in the workspace's namespace and marked as its own."""
    marks = {"namespace": workspace.status.namespace, "annotations": manifest.annotations | owner_marks(workspace.raw)}
    return Object(manifest, metadata=manifest["metadata"] | marks)
