"""InstallServiceKinds: gives a member the CRDs of ServiceExport and ServiceImport, so that they can be sent there."""

from contextlib import suppress

from towline import AlreadyExists, Context, Object, Resource, Secret, controller, crd
from towline.tasks.fleet.api import Cluster
from towline.tasks.fleet.api.services import ServiceExport, ServiceImport
from towline.tasks.fleet.clusters.access import MEMBERS
from towline.tasks.fleet.failover.sight import is_ready
from towline.tasks.fleet.scheduling.members import Member


def _lacking(cluster: Object) -> list[type[Resource]]:
    member = Member(cluster)
    models: list[type[Resource]] = [ServiceExport, ServiceImport] if is_ready(member) else []
    return [model for model in models if not member.serves(model.KIND.api_version, model.KIND.kind)]


@controller(
    "InstallServiceKinds",
    Cluster.KIND,
    when=lambda cluster: len(_lacking(cluster)),
    # It waits on the member, and must not hold up that Cluster's other tasks meanwhile.
    lease="service-kinds",
    uses={Secret: "get"},
    succeeded=None,
)
def install_service_kinds(cluster: Object, ctx: Context) -> str:
    """Create the CRDs of ServiceExport and ServiceImport in a member that lacks them."""
    # They are no copies: another product's are left as they are, and deleting one would delete its objects.
    for model in _lacking(cluster):
        with suppress(AlreadyExists):
            ctx.cluster(MEMBERS, cluster.name).create(crd(model))
    if not ctx.changed:
        return "nothing to install"
    ctx.enqueue("ProbeCluster", after=0.5)
    return "installed the CRDs"
