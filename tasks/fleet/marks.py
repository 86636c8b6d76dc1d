"""The labels, annotations and finalizers that tie templates, policies, bindings, Works and copies together."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from towline import join_key


class Link(NamedTuple):
    """Points at an object: by permanent id in a label, which can be selected, and by name in annotations."""

    prefix: str

    @property
    def id(self) -> str:
        return f"{self.prefix}.karmada.io/permanent-id"

    @property
    def namespace(self) -> str:
        return f"{self.prefix}.karmada.io/namespace"

    @property
    def name(self) -> str:
        return f"{self.prefix}.karmada.io/name"

    def annotations(self, namespace: str | None, name: str) -> dict[str, str]:
        return {self.namespace: namespace, self.name: name} if namespace else {self.name: name}

    def target(self, obj: Mapping[str, Any]) -> str | None:
        """The key of the object that `obj` points at."""
        annotations = obj["metadata"].get("annotations") or {}
        name = annotations.get(self.name)
        return join_key(annotations.get(self.namespace, ""), name) if name else None


POLICY = Link("propagationpolicy")
CLUSTER_POLICY = Link("clusterpropagationpolicy")
BINDING = Link("resourcebinding")
CLUSTER_BINDING = Link("clusterresourcebinding")
WORK = Link("work")

MANAGED = "karmada.io/managed"
SYSTEM = "karmada.io/system"
CLAIMED_BY = "resourcetemplate.karmada.io/claimed-by"
MANAGED_BY = "binding.karmada.io/managed-by"
RETAIN_REPLICAS = "resourcetemplate.karmada.io/retain-replicas"
SKIP_NAMESPACE = "namespace.karmada.io/skip-auto-propagation"
SERVICE_NAME = "kubernetes.io/service-name"
DEPENDED_BY = "resourcebinding.karmada.io/depended-by-"

TEMPLATE_UID = "resourcetemplate.karmada.io/uid"
TEMPLATE_GENERATION = "resourcetemplate.karmada.io/generation"
MANAGED_LABELS = "resourcetemplate.karmada.io/managed-labels"
MANAGED_ANNOTATIONS = "resourcetemplate.karmada.io/managed-annotations"
CONFLICT_RESOLUTION = "work.karmada.io/conflict-resolution"
APPLIED_PLACEMENT = "policy.karmada.io/applied-placement"
APPLIED_OVERRIDES = "policy.karmada.io/applied-overrides"
APPLIED_CLUSTER_OVERRIDES = "policy.karmada.io/applied-cluster-overrides"
DEPENDENCIES = "resourcebinding.karmada.io/dependencies"

# Facts that Karmada keeps in memory, and workers that share none keep on the objects.
TEMPLATE_KEY = "fleet.towline.dev/template"
ASSIGNED_REPLICAS = "fleet.towline.dev/assigned-replicas"
LAZY_DIGEST = "fleet.towline.dev/lazy-digest"
FIRST_SEEN = "fleet.towline.dev/first-seen"
SELECTED_KINDS = "fleet.towline.dev/selected-kinds"
ON_DEMAND = "fleet.towline.dev/created-on-demand"

CLUSTER_FINALIZER = "karmada.io/cluster-controller"
POLICY_FINALIZER = "karmada.io/propagation-policy-controller"
CLUSTER_POLICY_FINALIZER = "karmada.io/cluster-propagation-policy-controller"
BINDING_FINALIZER = "karmada.io/binding-controller"
CLUSTER_BINDING_FINALIZER = "karmada.io/cluster-resource-binding-controller"
DEPENDENCIES_FINALIZER = "karmada.io/binding-dependencies-distributor"
WORK_FINALIZER = "karmada.io/execution-controller"

NOT_READY_TAINT = "cluster.karmada.io/not-ready"
UNREACHABLE_TAINT = "cluster.karmada.io/unreachable"

CLAIM_LABELS = (POLICY.id, CLUSTER_POLICY.id)
CLAIM_ANNOTATIONS = (POLICY.namespace, POLICY.name, CLUSTER_POLICY.name)
COPY_LABELS = (*CLAIM_LABELS, BINDING.id, CLUSTER_BINDING.id, WORK.id, MANAGED)
COPY_ANNOTATIONS = (
    *CLAIM_ANNOTATIONS,
    BINDING.namespace,
    BINDING.name,
    CLUSTER_BINDING.name,
    WORK.namespace,
    WORK.name,
    TEMPLATE_UID,
    TEMPLATE_GENERATION,
    MANAGED_LABELS,
    MANAGED_ANNOTATIONS,
    CONFLICT_RESOLUTION,
)
