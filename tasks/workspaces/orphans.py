"""FindOrphans: reports namespaces whose Workspace has gone. It deletes nothing, as they may hold needed data."""

from towline import Context, Namespace, Object, Watch, actor, condition_is_true, dig, settings
from towline.tasks.workspaces.api import Shard, Workspace
from towline.tasks.workspaces.names import OWNER_NAMESPACE, OWNER_UID, RETAINED, owner_keys
from towline.tasks.workspaces.shards import BY_SHARD, SHARDS
from towline.tasks.workspaces.watches import OURS

_LISTED = 100


@actor(
    "FindOrphans",
    Shard,
    every=300,
    watches=[Watch(Shard, when=lambda shard: condition_is_true(shard, "Ready"))],
    reads=[Workspace],
    succeeded=None,
)
def find_orphans(shard: Shard, ctx: Context) -> str:
    """List the namespaces on a Shard that were made for a Workspace that no longer exists."""
    if not condition_is_true(shard, "Ready"):
        return "not looked at, as it is not Ready"
    namespaces = ctx.cluster(SHARDS, shard.name).list(Namespace, labels=OURS)
    homes = {dig(each, "status", "namespace") for each in ctx.list(Workspace.KIND, where=BY_SHARD(shard.name))}
    orphans = [each.name for each in namespaces if each.name not in homes and _is_orphan(ctx, each)]
    if new := [name for name in orphans[:_LISTED] if name not in shard.status.orphans]:
        ctx.event("OrphansFound", f"no Workspace owns {', '.join(new)}; delete what is not needed", warning=True)
    retained = sum(RETAINED in each.annotations for each in namespaces)
    ctx.set_status(shard.status.but(orphans=orphans[:_LISTED], retained=retained or None))
    return f"{len(orphans)} orphan(s)"


def _is_orphan(ctx: Context, namespace: Object) -> bool:
    marks, watched = namespace.annotations, settings().namespaces
    if namespace.deleting or RETAINED in marks or (watched and marks.get(OWNER_NAMESPACE) not in watched):
        return False
    owners = [ctx.get(Workspace.KIND, key, live=True) for key in owner_keys(namespace)]
    return not any(owner and owner.uid == marks.get(OWNER_UID) for owner in owners)
