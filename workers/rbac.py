"""The hub permissions that each family needs, derived from what its tasks declare. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from towline.workers.controller import Task
from towline.workers.errors import Failure
from towline.workers.kinds import KNOWN, ClusterRole, ClusterRoleBinding, Event, Role, RoleBinding, ServiceAccount
from towline.workers.model import KindLike, as_kind
from towline.workers.objects import ALL_NAMESPACES, Json, Kind, Object
from towline.workers.watches import Watch

WATCHED = ""
"""The place of a rule that is needed in the namespaces that are watched."""

READ = ("get", "list", "watch")
_WRITE = ("create", "update", "patch", "delete")
_VERBS = (*READ, *_WRITE, "deletecollection", "approve", "bind", "escalate", "impersonate", "sign", "use", "*")

ELECTION: Json = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "patch"]}
"""What the watchers need in Towline's own namespace."""


@dataclass(frozen=True)
class Grant:
    place: str
    """A namespace, `WATCHED`, or `ALL_NAMESPACES`, which is also the place of cluster-scoped kinds."""
    group: str
    resource: str
    verbs: Sequence[str]


Rules = dict[str, list[Json]]
"""RBAC rules by their place."""


@dataclass(frozen=True)
class Needs:
    worker: Rules
    watcher: Rules
    """The reading part of the worker's rules. It serves beat too."""


def needs(tasks: Iterable[Task]) -> dict[str, Needs]:
    """By family."""
    families: defaultdict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        families[task.family].append(task)
    return {family: _needs(members) for family, members in sorted(families.items())}


def _needs(tasks: list[Task]) -> Needs:
    grants = [grant for task in tasks for grant in _grants(task)]
    # Only tasks on the objects of watched namespaces can be kept to those. Any other work may lead anywhere.
    roams = any(task.namespace or not (task.plain_kind and task.plain_kind.namespaced) for task in tasks)
    watched = ALL_NAMESPACES if roams else WATCHED
    return Needs(_rules(grants, watched, _VERBS), _rules(grants, watched, READ))


def _grants(task: Task) -> Iterator[Grant]:
    yield _grant(Event, WATCHED, ("get", "create", "patch"))
    if task.kind:
        yield _grant(task.kind, task.namespace, (*READ, "patch"))
        yield _grant(task.kind, task.namespace, ("patch",), "status")
        if task.owns:
            # Some clusters ask this of whoever makes a child that blocks its owner's deletion.
            yield _grant(task.kind, task.namespace, ("update",), "finalizers")
    for kind in task.owns:
        yield _grant(kind, task.namespace, (*READ, *_WRITE))
    for watch in (each if isinstance(each, Watch) else Watch(each) for each in (*task.reads, *task.watches)):
        if watch.kind:
            yield _grant(watch.kind, watch.namespace, READ)
    for target, words in task.uses.items():
        verbs = words.lower().replace(",", " ").split()
        if unknown := [verb for verb in verbs if verb not in _VERBS]:
            raise Failure(f"{task.name}: {unknown[0]!r} in `uses` is not a verb; choose from {', '.join(_VERBS)}")
        if isinstance(target, str):
            resource, _, subresource = target.strip().lower().partition("/")
            yield _grant(_named(resource), task.namespace, verbs, subresource)
        elif not isinstance(target, Watch):
            yield _grant(target, task.namespace, verbs)
        elif target.kind:
            yield _grant(target.kind, target.namespace, verbs)


def _named(resource: str) -> Kind:
    """A kind that only a name like `deployments.apps` tells of may be cluster-scoped."""
    plural, _, group = resource.partition(".")
    unknown = Kind(f"{group}/v1", plural, plural, namespaced=False)
    return next((kind for kind in KNOWN.values() if kind.resource == resource), unknown)


def _grant(target: KindLike, namespace: str, verbs: Sequence[str], subresource: str = "") -> Grant:
    kind = as_kind(target)
    resource = f"{kind.plural}/{subresource}".rstrip("/")
    return Grant(namespace if kind.namespaced else ALL_NAMESPACES, kind.group, resource, verbs)


def _rules(grants: Iterable[Grant], watched: str, allowed: Sequence[str]) -> Rules:
    """One rule for each place, group and set of verbs, in an order that never changes."""
    verbs: defaultdict[tuple[str, str, str], set[str]] = defaultdict(set)
    for grant in grants:
        verbs[grant.place or watched, grant.group, grant.resource].update(grant.verbs)
    merged: defaultdict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (place, group, resource), asked in sorted(verbs.items()):
        if "*" in asked:
            asked = {"*"} if "*" in allowed else set(allowed)
        if kept := tuple(verb for verb in allowed if verb in asked):
            merged[place, group, kept].append(resource)
    rules: Rules = {}
    for (place, group, kept), resources in merged.items():
        rules.setdefault(place, []).append({"apiGroups": [group], "resources": resources, "verbs": list(kept)})
    return rules


def manifests(tasks: Iterable[Task], prefix: str, home: str, confine_to: Sequence[str] = ()) -> list[Object]:
    """The accounts `PREFIX-watcher` and `PREFIX-FAMILY` in the namespace `home`, with their roles and bindings.

    With `confine_to`, the rules for watched namespaces hold in these alone, and otherwise in all.
    """
    watcher = ServiceAccount(f"{prefix}-watcher", home)
    objects = [watcher, *_bound(watcher, watcher.name, home, [ELECTION])]
    for family, need in needs(tasks).items():
        worker = ServiceAccount(f"{prefix}-{family.lower().replace('_', '-').strip('-')}", home)
        objects.append(worker)
        for account, name, rules in (
            (worker, worker.name, need.worker),
            (watcher, f"{worker.name}:read", need.watcher),
        ):
            placed: defaultdict[str, list[Json]] = defaultdict(list)
            for place, each in rules.items():
                for namespace in [place] if place else confine_to or [ALL_NAMESPACES]:
                    placed[namespace] += each
            objects += (obj for namespace, each in placed.items() for obj in _bound(account, name, namespace, each))
    return objects


def _bound(account: Object, name: str, place: str, rules: list[Json]) -> list[Object]:
    wide = place == ALL_NAMESPACES
    role_kind, binding_kind, namespace = (ClusterRole, ClusterRoleBinding, "") if wide else (Role, RoleBinding, place)
    # Installations in different namespaces must not share a role.
    name = f"{account.namespace}:{name}"
    reference = {"apiGroup": role_kind.group, "kind": role_kind.kind, "name": name}
    subjects = [{"kind": account.kind, "name": account.name, "namespace": account.namespace}]
    return [
        role_kind(name, namespace, rules=rules),
        binding_kind(name, namespace, roleRef=reference, subjects=subjects),
    ]
