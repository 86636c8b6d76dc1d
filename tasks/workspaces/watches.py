"""What is watched on each shard. A shard's probe opens these watches, and keeps them open."""

from towline import ALL_NAMESPACES, SET_LABEL, Client, Context, Namespace, ResourceQuota, Watch, content_changed, dig
from towline.tasks.workspaces.manifests import ACCESS_KINDS, FENCE_KINDS
from towline.tasks.workspaces.names import MANAGED_LABEL, owner_keys

OURS = {MANAGED_LABEL: "true"}
CHILDREN = {SET_LABEL: None}

NAMESPACES = Watch(labels=OURS, to=owner_keys)
# Where the hub is a shard, workspaces' namespaces are not among those that TOWLINE_NAMESPACES selects.
CONTENTS = Watch(
    labels=CHILDREN,
    namespace=ALL_NAMESPACES,
    to=owner_keys,
    when=lambda obj: [content_changed(obj), obj.labels, obj.annotations],
)
QUOTA_USE = Watch(
    labels=CHILDREN, namespace=ALL_NAMESPACES, to=owner_keys, when=lambda quota: dig(quota, "status"), delay=1
)


def follow(ctx: Context, site: Client) -> None:
    ctx.subscribe(Namespace, NAMESPACES, on=site)
    ctx.subscribe(ResourceQuota, QUOTA_USE, on=site)
    for kind in (*FENCE_KINDS, *ACCESS_KINDS):
        ctx.subscribe(kind, CONTENTS, on=site)
