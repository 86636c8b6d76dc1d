"""Renders a binding's template for one cluster: its replicas, then the overrides, then the marks."""

from collections.abc import Sequence

from towline import Json, Object, dig
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import BindingSpec, Override
from towline.tasks.fleet.hub import Hub
from towline.tasks.fleet.names import Ref
from towline.tasks.fleet.pods import REPLICA_FIELDS, group_kind
from towline.tasks.fleet.rendering.drafts import Draft
from towline.tasks.fleet.rendering.overrides import Applied, apply_overrides, override_annotations
from towline.tasks.fleet.rendering.prune import prune_assigned
from towline.tasks.fleet.scheduling.divide import apportion
from towline.tasks.fleet.scheduling.members import Member


def binding_link(namespace: str) -> marks.Link:
    return marks.BINDING if namespace else marks.CLUSTER_BINDING


def render(
    template: Object, binding: Object, spec: BindingSpec, member: Member, overrides: Sequence[Override], hub: Hub
) -> tuple[Draft, list[Applied]]:
    """`overrides` are those that match, in order. Raises `OverrideError`."""
    manifest = base_manifest(template, hub)
    if spec.is_workload and member.name in spec.assigned:
        _set_replicas(manifest, spec, member.name)
    applied = apply_overrides(manifest, overrides, member)

    link = binding_link(binding.namespace)
    chosen = template.annotations.get(marks.CONFLICT_RESOLUTION, "").strip().lower()
    labels = {link.id: binding.labels.get(link.id) or binding.uid}
    annotations = link.annotations(binding.namespace, binding.name) | {
        marks.CONFLICT_RESOLUTION: chosen if chosen in ("abort", "overwrite") else spec.conflict_resolution.lower()
    }
    generation = {marks.TEMPLATE_GENERATION: str(template.generation)} if template.generation else {}
    manifest["metadata"] |= {
        "labels": manifest.labels | labels,
        "annotations": manifest.annotations | annotations | generation,
    }
    ref = Ref.of(template)
    record = override_annotations(applied, secret=group_kind(template) == "/Secret")
    draft = Draft(
        member.name,
        manifest,
        labels,
        annotations | record | {marks.TEMPLATE_KEY: ref.key, marks.ASSIGNED_REPLICAS: assigned(spec, member.name)},
        name=ref.work_name,
        suspended=bool(spec.suspension and spec.suspension.covers(member.name)),
        preserved=bool(spec.preserve_resources_on_deletion),
    )
    return draft, applied


def assigned(spec: BindingSpec, cluster: str) -> str:
    """The cluster's share as its Work records it, which tells a Work that is behind its binding."""
    return str(spec.assigned.get(cluster, 0))


def base_manifest(template: Object, hub: Hub) -> Object:
    """A copy of the template to render from."""
    manifest = template.clone()
    annotations = {key: value for key, value in manifest.annotations.items() if key != marks.LAZY_DIGEST}
    manifest["metadata"]["annotations"] = annotations | {marks.TEMPLATE_UID: template.uid}
    if hub.shared:
        prune_assigned(manifest)
    return manifest


def _set_replicas(manifest: Json, spec: BindingSpec, cluster: str) -> None:
    kind = group_kind(manifest)
    field = REPLICA_FIELDS.get(kind)
    if field is None or dig(manifest, "spec", field) is None:
        return
    manifest["spec"][field] = spec.assigned[cluster]
    completions = manifest["spec"].get("completions")
    if kind == "batch/Job" and completions is not None and spec.placement and spec.placement.strategy != "Duplicated":
        manifest["spec"]["completions"] = apportion(completions, spec.assigned, spec.resource.uid)[cluster]
