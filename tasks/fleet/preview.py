"""What applying some manifests to the hub would do, worked out by the controllers' own functions, with no write."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache

from towline import (
    ApiError,
    Client,
    Failure,
    Kind,
    NotFound,
    NotServed,
    Object,
    Wait,
    join_key,
    now,
    timestamp,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import (
    BindingSpec,
    Cluster,
    ClusterOverridePolicy,
    ClusterPropagationPolicy,
    Override,
    OverridePolicy,
    Policy,
    PropagationPolicy,
    Work,
)
from towline.tasks.fleet.bindings.claim import plan_claim
from towline.tasks.fleet.bindings.desired import with_decision
from towline.tasks.fleet.bindings.dispatch import spared
from towline.tasks.fleet.bindings.references import dependencies_of
from towline.tasks.fleet.clusters.access import MEMBERS
from towline.tasks.fleet.hub import can_propagate, this_hub
from towline.tasks.fleet.lookups import BINDING_KINDS, binding_kind
from towline.tasks.fleet.names import Ref, execution_space
from towline.tasks.fleet.policies.choice import choose, claim_key, policy_rank
from towline.tasks.fleet.rendering.drafts import assemble, stamp
from towline.tasks.fleet.rendering.overriders import OverrideError
from towline.tasks.fleet.rendering.overrides import describe, matching_overrides, override_rank
from towline.tasks.fleet.rendering.render import render
from towline.tasks.fleet.scheduling.members import Member
from towline.tasks.fleet.scheduling.schedule import is_scheduled_here, schedule
from towline.tasks.fleet.works.copies import belongs_to, manifests_of, slot_for
from towline.tasks.fleet.works.delivery import check_takeover
from towline.tasks.fleet.works.diff import copy_diff
from towline.tasks.fleet.works.retain import with_retained

_UNBORN = "9" * 20
"""The version of an object that does not exist yet: newer than all that do, which matters to a lazy policy."""
_CALLS_AT_ONCE = 4
_POLICIES = (PropagationPolicy, ClusterPropagationPolicy)
_OVERRIDES = (OverridePolicy, ClusterOverridePolicy)


@dataclass
class ClusterPreview:
    cluster: str
    placed: bool
    why: str
    replicas: int | None = None
    overrides: list[str] = field(default_factory=list)
    action: str = ""
    """What happens to its copy."""
    diff: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass
class TemplatePreview:
    template: str
    policy: str | None
    why: str
    notes: list[str] = field(default_factory=list)
    clusters: list[ClusterPreview] = field(default_factory=list)
    error: str | None = None


def preview(hub: Client, manifests: Sequence[Object], namespace: str) -> list[TemplatePreview]:
    """One preview for each template among the manifests, and for each on the hub that their policies touch."""
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        stored = pool.map(lambda each: hub.api.decode(_as_stored(hub, each, namespace)), manifests)
        given = {Ref.of(obj): obj for obj in stored}
        world = _World(hub, given)
        templates = {ref: obj for ref, obj in given.items() if can_propagate(ref.api_version, ref.kind)}
        templates = {Ref.of(obj): obj for obj in world.touched()} | templates
        return list(pool.map(world.preview, (templates[ref] for ref in sorted(templates))))


def _as_stored(hub: Client, manifest: Object, namespace: str) -> Object:
    """The object with the hub's defaults, from a dry run, in which the hub also refuses what it would refuse."""
    kind, obj = hub.resolve(manifest["apiVersion"], manifest.kind), manifest.clone()
    home = obj["metadata"]["namespace"] = (obj.namespace or namespace) if kind.namespaced else ""
    live = hub.get(kind, obj.key)
    options = {"dryRun": "All", "fieldValidation": "Strict"}
    try:
        if live:
            # As with `kubectl apply`, what others have added stays, the claim included.
            obj = with_retained(obj, live)
            return Object(hub.request("PUT", kind.path(home, obj.name), obj, query=options))
        try:
            stored = Object(hub.request("POST", kind.path(home), obj, query=options))
        except NotFound:
            # Its namespace may come with the same files.
            obj["metadata"]["namespace"] = "default"
            stored = Object(hub.request("POST", kind.path("default"), obj, query=options))
            stored["metadata"]["namespace"] = home
    except ApiError as error:
        cause = "see why with kubectl apply --dry-run=server" if kind.kind == "Secret" else error
        raise Failure(f"the hub would refuse {kind.kind} {join_key(home, obj.name)}: {cause}") from None
    stored["metadata"] |= {"creationTimestamp": timestamp(now()), "resourceVersion": _UNBORN}
    return stored


