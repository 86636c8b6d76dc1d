"""What is watched on each shard. A shard's probe opens these watches, and keeps them open."""

from towline import SET_LABEL, Client, Context, Namespace, ResourceQuota, Watch, content_changed, dig
from towline.tasks.workspaces.manifests import ACCESS_KINDS, FENCE_KINDS
from towline.tasks.workspaces.names import MANAGED_LABEL, owner_keys

OURS = {MANAGED_LABEL: "true"}
CHILDREN = {SET_LABEL: None}

NAMESPACES = Watch(labels=OURS, to=owner_keys)
CONTENTS = Watch(labels=CHILDREN, to=owner_keys, when=lambda obj: [content_changed(obj), obj.labels, obj.annotations])
QUOTA_USE = Watch(labels=CHILDREN, to=owner_keys, when=lambda quota: dig(quota, "status"), delay=1)


def follow(ctx: Context, site: Client) -> None:
    ctx.subscribe(Namespace, NAMESPACES, on=site)
    ctx.subscribe(ResourceQuota, QUOTA_USE, on=site)
    for kind in (*FENCE_KINDS, *ACCESS_KINDS):
        ctx.subscribe(kind, CONTENTS, on=site)
