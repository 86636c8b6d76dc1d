"""Crowds, crashes and unusual shards. They have a hub of their own, since every Towline probes every Shard."""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import orjson
import pytest
import yaml

from tests.tasks.workspaces.driver import SHARD, WORKSPACE, Tenancy, on
from towline import ApiError, ConfigMap, ResourceQuota, Service, dig, find_condition, now, parse_time
from towline.tasks.workspaces.kubeconfigs import RENEW_AT
from towline.testing import ADMIN, stays, wait_until

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def own_hub(lab):
    cluster = lab.add_cluster(controllers="hub")
    yield cluster
    lab.remove_cluster(cluster)


def home_of(workspace):
    return workspace["status"]["shard"], workspace["status"]["namespace"]


@pytest.mark.timeout(900)
def test_four_workers_place_a_hundred_at_once_and_take_them_down_at_once(lab, own_hub):
    with Tenancy(lab, own_hub, workers=4, env={"TOWLINE_WORKSPACES_PROBE_SECONDS": "10"}) as tenancy:
        tenancy.add_shard("small", lab.members[0], maxWorkspaces=30)
        tenancy.add_shard("large", lab.members[1], maxWorkspaces=60)

        def everyone():
            return tenancy.hub.list(WORKSPACE, tenancy.namespace)

        def phases():
            return Counter(dig(each, "status", "phase") for each in everyone())

        with ThreadPoolExecutor(10) as pool:
            names = list(pool.map(lambda _: tenancy.create(), range(100)))
        wait_until(lambda: phases() == {"Ready": 90, "Scheduling": 10}, timeout=300, show=phases)
        placed = [each for each in everyone() if "shard" in each["status"]]
        assert Counter(each["status"]["shard"] for each in placed) == {"small": 30, "large": 60}
        assert tenancy.homes() == set(map(home_of, placed))
        assert all("SyncWorkspace" in worker.output() for worker in tenancy.stack.workers)

        tenancy.hub.delete(SHARD("small"))
        tenancy.hub.delete(SHARD("large"))
        blocked = wait_until(lambda: find_condition(tenancy.hub.get(SHARD, "small"), "DeletionBlocked"))
        assert blocked["message"] == "30 workspace(s) remain"

        # Each namespace is held, so that leaving Ready cannot be owed to its going.
        for each in placed:
            tenancy.site(each).add_finalizer(tenancy.home(each), "example.com/hold")
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(tenancy.delete, names))
        wait_until(lambda: phases() == {"Deleting": 90}, timeout=300, show=phases)
        for each in placed:
            tenancy.site(each).patch(tenancy.home(each), {"metadata": {"finalizers": None}}, guard=False)
        wait_until(lambda: not tenancy.homes(), timeout=500)
        # Less than the minute after which a deletion is looked at unprompted.
        wait_until(lambda: not everyone(), timeout=30, show=phases)
        wait_until(lambda: not tenancy.hub.list(SHARD))


@pytest.mark.timeout(900)
def test_a_worker_killed_after_every_write_leaves_one_home_and_no_orphan(lab, own_hub, tmp_path):
    deaths = tmp_path / "deaths"
    deaths.touch()
    with Tenancy(lab, own_hub, include=[Path(__file__).with_name("dying_worker.py")]) as tenancy:
        tenancy.add_shard("one", lab.members[0])
        tenancy.add_shard("two", lab.members[1])
        kind = tenancy.add_type(quota={"hard": {"pods": 1}}, templates=[ConfigMap("seed")])
        tenancy.stack.workers[0].stop(30)
        seen = set()

        def survive_until(done):
            def step():
                if not tenancy.stack.workers:
                    tenancy.stack.start("worker", env={"DEATHS": str(deaths)}, wait=False)
                seen.update(tenancy.homes())
                return done()

            wait_until(step, timeout=400, show=deaths.read_text)

        name = tenancy.create(kind)
        survive_until(lambda: tenancy.phase(name) == "Ready")
        workspace = tenancy.get(name)
        assert seen == {home_of(workspace)}
        tenancy.tenant(workspace).create(ConfigMap("works", workspace["status"]["namespace"]))
        first, second, third, *_ = deaths.read_text().splitlines()
        assert (first.endswith(f"{name}/status"), second.endswith(name)) == (True, True)
        assert third == "POST /api/v1/namespaces"
        for written in ("resourcequotas", "networkpolicies", "configmaps", "rolebindings", "token", "secrets"):
            assert f"/{written}" in deaths.read_text()

        tenancy.delete(name)
        survive_until(lambda: tenancy.get(name) is None)
        assert "DELETE /api/v1/namespaces/" in deaths.read_text()
        assert (seen, tenancy.homes()) == ({home_of(workspace)}, set())


