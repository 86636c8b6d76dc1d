"""EvictByHealth: moves a workload off a cluster in which it has been unhealthy for too long."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

import orjson

from towline import (
    Context,
    Json,
    Object,
    Outcome,
    Secret,
    Unreachable,
    controller,
    dig,
    now,
    parse_time,
    timestamp,
)
from towline.tasks.fleet.api import BindingSpec, Cluster
from towline.tasks.fleet.api.placement import DEFAULT_GRACE_SECONDS, ApplicationFailover, purge_mode
from towline.tasks.fleet.bindings.groups import BindingGroup, binding_of
from towline.tasks.fleet.bindings.propagate import explained_key
from towline.tasks.fleet.clusters.access import MEMBERS
from towline.tasks.fleet.failover.evictions import BY_HEALTH, can_move, evicted, health_by_cluster
from towline.tasks.fleet.failover.sight import in_sight, is_blind, is_returning
from towline.tasks.fleet.failover.writing import WRITES_BINDINGS, write_move
from towline.tasks.fleet.lookups import TEMPLATE_LEASE, all_members
from towline.tasks.fleet.names import Ref
from towline.tasks.fleet.policies.choice import with_marks
from towline.tasks.fleet.scheduling.members import Member
from towline.tasks.fleet.works.health import health

UNHEALTHY_SINCE = "fleet.towline.dev/unhealthy-since"
_RECHECK_SECONDS = 5

_GUARDED = BindingGroup(
    "guarded",
    lambda binding: bool(dig(binding, "spec", "failover", "application") or UNHEALTHY_SINCE in binding.annotations),
)


@controller(
    "EvictByHealth",
    lease=TEMPLATE_LEASE,
    watches=_GUARDED.watches(lambda binding: [binding.generation, health_by_cluster(binding), can_move(binding)]),
    reads=[Cluster],
    uses={Secret: "get", **WRITES_BINDINGS},
    keys=_GUARDED.keys,
    key_for=explained_key,
)
def evict_by_health(key: str, ctx: Context) -> Outcome:
    """Note since when a workload is unhealthy in each cluster, and evict it once that has lasted."""
    binding, moment = binding_of(ctx, key), now()
    if binding is None:
        return Outcome("it has no binding")
    spec = BindingSpec.parse(binding["spec"])
    rule = spec.failover.application if spec.failover and spec.propagate_deps and can_move(binding) else None
    reported = health_by_cluster(binding)
    notes = noted(binding, [name for name in spec.assigned if rule and reported.get(name) == "Unhealthy"], moment)
    patience = rule.decision_conditions.toleration_seconds if rule else 0
    left = {name: patience - (moment - since).total_seconds() for name, since in notes.items()}
    due = _confirmed(ctx, Ref.parse(key), [name for name, seconds in left.items() if seconds <= 0])

    wanted = _with_notes(binding, {name: since for name, since in notes.items() if name not in due})
    again = min((s if s > 0 else _RECHECK_SECONDS for name, s in left.items() if name not in due), default=None)
    if rule and due:
        wanted = evicted(wanted, due, _task(binding, rule), moment)
        write_move(ctx, wanted, "EvictWorkloadFromClusterFailed", f"evict it from {', '.join(due)}")
        return Outcome(f"evicting it from {', '.join(due)}", requeue_after=again)
    if wanted != binding:
        ctx.replace(wanted)
    return Outcome(f"unhealthy in {', '.join(notes) or 'no cluster'}", requeue_after=again)


def noted(binding: Object, unhealthy: Iterable[str], moment: datetime) -> dict[str, datetime]:
    """Since when each of these clusters has been unhealthy. A note that cannot be read starts again."""
    earlier: dict[str, datetime] = {}
    with suppress(ValueError, TypeError, AttributeError):
        stored = orjson.loads(binding.annotations.get(UNHEALTHY_SINCE, "{}"))
        earlier = {name: parse_time(text) for name, text in stored.items()}
    return {name: earlier.get(name, moment) for name in sorted(unhealthy)}


def _with_notes(binding: Object, notes: dict[str, datetime]) -> Object:
    others = {key: value for key, value in binding.annotations.items() if key != UNHEALTHY_SINCE}
    text = orjson.dumps({name: timestamp(since, micro=True) for name, since in notes.items()}).decode()
    return with_marks(binding, annotations=others | ({UNHEALTHY_SINCE: text} if notes else {}))


def _confirmed(ctx: Context, ref: Ref, overdue: list[str]) -> list[str]:
    members = all_members(ctx) if overdue else []
    if is_blind(members):
        return []
    return [each.name for each in members if each.name in overdue and _is_still_unhealthy(ctx, ref, each)]


def _is_still_unhealthy(ctx: Context, ref: Ref, member: Member) -> bool:
    """The binding's word may be old: the copy may have recovered while Towline was not running."""
    if not in_sight(member):
        return not is_returning(member)
    try:
        client = ctx.cluster(MEMBERS, member.name)
        copy = client.get(client.resolve(ref.api_version, ref.kind), ref.object_key, live=True)
        return copy is not None and health(copy) == "Unhealthy"
    except (Unreachable, ValueError):
        return False


def _task(binding: Object, rule: ApplicationFailover) -> Json:
    mode = purge_mode(rule.purge_mode)
    producer = f"{'' if binding.namespace else 'cluster-'}resource-binding-application-failover-controller"
    task: Json = {"reason": BY_HEALTH, "producer": producer, "purgeMode": mode}
    if mode == "Gracefully":
        task["gracePeriodSeconds"] = rule.grace_period_seconds or DEFAULT_GRACE_SECONDS
    elif mode == "Never":
        task["suppressDeletion"] = True
    return task
