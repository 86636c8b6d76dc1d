"""SyncQuota sends each member its share of a FederatedResourceQuota, and AggregateQuota sums up what they use."""

from towline import (
    ApiError,
    Client,
    Conflict,
    Context,
    Failure,
    Object,
    ResourceQuota,
    Terminal,
    Watch,
    controller,
    everyone,
    spec_changed,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Cluster
from towline.tasks.fleet.api.quota import Assignment, FederatedResourceQuota
from towline.tasks.fleet.clusters.spaces import SPACES, open_members
from towline.tasks.fleet.quotas.amounts import excesses, usage
from towline.tasks.fleet.rendering.drafts import Draft
from towline.tasks.fleet.works.sets import WRITES_WORKS, WorkSet, source_of

_SHARES = WorkSet("quota")
_LINK = marks.Link("federatedresourcequota")


def _keys(hub: Client) -> set[str]:
    return {*hub.keys(FederatedResourceQuota), *(key for work in _SHARES.all(hub) for key in source_of(work))}


# It is keyed by name, not by object, so that it also runs for a quota that is gone.
@controller(
    "SyncQuota",
    watches=[
        Watch(FederatedResourceQuota, when=spec_changed),
        Watch(Cluster, to=everyone, when=lambda cluster: cluster.deleting),
        SPACES,
        _SHARES.watch(),
    ],
    uses=WRITES_WORKS,
    failed="SyncWorkFailed",
    keys=_keys,
    key_for=lambda obj: obj.key if obj.kind == FederatedResourceQuota.KIND.kind else None,
)
def sync_quota(key: str, ctx: Context) -> str:
    """Keep a ResourceQuota in each member that a FederatedResourceQuota assigns a share to."""
    quota = ctx.get(FederatedResourceQuota, key) or ctx.get(FederatedResourceQuota, key, live=True)
    if quota is None or quota.deleting:
        return f"withdrawn from {', '.join(_SHARES.sync(ctx, key, [])) or 'no cluster'}"
    if over := excesses(quota.spec):
        raise Terminal(f"{'; '.join(over)}. No share is changed until that is put right", also=[quota])
    members, shares = open_members(ctx), quota.spec.static_assignments
    drafts = [_draft(quota, share) for share in shares if share.cluster_name in members]
    try:
        touched = _SHARES.sync(ctx, key, drafts)
    except Failure as error:
        error.also = [quota]
        raise
    summary = f"the quota is up to date for {', '.join(draft.cluster for draft in drafts) or 'no cluster'}"
    unknown = sorted({share.cluster_name for share in shares} - set(ctx.keys(Cluster)))
    if touched or (ctx.recovering and not unknown):
        ctx.event("SyncWorkSucceed", summary, on=quota)
    if unknown:
        raise Terminal(f"no Cluster is named {', '.join(unknown)}; its share is sent when it joins", also=[quota])
    return summary


def _draft(quota: FederatedResourceQuota, share: Assignment) -> Draft:
    hard = {resource: str(amount) for resource, amount in share.hard.items()}
    manifest = ResourceQuota(quota.name, quota.namespace, spec={"hard": hard})
    return Draft(share.cluster_name, manifest, labels=_LINK.annotations(quota.namespace, quota.name))


def _report(work: Object) -> object:
    return [work.get("status"), work.deleting]


@controller(
    "AggregateQuota",
    FederatedResourceQuota,
    watches=[_SHARES.watch(_report)],
    patience=60,
    succeeded=None,
    failed="AggregateStatusFailed",
)
def aggregate_quota(quota: FederatedResourceQuota, ctx: Context) -> str:
    """Gather what each member has used of a FederatedResourceQuota into its status."""
    status = usage(quota.spec, _SHARES.of(ctx, quota.key))
    try:
        ctx.update_status(quota, status)
    except Conflict:
        raise
    except ApiError as error:
        raise Failure(f"cannot write the usage: {error}") from None
    summary = f"gathered the usage of {len(status.get('aggregatedStatus', ()))} clusters"
    if ctx.changed or ctx.recovering:
        ctx.event("AggregateStatusSucceed", summary)
    return summary
