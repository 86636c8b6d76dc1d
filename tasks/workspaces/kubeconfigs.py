"""Issues a workspace's kubeconfig, and renews it before its token expires."""

from datetime import datetime

import yaml

from towline import (
    Client,
    Context,
    Json,
    Object,
    Secret,
    ServiceAccount,
    digest,
    now,
    parse_time,
    secret_text,
    settings,
    timestamp,
)
from towline.tasks.workspaces.api import GROUP, SecretKey, Workspace
from towline.tasks.workspaces.watches import CHILDREN

RENEW_AT, EXPIRES_AT, SEAL = (f"{GROUP}/{name}" for name in ("renew-at", "expires-at", "seal"))


def secret_key(workspace: Workspace) -> SecretKey:
    return SecretKey(name=f"{workspace.name}-kubeconfig")


def render(workspace: Workspace, cluster: Json, token: str) -> str:
    """Every entry has the namespace's name, so that several workspaces' files can be merged."""
    name = workspace.status.namespace
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": token}}],
    }
    return yaml.dump(config, Dumper=yaml.CSafeDumper, sort_keys=False)


def renewal(grant: Json, moment: datetime) -> datetime:
    """Two thirds into the lifetime that the server granted, which is measured on its clock and added to ours."""
    issued = parse_time(grant["metadata"]["creationTimestamp"])
    return moment + (parse_time(grant["status"]["expirationTimestamp"]) - issued) * 2 / 3


def keep_current(ctx: Context, workspace: Workspace, site: Client, cluster: Json, account: Object) -> datetime:
    """Returns when to call again. A token is bound to its ServiceAccount's UID, so a new account needs a new one."""
    place = secret_key(workspace)
    secret = ctx.get(Secret, f"{workspace.namespace}/{place.name}", labels=CHILDREN)
    if secret and secret.annotations.get(SEAL) == digest([secret_text(secret, place.key), cluster, account.uid]):
        try:
            if now() < (due := parse_time(secret.annotations.get(RENEW_AT, ""))):
                return due
        except ValueError:
            pass
    request = {"spec": {"expirationSeconds": settings().workspaces_token_seconds}}
    grant = site.request("POST", ServiceAccount.path(account.namespace, account.name, "token"), request)
    ctx.conceal(grant["status"]["token"])
    text, due = render(workspace, cluster, grant["status"]["token"]), renewal(grant, now())
    annotations = {
        RENEW_AT: timestamp(due),
        EXPIRES_AT: grant["status"]["expirationTimestamp"],
        SEAL: digest([text, cluster, account.uid]),
    }
    ctx.apply_children(
        [Secret(place.name, metadata={"annotations": annotations}, stringData={place.key: text})], prune=()
    )
    if workspace.status.kubeconfig_secret_ref:
        ctx.event("KubeconfigRenewed", f"the Secret {place.name} now lasts until {annotations[EXPIRES_AT]}")
    return due
