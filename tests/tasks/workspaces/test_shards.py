"""Probing, identity, limits, cordons and outages."""

import pytest
import yaml

from tests.tasks.workspaces.driver import SHARD, WORKSPACE, on
from towline import ConfigMap, Namespace, dig, find_condition
from towline.testing import wait_until


def held_by(tenancy, shard):
    return [each for each in tenancy.hub.list(WORKSPACE, tenancy.namespace) if dig(each, "status", "shard") == shard]


def test_a_shard_reports_what_it_is(tenancy):
    tenancy.ready(location=on("west"))
    wait_until(lambda: tenancy.hub.get(SHARD, "west")["status"]["workspaces"] == len(held_by(tenancy, "west")))
    status, site = tenancy.hub.get(SHARD, "west")["status"], tenancy.sites["west"]
    assert status["identity"] == site.get(Namespace, "kube-system").uid
    assert status["version"] == site.request("GET", "/version")["gitVersion"]
    assert status["URL"] == tenancy.clusters["west"].url
    assert "it takes new workspaces" in tenancy.stack.towline("explain", "shard", "west").stdout


def test_no_fitting_shard_gives_a_reason_for_each_and_clears(tenancy):
    wait_until(lambda: not any(each.deleting for each in held_by(tenancy, "west")))
    limit = len(held_by(tenancy, "west")) + 2
    tenancy.edit(SHARD, "east", unschedulable=True)
    tenancy.edit(SHARD, "west", maxWorkspaces=limit)
    try:
        wait_until(lambda: tenancy.hub.get(SHARD, "west")["status"]["observedGeneration"] > 1)
        tenancy.shard_is("east", "Probed")
        names = [tenancy.create(deletionPolicy="Retain") for _ in range(5)]
        wait_until(lambda: sorted(map(tenancy.phase, names), key=str) == ["Ready"] * 2 + ["Scheduling"] * 3)
        waiting = [name for name in names if tenancy.phase(name) == "Scheduling"]
        reasons = f"east is unschedulable; west is at its limit of {limit}"
        tenancy.reports(waiting[0], "WorkspaceScheduled", "Unschedulable", reasons)

        tenancy.delete(next(name for name in names if name not in waiting))
        wait_until(lambda: [tenancy.phase(name) for name in waiting].count("Ready") == 1)
        assert len(held_by(tenancy, "west")) == limit
        tenancy.edit(SHARD, "east", unschedulable=False)
        assert sorted(tenancy.reaches(name, "Ready")["status"]["shard"] for name in waiting) == ["east", "east", "west"]
    finally:
        tenancy.edit(SHARD, "east", unschedulable=False)
        tenancy.edit(SHARD, "west", maxWorkspaces=None)


def test_those_who_wait_together_are_each_told_their_own_reason(tenancy):
    wishes = {tenancy.create(location=on(shard)): shard for shard in ("north", "north", "south")}
    for name, shard in wishes.items():
        tenancy.reports(name, "WorkspaceScheduled", "Unschedulable", f"name={shard}")
    kept, moved, other = wishes
    tenancy.edit(WORKSPACE, kept, ttl="1h")
    wait_until(lambda: tenancy.get(kept)["status"]["expiresAt"])
    tenancy.edit(WORKSPACE, moved, location=on("east"))
    tenancy.reaches(moved, "Ready")
    for name in (kept, other):
        assert tenancy.phase(name) == "Scheduling"
        tenancy.delete(name)


def test_a_kubeconfig_that_would_run_a_program_is_refused_and_so_is_a_twin(tenancy, tmp_path):
    east, mark = tenancy.clusters["east"], tmp_path / "ran"
    config = yaml.safe_load(east.kubeconfig.read_text())
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(mark)]}
    config["users"][0]["user"] = {"exec": plugin}
    tenancy.add_shard("twin", east, yaml.safe_dump(config), wait=False)
    assert "uses `exec`" in tenancy.shard_is("twin", "KubeconfigInvalid")
    assert not mark.exists()

    tenancy.set_kubeconfig("twin", "\ufeff" + east.kubeconfig.read_text().replace("\n", "\r\n"))
    assert "the Shard east is the same cluster" in tenancy.shard_is("twin", "DuplicateIdentity")
    assert find_condition(tenancy.hub.get(SHARD, "east"), "Ready")["status"] == "True"
    tenancy.hub.delete(SHARD("twin"))
    wait_until(lambda: tenancy.hub.get(SHARD, "twin") is None)


def test_a_shard_that_becomes_another_cluster_is_not_believed(tenancy):
    kept, deleted = (tenancy.ready(location=on("east"), deletionPolicy="Retain") for _ in range(2))
    tenancy.set_kubeconfig("east", tenancy.clusters["west"].kubeconfig.read_text())
    try:
        tenancy.shard_is("east", "IdentityChanged")
        tenancy.delete(deleted.name)
        tenancy.reports(kept.name, "Ready", "ShardUnavailable", "IdentityChanged")
        tenancy.reports(deleted.name, "WorkspaceContentDeleted", "ShardUnavailable")
    finally:
        tenancy.set_kubeconfig("east", tenancy.clusters["east"].kubeconfig.read_text())
    tenancy.reaches(kept.name, "Ready")
    tenancy.gone(deleted.name)


@pytest.mark.parametrize("failure", ["cut", pytest.param("hang", marks=pytest.mark.long)])
def test_a_dead_shard_holds_up_only_its_own_workspaces(tenancy, west_line, failure):
    stranded, deleted, lost = (tenancy.ready(location=on("west"), deletionPolicy="Retain") for _ in range(3))
    bystander = tenancy.ready(location=on("east"))
    getattr(west_line, failure)()
    try:
        # More work for the dead shard than a worker has threads, before any probe has noticed.
        crowd = [tenancy.create(location=on("west")) for _ in range(15 if failure == "hang" else 1)]
        tenancy.delete(deleted.name)
        tenancy.delete(lost.name)
        assert tenancy.ready(location=on("east"))
        tenancy.shard_is("west", "Unreachable")
        assert tenancy.ready()["status"]["shard"] == "east"
        assert tenancy.reaches(stranded.name, "Unavailable")["status"]["shard"] == "west"
        tenancy.reports(deleted.name, "WorkspaceContentDeleted", "ShardUnavailable", "towline workspace abandon")
        tenancy.stack.towline("workspace", "abandon", lost.key)
        tenancy.gone(lost.name)
        assert tenancy.phase(deleted.name) == "Deleting"
    finally:
        west_line.resume()
    tenancy.gone(deleted.name)
    for name in (stranded.name, *crowd):
        tenancy.reaches(name, "Ready")
    tenancy.tenant(stranded).create(ConfigMap("back", stranded["status"]["namespace"]))
    assert tenancy.get(bystander.name)["status"]["conditions"] == bystander["status"]["conditions"]
    wait_until(lambda: lost["status"]["namespace"] in tenancy.hub.get(SHARD, "west")["status"]["orphans"])
    tenancy.has_events(stranded, "Unavailable")
