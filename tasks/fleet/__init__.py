"""The fleet family: propagates the hub's objects to member clusters, from Karmada's own manifests."""

from towline.tasks.fleet import explain
from towline.tasks.fleet.bindings import aggregate, dependencies, propagate
from towline.tasks.fleet.clusters import impersonation, lifecycle, namespaces, probe
from towline.tasks.fleet.failover import by_health, by_taint, finish, tainting
from towline.tasks.fleet.policies import sync as policies_sync
from towline.tasks.fleet.quotas import sync as quotas_sync
from towline.tasks.fleet.rescheduling import deschedule, rebalance
from towline.tasks.fleet.services import collect, definitions, dispatch, imports, multicluster
from towline.tasks.fleet.works import reflect
from towline.tasks.fleet.works import sync as works_sync

__all__ = [
    "aggregate",
    "by_health",
    "by_taint",
    "collect",
    "definitions",
    "dependencies",
    "deschedule",
    "dispatch",
    "explain",
    "finish",
    "impersonation",
    "imports",
    "lifecycle",
    "multicluster",
    "namespaces",
    "policies_sync",
    "probe",
    "propagate",
    "quotas_sync",
    "rebalance",
    "reflect",
    "tainting",
    "works_sync",
]
