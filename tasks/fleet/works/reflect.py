"""ReflectStatus: brings the status and health of a Work's copies back to the hub."""

from towline import ALL_NAMESPACES, Context, Json, NotServed, Object, Secret, Terminal, actor
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Cluster, Work
from towline.tasks.fleet.rendering.drafts import stamp
from towline.tasks.fleet.works.copies import (
    COPY_CONTENT,
    COPY_STATUS,
    MANAGED,
    belongs_to,
    manifests_of,
    recorded_entries,
    ref_of,
    set_applied,
    slot_for,
    status_entry,
)
from towline.tasks.fleet.works.retain import is_current, with_retained
from towline.tasks.fleet.works.sync import ready_member


@actor(
    "ReflectStatus",
    Work.KIND,
    namespace=ALL_NAMESPACES,
    watches=[COPY_STATUS],
    reads=[Cluster],
    uses={Secret: "get"},
    patience=20,
    succeeded=None,
)
def reflect_status(work: Object, ctx: Context) -> str:
    """Store the status and health of a Work's copies in the Work."""
    member = ready_member(ctx, work) if marks.WORK_FINALIZER in work.finalizers else None
    if member is None:
        return "nothing was dispatched"
    recorded, manifests = recorded_entries(work), manifests_of(work)
    entries, current, verdicts = dict(recorded), 0, []
    for ordinal, manifest in enumerate(manifests):
        try:
            slot = slot_for(member, ref_of(manifest, ordinal), ordinal)
        except (Terminal, NotServed):
            continue  # SyncWork reports it.
        if work["spec"].get("suspendDispatching"):
            ctx.subscribe(slot.kind, COPY_CONTENT, COPY_STATUS, on=member)
        old: Json = recorded.get(slot.ref, {})
        copy = member.get(slot.kind, slot.ref.object_key, labels=MANAGED)
        if copy is None or not belongs_to(copy, work):
            entries |= {slot.ref: {"identifier": slot.identifier, "health": "Unknown"}} if old else {}
            continue
        version = old.get("appliedVersion")
        entries[slot.ref] = status_entry(ctx, slot, copy, old, version)
        verdicts.append(f"{slot.ref} is {entries[slot.ref]['health']}")
        current += is_current(with_retained(stamp(manifest, work), copy), copy, work, version)
    if entries:
        ctx.set_status({"manifestStatuses": list(entries.values())})
    if current == len(manifests) and not work["spec"].get("suspendDispatching"):
        set_applied(ctx)
    return ", ".join(verdicts) or "it has no copy"
