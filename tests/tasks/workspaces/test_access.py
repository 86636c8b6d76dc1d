"""What a tenant gets, and what it does not."""

from datetime import timedelta

import pytest
import yaml

from tests.tasks.workspaces.driver import WORKSPACE, on
from towline import (
    ApiError,
    ClusterRole,
    NetworkPolicy,
    Pod,
    ResourceQuota,
    RoleBinding,
    Secret,
    Service,
    ServiceAccount,
    connect,
    dig,
    now,
    parse_time,
    secret_text,
    timestamp,
)
from towline.lab import LabError
from towline.tasks.workspaces.kubeconfigs import EXPIRES_AT, RENEW_AT
from towline.tasks.workspaces.names import short_hash
from towline.testing import wait_until


@pytest.fixture(scope="module")
def fenced(tenancy):
    kind = tenancy.add_type(
        quota={"hard": {"pods": 2, "services": 0}},
        limitRange={"limits": [{"default": {"cpu": 0.1}}]},
        additionalWorkspaceLabels={"tier": "gold", "team": "unknown"},
    )
    return tenancy.ready(kind, location=on("east"), metadata={"labels": {"team": "blue"}})


def allowed(tenancy, workspace, user, verb, resource, group=""):
    attributes = {"namespace": workspace["status"]["namespace"], "verb": verb, "resource": resource, "group": group}
    review = {"spec": {"user": user, "resourceAttributes": attributes}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return tenancy.site(workspace).request("POST", path, review)["status"]["allowed"]


def test_a_workspace_shows_its_home(tenancy, fenced):
    status = fenced["status"]
    assert status["namespace"] == f"{fenced.name}-{short_hash(fenced.uid)}"
    assert (status["shard"], status["URL"]) == ("east", tenancy.clusters["east"].url)
    assert status["kubeconfigSecretRef"] == {"name": f"{fenced.name}-kubeconfig", "key": "kubeconfig"}
    assert status["observedGeneration"] == 1
    assert {each["type"] for each in status["conditions"] if each["status"] == "True"} == {
        "WorkspaceScheduled",
        "WorkspaceInitialized",
        "Ready",
    }
    assert fenced.annotations["internal.tenancy.towline.dev/shard"] == short_hash("east")
    assert fenced.labels == {"tenancy.towline.dev/phase": "Ready", "region": "eu", "tier": "gold", "team": "blue"}
    assert tenancy.secret(fenced)["metadata"]["ownerReferences"][0]["uid"] == fenced.uid
    assert {event.type for event in tenancy.has_events(fenced, "Initializing", "Ready")} == {"Normal"}


def test_kubectl_works_inside_the_fence_and_nowhere_else(tenancy, fenced, tmp_path):
    tenant, home = tenancy.tenant(fenced), fenced["status"]["namespace"]
    path = tmp_path / "kubeconfig"
    path.write_text(tenancy.stack.towline("workspace", "kubeconfig", fenced.name, "-n", tenancy.namespace).stdout)

    def kubectl(*args):
        return tenancy.clusters["east"].kubectl(*args, kubeconfig=path)

    wait_until(lambda: tenancy.inside(fenced, ServiceAccount, "default"))
    kubectl("run", "web", "--image=nginx:1")
    assert tenancy.inside(fenced, Pod, "web")["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "100m"}
    for refused, why in (
        ("get configmaps -n kube-system", "cannot list"),
        ('patch quota workspace -p {"spec":{"hard":{"pods":"99"}}}', "cannot patch"),
        ("delete networkpolicy workspace", "cannot delete"),
        (f"label namespace {home} pod-security.kubernetes.io/enforce=privileged --overwrite", "cannot patch"),
        ("run root --image=nginx:1 --privileged", "violates PodSecurity"),
    ):
        with pytest.raises(LabError, match=why):
            kubectl(*refused.split())
    stock = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"}
    for manifest, why in (
        (NetworkPolicy("open", home, spec={"podSelector": {}, "ingress": [{}]}), "cannot create"),
        (RoleBinding("more", home, roleRef=stock, subjects=[{"kind": "User", "name": "me"}]), "not currently held"),
        (
            Service("web", home, spec={"ports": [{"port": 80}]}),
            "exceeded quota",
        ),
    ):
        with pytest.raises(ApiError, match=why):
            tenant.create(manifest)
    wait_until(lambda: tenancy.get(fenced.name)["status"]["quota"]["used"] == {"pods": "1", "services": "0"})
    explained = tenancy.stack.towline("explain", "ws", fenced.key).stdout
    assert f"home: the namespace {home} on the Shard east" in explained
    assert "quota used: pods 1 of 2" in explained


def test_members_get_their_roles_and_lose_them(tenancy):
    members = [{"kind": "User", "name": role, "role": role} for role in ("admin", "edit", "view")]
    workspace = tenancy.ready(members=members)

    def rights(user):
        asked = [("list", "pods"), ("get", "secrets"), ("create", "rolebindings", "rbac.authorization.k8s.io")]
        return [allowed(tenancy, workspace, user, *each) for each in asked]

    wait_until(lambda: [rights(user).count(True) for user in ("admin", "edit", "view", "other")] == [3, 2, 1, 0])
    tenancy.edit(WORKSPACE, workspace.name, members=members[1:2])
    wait_until(lambda: [rights(user).count(True) for user in ("admin", "edit", "view")] == [0, 2, 0])


def test_an_administrator_can_add_to_a_role(tenancy, fenced):
    site = tenancy.site(fenced)
    rule = {"apiGroups": ["example.com"], "resources": ["things"], "verbs": ["get"]}
    labels = {"tenancy.towline.dev/aggregate-to-view": "true"}
    role = site.create(ClusterRole(tenancy.fresh_name(), metadata={"labels": labels}, rules=[rule]))
    account = f"system:serviceaccount:{fenced['status']['namespace']}:workspace"
    try:
        wait_until(lambda: allowed(tenancy, fenced, account, "get", "things", "example.com"))
    finally:
        site.delete(role)


def test_a_loosened_fence_is_repaired(tenancy):
    workspace = tenancy.ready(tenancy.add_type(quota={"hard": {"pods": 1}}), location=on("east"))
    site, policy = tenancy.site(workspace), tenancy.inside(workspace, NetworkPolicy)
    assert policy["spec"] == {
        "podSelector": {},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": {}}]}],
    }
    site.patch(policy, {"spec": {"podSelector": {"matchLabels": {"only": "some"}}}})
    wait_until(lambda: tenancy.inside(workspace, NetworkPolicy)["spec"] == policy["spec"])
    site.delete(tenancy.inside(workspace, ResourceQuota), guard=False)
    wait_until(lambda: dig(tenancy.inside(workspace, ResourceQuota), "spec", "hard") == {"pods": "1"})
    level = "pod-security.kubernetes.io/enforce"
    site.patch(tenancy.home(workspace), {"metadata": {"labels": {level: "privileged"}}})
    wait_until(lambda: tenancy.home(workspace).labels[level] == "baseline")


def test_the_kubeconfig_is_renewed_when_due_and_reissued_when_spoilt(tenancy):
    workspace = tenancy.ready(location=on("east"))
    marks = tenancy.secret(workspace).annotations
    assert abs(parse_time(marks[EXPIRES_AT]) - parse_time(marks[RENEW_AT]) - timedelta(hours=8)) < timedelta(minutes=1)

    def replaced_after(change):
        before = tenancy.secret(workspace)
        spoilt = change(before)

        def new():
            return tenancy.secret(workspace) and tenancy.secret(workspace)["data"] not in (before["data"], spoilt)

        wait_until(new)

    due = now() + timedelta(seconds=2)
    replaced_after(lambda old: tenancy.hub.patch(old, {"metadata": {"annotations": {RENEW_AT: timestamp(due)}}}))
    assert now() >= due.replace(microsecond=0)
    tenancy.tenant(workspace)
    replaced_after(lambda old: tenancy.hub.patch(old, {"stringData": {"kubeconfig": "oops"}})["data"])
    replaced_after(tenancy.hub.delete)

    revoked = connect(tenancy.kubeconfig(workspace))
    replaced_after(lambda _: tenancy.site(workspace).delete(tenancy.inside(workspace, ServiceAccount)))
    tenancy.tenant(workspace)
    tenancy.shuts_out(revoked, workspace)
    tenancy.has_events(workspace, "KubeconfigRenewed")


def test_no_credential_is_found_where_it_does_not_belong(tenancy, west_line):
    kept = "hunter2-in-a-template"
    template = Secret("pull", stringData={"password": kept})
    workspace = tenancy.ready(tenancy.add_type(templates=[template]), location=on("west"))
    assert secret_text(tenancy.inside(workspace, Secret, "pull"), "password") == kept
    text, west = tenancy.kubeconfig(workspace).read_text(), tenancy.clusters["west"]
    config = yaml.safe_load(text)
    assert config["clusters"][0]["cluster"]["server"] == west.url != west_line.url
    assert west.token not in text

    redis = tenancy.stack.broker.client()
    redis.config_set("rdbcompression", "no")
    seen = b"".join(redis.dump(key) or b"" for key in redis.scan_iter(count=1000)).decode(errors="replace")
    assert workspace["status"]["namespace"] in seen
    seen += f"{tenancy.stack.logs()} {tenancy.get(workspace.name)} {tenancy.has_events(workspace, 'Ready')}"
    encoded = tenancy.secret(workspace)["data"]["kubeconfig"]
    for secret in (config["users"][0]["user"]["token"], encoded, west.token, kept):
        assert secret not in seen


def test_running_it_again_writes_nothing(tenancy, fenced):
    def versions():
        objects = [tenancy.secret(fenced), tenancy.home(fenced), tenancy.inside(fenced, RoleBinding, "workspace-admin")]
        workspace = tenancy.get(fenced.name)
        return [each.resource_version for each in objects], workspace["status"]["conditions"]

    def writes():
        return [each for each in tenancy.stack.user.writes() if each.name.startswith(fenced.name)]

    tenancy.has_events(fenced, "Ready")
    wait_until(lambda: tenancy.get(fenced.name)["status"]["quota"])
    before = versions(), writes()
    tenancy.stack.towline("enqueue", "SyncWorkspace", fenced.key, "--wait")
    assert (versions(), writes()) == before
