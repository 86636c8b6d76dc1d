"""SyncImpersonation: lets a member's impersonator act as those whom the hub allows to reach that member."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from towline import (
    ClusterRole,
    ClusterRoleBinding,
    Context,
    Json,
    Kind,
    Namespace,
    Object,
    Role,
    RoleBinding,
    Watch,
    controller,
    dig,
    everyone,
    index,
    settings,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Cluster
from towline.tasks.fleet.clusters.join import IMPERSONATOR
from towline.tasks.fleet.clusters.spaces import SPACES, is_open
from towline.tasks.fleet.hub import this_hub
from towline.tasks.fleet.rendering.drafts import Draft
from towline.tasks.fleet.scheduling.members import Member
from towline.tasks.fleet.works.sets import WRITES_WORKS, WorkSet

_GRANTS = WorkSet("impersonation")
_EVERY_CLUSTER = "/"
"""No object can have this name."""


def reach_of(role: Object) -> set[str]:
    """The clusters whose proxy a ClusterRole covers."""

    def covers(rule: Json, group: str, resource: str) -> bool:
        groups, resources = set(rule.get("apiGroups") or ()), set(rule.get("resources") or ())
        return bool(groups & {group, "*"} and resources & {f"{resource}/proxy", "*/proxy", "*"})

    reach: set[str] = set()
    for rule in role.get("rules") or ():
        names = set(rule.get("resourceNames") or ())
        if covers(rule, "cluster.karmada.io", "clusters"):
            reach |= names - {_EVERY_CLUSTER} if names else {_EVERY_CLUSTER}
        # The one object of that resource is called karmada, so a rule for other names grants nothing.
        if covers(rule, "search.karmada.io", "proxying") and (not names or "karmada" in names):
            reach.add(_EVERY_CLUSTER)
    return reach


_BY_REACH = index(ClusterRole, "reach", reach_of)
_BY_ROLE = index(ClusterRoleBinding, "role", lambda binding: [binding["roleRef"]["name"]])


def _is_on() -> bool:
    chosen = settings().fleet_impersonation
    return not this_hub().shared if chosen is None else chosen


@controller(
    "SyncImpersonation",
    Cluster.KIND,
    when=lambda cluster: cluster["spec"].get("impersonatorSecretRef"),
    watches=[
        Watch(ClusterRole, to=lambda r: everyone(r) if _is_on() and reach_of(r) else (), when=lambda r: r.get("rules")),
        Watch(ClusterRoleBinding, to=lambda b: everyone(b) if _is_on() else (), when=lambda b: b.get("subjects")),
        SPACES,
        _GRANTS.watch(),
    ],
    uses=WRITES_WORKS,
    succeeded="SyncImpersonationConfigSucceed",
    failed="SyncImpersonationConfigFailed",
)
def sync_impersonation(cluster: Object, ctx: Context) -> str:
    """Let a member's impersonator act as the subjects whom the hub's RBAC allows to reach it."""
    home = dig(cluster, "spec", "impersonatorSecretRef", "namespace")
    if not (home and _is_on() and is_open(ctx, Member(cluster))):
        _GRANTS.sync(ctx, cluster.name, [])
        return "it may impersonate nobody"
    roles = {role for name in (cluster.name, _EVERY_CLUSTER) for role in ctx.keys(ClusterRole, where=_BY_REACH(name))}
    bindings = [binding for role in roles for binding in ctx.list(ClusterRoleBinding, where=_BY_ROLE(role))]
    named = (_as_checked(subject) for binding in bindings for subject in binding.get("subjects") or ())
    subjects = [subject for subject in named if _can_exist(ctx, subject)]
    drafts = [Draft(cluster.name, manifest, owner=cluster.owner_reference()) for manifest in grants(subjects, home)]
    _GRANTS.sync(ctx, cluster.name, drafts)
    return f"it may impersonate {len({(s['kind'], s.get('namespace'), s['name']) for s in subjects})} subjects"


def _as_checked(subject: Json) -> Json:
    """A ServiceAccount may be bound by its user name, but impersonating it is always checked as a ServiceAccount."""
    match subject["kind"], subject["name"].split(":"):
        case "User", ["system", "serviceaccount", namespace, name] if namespace and name:
            return {"kind": "ServiceAccount", "namespace": namespace, "name": name}
    return subject


def _can_exist(ctx: Context, subject: Json) -> bool:
    if subject["kind"] != "ServiceAccount":
        return True
    name = subject["namespace"]
    namespace = None if "/" in name or name in (".", "..") else ctx.depend_on(Namespace, name)
    return namespace is not None and not namespace.deleting


def grants(subjects: Iterable[Json], home: str) -> Iterator[Object]:
    """The RBAC objects that let the impersonator, whose namespace is `home`, act as exactly these subjects.

    A ServiceAccount is granted by a Role, as a ClusterRole would cover its namesakes in every namespace.
    """
    names: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set), {"": defaultdict(set)})
    for subject in subjects:
        namespace = subject["namespace"] if subject["kind"] == "ServiceAccount" else ""
        names[namespace][f"{subject['kind'].lower()}s"].add(subject["name"])
    for namespace, by_resource in sorted(names.items()):
        rules = [
            {"apiGroups": [""], "resources": [resource], "resourceNames": sorted(allowed), "verbs": ["impersonate"]}
            for resource, allowed in sorted(by_resource.items())
        ]
        kinds: tuple[Kind, Kind] = (Role, RoleBinding) if namespace else (ClusterRole, ClusterRoleBinding)
        metadata = {"labels": {marks.SYSTEM: "true"}}
        yield kinds[0](IMPERSONATOR, namespace, metadata=metadata, rules=rules)
        yield kinds[1](
            IMPERSONATOR,
            namespace,
            metadata=metadata,
            roleRef={"apiGroup": kinds[0].group, "kind": kinds[0].kind, "name": IMPERSONATOR},
            subjects=[{"kind": "ServiceAccount", "namespace": home, "name": IMPERSONATOR}],
        )
