"""The hub's half of an export and its import: the imported EndpointSlices, and the derived Service over them.

Both reach the importing members as dependencies of the ServiceImport.
"""

from collections.abc import Iterator

from towline import Context, EndpointSlice, Namespace, Object, Outcome, Service, controller, split_key
from towline.tasks.fleet import marks
from towline.tasks.fleet.api.services import ServiceImport
from towline.tasks.fleet.names import cluster_of
from towline.tasks.fleet.services.slices import (
    COLLECTED,
    FOR_EXPORT,
    IMPORTER,
    MANAGER,
    collected_view,
    slice_like,
    users_of,
)
from towline.tasks.fleet.works.copies import manifests_of
from towline.tasks.fleet.works.sets import source_of


def _exported_service(work: Object) -> Iterator[str]:
    return source_of(work) if FOR_EXPORT in users_of(work) else iter(())


@controller(
    "ImportEndpointSlices",
    owns=[EndpointSlice],
    reads=[Namespace],
    watches=[COLLECTED.watch(collected_view, _exported_service)],
    keys=lambda hub: {key for work in COLLECTED.all(hub) for key in _exported_service(work)},
)
def import_endpoint_slices(key: str, ctx: Context) -> str:
    """Keep an EndpointSlice on the hub for each one that a member exports for a Service."""
    namespace, name = split_key(key)
    home = ctx.get(Namespace, namespace)
    if home is None or home.deleting:
        return "its namespace is gone"
    slices = []
    for work in COLLECTED.of(ctx, key):
        if FOR_EXPORT in users_of(work) and not work.deleting:
            original = manifests_of(work)[0]
            labels = {
                marks.SERVICE_NAME: f"derived-{name}",
                MANAGER: IMPORTER,
                marks.WORK.id: work.labels[marks.WORK.id],
            }
            imported = f"imported-{cluster_of(work.namespace)}-{original['metadata']['name']}"
            slices.append(slice_like(original, imported, labels))
    ctx.apply_children(slices, namespace=namespace)
    return f"imported {len(slices)} slices"


@controller("SyncDerivedService", ServiceImport, owns=[Service])
def sync_derived_service(wanted: ServiceImport, ctx: Context) -> Outcome:
    """Keep the Service `derived-<name>` of a ServiceImport."""
    if wanted.spec.type != "ClusterSetIP":
        return Outcome("a Headless import has no derived Service", children=[])
    ports = [{"protocol": "TCP"} | port.dump() for port in wanted.spec.ports]
    service = Service(f"derived-{wanted.name}", spec={"type": "ClusterIP", "ports": ports})
    return Outcome(f"the Service {service.name} is up to date", children=[service])
