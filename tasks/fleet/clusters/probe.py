"""ProbeCluster: asks a member whether it is ready and, while it is, what it serves and how much room it has."""

from towline import (
    ApiError,
    Client,
    Context,
    Failure,
    Json,
    Namespace,
    Node,
    Object,
    Pod,
    Secret,
    Unreachable,
    condition,
    condition_is_true,
    controller,
    dig,
    now,
    settings,
    with_condition,
)
from towline.tasks.fleet.api import Cluster, ClusterResourceBinding, ResourceBinding, Work
from towline.tasks.fleet.clusters.access import MEMBERS, identity, is_pushed
from towline.tasks.fleet.clusters.readiness import Probe, after_probe
from towline.tasks.fleet.clusters.summary import summarise
from towline.tasks.fleet.lookups import template_key, unscheduled_bindings
from towline.tasks.fleet.names import execution_space

_ANSWER_SECONDS = 5
_IS_THE_HUB = Probe(False, "StatusCollectionFailed", "this is the hub itself, which cannot be its own member")


@controller(
    "ProbeCluster",
    Cluster.KIND,
    every=settings().fleet_probe_seconds,
    when=lambda cluster: [cluster["spec"] | {"taints": None}],
    # A probe may wait on a silent member, and must not hold up that Cluster's other tasks meanwhile.
    lease="probe",
    while_deleting=True,
    reads=[Namespace, ResourceBinding, ClusterResourceBinding],
    uses={Secret: "get", Work: "list"},
    succeeded=None,
)
def probe_cluster(cluster: Object, ctx: Context) -> str:
    """Probe a member, and record its readiness, version, APIs and resources."""
    if not is_pushed(cluster):
        return "left alone: only Push clusters are probed"
    probe, facts, complete = _examine(ctx, cluster.name)
    current = ctx.get(Cluster.KIND, cluster.name)
    if current is None or current.uid != cluster.uid:
        return "not found"
    status = after_probe(current, probe, now(), 0 if probe == _IS_THE_HUB else settings().fleet_ready_seconds) | facts
    if complete:
        status["conditions"] = with_condition(status["conditions"], complete)
    written = ctx.update_status(current, status)
    if condition_is_true(written, "Ready") and not condition_is_true(current, "Ready"):
        ctx.enqueue_all("SyncWork", ctx.keys(Work, execution_space(cluster.name)))
    if dig(written, "status", "resourceSummary") != dig(current, "status", "resourceSummary"):
        ctx.enqueue_all("Propagate", map(template_key, unscheduled_bindings(ctx)))
    return probe.message


def _examine(ctx: Context, name: str) -> tuple[Probe, Json, Json | None]:
    own_id = identity(ctx)
    try:
        member = ctx.cluster(MEMBERS, name, fresh=True)
    except Unreachable:
        raise  # It is the hub that is silent, which says nothing of the member.
    except Failure as error:
        return Probe(False, "StatusCollectionFailed", ctx.scrub(str(error))), {}, None
    try:
        if fault := _health_fault(member):
            return Probe(False, "ClusterNotReady", fault), {}, None
        if identity(Client(member.api)) == own_id:
            return _IS_THE_HUB, {}, None
        facts, complete = _facts(member)
    except Unreachable as error:
        return Probe(False, "ClusterNotReachable", ctx.scrub(str(error))), {}, None
    except ApiError as error:
        return Probe(False, "StatusCollectionFailed", ctx.scrub(str(error))), {}, None
    return Probe(True, "ClusterReady", "the cluster is ready"), facts, complete


def _health_fault(member: Client) -> str | None:
    for path in ("/readyz", "/healthz"):
        try:
            member.request("GET", path, timeout=_ANSWER_SECONDS)
        except ApiError as error:
            if error.code in (401, 403):
                raise
            if error.code != 404 or path == "/healthz":
                return f"{path} answered {error.code}"
        else:
            break
    return None


def _facts(member: Client) -> tuple[Json, Json]:
    unfinished = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
    nodes = (node for page in member.api.pages(Node, "", {}) for node in page.objects)
    pods = (pod for page in member.api.pages(Pod, "", unfinished) for pod in page.objects)
    facts = summarise(nodes, pods) | {"kubernetesVersion": _get(member, "/version").get("gitVersion")}

    apis, missed = [], []
    groups = _get(member, "/apis").get("groups") or ()
    for version in sorted(["v1", *(each["groupVersion"] for group in groups for each in group["versions"])]):
        try:
            listed = _get(member, f"/{'apis' if '/' in version else 'api'}/{version}").get("resources") or ()
        except ApiError:
            missed.append(version)
            continue
        pairs = sorted((each["name"], each["kind"]) for each in listed if "/" not in each["name"])
        if pairs:
            apis.append({"groupVersion": version, "resources": [{"name": name, "kind": kind} for name, kind in pairs]})
    reason = "Empty" if not apis else "Partial" if missed else "Complete"
    message = f"could not list {', '.join(missed)}" if missed else "every API is listed"
    complete = condition("CompleteAPIEnablements", reason == "Complete", reason, message)
    return facts | ({"apiEnablements": apis} if apis else {}), complete


def _get(member: Client, path: str) -> Json:
    reply = member.request("GET", path, timeout=_ANSWER_SECONDS)
    if not isinstance(reply, dict):
        raise ApiError(f"{path} did not answer as a Kubernetes API server does", 502)
    return reply