def test_the_hub_can_be_a_shard_and_a_lost_broker_loses_nothing(lab, own_hub):
    with Tenancy(lab, own_hub, rules=ADMIN) as tenancy:
        tenancy.add_shard("home", own_hub)
        workspace = tenancy.ready(tenancy.add_type(templates=[ConfigMap("seed")]))
        tenant = tenancy.tenant(workspace)
        with pytest.raises(ApiError, match="forbidden"):
            tenant.list(WORKSPACE, tenancy.namespace)
        tenancy.stack.broker.flush()
        for _ in range(2):
            tenant.delete(tenancy.inside(workspace, ConfigMap, "seed"))
            wait_until(lambda: tenancy.inside(workspace, ConfigMap, "seed"))
        tenancy.delete(workspace.name)
        tenancy.gone(workspace.name)
        assert not tenancy.homes()


def test_a_shard_with_a_plugin_short_tokens_and_no_quota_controller(lab, own_hub, add_cluster):
    shard = add_cluster(api_flags=["--service-account-max-token-expiration=1h"], controllers="none")
    config = yaml.safe_load(shard.kubeconfig.read_text())
    version = "client.authentication.k8s.io/v1"
    answer = shard.folder / "credential.json"
    answer.write_bytes(
        orjson.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": shard.token}})
    )
    arguments = ["-c", "import sys; print(open(sys.argv[1]).read())", str(answer)]
    config["users"][0]["user"] = {"exec": {"apiVersion": version, "command": sys.executable, "args": arguments}}
    with Tenancy(lab, own_hub, env={"TOWLINE_WORKSPACES_TRUST_KUBECONFIGS": "true"}) as tenancy:
        tenancy.add_shard("bare", shard, yaml.safe_dump(config), wait=False)
        name = tenancy.create(tenancy.add_type(quota={"hard": {"services": 0}}), location=on("bare"))
        tenancy.reports(name, "WorkspaceScheduled", "Unschedulable", "bare is not Ready (RolesPending)")
        # No controller aggregates the roles here, so an administrator does.
        site = tenancy.sites["bare"]
        for role in ("admin", "edit", "view"):
            rules = [{"apiGroups": [""], "resources": ["namespaces", "services"], "verbs": ["get", "create"]}]
            path = f"/apis/rbac.authorization.k8s.io/v1/clusterroles/towline:workspace:{role}"
            site.request("PATCH", path, {"rules": rules}, content_type="application/merge-patch+json")
        workspace = tenancy.reaches(name, "Ready")

        left = parse_time(tenancy.secret(workspace).annotations[RENEW_AT]) - now()
        assert timedelta(minutes=38) < left <= timedelta(minutes=40)
        assert tenancy.inside(workspace, ResourceQuota)["status"]["used"] == {"services": "0"}
        with pytest.raises(ApiError, match="exceeded quota"):
            tenancy.tenant(workspace).create(
                Service("s", workspace["status"]["namespace"], spec={"ports": [{"port": 1}]})
            )

        tenancy.edit(SHARD, "bare", externalURL="https://tenants.lab.invalid")
        wait_until(lambda: tenancy.get(name)["status"]["URL"] == "https://tenants.lab.invalid")
        assert "server: https://tenants.lab.invalid" in tenancy.kubeconfig(workspace).read_text()


def test_a_workspace_whose_status_is_refused_holds_up_no_other(lab, own_hub):
    group, rule = "admissionregistration.k8s.io/v1", {"operations": ["UPDATE"], "resources": ["workspaces/status"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"apiGroups": ["*"], "apiVersions": ["*"]}]},
        "validations": [{"expression": "object.metadata.name != 'frozen'"}],
    }
    with Tenancy(lab, own_hub) as tenancy:
        hub = tenancy.hub
        hub.create(hub.resolve(group, "ValidatingAdmissionPolicy")("freeze", spec=policy))
        binding = {"policyName": "freeze", "validationActions": ["Deny"]}
        bound = hub.create(hub.resolve(group, "ValidatingAdmissionPolicyBinding")("freeze", spec=binding))
        frozen = tenancy.get(tenancy.create(name="frozen"))

        def in_force():
            try:
                hub.patch(frozen, {"status": {"phase": "Scheduling"}}, subresource="status", guard=False)
            except ApiError as error:
                return "freeze" in str(error)

        wait_until(in_force)
        tenancy.add_shard("one", lab.members[0])
        tenancy.ready()
        assert "shard" not in tenancy.get("frozen").get("status", {})
        hub.delete(bound)
        tenancy.reaches("frozen", "Ready")


def test_two_shards_made_at_once_for_one_cluster_are_never_both_ready(lab, own_hub):
    with Tenancy(lab, own_hub, workers=0) as tenancy:
        for name in ("a", "b"):
            tenancy.add_shard(name, lab.members[0], wait=False)
        tenancy.stack.start("worker")

        def reasons():
            return sorted(dig(find_condition(each, "Ready"), "reason", default="") for each in tenancy.hub.list(SHARD))

        wait_until(lambda: reasons() == ["DuplicateIdentity", "Probed"], show=reasons)
        stays(lambda: reasons() == ["DuplicateIdentity", "Probed"], seconds=3)
