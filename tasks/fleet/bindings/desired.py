"""The binding that a template and its policy call for, and the binding that a scheduling decision leaves. Pure."""

from uuid import uuid4

from towline import Json, Object, dig
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Policy
from towline.tasks.fleet.lookups import binding_kind
from towline.tasks.fleet.names import Ref
from towline.tasks.fleet.pods import replicas_of, requirements_of
from towline.tasks.fleet.policies.choice import with_claim, with_marks
from towline.tasks.fleet.rendering.render import binding_link
from towline.tasks.fleet.scheduling.schedule import Decision

_INHERITED = (
    "propagateDeps",
    "schedulerName",
    "failover",
    "conflictResolution",
    "preserveResourcesOnDeletion",
    "schedulePriority",
)


def binding_finalizer(namespace: str) -> str:
    return marks.BINDING_FINALIZER if namespace else marks.CLUSTER_BINDING_FINALIZER


def binding_for(template: Object, old: Object | None = None) -> Object:
    """The template's binding with no policy's say in it: `old`, or a new one, tied to the template."""
    ref = Ref.of(template)
    binding = old or binding_kind(ref.namespace)(ref.binding_name, ref.namespace, spec={"conflictResolution": "Abort"})
    resource = {"apiVersion": ref.api_version, "kind": ref.kind, "name": ref.name, "uid": template.uid}
    resource |= {"namespace": ref.namespace} if ref.namespace else {}
    # The version is refreshed only along with a real change, or each status write would cause a write here too.
    same = dig(binding, "spec", "resource", "uid") == template.uid
    resource["resourceVersion"] = (
        same and dig(binding, "spec", "resource", "resourceVersion")
    ) or template.resource_version
    binding = with_spec(enlisted(binding), resource=resource)
    binding["metadata"]["ownerReferences"] = [template.owner_reference()]
    return binding


def enlisted(binding: Object) -> Object:
    """With its id and its finalizer."""
    return with_marks(
        binding,
        labels={binding_link(binding.namespace).id: binding.uid or str(uuid4()), **binding.labels},
        finalizers=list(dict.fromkeys([*binding.finalizers, binding_finalizer(binding.namespace)])),
    )


def with_spec(binding: Object, **fields: object) -> Object:
    """With these fields of its spec replaced. None, False and an empty list remove one."""
    spec = {key: value for key, value in binding["spec"].items() if key not in fields}
    given = {key: value for key, value in fields.items() if value is not None and value is not False and value != []}
    return Object(binding, spec=spec | given)


def under_policy(template: Object, policy: Policy, old: Object | None) -> Object:
    """Refreshed from the template and the policy. Its clusters, requirers and eviction tasks are left alone."""
    given: Json = policy.raw["spec"]
    inherited = {key: given.get(key) for key in _INHERITED}
    if any(selector.kind == "ServiceImport" for selector in policy.spec.resource_selectors):
        inherited["propagateDeps"] = True
    held = {"scheduling": True} if dig(old, "spec", "suspension", "scheduling") else {}
    return with_spec(
        with_claim(binding_for(template, old), policy),
        **inherited | {"conflictResolution": policy.spec.conflict_resolution},
        placement=given.get("placement") or {},
        suspension=(given.get("suspension") or {}) | held or None,
        replicas=replicas_of(template) or None,
        replicaRequirements=requirements_of(template),
    )


def with_decision(binding: Object, decision: Decision) -> Object:
    applied = {marks.APPLIED_PLACEMENT: decision.applied_placement} if decision.applied_placement else {}
    return with_spec(with_marks(binding, annotations=binding.annotations | applied), clusters=decision.clusters)


def at_version_of(binding: Object, template: Object) -> Object:
    return with_spec(binding, resource=binding["spec"]["resource"] | {"resourceVersion": template.resource_version})


def follows_template(binding: Object) -> bool:
    """False for a binding that its policy has released: its copies stay as they were."""
    labels = (*marks.CLAIM_LABELS, marks.MANAGED_BY)
    return any(label in binding.labels for label in labels) or bool(binding["spec"].get("requiredBy"))
