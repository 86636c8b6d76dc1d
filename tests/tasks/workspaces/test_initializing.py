"""Types, templates and initializers, and bad input that clears by itself once it is put right."""

import pytest

from tests.tasks.workspaces.driver import TYPE, WORKSPACE, on
from towline import (
    ApiError,
    ClusterRole,
    ConfigMap,
    NetworkPolicy,
    ResourceQuota,
    RoleBinding,
    Secret,
    ServiceAccount,
    dig,
    find_condition,
    read_manifests,
)
from towline.tasks.workspaces.names import MANAGED_LABEL, initializer_label
from towline.testing import stays, wait_until


def test_a_base_that_is_given_only_by_name_resolves(tenancy):
    about = ConfigMap(
        "about", "kube-system", data={"at": "${workspace.name} ${workspace.namespace} ${workspace.shard}"}
    )
    base = tenancy.add_type(templates=[about], podSecurity="restricted", quota={"hard": {"pods": 1, "secrets": 4}})
    derived = tenancy.add_type(bases=[tenancy.add_type(bases=[base])], quota={"hard": {"pods": 7}})
    workspace = tenancy.ready(derived, location=on("east"))
    home = tenancy.home(workspace)
    assert home.labels["pod-security.kubernetes.io/enforce"] == "restricted"
    assert tenancy.inside(workspace, ResourceQuota)["status"]["hard"] == {"pods": "7", "secrets": "4"}
    assert tenancy.inside(workspace, ConfigMap, "about")["data"] == {"at": f"{workspace.name} {home.name} east"}


def test_it_waits_for_the_initializer_of_the_most_derived_type_and_grants_access_last(tenancy):
    kind = tenancy.add_type(bases=[tenancy.plain], initializer=True)
    name = tenancy.create(kind)
    tenancy.reports(name, "WorkspaceInitialized", "InitializerExists", f"waiting for {kind}, overdue after 3s")
    workspace = tenancy.get(name)
    assert (workspace["status"]["phase"], workspace["status"]["initializers"]) == ("Initializing", [kind])
    assert initializer_label(kind).items() <= workspace.labels.items()
    assert tenancy.inside(workspace, NetworkPolicy)
    assert not tenancy.site(workspace).list(RoleBinding, workspace["status"]["namespace"])
    assert not tenancy.inside(workspace, ServiceAccount)
    assert not tenancy.secret(workspace)
    early = tenancy.stack.towline("workspace", "kubeconfig", workspace.key, check=False)
    assert (early.returncode, early.stdout) == (1, "")
    assert f"has no kubeconfig yet: waiting for {kind}" in early.stderr

    tenancy.clear(name, "initializers", kind)
    workspace = tenancy.reaches(name, "Ready")
    assert not [key for key in workspace.labels if key.startswith("initializer.")]
    tenancy.has_events(workspace, "InitializerOverdue")
    for forged, why in (({"initializers": [kind]}, "can only be removed"), ({"shard": "other"}, "cannot change")):
        with pytest.raises(ApiError, match=why):
            tenancy.hub.patch(workspace, {"status": forged}, subresource="status", guard=False)


def test_the_examples_own_tasks_clear_their_entries(tenancy, request):
    examples = {each.name: each for each in read_manifests([request.config.rootpath / "examples/workspaces.yaml"])}
    for name in ("default", "billed"):
        tenancy.add_type(name, **examples[name]["spec"])
    tenancy.hub.create(WORKSPACE("checkout", tenancy.namespace, spec=examples["checkout"]["spec"]))
    assert tenancy.reaches("checkout", "Ready")["spec"]["type"] == {"name": "default"}

    workspace = tenancy.ready("billed", metadata={"labels": {"cost-centre": "sales"}}, deletionPolicy="Retain")
    assert tenancy.inside(workspace, ConfigMap, "account")["data"] == {"payer": "sales"}
    assert workspace["status"]["terminators"] == ["billed"]
    tenancy.delete(workspace.name)
    tenancy.gone(workspace.name)
    events = tenancy.has_events(workspace, "OpenAccountSucceed", "CloseAccountSucceed")
    assert "closed the account of sales" in {event.message for event in events}


