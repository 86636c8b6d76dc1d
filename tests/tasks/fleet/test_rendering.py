import json

import pytest
import yaml

from tests.tasks.fleet.shapes import (
    binding,
    config_map,
    deployment,
    divided,
    manifest,
    member,
    override,
    pod_template,
    selecting,
    work,
)
from towline import dig
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import BindingSpec, ClusterOverridePolicy, OverridePolicy
from towline.tasks.fleet.bindings.references import dependencies_of
from towline.tasks.fleet.hub import Hub
from towline.tasks.fleet.pods import replicas_of, requirements_of
from towline.tasks.fleet.rendering.drafts import assemble, stamp
from towline.tasks.fleet.rendering.images import Image
from towline.tasks.fleet.rendering.overriders import OverrideError
from towline.tasks.fleet.rendering.overrides import matching_overrides
from towline.tasks.fleet.rendering.render import render
from towline.tasks.fleet.works.retain import with_retained

DIGEST = "sha256:" + "ab" * 32
POD = ("spec", "template", "spec")


def work_for(template, *overrides, of=None, hub=None, cluster="a"):
    of = of or binding({}, None, {"a": None})
    typed = [(OverridePolicy if o.namespace else ClusterOverridePolicy).parse(o) for o in overrides]
    spec, matching = BindingSpec.parse(of["spec"]), matching_overrides(typed, template)
    return assemble(render(template, of, spec, member(cluster), matching, hub or Hub(shared=False))[0], None)


def rendered(template, *overrides, **options):
    return work_for(template, *overrides, **options)["spec"]["workload"]["manifests"][0]


def overridden(template, **overriders):
    return rendered(template, override("tweak", "shop", [], **overriders))


@pytest.mark.parametrize(
    ("image", "change", "expected"),
    [
        ("nginx", ("Registry", "replace", "mirror.example"), "mirror.example/nginx"),
        ("team/app:1", ("Registry", "remove", ""), "team/app:1"),
        ("localhost/app", ("Registry", "remove", ""), "app"),
        ("host:5000/app", ("Tag", "add", "v2"), "host:5000/app:v2"),
        ("app:1", ("Tag", "add", "-debug"), "app:1-debug"),
        ("app:1", ("Tag", "replace", DIGEST), f"app@{DIGEST}"),
        ("app:1", ("Tag", "replace", "not a tag"), "app:1"),
        (f"app:1@{DIGEST}", ("Tag", "remove", ""), "app"),
        (f"r.example/app:1@{DIGEST}", ("Repository", "replace", "x/y"), f"r.example/x/y:1@{DIGEST}"),
    ],
)
def test_one_part_of_an_image_changes(image, change, expected):
    assert str(Image.parse(image).changed(*change)) == expected


def test_a_registry_override_covers_init_containers_and_a_tag_override_does_not():
    web = deployment("web", "shop", pod={"initContainers": [{"name": "init", "image": "old.example/init:1"}]})
    changes = [("Registry", "new.example"), ("Tag", "2")]
    overriders = [{"component": part, "operator": "replace", "value": value} for part, value in changes]
    pod = dig(overridden(web, imageOverrider=overriders), *POD)
    assert (pod["containers"][0]["image"], pod["initContainers"][0]["image"]) == (
        "new.example/app:2",
        "new.example/init:1",
    )


def test_the_overriders_of_a_rule_apply_in_their_fixed_order():
    copy = overridden(
        deployment("web", "shop", labels={"old": "x"}),
        plaintext=[
            {"path": "/spec/template/spec/containers/0/args/0", "operator": "replace", "value": "--last"},
            {"path": "/metadata/labels/new", "operator": "replace", "value": "last"},
        ],
        argsOverrider=[
            {"containerName": "app", "operator": "add", "value": ["-a", "-x", "-b", "-x"]},
            {"containerName": "app", "operator": "remove", "value": ["-x"]},
        ],
        commandOverrider=[{"containerName": "absent", "operator": "add", "value": ["no"]}],
        labelsOverrider=[
            {"operator": "add", "value": {"new": "first"}},
            {"operator": "replace", "value": {"missing": "y"}},
            {"operator": "remove", "value": {"old": "whatever"}},
        ],
        annotationsOverrider=[{"operator": "add", "value": {"note": "any text: at all"}}],
    )
    assert dig(copy, *POD, "containers", 0) == {
        "name": "app",
        "image": "registry.example/app:1",
        "args": ["--last", "-b"],
    }
    assert {key: value for key, value in copy.labels.items() if "karmada" not in key} == {"new": "last"}
    assert copy.annotations["note"] == "any text: at all"


