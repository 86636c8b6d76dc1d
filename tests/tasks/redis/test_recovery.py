"""Pods, volumes and hosts fail. Whatever has a copy is kept, and whatever has none is reported."""

import contextlib
import os
import signal
import subprocess

import pytest
import redis

from tests.tasks.redis.driver import REDIS, VALKEY
from towline import Node, Secret, condition_is_true
from towline.lab import binary
from towline.tasks.redis.slots import Slots
from towline.testing import stays

EPHEMERAL = {"storage": {"ephemeral": True}}
RESERVED = "lab.towline.dev/reserved"


@contextlib.contextmanager
def frozen(cluster, *nodes):
    pids = [cluster.container(node).pid for node in nodes]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


@pytest.mark.portable
def test_all_pods_deleted_at_once_rejoin_at_their_new_addresses_with_every_key(cluster):
    before, ids = cluster.uids(), {node["id"] for node in cluster.nodes()}
    cluster.delete_pods(*before)
    cluster.wait(lambda: not set(cluster.uids().values()) & set(before.values()))
    cluster.wait_ready()
    now = {node["id"]: node["ip"] for node in cluster.nodes()}
    assert set(now) == ids
    for node in cluster.nodes():
        assert {id: peer.ip for id, peer in cluster.view(node).items()} == now
    cluster.check()


@pytest.mark.portable
def test_a_primary_that_loses_its_volume_is_replaced_then_forgotten_and_its_pod_rejoins_as_a_replica(cluster):
    primary, replica = cluster.primary(0), cluster.replica(0)
    cluster.lose_volumes(primary)
    cluster.wait(lambda: cluster.replica(0)["id"] not in (primary["id"], replica["id"]))
    cluster.wait_ready().check()
    assert (cluster.primary(0)["id"], cluster.replica(0)["pod"]) == (replica["id"], primary["pod"])
    assert not any(primary["id"] in cluster.view(node) for node in cluster.nodes())


def test_a_slot_that_was_deleted_by_hand_is_assigned_again_with_its_keys(cluster):
    cluster.ask(cluster.primary(0), "CLUSTER", "DELSLOTSRANGE", 0, 999)
    cluster.edit(auth={"graceSeconds": 301})
    cluster.wait(lambda: 0 in cluster.view(cluster.primary(0))[cluster.primary(0)["id"]].slots)
    cluster.wait_ready().check()


def test_a_silent_pod_is_named_and_holds_up_nothing_else(cluster, fresh):
    silent, uids = cluster.replica(2), cluster.uids()
    with frozen(cluster, silent):
        cluster.edit(config={"hz": 11})
        fresh.create(replicasPerShard=0, **EPHEMERAL).wait_ready()
        cluster.wait(lambda: cluster.ask(cluster.primary(2), "CONFIG", "GET", "hz")[1] == b"11")
        cluster.wait(lambda: f"{silent['pod']} does not answer" in cluster.condition()["message"])
        assert cluster.condition("Available")["status"] == "True"
    assert cluster.wait_ready().setting("hz") == {"11"}
    assert cluster.uids() == uids


def test_a_loading_server_is_alive_but_not_ready(cluster):
    slow = {"key-load-delay": 20000, "loading-process-events-interval-bytes": 1024}
    node = cluster.fill(20_000).edit(config=slow).wait_ready().replica(1)
    mounts = cluster.container(node).mounts
    cluster.wait(lambda: "key-load-delay" in (mounts["/etc/towline"] / "settings.conf").read_text())
    env = {"CONFIG_DIR": mounts["/etc/towline"], "RUN_DIR": mounts["/run/towline"], "POD_IP": node["ip"]}
    env |= {"PORT": "6379", "TLS": "no", "PATH": f"{binary('redis-cli').parent}:{os.defpath}"}

    def probe(kind):
        return subprocess.run(["sh", mounts["/etc/towline"] / "probe.sh", kind], env=env).returncode

    def loading():
        return cluster.ask(node, "INFO", "persistence").count(b"\nloading:1")

    cluster.ask(node, "BGREWRITEAOF")
    cluster.wait(lambda: b"aof_rewrite_in_progress:0" in cluster.ask(node, "INFO", "persistence"))
    cluster.crash(node)
    cluster.wait(loading)
    assert (probe("ready"), probe("alive")) == (1, 0)
    assert not condition_is_true(cluster.pods()[node["pod"]], "Ready")
    cluster.wait(lambda: f"{node['pod']} is loading" in cluster.edit(config=dict.fromkeys(slow)).condition()["message"])
    cluster.ask(node, "CONFIG", "SET", "key-load-delay", 0)
    cluster.wait_ready()


@pytest.mark.portable
def test_the_operator_regains_its_login_after_its_secret_is_deleted(cluster):
    before, password, uids = cluster.secret("internal", "operator-password"), cluster.password, cluster.uids()
    cluster.hub.delete(cluster.objects(Secret)[f"{cluster.name}-internal"])
    cluster.wait(lambda: cluster.secret("internal", "operator-password") not in (None, before))
    cluster.wait_ready().check()
    assert (cluster.password, cluster.uids()) == (password, uids)
    cluster.restart(cluster.replica(0))