def test_a_missing_type_and_a_cycle_clear_once_fixed(tenancy):
    first, second = tenancy.fresh_name(), tenancy.fresh_name()
    name = tenancy.create(first)
    tenancy.reports(name, "WorkspaceScheduled", "WorkspaceTypesInvalid", f"{first} does not exist")
    tenancy.add_type(first, [second], initializer=True)
    tenancy.reports(name, "WorkspaceScheduled", "WorkspaceTypesInvalid", f"{second}, which {first} extends")
    tenancy.add_type(second, [first])
    tenancy.reports(name, "Ready", "WorkspaceTypesInvalid", f"{first} -> {second} -> {first}")
    assert tenancy.phase(name) == "Scheduling"

    def verdict():
        return find_condition(tenancy.hub.get(TYPE, first), "Ready") or {}

    wait_until(lambda: "cycle" in verdict()["message"])
    tenancy.edit(TYPE, second, extend=None)
    wait_until(lambda: verdict()["status"] == "True")
    wait_until(lambda: tenancy.get(name)["status"]["initializers"] == [first])
    assert tenancy.phase(name) == "Initializing"
    tenancy.clear(name, "initializers", first)
    events = tenancy.has_events(tenancy.reaches(name, "Ready"), "WorkspaceTypesInvalid")
    assert {event.type for event in events if event.reason == "WorkspaceTypesInvalid"} == {"Warning"}


def test_a_type_is_refused_to_other_namespaces_until_it_allows_them(tenancy):
    kind = tenancy.add_type(allowedNamespaces=["elsewhere"])
    name = tenancy.create(kind)
    tenancy.reports(name, "WorkspaceScheduled", "WorkspaceTypeNotAllowed", tenancy.namespace)
    tenancy.edit(TYPE, kind, allowedNamespaces=["tenants-*"])
    tenancy.reaches(name, "Ready")


def test_a_template_that_does_not_apply_withholds_access_until_fixed(tenancy):
    kind = tenancy.add_type(templates=[ConfigMap("Not_A_Name")])
    name = tenancy.create(kind)
    tenancy.reports(name, "WorkspaceInitialized", "TemplateFailed", "ConfigMap Not_A_Name")
    tenancy.edit(TYPE, kind, templates=[{"apiVersion": "example.com/v1", "kind": "Nil", "metadata": {"name": "x"}}])
    tenancy.reports(name, "WorkspaceInitialized", "TemplateFailed", "does not serve Nil")
    tenancy.edit(TYPE, kind, templates=[ClusterRole("${workspace.namespace}")])
    tenancy.reports(name, "WorkspaceInitialized", "TemplateFailed", "set allowClusterScopedTemplates")
    workspace = tenancy.get(name)
    assert (workspace["status"]["phase"], tenancy.secret(workspace)) == ("Initializing", None)
    tenancy.has_events(workspace, "TemplateFailed")

    tenancy.edit(TYPE, kind, allowClusterScopedTemplates=True)
    home = tenancy.home(tenancy.reaches(name, "Ready"))
    role = tenancy.site(workspace).get(ClusterRole, home.name)
    assert [owner["uid"] for owner in role["metadata"]["ownerReferences"]] == [home.uid]


def test_a_secret_that_has_the_kubeconfigs_name_is_not_overwritten(tenancy):
    name = tenancy.fresh_name()
    mine = tenancy.hub.create(Secret(f"{name}-kubeconfig", tenancy.namespace, stringData={"kubeconfig": "mine"}))
    tenancy.create(name=name)
    tenancy.reports(name, "Ready", "ChildConflict", mine.name)
    assert tenancy.hub.delete(mine), "it was changed"
    tenancy.reaches(name, "Ready")


