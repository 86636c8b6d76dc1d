"""The copies that a Work stands for: finding them in the member, and putting their state into the Work's status."""

from collections.abc import Iterator
from dataclasses import dataclass

from towline import Client, Context, Json, Kind, Object, Terminal, Watch, content_changed, dig
from towline.tasks.fleet import marks
from towline.tasks.fleet.names import Ref
from towline.tasks.fleet.works.health import has_health_rule, health, reflect

MANAGED = {marks.MANAGED: "true"}


def _its_work(copy: Object) -> Iterator[str]:
    return filter(None, [marks.WORK.target(copy)])


COPY_CONTENT = Watch(
    to=_its_work, when=lambda copy: [content_changed(copy), copy.labels, copy.annotations], labels=MANAGED
)
# A rollout changes a status many times a second, and each change that is passed on costs three writes to the hub.
COPY_STATUS = Watch(to=_its_work, when=lambda copy: [copy.get("status"), copy.generation], labels=MANAGED, delay=0.2)


@dataclass(frozen=True)
class Slot:
    """One manifest of a Work, and where its copy belongs."""

    ordinal: int
    kind: Kind
    ref: Ref

    @property
    def identifier(self) -> Json:
        ref = self.ref
        parts = {"group": ref.group, "version": ref.version, "kind": ref.kind, "resource": self.kind.plural}
        parts |= {"namespace": ref.namespace, "name": ref.name}
        return {"ordinal": self.ordinal} | {key: value for key, value in parts.items() if value}


def manifests_of(work: Object) -> list[Json]:
    manifests: list[Json] = dig(work, "spec", "workload", "manifests", default=[])
    return manifests


def ref_of(manifest: Json, ordinal: int) -> Ref:
    for path in (("apiVersion",), ("kind",), ("metadata", "name")):
        if not isinstance(value := dig(manifest, *path), str) or not value:
            raise Terminal(f"manifest {ordinal} has no {'.'.join(path)}")
    for part in ("labels", "annotations"):
        entries = manifest["metadata"].get(part) or {}
        if not isinstance(entries, dict) or not all(isinstance(value, str) for value in entries.values()):
            raise Terminal(f"metadata.{part} of manifest {ordinal} must map names to strings; quote numbers")
    return Ref.of(manifest)


def slot_for(member: Client, ref: Ref, ordinal: int = 0) -> Slot:
    kind = member.resolve(ref.api_version, ref.kind)
    if kind.namespaced and not (ref.namespace and isinstance(ref.namespace, str)):
        raise Terminal(f"{ref} has no metadata.namespace")
    return Slot(ordinal, kind, ref if kind.namespaced else ref._replace(namespace=""))


def recorded_entries(work: Object) -> dict[Ref, Json]:
    """The Work's `manifestStatuses`, by the copy that each is about."""
    entries = {}
    for entry in dig(work, "status", "manifestStatuses", default=()):
        named = entry["identifier"]
        api_version = "/".join(filter(None, [named.get("group"), named["version"]]))
        entries[Ref.named_by(named | {"apiVersion": api_version})] = entry
    return entries


def belongs_to(copy: Object, work: Object) -> bool:
    return copy.labels.get(marks.MANAGED) == "true" and marks.WORK.target(copy) in (None, work.key)


def status_entry(ctx: Context, slot: Slot, copy: Object, old: Json, applied_version: str | None) -> Json:
    """The slot's entry in `manifestStatuses`. What differs from the `old` one is also recorded as Events."""
    entry: Json = {"identifier": slot.identifier, "health": "Unknown"}
    entry |= {"appliedVersion": applied_version} if applied_version else {}
    news = old.get("health") != "Unknown"
    try:
        if reflected := reflect(copy):
            entry["status"] = reflected
        if not old or reflected != old.get("status"):
            ctx.event("ReflectStatusSucceed", f"reflected the status of {slot.ref}")
    except ValueError as error:
        if news:
            ctx.event("ReflectStatusFailed", f"cannot reflect the status of {slot.ref}: {error}", warning=True)
        if not has_health_rule(slot.ref.api_version, slot.ref.kind):
            return entry
    try:
        entry["health"] = health(copy)
        if entry["health"] != old.get("health") and has_health_rule(slot.ref.api_version, slot.ref.kind):
            ctx.event("InterpretHealthSucceed", f"{slot.ref} is {entry['health']}")
    except ValueError as error:
        if news:
            ctx.event("InterpretHealthFailed", f"cannot judge the health of {slot.ref}: {error}", warning=True)
    return entry


def set_applied(ctx: Context) -> None:
    ctx.set_condition("Applied", True, "AppliedSuccessful", "every manifest is applied")
    set_dispatching(ctx, suspended=False)


def set_dispatching(ctx: Context, *, suspended: bool) -> None:
    if suspended:
        ctx.set_condition("Dispatching", False, "SuspendDispatching", "changes are held back from the member")
    else:
        ctx.set_condition("Dispatching", True, "Dispatching", "changes go to the member")
