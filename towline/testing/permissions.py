"""Gives a stack's identity the roles that `towline rbac` prints, so that its tests show whether those suffice."""

import json
from collections.abc import Mapping

from towline.lab import Cluster, User
from towline.lab.api import Json
from towline.testing.commands import run_towline

ADMIN: list[Json] = [
    {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
    {"nonResourceURLs": ["*"], "verbs": ["*"]},
]
"""As a stack's `rules`, these allow everything."""

_RBAC = "/apis/rbac.authorization.k8s.io/v1"


def grant_generated(cluster: Cluster, user: User, prefix: str, env: Mapping[str, str]) -> None:
    """One identity stands for all the accounts. A role for a namespace that does not exist yet holds everywhere."""
    printed = json.loads(run_towline("rbac", "--prefix", prefix, "-o", "json", env=env).stdout)["items"]
    for role in (each for each in printed if "rules" in each):
        name, namespace = role["metadata"]["name"], role["metadata"].get("namespace")
        if namespace and cluster.api.answers(f"/api/v1/namespaces/{namespace}"):
            kind, folder = "Role", f"{_RBAC}/namespaces/{namespace}"
        else:
            kind, folder, name = "ClusterRole", _RBAC, f"{name}:{namespace or 'all'}"
        cluster.api.create(f"{folder}/{kind.lower()}s", {"metadata": {"name": name}, "rules": role["rules"]})
        binding = {"roleRef": {"kind": kind, "name": name}, "subjects": [{"kind": "User", "name": user.name}]}
        cluster.api.create(f"{folder}/{kind.lower()}bindings", {"metadata": {"name": name}, **binding})
