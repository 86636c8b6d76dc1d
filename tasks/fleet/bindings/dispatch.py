"""The last step of a pass: one Work for each of a binding's clusters, and none for any other."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from towline import Conflict, Context, Failure, Object, Terminal, Wait, dig
from towline.tasks.fleet.api import BindingSpec
from towline.tasks.fleet.bindings.desired import binding_finalizer, follows_template
from towline.tasks.fleet.hub import this_hub
from towline.tasks.fleet.lookups import announce, overrides_for, works_of
from towline.tasks.fleet.rendering.drafts import Draft, assemble
from towline.tasks.fleet.rendering.overriders import OverrideError
from towline.tasks.fleet.rendering.overrides import Applied, describe
from towline.tasks.fleet.rendering.render import render
from towline.tasks.fleet.scheduling.members import Member
from towline.tasks.fleet.works.writing import store_work, work_to_write

_WRITES_AT_ONCE = 8


@dataclass
class Dispatched:
    changed: list[str] = field(default_factory=list)
    """The clusters whose Works were written or deleted."""
    fault: Failure | Wait | None = None


def spared(spec: BindingSpec, cluster: str) -> bool:
    """Whether a Work outlives the loss of its cluster: until an eviction has finished, or dispatching resumes."""
    return cluster in spec.leaving or bool(spec.suspension and spec.suspension.covers(cluster))


def dispatch(
    ctx: Context, template: Object, binding: Object, spec: BindingSpec, members: Sequence[Member], *, frozen: bool
) -> Dispatched:
    """One cluster's failure stops no other. While `frozen`, an edit to the template alone changes no Work."""
    result, works, targets = Dispatched(), works_of(ctx, binding), spec.targets
    leftovers = {cluster: work for cluster, work in works.items() if cluster not in targets}
    try:
        _clean_up(ctx, binding, spec, leftovers, result)
    except Failure as error:
        result.fault = error
    if purging := {task.from_cluster for task in spec.graceful_eviction_tasks} & leftovers.keys() - set(spec.leaving):
        result.fault = result.fault or Wait(f"waiting for the copy in {min(purging)} to go first", after=5)
        return result

    overrides = overrides_for(ctx, template)
    for policy in overrides:
        # So that one which is deleted, or stops matching, is undone.
        ctx.depend_on(policy.KIND, policy.key, whole=False)
    frozen = frozen or not follows_template(binding)
    faults: list[Exception] = []
    writes: dict[str, tuple[Object, list[Applied]]] = {}

    @contextmanager
    def noting_faults(cluster: str) -> Iterator[None]:
        try:
            yield
        except OverrideError as error:
            ctx.event("ApplyOverridePolicyFailed", str(error), on=template, warning=True)
            faults.append(error)
        except (Conflict, Wait) as error:
            result.fault = result.fault or error
        except Failure as error:
            faults.append(Failure(f"cannot write the Work for cluster {cluster}: {error}"))

    for member in members:
        if member.name in targets and not member.terminating:
            with noting_faults(member.name):
                old = works.get(member.name)
                draft, applied = render(template, binding, spec, member, overrides, this_hub())
                held = frozen and old and _same_but_for_template(draft, old)
                if not held and (work := work_to_write(ctx, draft, old)):
                    writes[member.name] = work, applied

    # Side by side, or the last member would wait for one write to the hub for each of the others.
    with ThreadPoolExecutor(_WRITES_AT_ONCE) as pool:
        sent = {cluster: pool.submit(store_work, ctx, work) for cluster, (work, _) in writes.items()}
    for cluster, (_, applied) in writes.items():
        with noting_faults(cluster):
            sent[cluster].result()
            result.changed.append(cluster)
            for name in dict.fromkeys(describe(entry.policy) for entry in applied):
                ctx.event("ApplyOverridePolicySucceed", f"applied {name} for cluster {cluster}", on=template)

    if faults:
        message = "; ".join(map(str, faults))
        announce(ctx, binding, "SyncWorkFailed", message)
        only_overrides = result.fault is None and all(isinstance(fault, OverrideError) for fault in faults)
        result.fault = Terminal(message) if only_overrides else Failure(message)
    elif result.fault is None and (result.changed or ctx.recovering) and (targets or leftovers):
        announce(ctx, binding, "SyncWorkSucceed", f"the Works are up to date for {', '.join(targets) or 'no cluster'}")
    return result


def _same_but_for_template(draft: Draft, old: Object) -> bool:
    new = assemble(draft, old)
    return not old.deleting and new.annotations == old.annotations and _switches(new) == _switches(old)


def _switches(work: Object) -> list[bool]:
    return [bool(work["spec"].get(key)) for key in ("suspendDispatching", "preserveResourcesOnDeletion")]


def _clean_up(
    ctx: Context, binding: Object, spec: BindingSpec, leftovers: dict[str, Object], result: Dispatched
) -> None:
    doomed = {cluster: work for cluster, work in leftovers.items() if not (work.deleting or spared(spec, cluster))}
    for cluster, work in leftovers.items():
        held = spec.suspension and spec.suspension.covers(cluster)
        if held and not work.deleting and not work["spec"].get("suspendDispatching"):
            ctx.patch(work, {"spec": {"suspendDispatching": True}}, guard=False)
    if doomed:
        live = ctx.get(ctx.resolve(binding["apiVersion"], binding.kind), binding.key, live=True)
        if live is None or (live.uid, live.generation) != (binding.uid, binding.generation):
            raise Conflict(f"{binding.kind} {binding.key} changed during the run", 409)
        _delete(ctx, binding, doomed)
        result.changed += doomed


def _delete(ctx: Context, binding: Object, works: dict[str, Object]) -> None:
    preserve, faults = bool(dig(binding, "spec", "preserveResourcesOnDeletion")), []
    for cluster, work in works.items():
        try:
            # The policy may have asked for this only just now, and the Work must know before it goes.
            if preserve and not work["spec"].get("preserveResourcesOnDeletion"):
                ctx.patch(work, {"spec": {"preserveResourcesOnDeletion": True}}, guard=False)
            ctx.delete(work, guard=False)
        except Failure as error:
            faults.append(f"cannot delete the Work for cluster {cluster}: {error}")
    if faults:
        ctx.event("CleanupWorkFailed", "; ".join(faults), on=binding, warning=True)
        raise Failure("; ".join(faults))


def finalize(ctx: Context, binding: Object) -> str:
    """Delete the Works of a binding that is being deleted, and let it go."""
    finalizer = binding_finalizer(binding.namespace)
    if finalizer not in binding.finalizers:
        return "its binding is being deleted"
    works = {cluster: work for cluster, work in works_of(ctx, binding, whole=False).items() if not work.deleting}
    _delete(ctx, binding, works)
    ctx.remove_finalizer(binding, finalizer)
    return f"deleted the Works for {', '.join(works) or 'no cluster'}"
