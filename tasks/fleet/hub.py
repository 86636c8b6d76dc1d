"""What kind of cluster the hub is, and so which of its objects may be propagated."""

import re
from dataclasses import dataclass
from functools import cache

from towline import Object, api_group, settings
from towline.tasks.fleet import marks
from towline.tasks.fleet.names import is_reserved
from towline.tasks.fleet.pods import group_kind

_NEVER = {"/Event", "events.k8s.io/Event", "coordination.k8s.io/Lease"}
_OWN_GROUPS = {f"{group}.karmada.io" for group in ("cluster", "policy", "work", "networking", "apps")}
OWN_CA = "kube-root-ca.crt"
"""The ConfigMap in which every cluster publishes its own CA. The hub's must not replace a member's by accident."""


def can_propagate(api_version: str, kind: str) -> bool:
    group = api_group(api_version)
    return group not in _OWN_GROUPS and f"{group}/{kind}" not in _NEVER


@dataclass(frozen=True)
class Hub:
    shared: bool = True
    """An ordinary cluster, whose own controllers act on the templates."""
    skipped_namespaces: tuple[re.Pattern[str], ...] = (re.compile("kube-.*"),)
    writes_template_status: bool = False
    syncs_namespaces: bool = False
    keeps_empty_workloads: bool = False

    def skips(self, namespace: str) -> bool:
        return is_reserved(namespace) or any(pattern.fullmatch(namespace) for pattern in self.skipped_namespaces)

    def refusal(self, obj: Object) -> str | None:
        """Why no policy may claim `obj`, if none may."""
        if not can_propagate(obj["apiVersion"], obj.kind):
            return f"objects of kind {obj.kind} are never propagated"
        namespace = obj.name if group_kind(obj) == "/Namespace" else obj.namespace
        if namespace and self.skips(namespace):
            return f"nothing is propagated from the namespace {namespace}"
        if marks.CLAIMED_BY in obj.labels:
            return f"it is claimed by a {obj.labels[marks.CLAIMED_BY]}"
        return None

    def needs_naming(self, obj: Object) -> bool:
        """Whether the hub's own controllers made `obj`, so that only a selector with its name may choose it."""
        owners = obj["metadata"].get("ownerReferences") or ()
        named = group_kind(obj), obj.name
        made_here = any(owner.get("controller") for owner in owners) or named == ("/ServiceAccount", "default")
        return named == ("/ConfigMap", OWN_CA) or (self.shared and made_here)

    @property
    def guards_namespaces(self) -> bool:
        """Whether a member's namespaces must outlive whatever happens on the hub."""
        return self.shared and not self.syncs_namespaces

    def sends_namespace(self, namespace: Object) -> bool:
        return (
            self.syncs_namespaces
            and not (namespace.deleting or namespace.name == "default" or self.skips(namespace.name))
            and namespace.labels.get(marks.SKIP_NAMESPACE, "").lower() != "true"
        )


@cache
def this_hub() -> Hub:
    given = settings()
    bare = given.fleet_hub == "bare"
    return Hub(
        shared=not bare,
        skipped_namespaces=given.fleet_skip_namespaces,
        writes_template_status=bare if given.fleet_template_status is None else given.fleet_template_status,
        syncs_namespaces=bare if given.fleet_sync_namespaces is None else given.fleet_sync_namespaces,
        keeps_empty_workloads=given.fleet_empty_workloads,
    )
