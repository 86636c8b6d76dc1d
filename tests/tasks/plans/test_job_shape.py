"""The Job is the one that system-upgrade-controller would make."""

import re
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.plans.samples import job, node, plan, secret, target
from towline.tasks.plans.job import versioned
from towline.tasks.plans.names import shortened

SPARED = ["--pod-selector", "!upgrade.cattle.io/controller"]
USUAL = [*SPARED, "--ignore-daemonsets", "--delete-emptydir-data"]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def pod(made):
    return made["spec"]["template"]["spec"]


def test_the_name_that_a_real_cluster_printed():
    server = plan("server-plan", version="v1.23.6+rke2r1", serviceAccountName="system-upgrade")
    made = job(server, node("decgn-pr-vmcq-k8s.example.com"))
    assert made.name == "apply-server-plan-on-decgn-pr-vmcq-k8s-with-d5c507264ef83-d9397"


def test_a_name_is_not_cut_after_a_dash():
    name = "a" * 56 + "-" + "b" * 10
    assert shortened(name) == f"{'a' * 56}-{sha256(name.encode()).hexdigest()[:6]}"


@given(st.from_regex(r"[a-z0-9]([a-z0-9-]{0,120}[a-z0-9])?", fullmatch=True))
def test_a_shortened_name_fits_a_label(name):
    assert re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", shortened(name))
    assert len(name) > 63 or shortened(name) == name


