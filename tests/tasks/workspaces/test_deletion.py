"""Deletion, expiry, and namespaces that go or stay by themselves."""

import pytest

from tests.tasks.workspaces.driver import SHARD, WORKSPACE, on
from towline import ApiError, ConfigMap, Namespace, NetworkPolicy, RoleBinding, ServiceAccount, connect, dig
from towline.tasks.workspaces.names import OWNER_UID, RETAINED, namespace_name
from towline.testing import stays, wait_until

HOLD = {"metadata": {"finalizers": ["example.com/hold"]}}
RELEASE = {"metadata": {"finalizers": None}}


@pytest.fixture(scope="module")
def doomed(tenancy):
    """Workspaces whose namespaces are deleted together, since Kubernetes takes five seconds or more over that."""
    names = {case: tenancy.create(location=on("east")) for case in ("plain", "held", "held-content", "vanished")}
    made = {case: tenancy.reaches(name, "Ready") for case, name in names.items()}
    site, made["tenant"] = tenancy.sites["east"], tenancy.tenant(made["plain"])
    site.patch(tenancy.home(made["held"]), HOLD, guard=False)
    site.create(ConfigMap("stubborn", made["held-content"]["status"]["namespace"], **HOLD))
    site.delete(tenancy.home(made["vanished"]), guard=False)
    for case in ("plain", "held", "held-content"):
        tenancy.delete(names[case])
    return made


def test_after_deletion_the_namespace_is_gone_and_the_kubeconfig_stops_working(tenancy, doomed):
    workspace = doomed["plain"]
    tenancy.gone(workspace.name)
    assert tenancy.home(workspace) is None
    tenancy.shuts_out(doomed["tenant"], workspace)
    tenancy.has_events(workspace, "Deleting")


@pytest.mark.parametrize("case", ["held", "held-content"])
def test_someone_elses_finalizer_keeps_the_workspace_until_the_namespace_is_really_gone(tenancy, doomed, case):
    workspace = doomed[case]
    tenancy.reports(workspace.name, "WorkspaceContentDeleted", "SomeResourcesRemain", "example.com/hold")
    stays(lambda: tenancy.phase(workspace.name) == "Deleting", seconds=0.3)
    holder = tenancy.home(workspace) if case == "held" else tenancy.inside(workspace, ConfigMap, "stubborn")
    tenancy.site(workspace).patch(holder, RELEASE, guard=False)
    tenancy.gone(workspace.name)
    assert tenancy.home(workspace) is None


def test_a_vanished_namespace_is_reported_and_not_made_again(tenancy, doomed):
    workspace = doomed["vanished"]
    wait_until(lambda: tenancy.home(workspace) is None)
    tenancy.reports(workspace.name, "WorkspaceInitialized", "WorkspaceDisappeared")
    stays(lambda: tenancy.home(workspace) is None and tenancy.phase(workspace.name) == "Unavailable", seconds=0.5)
    tenancy.has_events(workspace, "Unavailable", "WorkspaceDisappeared")
    tenancy.delete(workspace.name)
    tenancy.gone(workspace.name)


def test_content_is_intact_until_other_finalizers_and_terminators_are_done(tenancy):
    kind = tenancy.add_type(terminator=True)
    workspace = tenancy.ready(kind, **HOLD)
    tenancy.delete(workspace.name)
    tenancy.reports(workspace.name, "WorkspaceContentDeleted", "FinalizerExists", "example.com/hold")
    tenancy.hub.remove_finalizer(tenancy.get(workspace.name), "example.com/hold")
    tenancy.reports(workspace.name, "WorkspaceContentDeleted", "TerminatorExists", kind)
    assert tenancy.phase(workspace.name) == "Terminating"
    assert not tenancy.home(workspace).deleting
    tenancy.clear(workspace.name, "terminators", kind)
    wait_until(lambda: tenancy.home(workspace).deleting)
    tenancy.has_events(workspace, "Terminating", "Deleting")


