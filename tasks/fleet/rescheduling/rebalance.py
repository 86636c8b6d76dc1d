"""RebalanceWorkloads: carries out a WorkloadRebalancer, and deletes it once its time to live is over."""

from datetime import datetime, timedelta

from towline import ApiError, Conflict, Context, Failure, Object, Outcome, controller, dig, now, parse_time, timestamp
from towline.tasks.fleet.api.rebalancer import ObservedWorkload, RebalancerStatus, WorkloadRebalancer
from towline.tasks.fleet.bindings.desired import with_spec
from towline.tasks.fleet.failover.writing import WRITES_BINDINGS
from towline.tasks.fleet.lookups import BINDING_KINDS, binding_kind, template_key
from towline.tasks.fleet.names import Ref


@controller(
    "RebalanceWorkloads",
    WorkloadRebalancer,
    reads=BINDING_KINDS,
    uses={WorkloadRebalancer: "delete", **WRITES_BINDINGS},
    succeeded=None,
)
def rebalance_workloads(rebalancer: WorkloadRebalancer, ctx: Context) -> Outcome:
    """Ask for a fresh scheduling run for each workload that a WorkloadRebalancer lists."""
    before = {Ref.named_by(entry.workload.dump()): entry for entry in rebalancer.status.observed_workloads}
    entries = {ref: entry for ref, entry in before.items() if entry.result == "Successful"}
    created, faults = parse_time(rebalancer.metadata["creationTimestamp"]), list[Failure]()
    for workload in rebalancer.spec.workloads:
        ref = Ref.named_by(workload.dump())
        entries[ref] = entry = entries.get(ref) or before.get(ref) or ObservedWorkload(workload=workload)
        try:
            if entry.result is None:
                found = _request(ctx, ref, created)
                missing = entry.but(result="Failed", reason="ReferencedBindingNotFound")
                entries[ref] = entry.but(result="Successful") if found else missing
        except ApiError as error:
            faults.append(error if isinstance(error, Conflict) else Failure(f"cannot rebalance {ref}: {error}"))

    observed = tuple(entries[ref] for ref in sorted(entries))
    finished = (observed == rebalancer.status.observed_workloads and rebalancer.status.finish_time) or timestamp()
    status = RebalancerStatus(observed_workloads=observed, observed_generation=rebalancer.generation)
    ctx.save_status(status if faults else status.but(finish_time=finished))
    if faults:
        raise faults[0]
    summary = f"requested for {sum(entry.result == 'Successful' for entry in observed)} of {len(observed)} workloads"
    if (ttl := rebalancer.spec.ttl_seconds_after_finished) is None:
        return Outcome(summary)
    if (left := ttl - (now() - parse_time(finished)).total_seconds()) > 0:
        return Outcome(summary, requeue_after=left)
    ctx.delete(ctx.object)
    return Outcome("deleted, as its time to live is over")


def _request(ctx: Context, ref: Ref, created: datetime) -> bool:
    """False if the workload has no binding."""
    if "/" in ref.namespace + ref.binding_name or ref.namespace in (".", ".."):
        return False
    binding = ctx.get(binding_kind(ref.namespace), ref.binding_key, live=True)
    if binding is None or Ref.parse(template_key(binding)).group != ref.group:
        return False
    if (wanted := triggered(binding, created)) != binding:
        ctx.replace(wanted)
    return True


def triggered(binding: Object, created: datetime) -> Object:
    earlier, last = binding["spec"].get("rescheduleTriggeredAt"), dig(binding, "status", "lastScheduledTime")
    if earlier and parse_time(earlier) >= created:
        return binding
    # Both times are whole seconds, and a request in the very second of the last run would count as served.
    tied = last is not None and parse_time(last) == created
    return with_spec(binding, rescheduleTriggeredAt=timestamp(created + timedelta(seconds=tied)))
