"""Propagate: one pass from a template to its Works, which writes each object once.

The claim, the placement and the Works are worked out together, since the hub's API server is what limits the fleet.
ApplyPolicy, ScheduleBinding and SyncBinding each run one of those steps alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from towline import (
    ALL_NAMESPACES,
    ApiError,
    Conflict,
    Context,
    Failure,
    Json,
    Object,
    Terminal,
    Wait,
    Watch,
    actor,
    content_changed,
    controller,
    dig,
    everyone,
    find_condition,
    now,
    parse_time,
    spec_changed,
    spec_or_metadata_changed,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import (
    BindingSpec,
    Cluster,
    ClusterOverridePolicy,
    ClusterPropagationPolicy,
    ClusterResourceBinding,
    OverridePolicy,
    PropagationPolicy,
    ResourceBinding,
    Work,
)
from towline.tasks.fleet.bindings import claim as claims
from towline.tasks.fleet.bindings.desired import at_version_of, enlisted, with_decision, with_spec
from towline.tasks.fleet.bindings.dispatch import Dispatched, dispatch, finalize
from towline.tasks.fleet.bindings.status import binding_status
from towline.tasks.fleet.hub import this_hub
from towline.tasks.fleet.lookups import (
    BINDING_KINDS,
    TEMPLATE_LEASE,
    all_members,
    announce,
    binding_kind,
    bound_templates,
    is_binding,
    policies_for,
    template_key,
    template_ref,
    works_of,
)
from towline.tasks.fleet.names import Ref
from towline.tasks.fleet.policies.choice import choose, is_claimed, with_claim
from towline.tasks.fleet.scheduling.candidates import NoClusterFitError, UnschedulableError
from towline.tasks.fleet.scheduling.members import Member
from towline.tasks.fleet.scheduling.schedule import Decision, is_scheduled_here, schedule, without_departed


def _as_template(obj: Object) -> list[str]:
    return [] if obj.namespace and this_hub().skips(obj.namespace) else [Ref.of(obj).key]


def template_of_work(work: Object) -> Iterator[str]:
    return filter(None, [work.annotations.get(marks.TEMPLATE_KEY)])


def explained_key(obj: Object) -> str | None:
    """The key under which an object is worked on, be it a template or a binding."""
    if is_binding(obj):
        return template_key(obj)
    return Ref.of(obj).key if is_claimed(obj) or not this_hub().refusal(obj) else None


def _scheduling_view(cluster: Object) -> object:
    return [cluster.labels, cluster["spec"], cluster.deleting, dig(cluster, "status", "apiEnablements")]


TEMPLATES = Watch(to=_as_template, when=lambda obj: [content_changed(obj), obj.labels, obj.annotations])
"""Subscribed to for each kind that a policy selects or a workload depends on."""


@controller(
    "Propagate",
    lease=TEMPLATE_LEASE,
    watches=[
        TEMPLATES,
        *(Watch(kind, to=lambda b: [template_key(b)], when=spec_or_metadata_changed) for kind in BINDING_KINDS),
        Watch(Work, to=template_of_work, when=spec_changed, namespace=ALL_NAMESPACES),
        Watch(Cluster, to=everyone, when=_scheduling_view),
    ],
    reads=(Cluster, PropagationPolicy, ClusterPropagationPolicy, OverridePolicy, ClusterOverridePolicy),
    uses={
        "*.*": "get list watch patch",
        Work: "create update delete",
        ResourceBinding: "create update",
        ClusterResourceBinding: "create update",
        "resourcebindings.work.karmada.io/status": "patch",
        "clusterresourcebindings.work.karmada.io/status": "patch",
    },
    keys=bound_templates,
    key_for=explained_key,
)
def propagate(key: str, ctx: Context) -> str:
    """Claim a template for its policy, schedule it, and write its Works."""
    return Pass(ctx, template_ref(key)).run(claim=True, place=True, render=True)


@actor("ApplyPolicy", lease=TEMPLATE_LEASE, keys=bound_templates)
def apply_policy(key: str, ctx: Context) -> str:
    """Claim a template for its policy, and create or refresh its binding."""
    return Pass(ctx, template_ref(key)).run(claim=True)


@actor("ScheduleBinding", lease=TEMPLATE_LEASE, keys=bound_templates)
def schedule_binding(key: str, ctx: Context) -> str:
    """Choose the clusters of a template's binding, and share out its replicas."""
    return Pass(ctx, template_ref(key)).run(place=True)


@actor("SyncBinding", lease=TEMPLATE_LEASE, keys=bound_templates)
def sync_binding(key: str, ctx: Context) -> str:
    """Render the Works of a template's binding, with their overrides, and delete those that it no longer needs."""
    return Pass(ctx, template_ref(key)).run(render=True)