class _World:
    """The hub as it would be with the given objects applied."""

    def __init__(self, hub: Client, given: dict[Ref, Object]) -> None:
        self.hub, self.given = hub, given
        self._stored: Callable[..., list[Object]] = cache(hub.list)
        self.policies: list[Policy] = [m.parse(obj) for m in _POLICIES for obj in self._all(m.KIND)]
        self.overrides: list[Override] = [m.parse(obj) for m in _OVERRIDES for obj in self._all(m.KIND)]
        self.members = [Member(cluster) for cluster in self._all(Cluster.KIND)]

    def _all(self, kind: Kind) -> list[Object]:
        given = {ref: obj for ref, obj in self.given.items() if ref[:2] == (kind.api_version, kind.kind)}
        return list(({Ref.of(obj): obj for obj in self._stored(kind)} | given).values())

    def touched(self) -> Iterator[Object]:
        """The hub's templates that the given policies select, or selected before."""
        for policy in (p for p in self.policies if Ref.of(p.raw) in self.given):
            kinds = {(s.api_version, s.kind) for s in policy.spec.resource_selectors}
            before = policy.annotations.get(marks.SELECTED_KINDS, "").split(",")
            for api_version, kind in kinds | {(name.split()[0], name.split()[1]) for name in before if " " in name}:
                for obj in self._list(api_version, kind, policy.namespace):
                    if policy_rank(policy, obj, this_hub()) or claim_key(obj) == policy.key:
                        yield from () if this_hub().refusal(obj) else [obj]
        overrides = [o for o in self.overrides if Ref.of(o.raw) in self.given]
        overrides += [m.parse(old) for m in _OVERRIDES for old in self._stored(m.KIND) if Ref.of(old) in self.given]
        clusters_change = any(ref.kind == "Cluster" and not can_propagate(*ref[:2]) for ref in self.given)
        if overrides or clusters_change:
            bound = {Ref.named_by(b["spec"]["resource"]) for kind in BINDING_KINDS for b in self.hub.list(kind)}
            for api_version, kind in {ref[:2] for ref in bound}:
                for obj in self._list(api_version, kind, ""):
                    if Ref.of(obj) in bound and (clusters_change or any(override_rank(o, obj) for o in overrides)):
                        yield obj

    def _list(self, api_version: str, kind: str, namespace: str) -> list[Object]:
        try:
            return self._stored(self.hub.resolve(api_version, kind), namespace)
        except NotServed:
            return []

    def preview(self, template: Object) -> TemplatePreview:
        ref, hub = Ref.of(template), this_hub()
        choice = choose(template, self.policies, hub)
        policy, stored = choice.policy, self.hub.get(binding_kind(ref.namespace), ref.binding_key)
        result = TemplatePreview(str(ref), f"{policy.KIND.kind} {policy.key}" if policy else None, choice.why)
        if policy is None:
            result.notes += ["its copies stay as they are"] if stored else []
            return result
        present = {o.name for o in self.overrides if o.namespace == policy.namespace}
        if missing := [name for name in policy.spec.dependent_overrides if name not in present]:
            result.notes.append(f"nothing happens until the override policy {missing[0]} exists")
            return result
        claim = plan_claim(self.hub, template, stored, choice, hub)
        if claim.held:
            result.notes.append("the policy is lazy, so it has no effect until the template changes")
        if (binding := claim.binding) is None:
            return result

        spec, dropped = BindingSpec.parse(binding["spec"]), {}
        if is_scheduled_here(binding, spec):
            decision = schedule(binding, spec, self.members, keep_empty=hub.keeps_empty_workloads)
            binding, dropped = with_decision(binding, decision), dict(decision.dropped)
            spec = BindingSpec.parse(binding["spec"])
            result.error = f"{decision.error.reason}: {decision.error}" if decision.error else None
            result.notes += decision.failed_terms
            result.notes += [f"affinity {decision.affinity_name} is used"] if decision.affinity_name else []
        else:
            result.notes.append("its scheduling is suspended, or left to another scheduler")
        if spec.propagate_deps:
            needs = [f"{need['kind']} {need.get('name', 'by label')}" for need in dependencies_of(template)]
            result.notes += [f"it takes along {', '.join(needs)}"] if needs else []
        is_divided = spec.placement and spec.placement.strategy != "Duplicated" and len(spec.clusters) > 1
        if is_divided and spec.replicas and template.resource_version == _UNBORN:
            result.notes.append("where shares tie, the odd replica may go to another cluster once it has its UID")
        for member in self.members:
            why = dropped.get(member.name, "has no share, and settled replicas are not moved")
            result.clusters.append(self._cluster(claim.template, binding, spec, member, why))
        return result

    def _cluster(
        self, template: Object, binding: Object, spec: BindingSpec, member: Member, why_not: str
    ) -> ClusterPreview:
        name = member.name
        old = self.hub.get(Work.KIND, f"{execution_space(name)}/{Ref.of(template).work_name}")
        if name not in spec.targets:
            action = "" if old is None else "keep for now" if spared(spec, name) else "delete"
            action = "preserve" if action == "delete" and spec.preserve_resources_on_deletion else action
            return ClusterPreview(name, False, why_not, action=action)
        why = "passes every filter" if name in spec.assigned else "runs a workload that needs it"
        result = ClusterPreview(name, True, why, spec.assigned.get(name) if spec.is_workload else None)
        try:
            draft, applied = render(
                template, binding, spec, member, matching_overrides(self.overrides, template), this_hub()
            )
            result.overrides = list(dict.fromkeys(describe(entry.policy) for entry in applied))
            work = assemble(draft, old)
            result.action, result.diff = self._compare(name, work, stamp(manifests_of(work)[0], work))
            result.action += ", once dispatching resumes" if draft.suspended and result.diff else ""
        except (OverrideError, Failure, Wait) as error:
            result.action, result.error = "leave as it is", str(error)
        return result

    def _compare(self, cluster: str, work: Object, manifest: Object) -> tuple[str, list[str]]:
        member = MEMBERS.connect(self.hub, cluster)
        slot = slot_for(member, Ref.of(manifest))
        copy = member.get(slot.kind, slot.ref.object_key)
        if copy is None:
            return "create", copy_diff(None, manifest)
        if not belongs_to(copy, work):
            check_takeover(self.hub, work, manifest, copy)
        wanted = with_retained(manifest, copy)
        if copy.kind != "Secret":
            # The member's own defaults would otherwise show as removals.
            path = slot.kind.path(slot.ref.namespace, slot.ref.name)
            wanted = member.api.decode(member.request("PUT", path, wanted, query={"dryRun": "All"}))
        lines = copy_diff(copy, wanted)
        return "adopt" if not belongs_to(copy, work) else "update" if lines else "unchanged", lines
