"""A Work as someone wants it, and the object that results once it is laid over the Work that exists."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from uuid import uuid4

from towline import Json, Object
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Work
from towline.tasks.fleet.names import Ref, execution_space
from towline.tasks.fleet.pods import group_kind
from towline.tasks.fleet.rendering.prune import prune

# Set by whoever writes a Work, so one that a later draft lacks is stale.
_REWRITTEN = (marks.APPLIED_OVERRIDES, marks.APPLIED_CLUSTER_OVERRIDES)


@dataclass(frozen=True)
class Draft:
    cluster: str
    manifest: Json
    labels: Mapping[str, str] = field(default_factory=dict)
    """For the Work. Those that it already has are kept."""
    annotations: Mapping[str, str] = field(default_factory=dict)
    name: str = ""
    """The Work's name, when it is not the usual one for the manifest."""
    owner: Json | None = None
    """An owner reference, for the garbage collector."""
    finalizers: tuple[str, ...] = (marks.WORK_FINALIZER,)
    suspended: bool = False
    preserved: bool = False

    @property
    def work_name(self) -> str:
        return self.name or Ref.of(self.manifest).work_name

    @property
    def key(self) -> str:
        return f"{execution_space(self.cluster)}/{self.work_name}"


def assemble(draft: Draft, old: Object | None) -> Object:
    """The Work to write. It equals `old` when there is nothing to write."""
    work = Object(old or Work.KIND(draft.work_name, execution_space(draft.cluster)))
    metadata = work["metadata"] = dict(work["metadata"])
    metadata["labels"] = {marks.WORK.id: work.uid or str(uuid4()), **work.labels, **draft.labels}
    annotations = {k: v for k, v in work.annotations.items() if k not in _REWRITTEN} | dict(draft.annotations)
    finalizers = [*work.finalizers, *(name for name in draft.finalizers if name not in work.finalizers)]
    owners = [draft.owner] if draft.owner else None
    for key, value in (("annotations", annotations), ("finalizers", finalizers), ("ownerReferences", owners)):
        metadata.pop(key, None)
        if value:
            metadata[key] = value
    switches = {"suspendDispatching": draft.suspended, "preserveResourcesOnDeletion": draft.preserved}
    work["spec"] = {"workload": {"manifests": [stamp(draft.manifest, work)]}} | {k: v for k, v in switches.items() if v}
    return work


def stamp(manifest: Json, work: Object) -> Object:
    """A pruned copy of `manifest` with the marks that make it `work`'s. Stamping twice changes nothing."""
    stamped = Object(manifest).clone()
    prune(stamped)
    if group_kind(stamped) == "/Secret" and (plain := stamped.pop("stringData", None)):
        encoded = {key: base64.b64encode(str(text).encode()).decode() for key, text in plain.items()}
        stamped["data"] = (stamped.get("data") or {}) | encoded
    labels = stamped.labels | {marks.MANAGED: "true", marks.WORK.id: work.labels.get(marks.WORK.id) or work.uid}
    annotations = stamped.annotations | marks.WORK.annotations(work.namespace, work.name)
    annotations[marks.MANAGED_LABELS] = ",".join(sorted(labels))
    annotations[marks.MANAGED_ANNOTATIONS] = ",".join(sorted({*annotations, marks.MANAGED_ANNOTATIONS}))
    stamped["metadata"] |= {"labels": labels, "annotations": annotations}
    return stamped
