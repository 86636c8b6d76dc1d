"""DispatchEndpointSlices: gives each consumer of a MultiClusterService the slices of its providers."""

from towline import Conflict, Context, Failure, Object, controller
from towline.tasks.fleet import marks
from towline.tasks.fleet.api.services import MultiClusterService
from towline.tasks.fleet.clusters.spaces import SPACES, open_members
from towline.tasks.fleet.failover.sight import is_ready
from towline.tasks.fleet.names import cluster_of
from towline.tasks.fleet.rendering.drafts import Draft
from towline.tasks.fleet.services.multicluster import READINESS
from towline.tasks.fleet.services.sides import sides_of
from towline.tasks.fleet.services.slices import (
    COLLECTED,
    DISPATCHED,
    DISPATCHER,
    FOR_MCS,
    MANAGER,
    MCS_LINK,
    PROVIDER,
    collected_view,
    slice_like,
    users_of,
)
from towline.tasks.fleet.works.copies import manifests_of
from towline.tasks.fleet.works.sets import WRITES_WORKS

_DISPATCHED = "EndpointSliceDispatched"


@controller(
    "DispatchEndpointSlices",
    MultiClusterService,
    watches=[COLLECTED.watch(collected_view), DISPATCHED.watch(), READINESS, SPACES],
    uses=WRITES_WORKS,
    succeeded=None,
    failed="DispatchEndpointSliceFailed",
)
def dispatch_endpoint_slices(mcs: MultiClusterService, ctx: Context) -> str:
    """Send the EndpointSlices that were collected for a MultiClusterService to its consumers."""
    members = open_members(ctx)
    sides = sides_of(mcs.spec, members)
    sources = [
        work
        for work in COLLECTED.of(ctx, mcs.key)
        if FOR_MCS in users_of(work) and not work.deleting and cluster_of(work.namespace) in sides.providers
    ]
    wanted = [
        _draft(mcs, work, name) for work in sources for name in sides.consumers if name != cluster_of(work.namespace)
    ]
    ready = {name for name in sides.consumers if is_ready(members[name])}
    held = {draft.key for draft in wanted if draft.cluster not in ready}
    try:
        drafts = (draft for draft in wanted if draft.cluster in ready)
        touched = DISPATCHED.sync(ctx, mcs.key, drafts, spare=lambda work: work.key in held)
    except Conflict:
        raise
    except Failure as error:
        ctx.set_condition(_DISPATCHED, False, "EndpointSliceDispatchedFailed", str(error))
        raise
    summary = f"{len(sources)} slices of the providers go to {', '.join(sorted(ready)) or 'no cluster'}"
    if sources or _DISPATCHED in [each.type for each in mcs.status.conditions]:
        ctx.set_condition(_DISPATCHED, True, "EndpointSliceDispatchedSucceed", summary)
    if touched or ctx.recovering:
        ctx.event("DispatchEndpointSliceSucceed", summary)
    return summary


def _draft(mcs: MultiClusterService, source: Object, consumer: str) -> Draft:
    original, provider = manifests_of(source)[0], cluster_of(source.namespace) or ""
    name, origin = f"{provider}-{original['metadata']['name']}", {PROVIDER: provider}
    manifest = slice_like(original, name, {marks.SERVICE_NAME: mcs.name, MANAGER: DISPATCHER}, annotations=origin)
    return Draft(consumer, manifest, MCS_LINK.annotations(mcs.namespace, mcs.name), origin)
