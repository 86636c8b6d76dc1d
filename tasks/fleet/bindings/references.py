"""The objects that a template needs beside it in a member."""

from collections.abc import Iterator

from towline import Json, Object, dig
from towline.tasks.fleet import marks
from towline.tasks.fleet.hub import OWN_CA
from towline.tasks.fleet.pods import containers, group_kind, pod_spec

_DRIVERS_WITH_SECRET_REF = ("cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos")


def dependencies_of(template: Object) -> list[Json]:
    """Each as `{apiVersion, kind, namespace, name}`, or with a `labelSelector` for the name; in a stable order."""
    kind, here = group_kind(template), {"namespace": template.namespace}
    named = set(_named_by_pod(template, pod_spec(template) or {}))
    selected: list[Json] = []
    if kind == "networking.k8s.io/Ingress":
        named = {("Secret", tls.get("secretName")) for tls in dig(template, "spec", "tls", default=())}
    elif kind == "multicluster.x-k8s.io/ServiceImport":
        service = f"derived-{template.name}"
        named = {("Service", service)}
        selector = {"matchLabels": {marks.SERVICE_NAME: service}}
        selected = [{"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", **here, "labelSelector": selector}]
    named.discard(("ConfigMap", OWN_CA))
    pairs = sorted((kind, name) for kind, name in named if name)
    return [{"apiVersion": "v1", "kind": kind, **here, "name": name} for kind, name in pairs] + selected


def _named_by_pod(template: Object, spec: Json) -> Iterator[tuple[str, str | None]]:
    for container in containers(spec, "containers", "initContainers", "ephemeralContainers"):
        for source in container.get("envFrom") or ():
            yield "ConfigMap", dig(source, "configMapRef", "name")
            yield "Secret", dig(source, "secretRef", "name")
        for variable in container.get("env") or ():
            yield "ConfigMap", dig(variable, "valueFrom", "configMapKeyRef", "name")
            yield "Secret", dig(variable, "valueFrom", "secretKeyRef", "name")
    generated = {dig(claim, "metadata", "name") for claim in dig(template, "spec", "volumeClaimTemplates", default=())}
    for volume in spec.get("volumes") or ():
        yield "ConfigMap", dig(volume, "configMap", "name")
        yield from (("Secret", dig(volume, source, "secretName")) for source in ("secret", "azureFile"))
        yield from (("Secret", dig(volume, driver, "secretRef", "name")) for driver in _DRIVERS_WITH_SECRET_REF)
        yield "Secret", dig(volume, "csi", "nodePublishSecretRef", "name")
        for source in dig(volume, "projected", "sources", default=()):
            yield "ConfigMap", dig(source, "configMap", "name")
            yield "Secret", dig(source, "secret", "name")
        if (claim := dig(volume, "persistentVolumeClaim", "claimName")) not in generated:
            yield "PersistentVolumeClaim", claim
    yield from (("Secret", ref.get("name")) for ref in spec.get("imagePullSecrets") or ())
    if (account := spec.get("serviceAccountName") or spec.get("serviceAccount")) != "default":
        yield "ServiceAccount", account
