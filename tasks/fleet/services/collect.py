"""CollectEndpointSlices: mirrors on the hub one member's slices of one Service. Its key is `cluster/namespace/name`."""

from collections.abc import Iterable, Iterator

from towline import (
    ALL_NAMESPACES,
    Client,
    Context,
    EndpointSlice,
    Json,
    Object,
    Secret,
    Terminal,
    Watch,
    condition_is_true,
    content_changed,
    controller,
    everyone,
    index,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Cluster, Work
from towline.tasks.fleet.api.services import ServiceExport
from towline.tasks.fleet.clusters.access import MEMBERS
from towline.tasks.fleet.clusters.spaces import is_open
from towline.tasks.fleet.failover.sight import is_ready
from towline.tasks.fleet.names import Ref, cluster_of, execution_space, work_name
from towline.tasks.fleet.rendering.drafts import Draft
from towline.tasks.fleet.scheduling.members import Member
from towline.tasks.fleet.services.slices import (
    COLLECTED,
    DISPATCHER,
    EXPORT_LINK,
    FOR_EXPORT,
    FOR_MCS,
    IMPORTER,
    MANAGER,
    MARKERS,
    MCS_LINK,
    USERS,
    slice_like,
    users_of,
)
from towline.tasks.fleet.works.copies import manifests_of
from towline.tasks.fleet.works.sets import WRITES_WORKS, source_of

_EXPORT_KEY = Ref(ServiceExport.KIND.api_version, ServiceExport.KIND.kind, "", "").key


def _in_its_cluster(work: Object, services: Iterable[str]) -> list[str]:
    return [f"{cluster_of(work.namespace)}/{service}" for service in services]


def _by_source(work: Object) -> list[str]:
    return _in_its_cluster(work, source_of(work))


def _by_export(work: Object) -> list[str]:
    template = work.annotations.get(marks.TEMPLATE_KEY, "")
    return _in_its_cluster(work, [template.removeprefix(_EXPORT_KEY)] if template.startswith(_EXPORT_KEY) else [])


def _is_native(endpoints: Object) -> bool:
    """Slices that came from another cluster must not be sent on."""
    return endpoints.labels.get(MANAGER) not in (IMPORTER, DISPATCHER)


def _by_slice(endpoints: Object) -> Iterator[str]:
    if _is_native(endpoints):
        yield f"{endpoints.cluster}/{endpoints.namespace}/{endpoints.labels[marks.SERVICE_NAME]}"


_EXPORTS = index(Work, "exports", lambda work: ["yes"] if _by_export(work) else [])
_SLICES = Watch(to=_by_slice, when=content_changed, labels={marks.SERVICE_NAME: None})


def _keys(hub: Client) -> set[str]:
    exports = hub.list(Work.KIND, ALL_NAMESPACES, where=_EXPORTS("yes"))
    others = [*MARKERS.all(hub), *COLLECTED.all(hub)]
    return {key for keys in (*map(_by_export, exports), *map(_by_source, others)) for key in keys}


@controller(
    "CollectEndpointSlices",
    watches=[
        _SLICES,
        Watch(
            Work,
            to=_by_export,
            when=lambda work: [condition_is_true(work, "Applied"), work.deleting],
            namespace=ALL_NAMESPACES,
        ),
        MARKERS.watch(lambda work: work.deleting, _by_source),
        COLLECTED.watch(to=_by_source),
        Watch(Cluster, to=everyone, when=lambda cluster: is_ready(Member(cluster))),
    ],
    uses={Secret: "get", **WRITES_WORKS},
    keys=_keys,
)
def collect_endpoint_slices(key: str, ctx: Context) -> str:
    """Mirror a member's EndpointSlices of a Service on the hub, while it is exported or provided from there."""
    if key.count("/") != 2 or not all(key.split("/")):
        raise Terminal(f"{key!r} does not name a member's Service: write cluster/namespace/name")
    cluster, namespace, name = key.split("/")
    service, space = f"{namespace}/{name}", execution_space(cluster)
    existing = COLLECTED.of(ctx, service, space)
    users = _users(ctx, space, namespace, name, existing)
    registered = ctx.get(Cluster.KIND, cluster) if users else None
    slices: list[Json] = []
    if registered and is_open(ctx, member := Member(registered)):
        if is_ready(member):
            client = ctx.cluster(MEMBERS, cluster)
            ctx.subscribe(EndpointSlice, _SLICES, on=client)
            found = client.list(EndpointSlice, namespace, labels={marks.SERVICE_NAME: name})
            slices = [_mirror(each, name) for each in found if _is_native(each)]
        else:
            slices = [manifests_of(work)[0] for work in existing]

    labels = {USERS: ".".join(users), **EXPORT_LINK.annotations(namespace, name)}
    labels |= MCS_LINK.annotations(namespace, name) if FOR_MCS in users else {}
    drafts = [Draft(cluster, each, labels, name=_work_name(each), finalizers=(), suspended=True) for each in slices]
    if COLLECTED.sync(ctx, service, drafts, namespace=space) and FOR_MCS in users:
        ctx.enqueue("DispatchEndpointSlices", service)  # Sooner than the watch on the Works would.
    return f"collected {len(drafts)} slices" if users else "it is not shared"


def _users(ctx: Context, space: str, namespace: str, name: str, existing: list[Object]) -> list[str]:
    users = [FOR_MCS] if MARKERS.of(ctx, f"{namespace}/{name}", space) else []
    export = ctx.get(Work.KIND, f"{space}/{work_name(FOR_EXPORT, namespace, name)}")
    # Applied turns False while a member does not answer, which is no reason to drop its endpoints.
    was_applied = any(FOR_EXPORT in users_of(work) for work in existing)
    exported = export and not export.deleting and (was_applied or condition_is_true(export, "Applied"))
    return [*users, FOR_EXPORT] if exported else users


def _mirror(endpoints: Object, service: str) -> Object:
    origin = (
        {"annotations": {marks.TEMPLATE_UID: uid}} if (uid := endpoints.annotations.get(marks.TEMPLATE_UID)) else {}
    )
    return slice_like(endpoints, endpoints.name, {marks.SERVICE_NAME: service}, **origin)


def _work_name(manifest: Json) -> str:
    """A slice that a policy sent to the member already has a Work with the usual name."""
    is_copy = marks.TEMPLATE_UID in (manifest["metadata"].get("annotations") or {})
    return f"{'collected-' * is_copy}{Ref.of(manifest).work_name}"