def test_templates_and_fences_follow_their_type(tenancy):
    templates = [ConfigMap("kept", data={"v": "1"}), Secret("dropped", stringData={"a": "b"})]
    kind = tenancy.add_type(templates=templates)
    workspace = tenancy.ready(kind)
    tenant, home = tenancy.tenant(workspace), workspace["status"]["namespace"]
    tenant.create(Secret("own", home))
    tenant.patch(ConfigMap("kept", home), {"data": {"v": "edited"}})
    wait_until(lambda: tenancy.inside(workspace, ConfigMap, "kept")["data"] == {"v": "1"})

    tenancy.edit(TYPE, kind, templates=[ConfigMap("kept", data={"v": "2"})], networkIsolation=False)
    wait_until(lambda: [each.name for each in tenant.list(Secret, home)] == ["own"])
    assert tenancy.inside(workspace, ConfigMap, "kept")["data"] == {"v": "2"}
    assert not tenancy.inside(workspace, NetworkPolicy)


def test_initialize_only_leaves_later_edits_alone(tenancy):
    kind = tenancy.add_type(templates=[ConfigMap("seed", data={"v": "1"})], lifecycle="InitializeOnly")
    workspace = tenancy.ready(kind)
    tenancy.site(workspace).patch(tenancy.inside(workspace, ConfigMap, "seed"), {"data": {"v": "mine"}})
    tenancy.edit(TYPE, kind, templates=[ConfigMap("other")])
    tenancy.edit(WORKSPACE, workspace.name, members=[{"name": "ann"}])
    wait_until(lambda: tenancy.inside(workspace, RoleBinding, "workspace-view"))
    assert tenancy.inside(workspace, ConfigMap, "seed")["data"] == {"v": "mine"}
    assert not tenancy.inside(workspace, ConfigMap, "other")


def test_members_are_still_removed_while_the_type_is_broken(tenancy):
    kind = tenancy.add_type()
    workspace = tenancy.ready(kind, members=[{"name": "ann", "role": "edit"}])
    tenancy.hub.delete(TYPE(kind))
    tenancy.reports(workspace.name, "Ready", "WorkspaceTypesInvalid")
    tenancy.edit(WORKSPACE, workspace.name, members=None)
    wait_until(lambda: not tenancy.inside(workspace, RoleBinding, "workspace-edit"))
    assert tenancy.inside(workspace, NetworkPolicy)
    tenancy.add_type(kind)
    tenancy.reaches(workspace.name, "Ready")


def test_a_namespace_that_the_cache_cannot_find_is_not_declared_vanished(tenancy):
    workspace = tenancy.ready()
    # Without its label it drops out of the watch, which looks just like a deletion.
    tenancy.site(workspace).patch(tenancy.home(workspace), {"metadata": {"labels": {MANAGED_LABEL: None}}})
    wait_until(lambda: MANAGED_LABEL in tenancy.home(workspace).labels)
    conditions = workspace["status"]["conditions"]
    stays(lambda: dig(tenancy.get(workspace.name), "status", "conditions") == conditions, seconds=0.3)


@pytest.mark.parametrize(
    ("name", "spec", "message"),
    [
        ("a.b", {}, "without dots"),
        ("x" * 64, {}, "at most 63"),
        ("kube-mine", {}, "reserved"),
        ("w", {"ttl": "7d"}, "like 30m or 72h"),
        ("w", {"ttl": "0s"}, "above zero"),
        ("w", {"members": [{"name": "a", "role": "owner"}]}, "Unsupported value"),
        ("w", {"members": [{"name": " "}]}, "members.0..name"),
        ("w", {"members": [{"kind": "ServiceAccount", "name": "other:robot"}]}, "lower-case letters"),
    ],
)
def test_the_api_server_refuses_a_malformed_workspace(tenancy, name, spec, message):
    with pytest.raises(ApiError, match=message):
        tenancy.create(name=name, **spec)


def test_the_type_cannot_change(tenancy):
    name = tenancy.create("absent")
    for change in ({"name": tenancy.plain}, None):
        with pytest.raises(ApiError, match="the type cannot change"):
            tenancy.edit(WORKSPACE, name, type=change)
    tenancy.delete(name)
    tenancy.gone(name)
