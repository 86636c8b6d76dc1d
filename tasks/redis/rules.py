"""The rule table: a snapshot in, what the cluster needs out, most urgent first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from towline import find_condition, some
from towline.tasks.redis import exposure, membership, moves, recovery, restarts, settings
from towline.tasks.redis.slots import ALL
from towline.tasks.redis.snapshot import Member, Snapshot
from towline.tasks.redis.status import UNTRIED

ENSURE_RESOURCE, JOIN_NODE, ENSURE_SLOTS, REBALANCE = "EnsureResource", "JoinNode", "EnsureSlots", "Rebalance"
HEAL_POD, CLEAN_RESOURCE, UPDATE_ACCOUNT, UPDATE_CONFIG = "HealPod", "CleanResource", "UpdateAccount", "UpdateConfig"
RESOURCES_READY, ACCOUNTS_READY = "ResourcesReady", "AccountsReady"


@dataclass(frozen=True)
class Need:
    actor: str | None
    """`None` when there is nothing to do but wait."""
    reason: str
    message: str
    held: bool = False
    """It waits for a person, so it keeps no later rule waiting."""


Rule = Callable[[Snapshot], Iterator[Need]]


def decide(s: Snapshot) -> list[Need]:
    """Every repair that applies, or else the first planned change; then upkeep, which never holds up either."""
    if s.cluster.spec.hibernate:
        if pods := _pods([member for member in s.members if member.uid]):
            return [Need(None, "Hibernating", f"stopping {pods}")]
        return [Need(None, "Hibernated", "the pods are stopped and the volumes kept", held=True)]
    needs = [need for rule in REPAIRS for need in rule(s)]
    for rule in CHANGES:
        if all(need.held for need in needs):
            needs += rule(s)
    return needs + [need for rule in UPKEEP for need in rule(s)]


def _pods(members: list[Member]) -> str:
    return some(sorted({member.pod for member in members}), most=4)


def dead_primary(s: Snapshot) -> Iterator[Need]:
    for promotion in sorted(recovery.promotions(s), key=lambda promotion: promotion.mode is None):
        if promotion.mode:
            yield Need(ENSURE_SLOTS, "FailingOver", f"promoting {promotion.replica.pod}: {promotion.why}")
        else:
            yield Need(None, "PrimaryDown", promotion.why)


def ownerless_slots(s: Snapshot) -> Iterator[Need]:
    if emptied := recovery.emptied(s):
        yield Need(ENSURE_SLOTS, "Emptied", f"{_pods(emptied)} came back empty, and no copy is left")
    # A new cluster gets its settings first. One that needs a restart would otherwise roll it as soon as it was up.
    if s.unused and (settings.untried(s.cluster) or s.stale_objects or any(member.outdated for member in s.members)):
        return
    if slots := recovery.ownerless(s):
        yield Need(ENSURE_SLOTS, "AssigningSlots", f"assigning slots {slots.brief()}")


def open_slots(s: Snapshot) -> Iterator[Need]:
    if any(membership.knows(m.source, m.target) and membership.knows(m.target, m.source) for m in moves.open_moves(s)):
        yield Need(REBALANCE, "FinishingMoves", f"finishing the move of slots {s.marked.brief()}")
    elif moves.adrift(s):
        yield Need(REBALANCE, "TracingMoves", f"looking for the keys of the open slots {s.marked.brief()}")
    elif s.marked:
        yield Need(None, "SlotsOpen", f"slots {s.marked.brief()} are in mid-move, and one end is down")
    elif s.moving:
        yield Need(REBALANCE, "Rebalancing", "moving slots")


def dead_pods(s: Snapshot) -> Iterator[Need]:
    # The pod is the evidence that a dead primary's host is gone, so it stays until its replica is promoted.
    if (stuck := restarts.stuck(s)) and not any(promotion.mode for promotion in recovery.promotions(s)):
        yield Need(HEAL_POD, "HostGone", f"deleting {_pods(stuck)}, whose host is gone")
    if stillborn := restarts.stillborn(s):
        yield Need(HEAL_POD, "ReplacingPod", f"replacing {_pods(stillborn)}, outdated and serving nothing")


def strangers(s: Snapshot) -> Iterator[Need]:
    pairs = membership.introductions(s) + membership.attachments(s)
    if members := [member for member, _ in pairs] + membership.to_open(s):
        yield Need(JOIN_NODE, "Joining", f"joining {_pods(members)}")


def dead_nodes(s: Snapshot) -> Iterator[Need]:
    if dead := membership.to_forget(s):
        yield Need(CLEAN_RESOURCE, "Forgetting", f"forgetting {len(dead)} nodes that no pod has any more")


def unsettled(s: Snapshot) -> Iterator[Need]:
    if obstacle := membership.unsettled(s):
        yield Need(None, "Waiting" if s.cluster.status.formed else "Creating", obstacle)


def drained_shards(s: Snapshot) -> Iterator[Need]:
    if drained := [shard for shard in s.shards if shard in s.plan and s.drained(shard)]:
        yield Need(CLEAN_RESOURCE, "RemovingShard", f"removing the empty shard {drained[-1]}")
    elif holders := [m for m in s.live if s.leaving(m.shard) and m.server.keys and not s.layout[m.shard]]:
        yield Need(None, "RemovingShard", f"not removing {_pods(holders)} while there are keys on it")


def _step(actor: str, reason: str, step: restarts.Step | None) -> Iterator[Need]:
    if step and step.action == "hold":
        yield Need(None, f"{reason}Held", step.why, held=True)
    elif step:
        yield Need(None if step.action == "wait" else actor, reason, step.why)


def surplus_replicas(s: Snapshot) -> Iterator[Need]:
    return _step(CLEAN_RESOURCE, "RemovingReplicas", restarts.shrink_step(s))


def departures(s: Snapshot) -> Iterator[Need]:
    counts = {shard.index: shard.pods for shard in s.cluster.status.shards}
    if departing := [member for member in s.members if counts and member.ordinal >= counts.get(member.shard, 0)]:
        yield Need(None, "RemovingPods", f"waiting for {_pods(departing)} to stop")


def outdated_pods(s: Snapshot) -> Iterator[Need]:
    # A setting that is still to be stored would need a second roll, or be missing after the restart.
    if not (settings.untried(s.cluster) or any(not need.held for need in objects(s))):
        yield from _step(HEAL_POD, "RollingUpdate", restarts.roll_step(s))


def misplaced_slots(s: Snapshot) -> Iterator[Need]:
    if s.covered == ALL and (planned := moves.planned_moves(s)):
        if obstacle := moves.overflow(planned):
            yield Need(None, "DataDoesNotFit", obstacle, held=True)
        else:
            yield Need(REBALANCE, "Rebalancing", "moving slots")


def hurried_servers(s: Snapshot) -> Iterator[Need]:
    if hurried := membership.to_calm(s):
        yield Need(JOIN_NODE, "Joining", f"restoring the node timeout of {_pods(hurried)}")


def plan_behind_spec(s: Snapshot) -> Iterator[Need]:
    if (planning := moves.next_plan(s)).obstacle:
        yield Need(None, planning.reason, planning.obstacle, held=planning.reason != "Resizing")


def objects(s: Snapshot) -> Iterator[Need]:
    yield from _own_condition(s, RESOURCES_READY)
    if s.stale_objects and s.accounts_digest:
        yield Need(ENSURE_RESOURCE, "Provisioning", f"updating {', '.join(s.stale_objects[:4])}")


def accounts(s: Snapshot) -> Iterator[Need]:
    yield from _own_condition(s, ACCOUNTS_READY)
    if stale := [member for member in s.live if member.server.accounts_digest != s.accounts_digest]:
        yield Need(UPDATE_ACCOUNT, "UpdatingAccounts", f"updating the accounts on {_pods(stale)}")
    elif s.live and any(user.problem == UNTRIED for user in s.cluster.status.users):
        yield Need(UPDATE_ACCOUNT, "UpdatingAccounts", "adding users")


def _own_condition(s: Snapshot, type: str) -> Iterator[Need]:
    """Two actors run on every change of the spec without being asked, and report in a condition of their own."""
    found = find_condition(s.cluster, type)
    if not found or found.get("observedGeneration") != s.cluster.generation or found["reason"] == "Provisioning":
        yield Need(None, "Provisioning", "applying the spec")
    elif found["status"] != "True":
        yield Need(None, found["reason"], found.get("message", ""), held=True)


def configuration(s: Snapshot) -> Iterator[Need]:
    if faults := settings.faults(s):
        yield Need(None, "InvalidConfig", "; ".join(faults[:8]), held=True)
    names = {*settings.untried(s.cluster), *settings.withdrawn(s.cluster)}
    names.update(*settings.drift(s).values())
    if names and s.live:
        yield Need(UPDATE_CONFIG, "Configuring", f"applying {', '.join(sorted(names)[:8])}")


def addresses(s: Snapshot) -> Iterator[Need]:
    if wrong := exposure.misannounced(s):
        yield Need(UPDATE_CONFIG, "Announcing", f"changing the announced address of {_pods(wrong)}")
    if exposure.exposed(s.cluster) and (bare := [m for m in s.needed if m.answer and not m.external]):
        yield Need(None, "NoExternalAddress", f"the Services of {_pods(bare)} have no external address", held=True)


def unready_pods(s: Snapshot) -> Iterator[Need]:
    if unready := [member for member in s.needed if member.answer and not member.ready]:
        yield Need(None, "PodsNotReady", f"waiting for Kubernetes to report {_pods(unready)} as ready", held=True)


REPAIRS: tuple[Rule, ...] = (dead_primary, ownerless_slots, open_slots, dead_pods, strangers, dead_nodes, unsettled)
CHANGES: tuple[Rule, ...] = (drained_shards, surplus_replicas, departures, outdated_pods, misplaced_slots)
UPKEEP: tuple[Rule, ...] = (
    hurried_servers,
    plan_behind_spec,
    objects,
    accounts,
    configuration,
    addresses,
    unready_pods,
)
