"""ProbeShard: whether a Shard answers, is the cluster that it was, and is fit for tenants."""

from towline import (
    ApiError,
    Client,
    ClusterRole,
    Context,
    Failure,
    Object,
    Secret,
    Unreachable,
    Wait,
    Watch,
    condition_is_true,
    controller,
    dig,
    digest,
    find_condition,
    now,
    parse_time,
    satisfies,
    settings,
)
from towline.tasks.workspaces.api import Shard, ShardStatus, Workspace
from towline.tasks.workspaces.names import SHARD_FINALIZER
from towline.tasks.workspaces.roles import cluster_roles
from towline.tasks.workspaces.shards import BY_SHARD, SHARDS, endpoint, identify
from towline.tasks.workspaces.watches import OURS, follow

_TIMEOUT = 5


def _home(workspace: Object) -> list[str]:
    return [name] if (name := dig(workspace, "status", "shard")) else []


@controller(
    "ProbeShard",
    Shard,
    every=settings().workspaces_probe_seconds,
    watches=[Watch(Workspace, to=_home, when=_home, delay=1)],
    uses={Secret: "get list watch"},
    condition="Ready",
    succeeded=None,
    while_deleting=True,
)
def probe_shard(shard: Shard, ctx: Context) -> None:
    """Check that a Shard answers and is the same cluster, give it the tenants' roles, and count its workspaces."""
    ctx.add_finalizer(shard, SHARD_FINALIZER)
    status = shard.status.but(workspaces=len(ctx.keys(Workspace, where=BY_SHARD(shard.name))))
    ctx.set_status(status)
    if shard.deleting and status.workspaces:
        ctx.set_condition("DeletionBlocked", True, "WorkspacesRemain", f"{status.workspaces} workspace(s) remain")
    if reference := shard.spec.kubeconfig_secret_ref:
        ctx.depend_on(Secret, f"{ctx.home}/{reference.name}", whole=False)
    site = ctx.cluster(SHARDS, shard.name, fresh=True)
    try:
        version = dig(site.request("GET", "/version", timeout=_TIMEOUT), "gitVersion")
        identity = identify(site, _TIMEOUT)
        ctx.set_condition("Reachable", True, "Answered")
        status = _claim(ctx, shard, status, identity)
        _install_roles(site)
    except (Unreachable, ApiError) as error:
        if isinstance(error, ApiError) and error.code < 429:
            raise
        raise _silence(ctx, shard, error) from None
    follow(ctx, site)
    entry = endpoint(shard, site)
    ctx.set_status(status.but(version=version, url=entry["server"], endpoint_digest=digest(entry)))
    ctx.set_condition("Ready", True, "Probed")
    if not condition_is_true(shard, "Ready"):
        ctx.event("ShardReady", f"Kubernetes {version} answers at {entry['server']}")


def _silence(ctx: Context, shard: Shard, error: Failure) -> Exception:
    """A missed probe stops placement at once. Only a lasting silence is worth a write to every workspace."""
    ctx.set_condition("Reachable", False, "Unreachable", str(error))
    known = find_condition(shard, "Reachable")
    since = parse_time(known["lastTransitionTime"]) if known and known["status"] == "False" else now()
    left = settings().workspaces_probe_seconds - (now() - since).total_seconds()
    if left > 0 and condition_is_true(shard, "Ready"):
        return Wait(str(error), after=min(left, 2))
    return Failure(str(error), reason="Unreachable")


def _claim(ctx: Context, shard: Shard, status: ShardStatus, identity: str) -> ShardStatus:
    """Records the identity, unless it has changed or another Shard has it."""
    if status.identity not in (None, identity):
        raise Failure(
            f"this was the cluster {status.identity} but is now {identity}; restore its kubeconfig, "
            "or delete the Shard and create it again",
            reason="IdentityChanged",
        )
    holders = _holders(ctx, identity)
    if not holders:
        # Saved before looking again, so that of two probes at once at least one sees the other.
        ctx.save_status(status.but(identity=identity))
        holders = _holders(ctx, identity)
    rivals = [name for name in (holders[:1] if status.identity else holders) if name != shard.name]
    if rivals:
        ctx.set_status(status.but(identity=None))
        raise Failure(f"the Shard {rivals[0]} is the same cluster; delete one of them", reason="DuplicateIdentity")
    ctx.set_status(status := status.but(identity=identity))
    return status


def _holders(ctx: Context, identity: str) -> list[str]:
    """Oldest first."""
    found = [each for each in ctx.list(Shard.KIND) if dig(each, "status", "identity") == identity]
    return [each.name for each in sorted(found, key=lambda each: each["metadata"]["creationTimestamp"])]


def _install_roles(site: Client) -> None:
    present = {role.name: role for role in site.list(ClusterRole, labels=OURS, live=True)}
    for wanted in cluster_roles():
        role = present.get(wanted.name)
        if role is None:
            role = site.create(wanted)
        elif not satisfies(role, wanted):
            role = site.apply(wanted)
        present[role.name] = role
    if empty := [name for name, role in present.items() if not role.get("rules")]:
        raise Wait(f"the cluster has yet to aggregate the ClusterRole {empty[0]}", after=0.5, reason="RolesPending")
