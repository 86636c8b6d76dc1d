"""The writes to a member: make one copy match its manifest, or take it away."""

from contextlib import suppress

from towline import (
    AlreadyExists,
    Client,
    Conflict,
    Context,
    Failure,
    Namespace,
    NotFound,
    NotServed,
    Object,
    Wait,
    now,
    parse_time,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Work
from towline.tasks.fleet.hub import this_hub
from towline.tasks.fleet.names import Ref
from towline.tasks.fleet.pods import group_kind
from towline.tasks.fleet.works.copies import MANAGED, Slot, belongs_to, manifests_of, slot_for
from towline.tasks.fleet.works.retain import disowned, is_current, with_retained

_NAMESPACE_PATIENCE = 10


class NotOursError(Failure):
    """The member has an object of that name which this Work may not touch."""


def deliver(
    ctx: Context, member: Client, work: Object, slot: Slot, manifest: Object, recorded: str | None
) -> tuple[Object, str]:
    """The copy as it now stands, and what was done to it: `created`, `updated`, `adopted`, or nothing."""
    key = slot.ref.object_key
    try:
        return _converge(ctx, member, work, manifest, member.get(slot.kind, key, labels=MANAGED), recorded)
    except (Conflict, NotFound):
        # The cache is behind, or the name is taken by an object that it does not hold, being no copy.
        return _converge(ctx, member, work, manifest, member.get(slot.kind, key, live=True), recorded)


def _converge(
    ctx: Context, member: Client, work: Object, manifest: Object, copy: Object | None, recorded: str | None
) -> tuple[Object, str]:
    if copy is None:
        return _create(ctx, member, work, manifest), "created"
    if not belongs_to(copy, work):
        check_takeover(ctx, work, manifest, copy)
    if copy.deleting:
        raise Wait(f"the earlier {Ref.of(copy)} is still being deleted from the member", after=5)
    wanted = with_retained(manifest, copy)
    wanted.annotations.pop(marks.ON_DEMAND, None)
    if is_current(wanted, copy, work, recorded):
        return copy, ""
    written = member.replace(wanted)
    if written.resource_version == copy.resource_version:
        return written, ""
    return written, "updated" if belongs_to(copy, work) else "adopted"


def check_takeover(hub: Client, work: Object, manifest: Object, copy: Object) -> None:
    """Raises `NotOursError` unless the Work may take an object that is not its copy."""
    ref = Ref.of(copy)
    if copy.labels.get(marks.MANAGED) == "true":
        # Two Works that both hold the object would overwrite each other without end.
        key = marks.WORK.target(copy) or ""
        rival = hub.get(Work.KIND, key, live=True) if key.startswith(f"{work.namespace}/") else None
        held = manifests_of(rival) if rival and not rival.deleting else ()
        if any(_is_about(each, ref) for each in held):
            raise NotOursError(f"{ref} belongs to the Work {key}; remove it from one of the two")
        return
    resolution = manifest.annotations.get(marks.CONFLICT_RESOLUTION) or work.annotations.get(marks.CONFLICT_RESOLUTION)
    if (resolution or "").strip().lower() != "overwrite" and marks.ON_DEMAND not in copy.annotations:
        raise NotOursError(
            f"{ref} exists in the member and is not a copy; to take it over, set conflictResolution: Overwrite "
            f"in the policy or the annotation {marks.CONFLICT_RESOLUTION}: overwrite"
        )


def _is_about(manifest: dict[str, object], ref: Ref) -> bool:
    try:
        return Ref.of(manifest)[1:] == ref[1:]
    except (KeyError, TypeError, AttributeError):
        return False


def _create(ctx: Context, member: Client, work: Object, manifest: Object) -> Object:
    try:
        return member.create(manifest)
    except NotFound:
        hub, name = this_hub(), manifest.namespace
        if not name:
            raise
        if not hub.shared:
            source, age = ctx.get(Namespace, name), now() - parse_time(work["metadata"]["creationTimestamp"])
            if source and hub.sends_namespace(source) and age.total_seconds() < _NAMESPACE_PATIENCE:
                raise Wait(f"the namespace {name} is on its way to the member", after=0.1) from None
            raise
    with suppress(AlreadyExists):
        # It is not marked as a copy, so nothing ever deletes it.
        member.create(Namespace(name, metadata={"annotations": {marks.ON_DEMAND: "true"}}))
    return member.create(manifest)


def withdraw(member: Client, work: Object, ref: Ref) -> str:
    """Delete the copy, or only take the marks off one that is to stay. Says which; nothing if there is no copy."""
    try:
        slot = slot_for(member, ref)
        copy = member.get(slot.kind, slot.ref.object_key, live=True)
        if copy is None or not belongs_to(copy, work):
            return ""
        guarded = group_kind(copy) == "/Namespace" and this_hub().guards_namespaces
        if not (guarded or work["spec"].get("preserveResourcesOnDeletion")):
            member.delete(copy)
            return "deleted"
        member.patch(copy, disowned(copy))
    except (NotFound, NotServed):
        return ""
    return "preserved"