def test_the_most_specific_policy_applies_last():
    settings = config_map("app", "shop", {"order": "[]"})

    def appending(name, namespace, selectors, *clusters):
        patch = {"fieldPath": "/data/order", "json": [{"subPath": "/-", "operator": "add", "value": name}]}
        return override(name, namespace, selectors, *clusters, fieldOverrider=[patch])

    result = work_for(
        settings,
        appending("a-named", "shop", [selecting(settings)]),
        appending("c-any", "shop", []),
        appending("b-any", "shop", []),
        appending("z-wide", None, [selecting(settings)]),
        appending("other-namespace", "bank", []),
        appending("other-cluster", "shop", [], "b"),
    )
    assert json.loads(dig(result, "spec", "workload", "manifests", 0, "data", "order")) == [
        *("z-wide", "b-any", "c-any", "a-named")
    ]
    recorded = json.loads(result.annotations[marks.APPLIED_OVERRIDES])
    assert [entry["policyName"] for entry in recorded] == ["a-named", "b-any", "c-any"]


def test_a_yaml_document_is_patched_as_it_was_saved():
    text = "\ufeffbase: &b {port: 1}\r\ncopy: *b\r\nopens: 8:00\r\n"
    patch = {"fieldPath": "/data/app.yaml", "yaml": [{"subPath": "/copy/port", "operator": "replace", "value": 2}]}
    copy = overridden(config_map("app", "shop", {"app.yaml": text}), fieldOverrider=[patch])
    assert yaml.safe_load(copy["data"]["app.yaml"]) == {"base": {"port": 1}, "copy": {"port": 2}, "opens": "8:00"}


def patching(path, **patch):
    return {"fieldOverrider": [{"fieldPath": path, "json": [{"subPath": "/a", "operator": "add", **patch}]}]}


@pytest.mark.parametrize(
    ("overriders", "message"),
    [
        ({"plaintext": [{"path": "/data/no", "operator": "replace", "value": "x"}]}, "cannot replace /data/no"),
        ({"plaintext": [{"path": "/no/parent", "operator": "add", "value": "x"}]}, "/no/parent: its parent"),
        ({"plaintext": [{"path": "/data/text/0", "operator": "remove"}]}, "cannot remove /data/text/0"),
        ({"plaintext": [{"path": "data.text", "operator": "remove"}]}, "'data.text' is not a JSON pointer"),
        ({"plaintext": [{"path": "/metadata", "operator": "remove"}]}, "leaves no /metadata/name"),
        ({"plaintext": [{"path": "/metadata/labels", "operator": "add", "value": {"a": 1}}]}, "/metadata/labels"),
        (patching("/data/text", value=1), "/data/text does not hold one JSON document"),
        (patching("/data", value=1), "/data is not a string"),
        (patching("/data/json"), "add of /a in /data/json needs a value"),
        ({"labelsOverrider": [{"operator": "add", "value": {"bad key": "x"}}]}, "'bad key' is not a valid key"),
        ({"labelsOverrider": [{"operator": "add", "value": {"a": "b c"}}]}, "'b c' is not a valid value"),
        (
            {"imageOverrider": [{"component": "Tag", "operator": "remove", "predicate": {"path": "/data/text"}}]},
            "/data/text: it is not an image",
        ),
    ],
)
def test_an_override_that_cannot_apply_names_the_policy_and_the_path_but_no_content(overriders, message):
    with pytest.raises(OverrideError, match="OverridePolicy shop/tweak cannot apply for cluster a") as raised:
        overridden(config_map("app", "shop", {"text": "private words", "json": "{}"}), **overriders)
    assert message in str(raised.value)
    assert "private words" not in str(raised.value)


def job(**spec):
    return manifest("batch/v1", "Job", "sum", "shop", spec={"template": pod_template("sum"), **spec})


