"""Builders for the objects that the fleet's tests hand to pure functions and to the lab."""

from towline import Object
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import BindingSpec
from towline.tasks.fleet.scheduling.members import Member
from towline.tasks.fleet.scheduling.schedule import schedule

DYNAMIC = {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}
AGGREGATED = {"replicaDivisionPreference": "Aggregated"}


def manifest(api_version, kind, name, namespace=None, *, labels=None, annotations=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    metadata = {key: value for key, value in metadata.items() if value} | fields.pop("metadata", {})
    return Object(apiVersion=api_version, kind=kind, metadata=metadata, **fields)


def config_map(name, namespace, data=None, **more):
    return manifest("v1", "ConfigMap", name, namespace, data=data or {"colour": "blue"}, **more)


def pod_template(name, **pod):
    containers = [{"name": "app", "image": "registry.example/app:1"}]
    return {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers, **pod}}


def deployment(name, namespace, replicas=1, pod=None, **more):
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": pod_template(name, **pod or {}),
    }
    return manifest("apps/v1", "Deployment", name, namespace, spec=spec, **more)


def selecting(obj, **instead):
    """A resource selector for `obj`: by its name, or by what is given instead."""
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **(instead or {"name": obj["metadata"]["name"]})}


def on(*clusters, **placement):
    return {"clusterAffinity": {"clusterNames": list(clusters)}, **placement}


def weights(by_cluster):
    entries = [{"targetCluster": {"clusterNames": [name]}, "weight": weight} for name, weight in by_cluster.items()]
    return {"weightPreference": {"staticWeightList": entries}}


def divided(by_cluster):
    return on(*by_cluster, replicaScheduling=weights(by_cluster))


def policy(name, namespace, selectors, placement=None, **spec):
    """A PropagationPolicy, or without a namespace a ClusterPropagationPolicy."""
    kind = "PropagationPolicy" if namespace else "ClusterPropagationPolicy"
    spec = {"resourceSelectors": selectors, **({"placement": placement} if placement else {}), **spec}
    return manifest("policy.karmada.io/v1alpha1", kind, name, namespace, spec=spec)


def override(name, namespace, selectors, *clusters, **overriders):
    """An OverridePolicy, or without a namespace a ClusterOverridePolicy, with one rule."""
    kind = "OverridePolicy" if namespace else "ClusterOverridePolicy"
    rule = {"overriders": overriders, **({"targetCluster": {"clusterNames": list(clusters)}} if clusters else {})}
    spec = {"resourceSelectors": selectors, "overrideRules": [rule]}
    return manifest("policy.karmada.io/v1alpha1", kind, name, namespace, spec=spec)


def work(name, cluster, *manifests, **spec):
    spec = {"workload": {"manifests": list(manifests)}, **spec}
    return manifest("work.karmada.io/v1alpha1", "Work", name, f"karmada-es-{cluster}", spec=spec)


def member(name, free=1000, *, labels=None, metadata=None, serves="Deployment", **spec):
    status = {
        "apiEnablements": [{"groupVersion": "apps/v1", "resources": [{"name": "x", "kind": serves}]}],
        "resourceSummary": {"allocatable": {"pods": str(free), "cpu": "8"}},
    }
    api = "cluster.karmada.io/v1alpha1"
    return Member(manifest(api, "Cluster", name, labels=labels, metadata=metadata or {}, spec=spec, status=status))


def binding(placement, replicas=None, held=None, *, uid=None, status=None, applied=None, **spec):
    resource = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": "web", "uid": uid}
    clusters = [{"name": name, "replicas": count} for name, count in sorted((held or {}).items())]
    return manifest(
        *("work.karmada.io/v1alpha2", "ResourceBinding", "web-deployment", "shop"),
        labels={marks.POLICY.id: "p", marks.BINDING.id: "b"},
        annotations=applied and {marks.APPLIED_PLACEMENT: applied},
        spec={"resource": resource, "placement": placement, "replicas": replicas, "clusters": clusters, **spec},
        status=status or {},
    )


def decide(a_binding, members, **options):
    return schedule(a_binding, BindingSpec.parse(a_binding["spec"]), members, **options)


def counts(decision):
    return {cluster["name"]: cluster.get("replicas") for cluster in decision.clusters}


TOLERANT = {"clusterTolerations": [{"key": "spare", "operator": "Exists"}]}
"""The part of a placement that lets it use the `third` member."""