def test_retain_keeps_the_content_and_the_fence_but_withdraws_access(tenancy):
    workspace = tenancy.ready(deletionPolicy="Retain", members=[{"name": "ann"}])
    tenant, home = tenancy.tenant(workspace), workspace["status"]["namespace"]
    tenant.create(ConfigMap("work", home))
    tenancy.delete(workspace.name)
    tenancy.gone(workspace.name)
    tenancy.shuts_out(tenant, workspace)
    assert tenancy.home(workspace).annotations[RETAINED] == "true"
    assert tenancy.inside(workspace, ConfigMap, "work")
    assert tenancy.inside(workspace, NetworkPolicy)
    assert not tenancy.inside(workspace, ServiceAccount)
    assert not tenancy.site(workspace).list(RoleBinding, home)

    namesake = tenancy.ready(name=workspace.name)
    assert namesake["status"]["namespace"] != home
    assert tenancy.tenant(namesake).get(ConfigMap, f"{namesake['status']['namespace']}/work") is None


def test_the_examples_policy_forbids_retain_but_lets_those_who_have_it_go(add_cluster, request):
    cluster = add_cluster(controllers="none", families=["workspaces"])
    hub, retain = connect(cluster.kubeconfig), {"spec": {"deletionPolicy": "Retain"}}
    earlier = hub.create(WORKSPACE("earlier", "default", **retain, **HOLD))
    cluster.kubectl("apply", "-f", request.config.rootpath / "examples/workspaces-no-retain.yaml")

    def refused():
        try:
            hub.request("POST", WORKSPACE.path("default"), WORKSPACE("new", **retain), query={"dryRun": "All"})
        except ApiError as error:
            return "Retain is not allowed" in str(error)

    wait_until(refused)
    later = hub.create(WORKSPACE("later", "default"))
    with pytest.raises(ApiError, match="Retain is not allowed"):
        hub.patch(later, retain)
    assert not hub.patch(earlier, RELEASE).finalizers


def test_a_workspace_expires_unless_its_ttl_is_extended(tenancy):
    extended = tenancy.ready(ttl="1h")
    tenancy.hub.patch(extended, {"spec": {"ttl": "2h"}}, guard=False)
    name = tenancy.create(ttl="2s", deletionPolicy="Retain")
    unplaced = tenancy.create("absent", ttl="2s")
    tenancy.gone(name)
    tenancy.gone(unplaced)
    tenancy.has_events({**extended, "metadata": {"name": name, "namespace": tenancy.namespace}}, "Expired")
    wait_until(lambda: tenancy.get(extended.name)["status"]["expiresAt"] > extended["status"]["expiresAt"])
    assert tenancy.phase(extended.name) == "Ready"


def test_a_namespace_with_another_owner_is_neither_adopted_nor_deleted(tenancy):
    kind, site = tenancy.fresh_name(), tenancy.sites["east"]
    name = tenancy.create(kind, location=on("east"))
    home = namespace_name(name, tenancy.get(name).uid)
    foreign = site.create(Namespace(home, metadata={"annotations": {OWNER_UID: "someone-else"}}))
    tenancy.add_type(kind)
    tenancy.reports(name, "Ready", "NamespaceConflict", home)
    tenancy.delete(name)
    tenancy.gone(name)
    assert site.get(Namespace, home) == foreign
    site.delete(foreign)


def test_an_orphan_is_reported_and_left_alone(tenancy):
    living, orphan = tenancy.ready(location=on("east")), tenancy.ready(location=on("east"))
    # Forced out, as by a person who tires of waiting. The other finalizer keeps Towline from deleting first.
    held = tenancy.hub.add_finalizer(tenancy.get(orphan.name), "example.com/hold")
    tenancy.delete(orphan.name)
    tenancy.hub.patch(held, RELEASE, guard=False)
    tenancy.gone(orphan.name)
    tenancy.stack.towline("enqueue", "FindOrphans", "east", "--wait")
    shard = tenancy.hub.get(SHARD, "east")
    assert orphan["status"]["namespace"] in shard["status"]["orphans"]
    assert living["status"]["namespace"] not in shard["status"]["orphans"]
    assert dig(shard, "status", "retained", default=0) == sum(
        RETAINED in each.annotations for each in tenancy.sites["east"].list(Namespace)
    )
    assert not any(tenancy.home(each).deleting for each in (living, orphan))
    tenancy.has_events(shard, "OrphansFound")