def test_a_divided_job_shares_its_completions_by_replicas():
    of = binding(divided({"a": 2, "b": 1}), 3, {"a": 2, "b": 1})
    specs = [rendered(job(parallelism=3, completions=10), of=of, cluster=name)["spec"] for name in "ab"]
    assert [(spec["parallelism"], spec["completions"]) for spec in specs] == [(2, 7), (1, 3)]


def test_a_copy_carries_the_marks_and_lists_its_own_keys():
    web = deployment("web", "shop", annotations={marks.CONFLICT_RESOLUTION: "overwrite"}, status={"replicas": 1})
    web["metadata"] |= {"uid": "u-1", "generation": 4, "finalizers": ["x/y"], "resourceVersion": "9"}
    made = work_for(web)
    copy = made["spec"]["workload"]["manifests"][0]
    assert (set(copy["metadata"]), "status" in copy) == ({"name", "namespace", "labels", "annotations"}, False)
    assert copy.labels == {marks.MANAGED: "true", marks.BINDING.id: "b", marks.WORK.id: made.labels[marks.WORK.id]}
    assert copy.annotations[marks.MANAGED_ANNOTATIONS].split(",") == sorted(copy.annotations)
    assert (copy.annotations[marks.TEMPLATE_UID], copy.annotations[marks.TEMPLATE_GENERATION]) == ("u-1", "4")
    assert made.annotations[marks.CONFLICT_RESOLUTION] == "overwrite"
    assert stamp(copy, made) == copy


TOKEN = {"type": "kubernetes.io/service-account-token"}


@pytest.mark.parametrize(
    ("api", "kind", "fields", "pruned"),
    [
        ("v1", "Service", {"spec": {"clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"]}}, {"spec": {}}),
        ("v1", "Service", {"spec": {"clusterIP": "None"}}, {"spec": {"clusterIP": "None"}}),
        ("example.com/v1", "Service", {"spec": {"clusterIP": "x"}}, {"spec": {"clusterIP": "x"}}),
        ("v1", "ServiceAccount", {"secrets": [{"name": "x-token-a"}, {"name": "b"}]}, {"secrets": [{"name": "b"}]}),
        ("v1", "Secret", {"data": {"token": "eA=="}, **TOKEN}, TOKEN),
        (
            *("batch/v1", "Job"),
            {"spec": {"ttlSecondsAfterFinished": 1, "selector": {"matchLabels": {"controller-uid": "u"}}}},
            {"spec": {"selector": {"matchLabels": {}}}},
        ),
    ],
)
def test_what_the_hub_filled_in_is_pruned(api, kind, fields, pruned):
    copy = rendered(manifest(api, kind, "x", "shop", **fields))
    assert {key: value for key, value in copy.items() if key not in ("apiVersion", "kind", "metadata")} == pruned


def test_a_shared_hubs_own_assignments_are_pruned_too():
    mounts = [{"name": "kube-api-access-x1"}]
    spec = {"nodeName": "n1", "volumes": [*mounts, {"name": "data"}], "containers": [{"volumeMounts": mounts}]}
    pod = manifest("v1", "Pod", "p", "shop", spec=spec)
    assert rendered(pod, hub=Hub())["spec"] == {"volumes": [{"name": "data"}], "containers": [{}]}
    assert rendered(pod)["spec"] == spec
    bound = {"pv.kubernetes.io/bound-by-controller": "yes", "pv.kubernetes.io/bind-completed": "yes"}
    claim = rendered(
        manifest("v1", "PersistentVolumeClaim", "c", annotations=bound, spec={"volumeName": "v"}), hub=Hub()
    )
    assert (claim["spec"], bound.keys() & claim.annotations) == ({}, set())


def test_others_labels_are_retained_and_our_dropped_ones_removed():
    holder = work("w", "a")
    copy = stamp(config_map("app", "shop", labels={"was-ours": "1"}), holder)
    copy["metadata"]["labels"]["theirs"] = "2"
    copy["metadata"]["finalizers"] = ["x/y"]
    wanted = with_retained(stamp(config_map("app", "shop"), holder), copy)
    assert (wanted.labels["theirs"], "was-ours" in wanted.labels, wanted.finalizers) == ("2", False, ["x/y"])


