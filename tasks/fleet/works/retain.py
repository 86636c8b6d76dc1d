"""What a member's copy keeps when it is replaced, and whether it needs replacing at all."""

from towline import Json, Object, dig, digest
from towline.tasks.fleet import marks
from towline.tasks.fleet.pods import containers, group_kind
from towline.tasks.fleet.rendering.prune import is_account_token

_RETAINED = {
    "batch/Job": ("spec.selector", "spec.template.metadata.labels", "spec.completions"),
    "/Service": ("spec.clusterIP", "spec.clusterIPs", "spec.healthCheckNodePort"),
    "/PersistentVolumeClaim": ("spec.volumeName",),
    "/PersistentVolume": ("spec.claimRef",),
    "/Pod": ("spec.nodeName", "spec.serviceAccountName", "spec.serviceAccount", "spec.volumes"),
}
# The member fills these in when the manifest has none, and then refuses to have them taken away.
_RETAINED_IF_UNSET = {"/PersistentVolumeClaim": ("spec.storageClassName",), "/Pod": ("spec.imagePullSecrets",)}


def with_retained(manifest: Object, copy: Object) -> Object:
    """The object to replace `copy` with."""
    wanted, kind = manifest.clone(), group_kind(manifest)
    for key in ("resourceVersion", "uid", "finalizers", "ownerReferences"):
        if key in copy["metadata"]:
            wanted["metadata"][key] = copy["metadata"][key]
    for part, record in (("labels", marks.MANAGED_LABELS), ("annotations", marks.MANAGED_ANNOTATIONS)):
        ours = copy.annotations.get(record, "").split(",")
        theirs = {key: value for key, value in (copy["metadata"].get(part) or {}).items() if key not in ours}
        wanted["metadata"][part] = theirs | (wanted["metadata"].get(part) or {})

    paths = [*_RETAINED.get(kind, ())]
    paths += [path for path in _RETAINED_IF_UNSET.get(kind, ()) if dig(wanted, *path.split(".")) is None]
    if kind == "apps/Deployment" and manifest.labels.get(marks.RETAIN_REPLICAS) == "true":
        paths.append("spec.replicas")
    if kind == "/Service" and dig(wanted, "spec", "type") == "ExternalName":
        paths = []
    if is_account_token(manifest):
        paths.append("data")
    if kind == "rbac.authorization.k8s.io/ClusterRole" and "aggregationRule" in manifest:
        paths.append("rules")
    for path in paths:
        _carry(copy, wanted, *path.split("."))

    if kind == "/ServiceAccount":
        for field in ("secrets", "imagePullSecrets"):
            listed = wanted.get(field) or []
            names = {ref.get("name") for ref in listed}
            if merged := listed + [ref for ref in copy.get(field) or () if ref.get("name") not in names]:
                wanted[field] = merged
    elif kind == "/Pod":
        running = {each["name"]: each for each in containers(copy["spec"], "containers", "initContainers")}
        for container in containers(wanted.get("spec") or {}, "containers", "initContainers"):
            _carry(running.get(container.get("name"), {}), container, "volumeMounts")
    return wanted


def _carry(source: Json, target: Json, *path: str) -> None:
    if (value := dig(source, *path)) is not None:
        for step in path[:-1]:
            target = target.setdefault(step, {})
        target[path[-1]] = value


def body(obj: Json) -> Json:
    return {key: value for key, value in obj.items() if key not in ("metadata", "status")}


def applied_version(work: Object, copy: Object) -> str:
    """Names the state in which a write of this Work's manifest left the copy."""
    if copy.kind == "Secret":
        # A digest of its data would be open to guessing by anyone who can see the Work's status.
        return f"{work.generation}/{copy.resource_version}"
    return f"{work.generation}/{digest(body(copy), 16)}"


def is_current(wanted: Object, copy: Object, work: Object, recorded: str | None) -> bool:
    """Whether replacing `copy` with `wanted` would change nothing.

    The member adds defaults, so a body that differs is still current if it is as our last write left it.
    """
    if wanted.labels != copy.labels or wanted.annotations != copy.annotations:
        return False
    return body(wanted) == body(copy) or (recorded is not None and recorded == applied_version(work, copy))


def disowned(copy: Object) -> Json:
    """The merge patch that takes our marks off a copy which is to stay."""
    return {
        "metadata": {
            "labels": dict.fromkeys(key for key in marks.COPY_LABELS if key in copy.labels),
            "annotations": dict.fromkeys(key for key in marks.COPY_ANNOTATIONS if key in copy.annotations),
        }
    }
