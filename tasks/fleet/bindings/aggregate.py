"""AggregateStatus: gathers what the Works report into the binding, and sums it onto the template."""

from towline import (
    ALL_NAMESPACES,
    ApiError,
    Conflict,
    Context,
    Failure,
    Json,
    NotFound,
    Object,
    Watch,
    controller,
    dig,
)
from towline.tasks.fleet.api import BindingSpec, Work
from towline.tasks.fleet.bindings.desired import with_decision
from towline.tasks.fleet.bindings.propagate import explained_key, template_of_work
from towline.tasks.fleet.bindings.status import binding_status
from towline.tasks.fleet.bindings.totals import is_aggregated, template_status
from towline.tasks.fleet.hub import this_hub
from towline.tasks.fleet.lookups import (
    TEMPLATE_LEASE,
    all_members,
    binding_kind,
    bound_templates,
    template_key,
    template_ref,
    works_of,
)
from towline.tasks.fleet.scheduling.schedule import Decision, is_scheduled_here, schedule


@controller(
    "AggregateStatus",
    lease=TEMPLATE_LEASE,
    watches=[
        Watch(
            Work,
            # A Work that has reported nothing yet has nothing to gather.
            to=lambda work: template_of_work(work) if work.get("status") or work.deleting else (),
            when=lambda work: [work.get("status"), work.deleting],
            namespace=ALL_NAMESPACES,
            delay=0.2,
        )
    ],
    uses={"*.*": "get list watch patch"},
    patience=60,
    keys=bound_templates,
    key_for=explained_key,
)
def aggregate_status(key: str, ctx: Context) -> str:
    """Gather the status of a template's copies into its binding, and sum it onto the template."""
    ref = template_ref(key)
    binding = ctx.get(binding_kind(ref.namespace), ref.binding_key)
    if binding is None or binding.deleting or template_key(binding) != ref.key:
        return "it has no binding"
    spec = BindingSpec.parse(binding["spec"])
    status = binding_status(binding, spec, works_of(ctx, binding, whole=False), _standing_decision(ctx, binding, spec))
    items = status.get("aggregatedStatus") or []
    try:
        _write(ctx, binding, status, announced=items != dig(binding, "status", "aggregatedStatus", default=[]))
    finally:
        if this_hub().writes_template_status and is_aggregated(ref.api_version, ref.kind):
            template = ctx.get(ctx.resolve(ref.api_version, ref.kind), ref.object_key)
            # With nothing scheduled there is no copy to have caught up, which must not read as a finished rollout.
            idle = not items and spec.replicas
            if template and template.uid == spec.resource.uid:
                statuses = {item["clusterName"]: item.get("status") or {} for item in items}
                statuses |= {name: {} for name in spec.targets if name not in statuses} | ({"": {}} if idle else {})
                _write(ctx, template, template_status(template, dict(sorted(statuses.items()))), announced=True)
    return f"applied in {sum(item['applied'] for item in items)} of {len(items)} clusters"


def _standing_decision(ctx: Context, binding: Object, spec: BindingSpec) -> Decision | None:
    """The scheduler's verdict, if it is that the binding stays as it is. Anything else is for Propagate to act on."""
    if not is_scheduled_here(binding, spec):
        return None
    decision = schedule(binding, spec, all_members(ctx), keep_empty=this_hub().keeps_empty_workloads)
    if decision.error:
        return None
    if decision.fresh or with_decision(binding, decision) != binding:
        ctx.enqueue("Propagate")
        return None
    return decision


def _write(ctx: Context, obj: Object, status: Json, *, announced: bool) -> None:
    try:
        written = ctx.update_status(obj, status)
    except NotFound:
        return
    except Conflict:
        raise
    except ApiError as error:
        raise Failure(f"cannot write the status of {obj.kind} {obj.key}: {error}", also=[obj]) from None
    if announced and written.resource_version != obj.resource_version:
        ctx.event("AggregateStatusSucceed", "gathered the status of the copies", on=obj)
