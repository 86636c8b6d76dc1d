"""SyncNamespace: sends a hub's namespaces to every member, with no policy."""

from towline import (
    ALL_NAMESPACES,
    Context,
    Failure,
    Namespace,
    Object,
    Watch,
    controller,
    dig,
    everyone,
    owner,
    spec_changed,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Cluster, ClusterOverridePolicy, Work
from towline.tasks.fleet.clusters.spaces import SPACES, open_members
from towline.tasks.fleet.hub import this_hub
from towline.tasks.fleet.lookups import overrides_for
from towline.tasks.fleet.rendering.drafts import Draft
from towline.tasks.fleet.rendering.overriders import OverrideError
from towline.tasks.fleet.rendering.overrides import apply_overrides, override_annotations
from towline.tasks.fleet.rendering.render import base_manifest
from towline.tasks.fleet.works.writing import write_work


def _overridden(policy: Object) -> list[str]:
    selectors = dig(policy, "spec", "resourceSelectors")
    return everyone(policy) if not selectors or any(each["kind"] == Namespace.kind for each in selectors) else []


@controller(
    "SyncNamespace",
    Namespace,
    when=lambda namespace: [namespace.labels, namespace.annotations, namespace.deleting],
    watches=[
        SPACES,
        Watch(Cluster, to=everyone, when=lambda cluster: [cluster.labels, cluster["spec"] | {"taints": None}]),
        Watch(ClusterOverridePolicy, to=_overridden, when=spec_changed),
        Watch(Work, to=owner(Namespace), when=spec_changed, namespace=ALL_NAMESPACES),
    ],
    uses={Work: "create update"},
    succeeded=None,
    failed="SyncWorkFailed",
)
def sync_namespace(namespace: Object, ctx: Context) -> str:
    """Keep a Work for a namespace in every member's execution space."""
    hub = this_hub()
    if not hub.sends_namespace(namespace):
        return "not sent to members"
    overrides, faults, sent = overrides_for(ctx, namespace), [], 0
    for member in open_members(ctx).values():
        try:
            manifest = base_manifest(namespace, hub)
            record = override_annotations(apply_overrides(manifest, overrides, member), secret=False)
            draft = Draft(member.name, manifest, annotations=record, owner=namespace.owner_reference())
            old = ctx.get(Work.KIND, draft.key)
            # A policy that selects the namespace has a Work of the same name, and the last word.
            if old is None or not (old.deleting or marks.CLUSTER_BINDING.id in old.labels):
                write_work(ctx, draft, old)
            sent += 1
        except (OverrideError, Failure) as error:
            faults.append(error)
    if faults:
        raise (
            faults[0] if isinstance(faults[0], Failure) else Failure(str(faults[0]), reason="ApplyOverridePolicyFailed")
        )
    return f"sent to {sent} members"