@pytest.mark.parametrize(
    ("api", "kind", "ours", "theirs", "expected"),
    [
        ("apps/v1", "Deployment", {"replicas": 1}, {"replicas": 5, "paused": True}, {"replicas": 5}),
        ("batch/v1", "Job", {"completions": 9}, {"completions": 4}, {"completions": 4}),
        ("v1", "Service", {}, {"clusterIP": "ip", "ports": [{"nodePort": 1}]}, {"clusterIP": "ip"}),
        ("v1", "PersistentVolumeClaim", {}, {"volumeName": "v", "storageClassName": "s"}, None),
        ("v1", "PersistentVolume", {}, {"claimRef": {"name": "c"}}, None),
        (
            *("v1", "Pod", {"containers": [{"name": "a"}]}),
            *({"nodeName": "n", "containers": [{"name": "a", "volumeMounts": [{"name": "v"}]}]}, None),
        ),
    ],
)
def test_what_the_member_filled_in_is_retained(api, kind, ours, theirs, expected):
    wanted = manifest(api, kind, "x", labels={marks.RETAIN_REPLICAS: "true"}, spec=ours)
    assert with_retained(wanted, manifest(api, kind, "x", spec=theirs))["spec"] == (expected or theirs)


def test_a_service_account_keeps_the_members_own_secrets():
    ours, theirs = ([{"name": name} for name in names] for names in ("ab", "cb"))
    accounts = [manifest("v1", "ServiceAccount", "x", imagePullSecrets=names) for names in (ours, theirs)]
    assert [ref["name"] for ref in with_retained(*accounts)["imagePullSecrets"]] == ["a", "b", "c"]


def test_a_replica_asks_for_its_containers_or_its_largest_init_container():
    pod = {
        "containers": [
            {"resources": {"requests": {"cpu": "250m"}, "limits": {"cpu": "4", "memory": "1Gi"}}},
            {"resources": {"requests": {"cpu": "0.25"}}},
        ],
        "initContainers": [{"resources": {"requests": {"cpu": "100m", "memory": "2Gi"}}}],
        "overhead": {"cpu": "10m"},
        "nodeSelector": {"disk": "ssd"},
    }
    assert requirements_of(deployment("web", "shop", pod=pod)) == {
        "resourceRequest": {"cpu": "510m", "memory": "2Gi"},
        "nodeClaim": {"nodeSelector": {"disk": "ssd"}},
    }
    assert requirements_of(deployment("web", "shop")) is None
    assert (replicas_of(job(parallelism=5, completions=2)), replicas_of(config_map("a", "b"))) == (2, None)


def test_every_way_of_naming_a_dependency_is_found():
    pod = {
        "containers": [{"envFrom": [{"configMapRef": {"name": "c1"}}, {"secretRef": {"name": "s1"}}]}],
        "initContainers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "s2"}}}, {"value": "x"}]}],
        "volumes": [
            {"projected": {"sources": [{"configMap": {"name": "c2"}}, {"secret": {"name": "s1"}}]}},
            {"secret": {"secretName": "s3"}},
            {"configMap": {"name": "kube-root-ca.crt"}},
            {"csi": {"nodePublishSecretRef": {"name": "s4"}}},
            {"persistentVolumeClaim": {"claimName": "shared"}},
            {"persistentVolumeClaim": {"claimName": "own"}},
        ],
        "imagePullSecrets": [{"name": "s5"}],
        "serviceAccountName": "runner",
    }
    spec = {"template": {"spec": pod}, "volumeClaimTemplates": [{"metadata": {"name": "own"}}]}
    found = dependencies_of(manifest("apps/v1", "StatefulSet", "db", "shop", spec=spec))
    assert " ".join(each["name"] for each in found) == "c1 c2 shared s1 s2 s3 s4 s5 runner"
    ingress = manifest("networking.k8s.io/v1", "Ingress", "i", "shop", spec={"tls": [{"secretName": "tls"}, {}]})
    assert dependencies_of(ingress) == [{"apiVersion": "v1", "kind": "Secret", "namespace": "shop", "name": "tls"}]
    assert dependencies_of(deployment("web", "shop", pod={"serviceAccountName": "default"})) == []
