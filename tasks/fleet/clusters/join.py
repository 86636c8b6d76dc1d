"""Registering a member and removing it. The user's own credentials are used once, and never stored."""

import base64
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from towline import (
    AlreadyExists,
    Client,
    ClusterRole,
    ClusterRoleBinding,
    Failure,
    Namespace,
    NotServed,
    Object,
    Secret,
    ServiceAccount,
    condition_is_true,
    dig,
    find_condition,
    join_key,
    secret_text,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Cluster
from towline.tasks.fleet.api.cluster import NAME_PATTERN, NAME_RULE
from towline.tasks.fleet.clusters.access import identity
from towline.tasks.fleet.names import CREDENTIALS_NAMESPACE as HOME

T = TypeVar("T")

IMPERSONATOR = "karmada-impersonator"
_OURS = {"labels": {marks.SYSTEM: "true"}}
_TOKEN_SECONDS = 30


def join(hub: Client, member: Client, name: str, labels: dict[str, str], place: dict[str, object]) -> Object:
    """Make a ServiceAccount on the member, and a Cluster on the hub with its token. Doing it again refreshes both."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise Failure(f"{name!r} cannot be used: {NAME_RULE}")
    try:
        registered = hub.list(Cluster.KIND)
    except NotServed:
        raise Failure("the hub has no Cluster kind; run `towline install fleet` first") from None
    member_id, access = identity(member), member.api.access()
    if member_id == identity(hub):
        raise Failure("that is the hub itself, which cannot be its own member; pass a member's kubeconfig")
    for other in registered:
        if other.name == name and other.deleting:
            raise Failure(f"Cluster {name} is still being removed; join again once it is gone")
        if other.name != name and other["spec"].get("id") == member_id:
            raise Failure(f"that cluster has already joined as {other.name}")
        if other.name == name and other["spec"].get("id") not in (None, member_id):
            raise Failure(f"another cluster has already joined as {name}; choose another name, or unjoin that one")
    if access.proxy and "@" in access.proxy:
        raise Failure("the member's proxy-url holds a login, which would be stored in the Cluster; remove it")

    account, secret_names = _account(name), (name, f"{name}-impersonator")
    spec = {
        "syncMode": "Push",
        "id": member_id,
        "apiEndpoint": access.server,
        "secretRef": {"namespace": HOME, "name": secret_names[0]},
        "impersonatorSecretRef": {"namespace": HOME, "name": secret_names[1]},
        "insecureSkipTLSVerification": access.insecure,
        **({"proxyURL": access.proxy} if access.proxy else {}),
        **place,
    }
    manifest = Cluster.KIND(name, metadata={"labels": labels}, spec=spec)
    # The hub has its say before anything is made on the member.
    apply = {"dryRun": "All", "fieldManager": "towline-join", "force": "true"}
    hub.request(
        "PATCH", Cluster.KIND.path("", name), manifest, query=apply, content_type="application/apply-patch+yaml"
    )
    _grant(member, account)
    tokens = [_token(member, each) for each in (account, IMPERSONATOR)]

    _create(hub, Namespace(HOME, metadata=_OURS))
    ca = {"caBundle": base64.b64encode(access.ca).decode() if access.ca else _public_roots(access.insecure)}
    secrets = []
    for secret_name, token in zip(secret_names, tokens, strict=True):
        old = hub.get(Secret, join_key(HOME, secret_name))
        owners = {owner["name"] for owner in dig(old, "metadata", "ownerReferences", default=())}
        if old and (owners - {name} or not (owners or marks.SYSTEM in old.labels)):
            raise Failure(f"the hub's Secret {old.key} belongs to something else; join under another name")
        data = {"token": token} | {key: value for key, value in ca.items() if value}
        secrets.append(Secret(secret_name, HOME, metadata=_OURS, data=data))
    # The credentials come first, so that the first probe finds them.
    stored = [hub.apply(secret, manager="towline-join") for secret in secrets]
    cluster = hub.apply(manifest, manager="towline-join")
    for secret in stored:
        hub.patch(secret, {"metadata": {"ownerReferences": [cluster.owner_reference()]}}, guard=False)
    return cluster


def _public_roots(insecure: bool) -> str:
    """A kubeconfig with no CA trusts the public authorities, so the Cluster must as well."""
    import certifi

    return "" if insecure else base64.b64encode(certifi.contents().encode()).decode()


def _account(name: str) -> str:
    return f"karmada-{name}"


def _grant(member: Client, account: str) -> None:
    """Any kind may be propagated, RBAC included, so the account may do anything."""
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["*"], "verbs": ["get"]}]
    role = f"towline:{account}"
    _create(member, Namespace(HOME, metadata=_OURS))
    member.apply(ClusterRole(role, metadata=_OURS, rules=rules))
    member.apply(
        ClusterRoleBinding(
            role,
            metadata=_OURS,
            roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            subjects=[{"kind": "ServiceAccount", "namespace": HOME, "name": account}],
        )
    )


def _token(member: Client, account: str) -> str:
    """The account's long-lived token, encoded as in a Secret."""
    _create(member, ServiceAccount(account, HOME, metadata=_OURS))
    metadata = _OURS | {"annotations": {"kubernetes.io/service-account.name": account}}
    _create(member, Secret(account, HOME, metadata=metadata, type="kubernetes.io/service-account-token"))

    def issued() -> str | None:
        secret = member.get(Secret, join_key(HOME, account))
        return secret["data"]["token"] if secret and secret_text(secret, "token") else None

    if token := _poll(issued, _TOKEN_SECONDS):
        return token
    raise Failure(
        f"the member issued no token for {HOME}/{account} in {_TOKEN_SECONDS} s; is its controller manager up?"
    )


def _create(client: Client, manifest: Object) -> None:
    with suppress(AlreadyExists):
        client.create(manifest)


def _poll(read: Callable[[], T | None], seconds: float) -> T | None:
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (value := read()) and time.monotonic() < deadline:
        time.sleep(pause := min(pause * 1.5, 0.5))
    return value


def wait_until_ready(hub: Client, name: str, seconds: float) -> None:
    def ready() -> bool:
        cluster = hub.get(Cluster.KIND, name)
        taints: Sequence[dict[str, str]] = dig(cluster, "spec", "taints", default=())
        cleared = all(taint["key"] != marks.NOT_READY_TAINT for taint in taints)
        return bool(cluster and condition_is_true(cluster, "Ready") and cleared and cluster.finalizers)

    if not _poll(ready, seconds):
        cluster = hub.get(Cluster.KIND, name)
        cause = dig(cluster and find_condition(cluster, "Ready"), "message")
        raise Failure(f"{name} has joined but is not ready: {cause or 'nothing has probed it; see `towline status`'}")


def unjoin(hub: Client, name: str, member: Client | None, seconds: float) -> None:
    """Delete the Cluster and wait until its copies are gone. Given the member, also revoke the account there."""
    cluster = hub.get(Cluster.KIND, name)
    if cluster is None and not (member and member.get(ServiceAccount, join_key(HOME, _account(name)))):
        names = ", ".join(each.name for each in hub.list(Cluster.KIND)) or "none"
        raise Failure(f"no Cluster is named {name}; the hub has: {names}")
    if cluster and member and cluster["spec"].get("id") not in (None, identity(member)):
        raise Failure(f"that kubeconfig is for another cluster than {name}; nothing was removed")
    if cluster:
        hub.delete(cluster, guard=False)
    if not _poll(lambda: hub.get(Cluster.KIND, name) is None, seconds):
        raise Failure(f"{name} is still being removed after {seconds:g} s; `towline explain cluster {name}` says why")
    if member:
        account = _account(name)
        role = f"towline:{account}"
        for made in (ClusterRoleBinding(role), ClusterRole(role), ServiceAccount(account, HOME), Secret(account, HOME)):
            member.delete(made)
        # The impersonator serves every hub that the member has joined, so it goes with the last one.
        if [each.name for each in member.list(ServiceAccount, HOME, labels=_OURS["labels"])] == [IMPERSONATOR]:
            member.delete(ServiceAccount(IMPERSONATOR, HOME))
            member.delete(Secret(IMPERSONATOR, HOME))