@dataclass
class Pass:
    ctx: Context
    ref: Ref
    stored: Object | None = None
    """The binding as the hub has it."""
    claim: claims.Claim | None = None
    waiting: str | None = None
    notes: list[str] = field(default_factory=list)

    def run(self, *, claim: bool = False, place: bool = False, render: bool = False) -> str:
        ctx, ref = self.ctx, self.ref
        wanted = self.stored = ctx.get(binding_kind(ref.namespace), ref.binding_key)
        if wanted and wanted.deleting:
            self._wake_requirers(wanted)
            return finalize(ctx, wanted)
        template = ctx.get(ctx.resolve(ref.api_version, ref.kind), ref.object_key)
        if template is None:
            return "not found"
        if claim:
            template, wanted = self._claim(template)
        if (
            wanted is None
            or template_key(wanted) != ref.key
            or dig(wanted, "spec", "resource", "uid") not in (None, template.uid)
        ):
            if wanted and wanted != self.stored:
                self._write(wanted, template)
            return self._end("it has no binding")

        wanted, members = enlisted(wanted), all_members(ctx)
        spec, decision = BindingSpec.parse(wanted["spec"]), None
        if place:
            wanted, decision = self._place(wanted, spec, members)
            if wanted["spec"].get("clusters") != dig(self.stored, "spec", "clusters"):
                spec = BindingSpec.parse(wanted["spec"])
        before = self.stored
        moved = dig(before, "spec", "clusters") != dig(wanted, "spec", "clusters") or bool(
            decision and decision.applied_placement
        )
        # A new placement is recorded before it is acted on. A mere edit goes to the members first.
        binding = self._write(at_version_of(wanted, template), template) if wanted != before else wanted
        if self.claim and self.claim.digest:
            # Before the Works, which name the template's generation: an annotation raises a Deployment's.
            template = ctx.update(template, claims.with_digest(template, self.claim.digest))
        sent = dispatch(ctx, template, binding, spec, members, frozen=bool(self.waiting)) if render else Dispatched()
        if sent.changed:
            self.notes.append(f"synced the Works for {', '.join(sent.changed)}")
            binding = self._write(at_version_of(binding, template), template)
        self._report(binding, spec, decision, moved=moved, is_new=before is None)
        if sent.fault:
            raise sent.fault
        if decision and decision.error:
            raise _retry(binding, decision)
        return self._end("unchanged")

    def _end(self, otherwise: str) -> str:
        if self.waiting:
            raise Wait(self.waiting)
        return "; ".join(self.notes) or otherwise

    def _claim(self, template: Object) -> tuple[Object, Object | None]:
        ctx, hub, stored = self.ctx, this_hub(), self.stored
        choice = choose(template, policies_for(ctx, template), hub)
        policy = choice.policy
        changes_hands = is_claimed(template) and (policy is None or with_claim(template, policy) != template)
        if changes_hands and claims.is_held_under_another_version(ctx, template):
            return template, None
        if policy and (missing := claims.missing_override(ctx, policy)):
            self.waiting = f"{policy.KIND.kind} {policy.key} waits for the {missing}"
            return template, stored
        if stored and dig(stored, "spec", "resource", "uid") not in (None, template.uid):
            if policy is None:
                return template, None
            self._check_heir(template, stored)
        if policy and stored is None and template.deleting:
            return template, None

        claim = self.claim = claims.plan_claim(ctx, template, stored, choice, hub)
        claimed = claims.write_claim(ctx, template, claim)
        if claimed is template and stored is None and claim.binding:
            # The cache may still hold a template whose binding the garbage collector has already taken.
            live = ctx.get(ctx.resolve(self.ref.api_version, self.ref.kind), self.ref.object_key, live=True)
            if live is None or live.uid != template.uid or live.deleting:
                return template, None
        if policy is None:
            self.notes += [f"released: {choice.why}"] if changes_hands else [] if stored else [choice.why]
            if changes_hands and stored:
                self._wake_requirers(stored)
        elif claim.held:
            self.notes.append(f"the lazy {policy.KIND.kind} {policy.key} waits for it to change")
        return claimed, claim.binding

    def _check_heir(self, template: Object, binding: Object) -> None:
        """A binding that was made for another object passes to this one only if it was left with no owner."""
        other = Ref.named_by(binding["spec"]["resource"])
        if (other.group, other.name) != (self.ref.group, self.ref.name):
            message = f"its binding's name, {binding.name}, is taken by {other.key}; rename one of the two"
            raise Failure(message, reason="ApplyPolicyFailed", also=[template])
        if binding["metadata"].get("ownerReferences"):
            raise Wait(f"the binding of an earlier {self.ref} has yet to be collected", after=30)

    def _place(self, binding: Object, spec: BindingSpec, members: Sequence[Member]) -> tuple[Object, Decision | None]:
        def decide(among: Sequence[Member]) -> tuple[Object, Decision | None]:
            if not is_scheduled_here(binding, spec):
                return with_spec(binding, clusters=without_departed(binding["spec"].get("clusters") or [], among)), None
            decision = schedule(binding, spec, among, keep_empty=this_hub().keeps_empty_workloads)
            return with_decision(binding, decision), decision

        placed, decision = decide(members)
        # Dropping a cluster deletes its copy, which the cache alone may not decide. A fresh run happens once, and
        # often right after a taint was removed.
        dropped = spec.assigned.keys() - {cluster["name"] for cluster in placed["spec"].get("clusters") or ()}
        if dropped or (decision and decision.fresh):
            return decide(all_members(self.ctx, live=True))
        return placed, decision

    def _write(self, wanted: Object, template: Object) -> Object:
        stored, policy = self.stored, self.claim and self.claim.choice.policy
        if wanted == stored:
            return wanted
        by_policy = policy and self.claim and _policy_part(self.claim.binding) != _policy_part(stored)
        try:
            written = self.stored = self.ctx.replace(wanted) if stored else self.ctx.create(wanted)
        except Conflict:
            raise
        except ApiError as error:
            if "being terminated" in str(error):
                raise Wait("its namespace is being deleted") from None
            message = f"cannot write the {wanted.kind} {wanted.name}: {error}"
            if stored and not by_policy and dig(stored, "spec", "clusters") != dig(wanted, "spec", "clusters"):
                raise Failure(message, reason="ScheduleBindingFailed", also=[stored, template]) from None
            raise Failure(message, reason="ApplyPolicyFailed", also=[template]) from None
        if policy and by_policy:
            self.notes.append(f"applied {policy.KIND.kind} {policy.key}")
            self.ctx.event("ApplyPolicySucceed", self.notes[-1], on=template)
        return written

    def _report(
        self, binding: Object, spec: BindingSpec, decision: Decision | None, *, moved: bool, is_new: bool
    ) -> None:
        """Events, and the status: at once if it holds what no later run could work out, and otherwise later."""
        ctx, shown = self.ctx, find_condition(binding, "Scheduled") or {}
        if decision:
            failure = ctx.scrub(str(decision.error)) if decision.error else None
            if moved or (failure and failure != shown.get("message")):
                for message in filter(None, (failure, *decision.failed_terms)):
                    announce(ctx, binding, "ScheduleBindingFailed", message)
            if not failure and (moved or decision.fresh or shown.get("status") == "False"):
                self.notes.append(f"scheduled to {decision.summary}")
                announce(ctx, binding, "ScheduleBindingSucceed", self.notes[-1])
            other_term = decision.affinity_name != dig(binding, "status", "schedulerObservingAffinityName")
            if decision.error or decision.fresh or other_term or (moved and not is_new):
                works = works_of(ctx, binding, whole=False)
                ctx.update_status(binding, binding_status(binding, spec, works, decision, moved=moved))
        behind = decision and dig(binding, "status", "schedulerObservedGeneration") != binding.generation
        if ctx.changed or ctx.recovering or (behind and decision and not decision.error) or "status" not in binding:
            ctx.enqueue("AggregateStatus", after=1)

    def _wake_requirers(self, binding: Object) -> None:
        keys = [f"{binding.namespace}/{parent['name']}" for parent in binding["spec"].get("requiredBy") or ()]
        parents = (self.ctx.get(ResourceBinding.KIND, key) for key in keys if binding.namespace)
        self.ctx.enqueue_all("SyncDependencies", [template_key(parent) for parent in parents if parent])


def _policy_part(binding: Object | None) -> Json | None:
    """A binding without what the scheduler and the template's version put there."""
    if binding is None:
        return None
    spec = {key: value for key, value in binding["spec"].items() if key not in ("clusters", "resource")}
    return spec | {label: binding.labels.get(label) for label in marks.CLAIM_LABELS}


def _retry(binding: Object, decision: Decision) -> Failure | Wait:
    message = str(decision.error)
    if isinstance(decision.error, NoClusterFitError):
        return Terminal(message)
    if isinstance(decision.error, UnschedulableError):
        return Failure(message)
    since = dig(find_condition(binding, "Scheduled"), "lastUpdateTime")
    return Wait(message, after=min(max((now() - parse_time(since)).total_seconds() if since else 0, 1), 10))
