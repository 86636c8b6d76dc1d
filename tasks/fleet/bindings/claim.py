"""The first step of a pass: settle which policy holds the template, and mark the template so."""

from dataclasses import dataclass

from towline import ApiError, Client, Conflict, Context, Failure, Object, Wait, api_group, join_key
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import (
    ClusterOverridePolicy,
    ClusterPropagationPolicy,
    OverridePolicy,
    Policy,
    PropagationPolicy,
)
from towline.tasks.fleet.bindings.desired import under_policy
from towline.tasks.fleet.hub import Hub
from towline.tasks.fleet.names import Ref
from towline.tasks.fleet.policies.choice import Choice, claim_key, with_claim, with_marks
from towline.tasks.fleet.policies.lazy import is_held, user_digest


@dataclass(frozen=True)
class Claim:
    """What a choice of policy means for a template and its binding."""

    choice: Choice
    template: Object
    binding: Object | None
    held: bool = False
    """A lazy policy has the claim, and waits for the template to change."""
    digest: str | None = None
    """What the template must record, once its binding is written, for a lazy policy."""


def holder_of(client: Client, obj: Object) -> Policy | None:
    key = claim_key(obj)
    if key is None:
        return None
    return client.get(PropagationPolicy, key) if "/" in key else client.get(ClusterPropagationPolicy, key)


def plan_claim(client: Client, template: Object, binding: Object | None, choice: Choice, hub: Hub) -> Claim:
    """Writes nothing."""
    policy = choice.policy
    if policy is None:
        return Claim(choice, with_digest(with_claim(template, None), None), binding and with_claim(binding, None))
    claimed = with_claim(template, policy)
    if policy.spec.activation_preference != "Lazy":
        return Claim(choice, with_digest(claimed, None), under_policy(template, policy, binding))
    digest, holder = user_digest(template, hub), holder_of(client, template)
    if choice.displaced or is_held(template, digest, policy, holder, has_binding=binding is not None):
        return Claim(choice, with_digest(claimed, digest), binding and with_claim(binding, policy), held=True)
    return Claim(choice, claimed, under_policy(template, policy, binding), digest=digest)


def with_digest(template: Object, digest: str | None) -> Object:
    others = {key: value for key, value in template.annotations.items() if key != marks.LAZY_DIGEST}
    return with_marks(template, annotations=others | ({marks.LAZY_DIGEST: digest} if digest else {}))


def is_held_under_another_version(client: Client, template: Object) -> bool:
    """An object that is served in two versions has two keys, and only the one that its policy selects may act."""
    holder, ref = holder_of(client, template), Ref.of(template)
    if holder is None or holder.deleting:
        return False
    selectors = [s for s in holder.spec.resource_selectors if s.kind == ref.kind]
    versions = {s.api_version for s in selectors if api_group(s.api_version) == ref.group}
    return bool(versions) and ref.api_version not in versions


def missing_override(client: Client, policy: Policy) -> str | None:
    """The first of the policy's `dependentOverrides` that does not exist. A task is woken when it appears."""
    kind = OverridePolicy.KIND if policy.namespace else ClusterOverridePolicy.KIND
    read = client.depend_on if isinstance(client, Context) else client.get
    for name in policy.spec.dependent_overrides:
        if read(kind, join_key(policy.namespace, name), whole=False) is None:
            return f"{kind.kind} {name}"
    return None


def write_claim(ctx: Context, template: Object, claim: Claim) -> Object:
    """The template, with the claim on it."""
    policy, displaced = claim.choice.policy, claim.choice.displaced
    if claim.template == template:
        return template
    if policy:
        # Linked before the write, so that a policy which is deleted at this very moment still gets its claim back.
        current = ctx.depend_on(policy.KIND, policy.key)
        if current is None or current.deleting:
            raise Conflict(f"{policy.KIND.kind} {policy.key} is being deleted", 409)
        if not {marks.POLICY_FINALIZER, marks.CLUSTER_POLICY_FINALIZER} & set(current.finalizers):
            raise Wait(f"{policy.KIND.kind} {policy.key} has yet to get its finalizer", after=5)
    try:
        written = ctx.update(template, claim.template)
    except Conflict:
        raise
    except ApiError as error:
        what = f"claim it for {policy.KIND.kind} {policy.key}" if policy else "release its claim"
        reason = "PreemptPolicyFailed" if displaced else "ApplyPolicyFailed"
        raise Failure(f"cannot {what}: {error}", reason=reason, also=[template]) from None
    if policy and displaced:
        message = f"{policy.KIND.kind} {policy.key} took over from {displaced.KIND.kind} {displaced.key}"
        ctx.event("PreemptPolicySucceed", message, on=template)
    return written