def test_the_whole_of_a_plain_job():
    metadata = {
        "labels": {"team": "os", "fleet.cattle.io/x": "1"},
        "annotations": {
            "note": "hi",
            "kubectl.kubernetes.io/x": "1",
            "a.cattle.io/b": "1",
            "plans.towline.dev/retry": "*",
        },
    }
    given = plan(metadata=metadata, version="v1+k3s1", serviceAccountName="root", tolerations=[{"operator": "Exists"}])
    made, hash = job(given, node("n1", {"kubernetes.io/hostname": "host1"})), target(given).hash
    labels = {
        "team": "os",
        "upgrade.cattle.io/controller": "system-upgrade-controller",
        "upgrade.cattle.io/plan": "os",
        "upgrade.cattle.io/node": "n1",
        "upgrade.cattle.io/version": "v1-k3s1",
        "upgrade.cattle.io/exclusive": "false",
        "plan.upgrade.cattle.io/os": hash,
    }
    assert made.labels == labels
    assert made.annotations == {"note": "hi", "upgrade.cattle.io/ttl-seconds-after-finished": "900"}
    [owner] = made["metadata"]["ownerReferences"]
    assert (owner["uid"], owner["controller"], owner["blockOwnerDeletion"]) == ("plan-uid", True, False)
    template = made["spec"].pop("template")
    assert made["spec"] == {
        "completions": 1,
        "parallelism": 1,
        "backoffLimit": 2,
        "podReplacementPolicy": "TerminatingOrFailed",
        "ttlSecondsAfterFinished": 900,
        "activeDeadlineSeconds": 600,
    }
    assert template["metadata"] == {"labels": labels, "annotations": {"note": "hi"}}
    host = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["host1"]}
    rivals = {"matchExpressions": [{"key": "upgrade.cattle.io/plan", "operator": "In", "values": ["os"]}]}
    files = [
        {"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}},
        {"path": "annotations", "fieldRef": {"fieldPath": "metadata.annotations"}},
    ]
    assert template["spec"] == {
        "hostIPC": True,
        "hostPID": True,
        "hostNetwork": True,
        "dnsPolicy": "ClusterFirstWithHostNet",
        "restartPolicy": "Never",
        "serviceAccountName": "root",
        "affinity": {
            "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [host]}]}},
            "podAntiAffinity": {REQUIRED: [{"labelSelector": rivals, "topologyKey": "kubernetes.io/hostname"}]},
        },
        "tolerations": [
            {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"},
            {"operator": "Exists"},
        ],
        "volumes": [
            {"name": "host-root", "hostPath": {"path": "/", "type": "Directory"}},
            {"name": "pod-info", "downwardAPI": {"defaultMode": 420, "items": files}},
        ],
        "containers": [
            {
                "name": "upgrade",
                "image": "example/upgrade:v1-k3s1",
                "imagePullPolicy": "IfNotPresent",
                "env": [
                    {"name": "SYSTEM_UPGRADE_NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
                    {"name": "SYSTEM_UPGRADE_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
                    {"name": "SYSTEM_UPGRADE_POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
                    {"name": "SYSTEM_UPGRADE_PLAN_NAME", "value": "os"},
                    {"name": "SYSTEM_UPGRADE_PLAN_LATEST_HASH", "value": hash},
                    {"name": "SYSTEM_UPGRADE_PLAN_LATEST_VERSION", "value": "v1-k3s1"},
                ],
                "volumeMounts": [
                    {"name": "host-root", "mountPath": "/host"},
                    {"name": "pod-info", "mountPath": "/run/system-upgrade/pod", "readOnly": True},
                ],
                "securityContext": {"privileged": True, "capabilities": {"add": ["CAP_SYS_BOOT"]}},
            }
        ],
    }


def test_secrets_volumes_and_resources_reach_the_right_containers():
    mounts = [
        {"name": "a", "path": "/etc/a", "defaultMode": 0o700},
        {"name": "b.c", "path": "sub/b"},
        {"name": "d", "ignoreUpdates": True},
    ]
    limits = {"limits": {"memory": "1Gi"}}
    given = plan(
        secrets=mounts,
        cordon=True,
        priorityClassName="high",
        imagePullSecrets=[{"name": "pull"}],
        prepare={"image": "p", "volumes": [{"name": "early", "source": "/e", "destination": "/in/e"}]},
        upgrade={
            "image": "u",
            "envs": [{"name": "MINE", "value": "1"}],
            "envFrom": [{"configMapRef": {"name": "env"}}],
            "volumes": [{"name": "late", "source": "/l", "destination": "/in/l"}],
            "securityContext": {"runAsUser": 0},
            "resources": limits,
        },
    )
    spec = pod(job(given, secrets=[secret("a"), secret("b.c")]))
    assert spec["volumes"][2:] == [
        {"name": "secret-a", "secret": {"secretName": "a", "defaultMode": 0o700, "optional": False}},
        {"name": "secret-b-c", "secret": {"secretName": "b.c", "optional": False}},
        {"name": "secret-d", "secret": {"secretName": "d", "optional": True}},
        {"name": "late", "hostPath": {"path": "/l"}},
        {"name": "early", "hostPath": {"path": "/e"}},
    ]
    prepare, cordon, upgrade = *spec["initContainers"], *spec["containers"]
    shared = ["/etc/a", "/run/system-upgrade/secrets/sub/b", "/run/system-upgrade/secrets/d"]
    for container, extra in ((prepare, "/in/e"), (cordon, "/in/l"), (upgrade, "/in/l")):
        assert [mount["mountPath"] for mount in container["volumeMounts"][2:]] == [*shared, extra]
        assert all(mount["readOnly"] for mount in container["volumeMounts"][1:5])
    assert (prepare["image"], prepare.get("securityContext")) == ("p:v2", None)
    assert (cordon["image"], cordon["args"], cordon.get("command")) == (
        "rancher/kubectl:v1.30.3",
        ["cordon", "n1"],
        None,
    )
    assert [len(each["env"]) for each in (cordon, upgrade)] == [6, 7]
    assert upgrade["env"][3] == {"name": "MINE", "value": "1"}
    assert (upgrade["securityContext"], upgrade["resources"]) == ({"runAsUser": 0}, limits)
    assert upgrade["envFrom"] == [{"configMapRef": {"name": "env"}}]
    assert (spec["priorityClassName"], spec["imagePullSecrets"]) == ("high", [{"name": "pull"}])


@pytest.mark.parametrize(
    ("drain", "flags"),
    [
        ({}, USUAL),
        ({"ignoreDaemonSets": False, "deleteLocalData": False}, SPARED),
        ({"deleteEmptydirData": False}, [*SPARED, "--ignore-daemonsets"]),
        ({"timeout": 90_000_000_000}, [*USUAL, "--timeout", "1m30s"]),
        ({"timeout": " 5M "}, [*USUAL, "--timeout", "5m"]),
        (
            {"force": True, "timeout": "2m", "gracePeriod": 0, "disableEviction": True, "skipWaitForDeleteTimeout": 6},
            [
                *(*USUAL, "--force", "--timeout", "2m", "--grace-period", "0"),
                *("--disable-eviction=true", "--skip-wait-for-delete-timeout", "6"),
            ],
        ),
        (
            {
                "podSelector": {
                    "matchLabels": {"zone": "a"},
                    "matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["y", "x"]}],
                }
            },
            ["--pod-selector", "app notin (x,y),!upgrade.cattle.io/controller,zone=a", *USUAL[2:]],
        ),
    ],
)
def test_drain_arguments(drain, flags):
    [container] = pod(job(plan(drain=drain, cordon=True)))["initContainers"]
    assert (container["name"], container["args"]) == ("drain", ["drain", "n1", *flags])


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("rancher/k3s-upgrade", "rancher/k3s-upgrade:v2"),
        ("docker.io/rancher/k3s-upgrade", "rancher/k3s-upgrade:v2"),
        ("docker.io/library/ubuntu", "ubuntu:v2"),
        ("mirror.example:5000/library/os", "mirror.example:5000/library/os:v2"),
        ("docker.io/library/ubuntu:24.04", "docker.io/library/ubuntu:24.04"),
        ("os@sha256:abc", "os@sha256:abc"),
    ],
)
def test_only_a_bare_image_gets_the_version(image, expected):
    assert versioned(image, "v2") == expected


@pytest.mark.parametrize(
    ("given", "cap", "expected"),
    [(None, 0, 600), (-1, 0, 600), (0, 0, None), (30, 0, 30), (0, 100, 100), (900, 100, 100), (None, 100, 100)],
)
def test_the_deadline(given, cap, expected):
    made = job(plan(jobActiveDeadlineSecs=given), job_active_deadline_seconds_max=cap)
    assert made["spec"].get("activeDeadlineSeconds") == expected


def test_a_job_outlasts_the_post_complete_delay():
    assert job(plan(postCompleteDelay="1h"))["spec"]["ttlSecondsAfterFinished"] == 3660


def test_an_exclusive_plan_keeps_away_from_other_exclusive_pods():
    made = job(plan(exclusive=True))
    [rule] = pod(made)["affinity"]["podAntiAffinity"][REQUIRED]
    assert rule["labelSelector"]["matchExpressions"] == [
        {"key": "upgrade.cattle.io/exclusive", "operator": "In", "values": ["true"]}
    ]
    assert made.labels["upgrade.cattle.io/exclusive"] == "true"


def test_windows_containers_are_host_processes():
    given = plan(cordon=True, prepare={"image": "p", "securityContext": {"privileged": True}})
    spec = pod(job(given, node("w", {"kubernetes.io/os": "windows"}), job_kubectl_image_windows="win/kubectl:1"))
    context = {"windowsOptions": {"hostProcess": True, "runAsUserName": "NT AUTHORITY\\SYSTEM"}}
    assert [each["securityContext"] for each in spec["initContainers"] + spec["containers"]] == [context] * 3
    assert spec["initContainers"][1]["image"] == "win/kubectl:1"
