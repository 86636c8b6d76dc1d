"""Removes from a manifest what only made sense on the hub."""

from towline import Json, dig
from towline.tasks.fleet.pods import containers, group_kind

SERVER_METADATA = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
    "ownerReferences",
    "finalizers",
)
_JOB_LABELS = tuple(prefix + key for key in ("controller-uid", "job-name") for prefix in ("", "batch.kubernetes.io/"))
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_ANNOTATIONS = {
    "apps/Deployment": ("deployment.kubernetes.io/revision", "deployment.kubernetes.io/revision-history"),
    "apps/DaemonSet": ("deprecated.daemonset.template.generation",),
    "/PersistentVolumeClaim": ("volume.kubernetes.io/selected-node",),
}


def prune(manifest: Json) -> None:
    """Change `manifest` in place."""
    metadata, spec, kind = manifest["metadata"], manifest.get("spec"), group_kind(manifest)
    manifest.pop("status", None)
    _drop(metadata, *SERVER_METADATA)
    _drop(metadata.get("annotations"), *_ANNOTATIONS.get(kind, ()))
    if kind == "batch/Job":
        _drop(spec, "ttlSecondsAfterFinished")
        if not dig(spec, "manualSelector"):
            for path in (("selector", "matchLabels"), ("template", "metadata", "labels")):
                _drop(dig(spec, *path), *_JOB_LABELS)
            _drop(metadata.get("labels"), *_JOB_LABELS)
    elif kind == "/Service" and dig(spec, "clusterIP") != "None":
        _drop(spec, "clusterIP", "clusterIPs")
    elif kind == "/ServiceAccount":
        own = f"{metadata['name']}-token-"
        if kept := [ref for ref in manifest.pop("secrets", None) or () if not ref.get("name", "").startswith(own)]:
            manifest["secrets"] = kept
    elif is_account_token(manifest):
        _drop(manifest, "data")
        _drop(metadata.get("annotations"), "kubernetes.io/service-account.uid")


def prune_assigned(manifest: Json) -> None:
    """Also remove, in place, what an ordinary cluster's own controllers wrote into the template."""
    annotations, spec, kind = manifest["metadata"].get("annotations") or {}, manifest.get("spec"), group_kind(manifest)
    if kind == "/Pod" and spec:
        _drop(spec, "nodeName")
        lists = [(each, "volumeMounts") for each in containers(spec, "containers", "initContainers")]
        for holder, field in [(spec, "volumes"), *lists]:
            if kept := [v for v in holder.pop(field, None) or () if not v["name"].startswith("kube-api-access-")]:
                holder[field] = kept
    elif kind in ("/PersistentVolumeClaim", "/PersistentVolume"):
        if _BOUND_BY_CONTROLLER in annotations:
            _drop(spec, "volumeName", "claimRef")
        _drop(dig(spec, "claimRef"), "uid", "resourceVersion")
        _drop(
            annotations,
            _BOUND_BY_CONTROLLER,
            "pv.kubernetes.io/bind-completed",
            "volume.kubernetes.io/storage-provisioner",
            "volume.beta.kubernetes.io/storage-provisioner",
        )


def is_account_token(obj: Json) -> bool:
    return group_kind(obj) == "/Secret" and obj.get("type") == "kubernetes.io/service-account-token"


def _drop(holder: Json | None, *keys: str) -> None:
    for key in keys:
        if holder:
            holder.pop(key, None)
