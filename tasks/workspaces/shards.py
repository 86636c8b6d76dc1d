"""The way into a Shard's cluster, the address that tenants get for it, and which workspaces it holds."""

import time
from base64 import b64encode

from towline import (
    Access,
    Client,
    Context,
    Failure,
    Json,
    Namespace,
    Object,
    Remotes,
    Secret,
    Terminal,
    condition_is_true,
    dig,
    digest,
    find_condition,
    index,
    secret_text,
    settings,
)
from towline.tasks.workspaces.api import Shard, Workspace
from towline.tasks.workspaces.phases import SHARD_UNAVAILABLE

BY_SHARD = index(Workspace, "shard", lambda workspace: [dig(workspace, "status", "shard", default="")])
"""Workspaces that have no shard yet are under the empty name."""

_loaded: dict[str, tuple[str, Access, float]] = {}
"""By shard. Loading may run a credential plugin, so it is not repeated while the credentials last."""


def _access(shard: Object, hub: Client) -> Access | None:
    reference = Shard.parse(shard).spec.kubeconfig_secret_ref
    if reference is None:
        return None
    key = f"{hub.home}/{reference.name}"
    secret = hub.get(Secret, key, live=True)
    text = secret and secret_text(secret, reference.key)
    if not text:
        keys = ", ".join(dig(secret, "data", default=())) or "none"
        lack = f"has no key {reference.key} (it has: {keys})" if secret else "does not exist"
        raise Failure(f"the Secret {key} {lack}", reason="KubeconfigMissing")
    known = _loaded.get(shard.name)
    if known and known[0] == text and time.monotonic() < known[2]:
        return known[1]
    try:
        trusted = settings().workspaces_trust_kubeconfigs
        access = Access.from_kubeconfig(text.encode(), f"the kubeconfig in Secret {key}", trusted=trusted)
    except Failure as error:
        raise Failure(str(error), reason="KubeconfigInvalid") from None
    _loaded[shard.name] = text, access, time.monotonic() + access.lifetime
    return access


SHARDS = Remotes("shard", Shard, _access)


def endpoint(shard: Shard, site: Client) -> Json:
    """The `cluster` entry of a tenant's kubeconfig. It takes nothing from the shard's credentials."""
    access = site.api.access()
    entry: Json = {"server": shard.spec.external_url or access.server}
    if access.insecure:
        entry["insecure-skip-tls-verify"] = True
    elif access.ca:
        entry["certificate-authority-data"] = b64encode(access.ca).decode()
    if access.server_name and not shard.spec.external_url:
        entry["tls-server-name"] = access.server_name
    return entry


def enter(ctx: Context, name: str, shard: Shard | None) -> Client:
    """The client of a shard that is Ready. Any other is not even dialled, so that it holds up no worker."""
    if shard is None:
        raise Terminal(f"its Shard {name} no longer exists; register it again", reason="Unschedulable")
    if not condition_is_true(shard, "Ready"):
        reason = dig(find_condition(shard, "Ready"), "reason", default="not probed yet")
        raise Terminal(f"its Shard {name} is not Ready ({reason})", reason=SHARD_UNAVAILABLE)
    site = ctx.cluster(SHARDS, name)
    stale = digest(endpoint(shard, site)) != shard.status.endpoint_digest
    return ctx.cluster(SHARDS, name, fresh=True) if stale else site


def identify(site: Client, timeout: float | None = None) -> str:
    return str(site.request("GET", Namespace.path(name="kube-system"), timeout=timeout)["metadata"]["uid"])


def confirm_identity(shard: Shard, site: Client) -> None:
    """Call it before acting on a namespace's absence: since the last probe, the kubeconfig may lead elsewhere."""
    if identify(site) != shard.status.identity:
        raise Failure(f"its Shard {shard.name} now leads to another cluster", reason=SHARD_UNAVAILABLE)
