"""The fleet's kinds. They keep Karmada's groups and fields, so its manifests apply unchanged."""

from towline.tasks.fleet.api.binding import Binding, BindingSpec, ClusterResourceBinding, ResourceBinding
from towline.tasks.fleet.api.cluster import Cluster
from towline.tasks.fleet.api.override import ClusterOverridePolicy, Override, OverridePolicy
from towline.tasks.fleet.api.policy import ClusterPropagationPolicy, Policy, PropagationPolicy
from towline.tasks.fleet.api.work import Work

__all__ = [
    "Binding",
    "BindingSpec",
    "Cluster",
    "ClusterOverridePolicy",
    "ClusterPropagationPolicy",
    "ClusterResourceBinding",
    "Override",
    "OverridePolicy",
    "Policy",
    "PropagationPolicy",
    "ResourceBinding",
    "Work",
]
