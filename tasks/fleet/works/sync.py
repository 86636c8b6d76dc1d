"""SyncWork: applies a Work to its member, repairs drift, and cleans up after the Work is deleted."""

from contextlib import suppress

from towline import (
    ALL_NAMESPACES,
    Client,
    Conflict,
    Context,
    Failure,
    Json,
    Namespace,
    Object,
    Secret,
    Terminal,
    Wait,
    condition_is_true,
    controller,
    dig,
    find_condition,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Cluster, Work
from towline.tasks.fleet.clusters.access import MEMBERS, is_pushed
from towline.tasks.fleet.lookups import subject
from towline.tasks.fleet.names import SPACE_PREFIX, Ref, cluster_of
from towline.tasks.fleet.rendering.drafts import stamp
from towline.tasks.fleet.works.copies import (
    COPY_CONTENT,
    COPY_STATUS,
    Slot,
    manifests_of,
    recorded_entries,
    ref_of,
    set_applied,
    set_dispatching,
    slot_for,
    status_entry,
)
from towline.tasks.fleet.works.delivery import NotOursError, deliver, withdraw
from towline.tasks.fleet.works.retain import applied_version, is_current, with_retained


@controller(
    "SyncWork",
    Work.KIND,
    namespace=ALL_NAMESPACES,
    watches=[COPY_CONTENT],
    reads=[Cluster, Namespace],
    uses={Secret: "get"},
    while_deleting=True,
    succeeded=None,
    failed="SyncFailed",
)
def sync_work(work: Object, ctx: Context) -> str:
    """Apply a Work's manifests to its member, undo changes made there, and remove them with the Work."""
    if work.deleting:
        return _release(ctx, work)
    if work["spec"].get("suspendDispatching"):
        set_dispatching(ctx, suspended=True)
        if marks.WORK_FINALIZER in work.finalizers:
            ctx.enqueue("ReflectStatus")
        return "dispatching is suspended"
    try:
        member = ready_member(ctx, work)
        if member is None:
            return "left alone: its cluster is not in Push mode"
        return _apply(ctx, member, _enlisted(ctx, work))
    except Conflict:
        raise
    except Failure as error:
        set_dispatching(ctx, suspended=False)
        ctx.set_condition("Applied", False, "AppliedFailed", str(error))
        if isinstance(error, NotOursError) and dig(work, "metadata", "ownerReferences", 0, "kind") == "Namespace":
            return "the member has a namespace of its own by that name, which is left alone"
        error.also = _templates(work)
        raise


def ready_member(ctx: Context, work: Object) -> Client | None:
    """The client for the Work's member; None if that is not ours to write to. Raises `Wait` while it is not ready."""
    name = cluster_of(work.namespace)
    if name is None:
        raise Terminal(f"a Work must be in a member's execution space, the namespace {SPACE_PREFIX}<cluster>")
    cluster = ctx.get(Cluster.KIND, name)
    if cluster is None:
        raise Failure(f"no Cluster is named {name}; add it with `towline join`")
    if not is_pushed(cluster):
        return None
    if not condition_is_true(cluster, "Ready"):
        # The probe enqueues it when the member is back, so the timer is only a safety net.
        raise Wait(f"cluster {name} is not ready", after=120)
    return ctx.cluster(MEMBERS, name)


def _enlisted(ctx: Context, work: Object) -> Object:
    """A Work that someone wrote by hand gets its id and its finalizer before anything reaches the member."""
    if marks.WORK_FINALIZER in work.finalizers and marks.WORK.id in work.labels:
        return work
    finalizers = list(dict.fromkeys([*work.finalizers, marks.WORK_FINALIZER]))
    labels = {marks.WORK.id: work.labels.get(marks.WORK.id) or work.uid}
    return ctx.patch(work, {"metadata": {"finalizers": finalizers, "labels": labels}})


def _apply(ctx: Context, member: Client, work: Object) -> str:
    recorded = recorded_entries(work)
    delivered: list[tuple[Slot, Object, str | None]] = []
    done: list[str] = []
    faults: list[Failure | Wait] = []
    wanted: list[Ref] = []
    for ordinal, raw in enumerate(manifests_of(work)):
        try:
            wanted.append(ref_of(raw, ordinal))
            slot = slot_for(member, wanted[-1], ordinal)
            if slot.ref in [each.ref for each, _, _ in delivered]:
                raise Terminal(f"{slot.ref} appears twice in the Work")
            wanted[-1] = slot.ref
            ctx.subscribe(slot.kind, COPY_CONTENT, COPY_STATUS, on=member)
            manifest = stamp(raw, work)
            copy, action = deliver(ctx, member, work, slot, manifest, dig(recorded.get(slot.ref), "appliedVersion"))
        except (Failure, Wait) as error:
            faults.append(error)
            continue
        exact = is_current(with_retained(manifest, copy), copy, work, None)
        delivered.append((slot, copy, None if exact else applied_version(work, copy)))
        done += [f"{action} {slot.ref}"] if action else []

    # The same object under another API version is no removal, and nothing is removed in favour of what failed.
    kept = {(ref.group, *ref[1:]) for ref in wanted}
    for ref in [] if faults else [ref for ref in recorded if (ref.group, *ref[1:]) not in kept]:
        ctx.confirm()
        done += [f"{action} {ref}"] if (action := withdraw(member, work, ref)) else []

    # Status is left to ReflectStatus, behind all delivery, whenever that can tell the outcome from the copy alone.
    plain = not (
        faults or ctx.recovering or any(version or slot.ref.kind == "Secret" for slot, _, version in delivered)
    )
    if plain and marks.TEMPLATE_KEY in work.annotations and recorded.keys() <= set(wanted):
        if done or dig(find_condition(work, "Applied"), "observedGeneration") != work.generation or not recorded:
            ctx.enqueue("ReflectStatus", after=0.2)
        elif not condition_is_true(work, "Applied"):
            set_applied(ctx)
    else:
        entries: dict[Ref, Json] = dict(recorded) if faults else {}
        for slot, copy, version in delivered:
            entries[slot.ref] = status_entry(ctx, slot, copy, recorded.get(slot.ref, {}), version)
        ctx.set_status({"manifestStatuses": list(entries.values())} if entries else {})
        if faults:
            raise _worst(faults)
        set_applied(ctx)

    summary = f"{', '.join(done) or 'up to date'} in cluster {cluster_of(work.namespace)}"
    if done or ctx.recovering:
        for target in (work, *_templates(work)):
            ctx.event("SyncSucceed", summary, on=target)
    return summary


def _worst(faults: list[Failure | Wait]) -> Failure | Wait:
    failures = [fault for fault in faults if isinstance(fault, Failure)]
    if len(failures) <= 1:
        return (failures or faults)[0]
    kind = Terminal if all(isinstance(fault, Terminal) for fault in faults) else Failure
    return kind("; ".join(map(str, failures)))


def _templates(work: Object) -> list[Object]:
    uid = dig(manifests_of(work), 0, "metadata", "annotations", marks.TEMPLATE_UID)
    with suppress(ValueError):
        return [subject(Ref.parse(work.annotations.get(marks.TEMPLATE_KEY, "")), uid)]
    return []


def _release(ctx: Context, work: Object) -> str:
    if marks.WORK_FINALIZER not in work.finalizers:
        return "being deleted"
    name = cluster_of(work.namespace)
    cluster = name and (ctx.get(Cluster.KIND, name) or ctx.get(Cluster.KIND, name, live=True))
    done = []
    if not cluster or (cluster.deleting and not condition_is_true(cluster, "Ready")):
        done.append("left its copies, as the cluster is out of reach for good")
    elif member := ready_member(ctx, work):
        refs = list(recorded_entries(work))
        for ordinal, manifest in enumerate(manifests_of(work)):
            with suppress(Terminal):  # A manifest that is malformed never had a copy.
                refs.append(ref_of(manifest, ordinal))
        for ref in reversed(dict.fromkeys(refs)):
            with suppress(Terminal):
                done += [f"{action} {ref}"] if (action := withdraw(member, work, ref)) else []
    ctx.remove_finalizer(work, marks.WORK_FINALIZER)
    return ", ".join(done) or "had no copy"
