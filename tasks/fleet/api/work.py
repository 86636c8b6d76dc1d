"""Work: manifests for one member, kept in that member's execution space on the hub."""

from typing import Annotated, Any

from pydantic import Field

from towline import Column, Model, Resource, Status
from towline.tasks.fleet.api.shapes import Health


class Workload(Model):
    manifests: Annotated[tuple[dict[str, Any], ...], Field(max_length=256)] = ()


class WorkSpec(Model):
    workload: Workload = Workload()
    suspend_dispatching: bool | None = None
    """Neither create nor update anything in the member."""
    preserve_resources_on_deletion: bool | None = None
    """Leave the copies in the member when this Work is deleted."""


class Identifier(Model):
    ordinal: int
    group: str | None = None
    version: str
    kind: str
    resource: str | None = None
    namespace: str | None = None
    name: str


class ManifestStatus(Model):
    identifier: Identifier
    status: dict[str, Any] | None = None
    health: Health | None = None
    applied_version: str | None = None
    """The copy as the member stored it for this manifest. It tells the member's own defaults from drift."""


class WorkStatus(Status):
    manifest_statuses: tuple[ManifestStatus, ...] = ()


class Work(
    Resource,
    group="work.karmada.io",
    version="v1alpha1",
    plural="works",
    short_names=("wk",),
    columns=(
        Column("Workload-Kind", ".spec.workload.manifests[*].kind"),
        Column("Applied", '.status.conditions[?(@.type=="Applied")].status'),
    ),
):
    """Objects to keep in one member cluster."""

    spec: WorkSpec
    status: WorkStatus = WorkStatus()
