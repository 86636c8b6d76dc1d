"""Identities whose requests can be told apart from everybody else's, through the API server's audit log."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from towline.lab.api import Api, Json
from towline.lab.controlplane import AUDITED_NAMESPACE
from towline.lab.credentials import write_kubeconfig
from towline.lab.errors import LabError

_RBAC = "rbac.authorization.k8s.io"


@dataclass(frozen=True)
class Request:
    verb: str
    resource: str
    """Such as `configmaps` or `widgets/status`. Empty for discovery."""
    namespace: str
    name: str
    code: int
    uri: str

    @property
    def is_write(self) -> bool:
        return self.verb not in ("get", "list", "watch")


@dataclass
class User:
    name: str
    """As RBAC and the audit log know it."""
    token: str = field(repr=False)
    kubeconfig: Path
    _audit_log: Path | None = field(repr=False)
    _read_up_to: int = field(repr=False)
    _requests: list[Request] = field(default_factory=list, repr=False)

    def requests(self) -> list[Request]:
        """Every request so far, oldest first. A watch counts from when it opens."""
        if self._audit_log is None:
            raise LabError(f"The requests of {self.name} are not recorded. Create it with audit=True.")
        with self._audit_log.open("rb") as file:
            file.seek(self._read_up_to)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._read_up_to += len(line)
                if f'"username":"{self.name}"'.encode() in line:
                    self._note(orjson.loads(line))
        return list(self._requests)

    def writes(self, ignore: Sequence[str] = ("leases",)) -> list[Request]:
        """The requests that tried to change something, apart from those to the resources in `ignore`."""
        return [request for request in self.requests() if request.is_write and request.resource not in ignore]

    def _note(self, entry: Json) -> None:
        if entry["stage"] == ("ResponseStarted" if entry["verb"] == "watch" else "ResponseComplete"):
            target = entry.get("objectRef", {})
            resource = "/".join(target[part] for part in ("resource", "subresource") if part in target)
            where = target.get("namespace", ""), target.get("name", "")
            code = entry.get("responseStatus", {}).get("code", 0)
            self._requests.append(Request(entry["verb"], resource, *where, code, entry["requestURI"]))


def create_user(api: Api, folder: Path, name: str, rules: Sequence[Json] | None, audit: bool) -> User:
    namespace = AUDITED_NAMESPACE if audit else "towline-lab"
    account = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}"
    username = f"system:serviceaccount:{namespace}:{name}"
    role = "cluster-admin" if rules is None else f"{namespace}-{name}"
    api.apply(f"/api/v1/namespaces/{namespace}", {"apiVersion": "v1", "kind": "Namespace"})
    api.apply(account, {"apiVersion": "v1", "kind": "ServiceAccount"})
    if rules is not None:
        body = {"apiVersion": f"{_RBAC}/v1", "kind": "ClusterRole", "rules": list(rules)}
        api.apply(f"/apis/{_RBAC}/v1/clusterroles/{role}", body)
    api.apply(
        f"/apis/{_RBAC}/v1/clusterrolebindings/{namespace}-{name}",
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "ClusterRoleBinding",
            "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
        },
    )
    token = api.create(f"{account}/token", {"spec": {"expirationSeconds": 30 * 86400}})["status"]["token"]
    _wait_until_allowed(api, username, [{"verbs": ["*"], "resources": ["*"]}] if rules is None else rules)
    kubeconfig = write_kubeconfig(folder / "users" / f"{name}.kubeconfig", name, api.url, api.ca_file, token)
    log = folder / "audit.log"
    return User(username, token, kubeconfig, log if audit else None, log.stat().st_size)


def _wait_until_allowed(api: Api, username: str, rules: Sequence[Json]) -> None:
    """The authorizer hears of a new binding a moment after it is stored."""
    rule = next((rule for rule in rules if rule.get("resources")), None)
    if rule is None:
        return
    resource, _, subresource = rule["resources"][0].partition("/")
    attributes = {
        "verb": rule["verbs"][0],
        "group": rule.get("apiGroups", [""])[0],
        "resource": resource,
        "subresource": subresource,
        "name": (rule.get("resourceNames") or [""])[0],
    }
    review = {"spec": {"user": username, "resourceAttributes": attributes}}
    for _ in range(600):
        if api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]:
            return
        time.sleep(0.05)
    raise LabError(f"The API server did not grant {username} its rules: {rule}")
