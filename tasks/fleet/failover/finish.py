"""FinishEviction: lets an old copy go once its replacement is healthy, or takes the eviction back."""

from datetime import datetime

from towline import Context, Object, Outcome, Watch, controller, dig, everyone, now
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import BindingSpec, Cluster, Work
from towline.tasks.fleet.api.binding import EvictionTask
from towline.tasks.fleet.api.taints import ClusterTaintPolicy
from towline.tasks.fleet.bindings.groups import BindingGroup, binding_of
from towline.tasks.fleet.bindings.propagate import explained_key
from towline.tasks.fleet.failover.evictions import BY_HEALTH, BY_TAINT, concluded, health_by_cluster, review
from towline.tasks.fleet.failover.sight import sight_of
from towline.tasks.fleet.failover.taints import evicting_taints, eviction_time, tolerations_of
from towline.tasks.fleet.failover.writing import WRITES_BINDINGS, write_move
from towline.tasks.fleet.lookups import TEMPLATE_LEASE, all_members, announce, works_of
from towline.tasks.fleet.names import Ref
from towline.tasks.fleet.scheduling.members import Member
from towline.tasks.fleet.works.copies import manifests_of

_EVICTING = BindingGroup("evicting", lambda binding: bool(binding["spec"].get("gracefulEvictionTasks")))


@controller(
    "FinishEviction",
    lease=TEMPLATE_LEASE,
    watches=[
        *_EVICTING.watches(lambda binding: [binding.generation, binding.get("status")]),
        Watch(Cluster, to=everyone, when=lambda cluster: [cluster.generation, sight_of(cluster)]),
    ],
    reads=[ClusterTaintPolicy, Work],
    uses={"*.*": "get list watch", **WRITES_BINDINGS},
    keys=_EVICTING.keys,
    key_for=explained_key,
)
def finish_eviction(key: str, ctx: Context) -> Outcome:
    """End each of a workload's evictions that has a healthy replacement, has timed out, or has lost its cause."""
    binding, moment = binding_of(ctx, key), now()
    if binding is None or not _EVICTING.includes(binding):
        return Outcome("no eviction is open")
    spec, members = BindingSpec.parse(binding["spec"]), {member.name: member for member in all_members(ctx)}
    tasks, verdicts = spec.graceful_eviction_tasks, []
    for task in tasks:
        source = members.get(task.from_cluster)
        cleared = source is not None and _has_cleared(ctx, binding, task, source, moment)
        verdicts.append(review(task, binding, spec, members, moment, cleared=cleared))
    if (wanted := concluded(binding, verdicts, moment)) != binding:
        write_move(ctx, wanted, "EvictWorkloadFromClusterFailed", "update its eviction tasks")
    for task, verdict in zip(tasks, verdicts, strict=True):
        if verdict.action == "finish":
            announce(
                ctx, binding, "EvictWorkloadFromClusterSucceed", f"evicted from {task.from_cluster}: {verdict.why}"
            )
    summary = "; ".join(f"{task.from_cluster}: {verdict.why}" for task, verdict in zip(tasks, verdicts, strict=True))
    return Outcome(summary, requeue_after=min((each.after for each in verdicts if each.after), default=None))


def _has_cleared(ctx: Context, binding: Object, task: EvictionTask, source: Member, moment: datetime) -> bool:
    if task.reason == BY_TAINT:
        taints = evicting_taints(source, ctx.list(ClusterTaintPolicy), moment)
        return eviction_time(taints, tolerations_of(binding), moment) is None
    if task.reason == BY_HEALTH:
        return health_by_cluster(binding).get(source.name) == "Healthy" or _was_edited(ctx, binding, source.name)
    return False


def _was_edited(ctx: Context, binding: Object, cluster: str) -> bool:
    """A spared copy gets no updates, so a workload that is broken everywhere could otherwise never be mended."""
    ref, work = Ref.named_by(binding["spec"]["resource"]), works_of(ctx, binding, whole=False).get(cluster)
    template = ctx.depend_on(ctx.resolve(ref.api_version, ref.kind), ref.object_key, whole=False)
    sent = dig(work and manifests_of(work), 0, "metadata", "annotations", marks.TEMPLATE_GENERATION)
    return template is not None and sent not in (None, str(template.generation))
