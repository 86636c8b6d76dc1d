"""The marks on EndpointSlices that cross clusters, and the Works that carry them."""

from towline import EndpointSlice, Json, Object
from towline.tasks.fleet import marks
from towline.tasks.fleet.works.sets import WorkSet

MANAGER = "endpointslice.kubernetes.io/managed-by"
IMPORTER = "endpointslice-controller.karmada.io"
DISPATCHER = "endpointslice-dispatch-controller.karmada.io"
PROVIDER = "endpointslice.karmada.io/provision-cluster"
USERS = "endpointslice.karmada.io/managed-by"
FOR_EXPORT, FOR_MCS = "ServiceExport", "MultiClusterService"

EXPORT_LINK = marks.Link("endpointslice")
MCS_LINK = marks.Link("multiclusterservice")

# The source of each is the key of the Service.
MARKERS = WorkSet("provider")
"""Tell that a MultiClusterService wants a member's slices."""
COLLECTED = WorkSet("collected-slice")
"""Mirror a member's slices on the hub. They never write to the member."""
DISPATCHED = WorkSet("dispatched-slice")
"""Carry a provider's slices to a consumer."""


def users_of(work: Object) -> list[str]:
    return work.labels.get(USERS, "").split(".")


def collected_view(work: Object) -> object:
    return [work.generation, work.labels, work.deleting]


def slice_like(original: Json, name: str, labels: dict[str, str], **metadata: object) -> Object:
    """The same addresses and ports under another name, and nothing else of the original."""
    content = {key: original[key] for key in ("addressType", "endpoints", "ports") if original.get(key)}
    return EndpointSlice(name, original["metadata"]["namespace"], metadata={"labels": labels, **metadata}, **content)
