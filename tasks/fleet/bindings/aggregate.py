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
from towline.tasks.fleet.bindings.groups import binding_of
from towline.tasks.fleet.bindings.propagate import explained_key, template_of_work
from towline.tasks.fleet.bindings.status import binding_status
from towline.tasks.fleet.bindings.totals import is_aggregated, template_status
from towline.tasks.fleet.hub import this_hub
from towline.tasks.fleet.lookups import (
    TEMPLATE_LEASE,
    all_members,
    bound_templates,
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
    ref, binding = template_ref(key), binding_of(ctx, key)
    if binding is None:
        return "it has no binding"
    spec = BindingSpec.parse(binding["spec"])
    status = binding_status(binding, spec, works_of(ctx, binding, whole=False), _standing_decision(ctx, binding, spec))
    items = status.get("aggregatedStatus") or []
    is_news = items != dig(binding, "status", "aggregatedStatus", default=[])
    faults = [_write(ctx, binding, status, is_news=is_news)]
    if this_hub().writes_template_status and is_aggregated(ref.api_version, ref.kind):
        template = ctx.get(ctx.resolve(ref.api_version, ref.kind), ref.object_key)
        if template and template.uid == spec.resource.uid:
            faults.append(_write(ctx, template, template_status(template, _statuses(spec, items)), is_news=True))
    if any(faults):
        raise Failure("; ".join(filter(None, faults)))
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


def _statuses(spec: BindingSpec, items: list[Json]) -> dict[str, Json]:
    """A copy that is due but has not reported counts as one with no status, so that no rollout reads as finished."""
    due = spec.targets or ([""] if spec.replicas else [])
    reported = {item["clusterName"]: item.get("status") or {} for item in items}
    return {name: reported.get(name, {}) for name in sorted({*due, *reported})}


def _write(ctx: Context, obj: Object, status: Json, *, is_news: bool) -> str | None:
    """Why the status could not be written, if it could not."""
    try:
        written = ctx.update_status(obj, status)
    except NotFound:
        return None
    except Conflict:
        raise
    except ApiError as error:
        message = f"cannot write the status of {obj.kind} {obj.key}: {error}"
        ctx.event("AggregateStatusFailed", message, on=obj, warning=True)
        return message
    if is_news and written.resource_version != obj.resource_version:
        ctx.event("AggregateStatusSucceed", "gathered the status of the copies", on=obj)
    return None
