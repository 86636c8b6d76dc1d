"""SyncService: takes a MultiClusterService's Service over, sends it out, and asks its providers for endpoints."""

from collections.abc import Collection, Mapping

from towline import (
    Conflict,
    Context,
    Failure,
    Object,
    Service,
    Terminal,
    Wait,
    Watch,
    controller,
    dig,
    everyone,
    find_condition,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Cluster, ResourceBinding
from towline.tasks.fleet.api.services import MultiClusterService
from towline.tasks.fleet.bindings.desired import binding_for, with_spec
from towline.tasks.fleet.bindings.propagate import TEMPLATES
from towline.tasks.fleet.clusters.spaces import SPACES, open_members
from towline.tasks.fleet.failover.sight import is_ready
from towline.tasks.fleet.hub import this_hub
from towline.tasks.fleet.lookups import template_key
from towline.tasks.fleet.names import Ref, cluster_of
from towline.tasks.fleet.policies.choice import with_claim, with_marks
from towline.tasks.fleet.rendering.drafts import Draft
from towline.tasks.fleet.scheduling.members import Member
from towline.tasks.fleet.services.sides import Sides, sides_of
from towline.tasks.fleet.services.slices import DISPATCHED, FOR_MCS, MARKERS, MCS_LINK
from towline.tasks.fleet.works.sets import WRITES_WORKS

READINESS = Watch(Cluster, to=everyone, when=lambda cluster: [is_ready(Member(cluster)), cluster.deleting])

_APPLIED = "ServiceApplied"
_CLAIM = (MCS_LINK.id, MCS_LINK.namespace, MCS_LINK.name, marks.CLAIMED_BY, marks.MANAGED_BY)
_FROM_A_POLICY = ("propagateDeps", "schedulerName", "failover", "suspension", "preserveResourcesOnDeletion")
_CLAIMED = {MCS_LINK.id: None}


def _claimant(obj: Object) -> list[str]:
    return [key] if (key := MCS_LINK.target(obj)) else []


@controller(
    "SyncService",
    MultiClusterService,
    watches=[
        READINESS,
        SPACES,
        MARKERS.watch(),
        Watch(Service, to=_claimant, when=lambda service: service.labels, labels=_CLAIMED),
        Watch(ResourceBinding, to=_claimant, when=lambda b: [b.labels, b["spec"].get("placement")], labels=_CLAIMED),
    ],
    uses={Service: "get list watch patch", ResourceBinding: "create update", **WRITES_WORKS},
    succeeded=None,
)
def sync_service(mcs: MultiClusterService, ctx: Context) -> str:
    """Send a MultiClusterService's Service to its providers and consumers, and start collecting its endpoints."""
    if "CrossCluster" not in mcs.spec.types:
        return "left alone: only the type CrossCluster has an effect"
    members = open_members(ctx)
    sides = sides_of(mcs.spec, members)
    unknown = sorted(set(sides.unknown) - set(ctx.keys(Cluster)))
    ignored = f"no Cluster is named {', '.join(unknown)}" if unknown else ""
    shown = find_condition(mcs, _APPLIED) or {}
    if ignored and (ignored not in shown.get("message", "") or shown.get("observedGeneration") != mcs.generation):
        ctx.event("ConfigurationRedundant", f"ignored, as {ignored}")
    try:
        _send(ctx, mcs, sides, members)
    except Conflict:
        raise
    except Failure as error:
        ctx.set_condition(_APPLIED, False, "ServiceAppliedFailed", "; ".join(filter(None, [str(error), ignored])))
        raise
    summary = f"the Service goes to {', '.join(sides.all)}"
    ctx.set_condition(_APPLIED, True, "ServiceAppliedSucceed", "; ".join(filter(None, [summary, ignored])))
    if down := [name for name in sides.all if not is_ready(members[name])]:
        raise Terminal(f"not ready: {', '.join(down)}. The other clusters are served")
    if ctx.changed or ctx.recovering:
        ctx.event("SyncServiceSucceed", summary)
    return summary


def _send(ctx: Context, mcs: MultiClusterService, sides: Sides, members: Mapping[str, Member]) -> None:
    if this_hub().skips(mcs.namespace):
        raise Terminal(f"nothing is propagated from the namespace {mcs.namespace}")
    service = ctx.depend_on(Service, mcs.key)
    if service is None or service.deleting:
        raise Terminal(f"the Service {mcs.key} does not exist on the hub; it is sent out once it does")
    if not sides.all:
        # A placement that names no cluster would mean all of them.
        raise Terminal("none of its clusters has joined")
    ctx.subscribe(Service, TEMPLATES)
    own = {MCS_LINK.id: mcs.labels.get(MCS_LINK.id) or mcs.uid}
    stored = ctx.update(ctx.object, with_marks(ctx.object, labels=mcs.labels | own))
    link = MCS_LINK.annotations(mcs.namespace, mcs.name)

    def claimed(obj: Object, label: str) -> Object:
        free = with_claim(obj, None)
        return with_marks(free, labels=free.labels | own | {label: FOR_MCS}, annotations=free.annotations | link)

    service = ctx.update(service, claimed(service, marks.CLAIMED_BY))
    old = _binding(ctx, service)
    binding = with_spec(
        claimed(binding_for(service, old), marks.MANAGED_BY),
        **dict.fromkeys(_FROM_A_POLICY),
        placement={"clusterAffinity": {"clusterNames": sides.all}},
        conflictResolution="Overwrite",
    )
    if old is None:
        ctx.create(binding)
    elif binding != old:
        ctx.replace(binding)

    marker = MultiClusterService.KIND(mcs.name, mcs.namespace, spec=stored["spec"])
    ready = [name for name in sides.providers if is_ready(members[name])]
    drafts = [Draft(name, marker, link | own, finalizers=(), suspended=True) for name in ready]
    MARKERS.sync(ctx, mcs.key, drafts, spare=lambda work: cluster_of(work.namespace) in sides.providers)


def _binding(ctx: Context, service: Object) -> Object | None:
    ref = Ref.of(service)
    old = ctx.get(ResourceBinding.KIND, ref.binding_key)
    if old and template_key(old) != ref.key:
        raise Failure(f"its binding's name, {old.name}, is taken by {template_key(old)}; rename one of the two")
    owned = dig(old, "metadata", "ownerReferences") and dig(old, "spec", "resource", "uid") != service.uid
    if old and (old.deleting or owned):
        raise Wait(f"the binding of an earlier {ref} has yet to be collected", after=1)
    return old


@sync_service.finalizer("karmada.io/multiclusterservice-controller")
def release_service(mcs: MultiClusterService, ctx: Context) -> str:
    for works in (MARKERS, DISPATCHED):
        works.sync(ctx, mcs.key, [])
    # The binding goes first: once the Service is free, a policy may claim both.
    binding = ctx.get(ResourceBinding.KIND, Ref("v1", "Service", mcs.namespace, mcs.name).binding_key, live=True)
    if binding and _claimant(binding) == [mcs.key]:
        ctx.replace(_without(binding, _CLAIM))
    service = ctx.get(Service, mcs.key, live=True)
    if service and _claimant(service) == [mcs.key]:
        ctx.update(service, _without(service, _CLAIM))
    return "withdrew its endpoints and released the Service"


def _without(obj: Object, keys: Collection[str]) -> Object:
    labels, annotations = ({k: v for k, v in part.items() if k not in keys} for part in (obj.labels, obj.annotations))
    return with_marks(obj, labels=labels, annotations=annotations)