@pytest.mark.portable
@pytest.mark.parametrize("image", [REDIS, pytest.param(VALKEY, marks=pytest.mark.long)])
def test_without_volumes_a_copy_is_kept_and_a_loss_is_reported(fresh, operator_down, image):
    cluster = fresh.create(image=image, **EPHEMERAL).wait_ready().fill()

    # A primary restarts empty, well within the node timeout, while no operator runs.
    primary, replica = cluster.primary(0), cluster.replica(0)
    with operator_down():
        cluster.crash(primary)
        cluster.wait(lambda: cluster.ask(primary, "ROLE")[:4:3] == [b"slave", b"connected"])
        assert cluster.ask(replica, "ROLE")[0] == b"master"
        assert not cluster.missing()
    cluster.wait_ready().check()

    # Two of three primaries go, so no election can be held.
    doomed = [cluster.primary(1), cluster.primary(2)]
    heirs = {cluster.replica(1)["id"], cluster.replica(2)["id"]}
    cluster.delete_pods(*(node["pod"] for node in doomed))
    cluster.wait(lambda: heirs <= {node["id"] for node in cluster.nodes(role="primary")})
    cluster.wait_ready().check()
    assert {node["pod"] for node in doomed} <= {node["pod"] for node in cluster.nodes(role="replica")}

    # A whole shard goes.
    slots = Slots.parse(cluster.primary(1)["slots"])
    cluster.delete_pods(*(node["pod"] for node in cluster.nodes(1)))
    assert "5462-10922" in cluster.wait_reason("DataLost", "DataLost")
    assert cluster.wait_event("DataLost")[0].type == "Warning"
    cluster.wait_ready()
    assert cluster.missing() == [key for key in cluster.written if redis.crc.key_slot(key.encode()) in slots]


def test_a_cluster_without_replicas_or_volumes_reports_each_loss_and_holds_a_roll(fresh):
    cluster = fresh.create(replicasPerShard=0, **EPHEMERAL).wait_ready().fill()
    uids = cluster.uids()
    assert "add a replica" in cluster.edit(annotations={"example.com/rolled": "yes"}).wait_reason("RollingUpdateHeld")
    assert cluster.uids() == uids
    cluster.check()
    cluster.edit(annotations=None).wait_ready()

    cluster.crash(cluster.primary(0))
    assert "0-5461" in cluster.wait_reason("DataLost", "DataLost")
    cluster.wait_ready().edit(suspend=True).wait_reason("Suspended")
    cluster.delete_pods(*uids)
    cluster.edit(suspend=False)
    cluster.wait(lambda: len(cluster.status["losses"]) == 2)
    assert cluster.status["losses"][1]["slots"] == "0-16383"
    cluster.wait_ready()
    assert len(cluster.missing()) == len(cluster.written)


def test_a_roll_waits_for_a_replica_that_is_ready_but_not_synced(fresh):
    cluster = fresh.create(**EPHEMERAL).wait_ready().fill()
    primary, replica, uids = cluster.primary(0), cluster.replica(0), cluster.uids()
    cluster.edit(config={"repl-diskless-sync-delay": 600}).wait_ready()
    cluster.edit(annotations={"example.com/rolled": "yes"})
    cluster.wait(lambda: f"{replica['pod']} is not in sync" in cluster.condition()["message"])
    cluster.wait(lambda: condition_is_true(cluster.pods()[replica["pod"]], "Ready"))
    stays(lambda: cluster.uids()[primary["pod"]] == uids[primary["pod"]], seconds=2)
    cluster.edit(config=None).wait_ready().check()


def test_a_stale_replica_is_not_preferred_to_a_primary_that_has_its_log(fresh):
    cluster = fresh.create().wait_ready().fill()
    primary, replica = cluster.primary(0), cluster.replica(0)
    cluster.edit(suspend=True).wait_reason("Suspended")
    cluster.ask(primary, "ACL", "SETUSER", "towline-shard-0", "off")
    cluster.crash(replica)
    cluster.wait(lambda: cluster.restarts(replica) and cluster.ask(replica, "PING"))
    cluster.ask(primary, "SET", "{b}only-on-the-primary", "1")
    cluster.written["{b}only-on-the-primary"] = b"1"
    cluster.crash(primary)
    cluster.wait(lambda: cluster.restarts(primary))
    cluster.edit(suspend=False).wait_ready().check()
    assert cluster.primary(0)["id"] == primary["id"]


@pytest.mark.parametrize("evidence", ["taint", pytest.param("override", marks=pytest.mark.long)])
def test_a_lost_host_with_most_primaries_is_taken_over_only_on_evidence(lab, fresh, namespace, add_node, evidence):
    hosts = [add_node(), add_node()]
    cluster = fresh.create(
        placement="RequiredInShard",
        nodeSelector={RESERVED: namespace},
        tolerations=[{"key": RESERVED, "operator": "Exists"}],
        config={"cluster-node-timeout": 5000} if evidence == "override" else {},
    )
    cluster.wait_ready().fill()
    host = max(hosts, key=[node["host"] for node in cluster.nodes(role="primary")].count)
    dead, uids = [node for node in cluster.nodes(role="primary") if node["host"] == host], cluster.uids()
    lab.hub.kill_node(host)
    assert "spec.takeOverFrom" in cluster.wait_reason("PrimaryDown")
    stays(lambda: cluster.condition("Available")["status"] == "False" and cluster.uids() == uids, seconds=3)

    if evidence == "override":
        cluster.edit(takeOverFrom=[node["id"] for node in dead])
        cluster.wait_reason("Serving", "Available")
        cluster.check()
        lab.hub.start_node(host)
    else:
        node = cluster.hub.get(Node, host)
        taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}
        cluster.hub.patch(node, {"spec": {"taints": [*node["spec"]["taints"], taint]}}, guard=False)
        cluster.wait_reason("Serving", "Available")
        cluster.wait_event("PodDeleted")
        add_node()
    cluster.wait_ready().check()
    assert {node["id"] for node in dead} <= {node["id"] for node in cluster.nodes(role="replica")}
