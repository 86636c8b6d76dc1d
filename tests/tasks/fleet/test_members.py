"""Joining, probing and removing members, and living with one that is broken."""

import base64

import pytest

from tests.tasks.fleet.driver import unique
from tests.tasks.fleet.shapes import TOLERANT, config_map, manifest, on, override, policy, selecting
from towline import (
    Access,
    ApiError,
    ConfigMap,
    Namespace,
    Secret,
    condition_is_true,
    connect,
    dig,
    find_condition,
    secret_data,
    secret_text,
)
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Cluster
from towline.testing import stays, wait_until


def ready_condition(fleet, name, reason):
    cluster = fleet.wait(
        lambda: fleet.get(Cluster.KIND(name)), lambda c: dig(find_condition(c, "Ready"), "reason") == reason
    )
    return find_condition(cluster, "Ready")


def test_a_member_reports_its_version_apis_and_room(fleet):
    cluster = fleet.ready("member1")
    status = cluster["status"]
    assert status["kubernetesVersion"] == fleet.members["member1"].request("GET", "/version")["gitVersion"]
    apps = next(api for api in status["apiEnablements"] if api["groupVersion"] == "apps/v1")
    assert {"name": "deployments", "kind": "Deployment"} in apps["resources"]
    assert not any("/" in resource["name"] for resource in apps["resources"])
    assert condition_is_true(cluster, "CompleteAPIEnablements")
    assert status["nodeSummary"] == {"totalNum": 1, "readyNum": 1}
    assert int(status["resourceSummary"]["allocatable"]["pods"]) > 0


def test_joining_stores_a_service_accounts_token_and_no_credential_of_the_users(fleet):
    member = fleet.clusters["member1"]
    arguments = ("--member-kubeconfig", member.kubeconfig, "--label", "tier=gold", "--region", "east", "--wait")
    assert "joined and is ready" in fleet.stack.towline("join", "member1", *arguments).stdout
    stored = fleet.hub.list(Secret, "karmada-cluster")
    assert member.token.encode() not in b"".join(base64.b64decode(v) for s in stored for v in s["data"].values())
    token = secret_text(fleet.hub.get(Secret, "karmada-cluster/member1"), "token")
    review = manifest("authentication.k8s.io/v1", "SelfSubjectReview", "")
    as_hub = connect(Access(member.url, token, member.ca_file.read_bytes()))
    who = as_hub.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)["status"]["userInfo"]
    assert who["username"] == "system:serviceaccount:karmada-cluster:karmada-member1"


