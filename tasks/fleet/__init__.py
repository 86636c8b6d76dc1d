"""The fleet family: propagates the hub's objects to member clusters, from Karmada's own manifests."""

from towline.tasks.fleet import explain
from towline.tasks.fleet.bindings import aggregate, dependencies, propagate
from towline.tasks.fleet.clusters import lifecycle, namespaces, probe
from towline.tasks.fleet.policies import sync as policies_sync
from towline.tasks.fleet.works import reflect
from towline.tasks.fleet.works import sync as works_sync

__all__ = [
    "aggregate",
    "dependencies",
    "explain",
    "lifecycle",
    "namespaces",
    "policies_sync",
    "probe",
    "propagate",
    "reflect",
    "works_sync",
]
