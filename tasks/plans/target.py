"""Validates a Plan, and resolves the version and hash that its nodes should reach. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from towline import Object, dig
from towline.tasks.plans.api import Plan
from towline.tasks.plans.channel import followed_channel
from towline.tasks.plans.hashing import plan_hash
from towline.tasks.plans.nodes import completion_labels, selected
from towline.tasks.plans.validation import faults, label_faults
from towline.tasks.plans.versions import as_label, distribution, is_older


class Finding(NamedTuple):
    """A condition, without its type."""

    status: bool | None
    reason: str
    message: str = ""


@dataclass(frozen=True)
class Target:
    """Unless it is `usable`, the version and hash are the stored ones, and empty if there are none."""

    version: str
    hash: str
    validated: Finding
    resolved: Finding

    @property
    def usable(self) -> bool:
        return bool(self.validated.status and self.resolved.status)


_VALID = Finding(True, "PlanIsValid")


def resolve(
    plan: Plan, secrets: Mapping[str, Object | None], plans: Mapping[str, Object], nodes: Sequence[Object]
) -> Target:
    stored = plan.status.latest_version or "", plan.status.latest_hash or ""
    if not (found := list(faults(plan, secrets, plans))):
        version, resolved = _version(plan, nodes)
        if not resolved.status:
            return Target(*stored, _VALID, resolved)
        hash = plan_hash(plan, version, filter(None, (secrets[name] for name in hashed_secrets(plan))))
        if not (found := list(label_faults(completion_labels(plan, version, hash)))):
            return Target(version, hash, _VALID, resolved)
    return Target(*stored, Finding(False, "Error", "; ".join(found[:5])), Finding(None, "NotReady"))


def hashed_secrets(plan: Plan) -> list[str]:
    return [secret.name for secret in plan.spec.secrets if not secret.ignore_updates]


def _version(plan: Plan, nodes: Sequence[Object]) -> tuple[str, Finding]:
    if plan.spec.version:
        try:
            return as_label(plan.spec.version), Finding(True, "Version")
        except ValueError as error:
            return "", Finding(False, "Error", f"spec.version: {error}")
    url, poll = followed_channel(plan), plan.status.channel
    if url is None:
        return "", Finding(False, "Error", "there is nothing to upgrade to; set spec.version or spec.channel")
    if poll is None or poll.url != url:
        return "", Finding(None, "Polling", "the channel has yet to answer")
    if not poll.version:
        return "", Finding(False, "Error", poll.error or "")
    if not plan.spec.allow_downgrade and (newer := _newer_than(poll.version, plan, nodes)):
        advice = "set spec.allowDowngrade to follow it, or spec.version to stay"
        return "", Finding(False, "Downgrade", f"the channel offers {poll.version}, a step back from {newer}; {advice}")
    return poll.version, Finding(True, "Channel")


def _newer_than(version: str, plan: Plan, nodes: Sequence[Object]) -> str | None:
    known = plan.status.latest_version
    if version == known:
        return None
    if known and is_older(version, known):
        return known
    # A new Plan has no earlier version to go by, but the nodes of k3s and RKE2 report theirs.
    for node in selected(plan, nodes) if distribution(version) else ():
        running = dig(node, "status", "nodeInfo", "kubeletVersion", default="")
        if distribution(running) == distribution(version) and is_older(version, running):
            return f"{running}, which {node.name} runs"
    return None