@pytest.mark.parametrize(
    ("name", "target", "cause"),
    [
        ("Bad_Name", "member1", "DNS label"),
        ("twin", "member1", "already joined as member1"),
        ("member1", "member2", "another cluster has already joined as member1"),
        ("itself", None, "the hub itself"),
    ],
)
def test_a_join_that_makes_no_sense_is_refused_in_one_line(fleet, name, target, cause):
    kubeconfig = (fleet.clusters[target] if target else fleet.cluster).kubeconfig
    done = fleet.stack.towline("join", name, "--member-kubeconfig", kubeconfig, check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert cause in done.stderr


def test_a_hub_that_is_registered_as_its_own_member_is_never_ready(fleet):
    name = unique("itself")
    fleet.register(name, fleet.cluster)
    assert "hub itself" in ready_condition(fleet, name, "StatusCollectionFailed")["message"]
    fleet.forget(name)


def test_bad_credentials_are_named_and_a_rotated_token_is_picked_up(fleet, third):
    name, _ = third
    credentials = Secret(name, "kube-system")
    fleet.patch(credentials, {"data": secret_data(token="expired-token")})
    assert "rejected the credentials" in ready_condition(fleet, name, "StatusCollectionFailed")["message"]
    fleet.patch(credentials, {"data": secret_data(token=fleet.clusters[name].token + "\n")})
    fleet.ready(name)


def test_a_member_that_hangs_holds_up_no_other_and_catches_up(fleet, ns, third):
    """There are more Works for it than a worker has threads, and a call to it outlasts this test's patience."""
    name, line = third
    templates = [config_map(f"c{number}", ns) for number in range(20)]
    fleet.apply(policy("p", ns, [{"apiVersion": "v1", "kind": "ConfigMap"}], on(name, "member1", **TOLERANT)))
    fleet.copy(Namespace(ns), name)
    line.hang()
    fleet.apply(*templates)
    for template in templates:
        fleet.copy(template, "member1")

    line.cut()
    assert ready_condition(fleet, name, "ClusterNotReachable")["status"] == "False"
    fleet.ready(name, wanted=False)
    fleet.delete(templates.pop(0))
    fleet.gone(config_map("c0", ns), "member1")
    assert len(fleet.binding(templates[0])["spec"]["clusters"]) == 2
    line.resume()
    fleet.ready(name)
    wanted = sorted(template.name for template in templates)
    wait_until(lambda: [copy.name for copy in fleet.members[name].list(ConfigMap, ns)] == wanted)


def test_namespaces_go_to_every_member_unless_they_opt_out(fleet):
    skipped = fleet.apply(Namespace(unique("skipped"), metadata={"labels": {marks.SKIP_NAMESPACE: "TRUE"}}))
    theirs = fleet.members["member2"].create(Namespace(unique("both")))
    labels = [{"operator": "add", "value": {"zone": "east"}}]
    wide = fleet.apply(override(unique("zoning"), None, [selecting(theirs)], "member1", labelsOverrider=labels))
    both = fleet.apply(Namespace(theirs.name))
    fleet.copy(both, "member1", lambda c: c.labels["zone"] == "east")
    fleet.wait(lambda: fleet.work(both, "member2"), lambda w: find_condition(w, "Applied"))
    assert fleet.get(theirs, "member2") == theirs
    assert fleet.work(skipped, "member1") is None
    fleet.delete(wide)
    fleet.copy(both, "member1", lambda c: "zone" not in c.labels)

    fleet.delete(both)
    fleet.copy(both, "member1", lambda c: c.deleting)
    fleet.wait(lambda: fleet.work(both, "member2") is None)
    assert not fleet.get(theirs, "member2").deleting


@pytest.mark.long
def test_unjoining_removes_the_copies_and_revokes_the_account(fleet, ns, add_cluster):
    leaver, name = add_cluster(), unique("leaver")
    fleet.join(name, leaver)
    settings, kept = config_map("settings", ns), config_map("kept", fleet.namespace("kept"))
    fleet.apply(settings, rules := policy("p", ns, [selecting(settings)], on(name, "member1")))
    fleet.apply(kept, policy(name, kept.namespace, [selecting(kept)], on(name), preserveResourcesOnDeletion=True))
    fleet.applied(settings)
    fleet.applied(kept)
    fleet.delete(rules)
    token = secret_text(fleet.hub.get(Secret, f"karmada-cluster/{name}"), "token")

    wrong = fleet.stack.towline(
        "unjoin", name, "--member-kubeconfig", fleet.clusters["member1"].kubeconfig, check=False
    )
    assert "nothing was removed" in wrong.stderr
    fleet.stack.towline("unjoin", name, "--member-kubeconfig", leaver.kubeconfig)
    assert (fleet.get(settings, name), fleet.get(kept, name).labels) == (None, {})
    assert not fleet.get(Namespace(kept.namespace), name).deleting
    assert (copied := fleet.get(Namespace(ns), name)) is None or copied.deleting
    assert fleet.binding(settings)["spec"]["clusters"] == [{"name": "member1"}]
    fleet.gone(Secret(name, "karmada-cluster"))
    with pytest.raises(ApiError):
        connect(Access(leaver.url, token, leaver.ca_file.read_bytes())).list(ConfigMap, "default")
    del fleet.members[name], fleet.clusters[name]


def test_a_member_that_is_gone_for_good_can_still_be_unjoined(fleet, ns, third):
    name, line = third
    settings = config_map("settings", ns)
    fleet.apply(settings, policy("p", ns, [selecting(settings)], on(name, "member1", **TOLERANT)))
    fleet.applied(settings)
    line.cut()
    fleet.ready(name, wanted=False)
    assert "unjoined" in fleet.stack.towline("unjoin", name).stdout
    assert fleet.binding(settings)["spec"]["clusters"] == [{"name": "member1"}]
    stays(lambda: fleet.get(settings, name), seconds=0.1)
    del fleet.members[name], fleet.clusters[name]
    assert "no Cluster is named" in fleet.stack.towline("unjoin", name, check=False).stderr
