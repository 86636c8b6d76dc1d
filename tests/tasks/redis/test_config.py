"""Settings are applied live and read back; bad ones are named, and stop nothing."""

import pytest

from towline import ApiError, ConfigMap
from towline.tasks.redis import RedisCluster


def stored(cluster):
    return cluster.objects(ConfigMap)[f"{cluster.name}-config"]["data"]["settings.conf"]


@pytest.mark.portable
def test_settings_apply_live_survive_a_restart_and_are_reset_when_removed(cluster, stack):
    config = {"maxmemory": "100MB", " Timeout ": 300, "lazyfree-lazy-eviction": True, "notify-keyspace-events": "KEA"}
    config["proc-title-template"] = '{title} "$(POD_IP)" \\ é'
    uids = cluster.uids()
    cluster.edit(config=config).wait_ready()
    assert cluster.uids() == uids
    cluster.wait(lambda: "timeout" in stored(cluster))
    cluster.edit(suspend=True).wait_reason("Suspended")
    replica = cluster.replica(0)
    cluster.hub.delete(cluster.pods()[replica["pod"]], guard=False)
    cluster.wait(lambda: cluster.uids()[replica["pod"]] != uids[replica["pod"]])
    restarted = cluster.wait(lambda: {"ip": cluster.pods()[replica["pod"]]["status"]["podIP"]})
    template = cluster.wait(lambda: cluster.ask(restarted, "CONFIG", "GET", "proc-title-template"))
    assert template[1].decode() == config["proc-title-template"]
    cluster.ask(cluster.primary(1), "CONFIG", "SET", "timeout", 5)
    cluster.edit(suspend=False).wait_ready()
    assert cluster.setting("maxmemory") == {str(100 * 2**20)}
    assert cluster.setting("timeout") == {"300"}
    assert cluster.setting("lazyfree-lazy-eviction") == {"yes"}

    cluster.edit(config=None).wait_ready()
    assert cluster.setting("timeout") == {"0"}
    assert cluster.setting("notify-keyspace-events") == {""}
    assert cluster.setting("maxmemory") == {str(512 * 2**20 * 70 // 100)}
    cluster.wait(lambda: '\ntimeout "' not in stored(cluster))


def test_bad_settings_are_named_while_the_cluster_serves_and_heals(cluster):
    cluster.edit(config={"hz": 20}).wait_ready()
    bad = {"requirepass": "x", "maxmemroy": "1gb", "timeout": "1\nloadmodule /x.so", "hz": "often", "save": [1]}
    cluster.edit(config=bad | {"maxclients": 500})
    expected = [
        "requirepass: the operator owns this setting",
        "maxmemroy: redis 8.8.0 has no such setting",
        "timeout: the value holds a newline",
        "hz: argument couldn't be parsed",
        "save: the value must be text",
    ]
    cluster.wait(lambda: all(text in cluster.wait_reason("InvalidConfig") for text in expected))
    cluster.wait(lambda: cluster.setting("maxclients") == {"500"})
    assert cluster.setting("hz") == {"20"}

    primary, replica = cluster.primary(2), cluster.replica(2)
    cluster.delete_pods(primary["pod"])
    cluster.wait(
        lambda: (
            cluster.replica(2)["ip"] not in (primary["ip"], replica["ip"]) or cluster.primary(2)["ip"] != primary["ip"]
        )
    )
    cluster.wait(lambda: cluster.setting("hz") == {"20"} and cluster.condition("Available")["status"] == "True")
    cluster.check()
    cluster.edit(config=None).wait_ready()


@pytest.mark.portable
def test_only_an_immutable_setting_rolls_the_pods_and_a_bad_value_of_one_stops_none(cluster):
    uids = cluster.uids()
    cluster.edit(config={"tcp-backlog": 256, "io-threads": "many"})
    assert "io-threads: the server would not start with 'many'" in cluster.wait_reason("InvalidConfig")
    cluster.wait(lambda: cluster.setting("tcp-backlog") == {"256"})
    assert not set(uids.values()) & set(cluster.uids().values())
    cluster.check()


def test_the_log_is_turned_off_and_on_without_loss(fresh):
    cluster = fresh.create(replicasPerShard=0, config={"appendonly": False}).wait_ready().fill()
    assert cluster.setting("save") == {"60 10000 300 100 600 1"}
    cluster.restart(cluster.primary(0))
    assert cluster.edit(config=None).wait_ready().setting("appendonly") == {"yes"}
    cluster.check()

    # A kubelet may take a minute to update a mounted file, so a server can restart with the setting of before.
    cluster.edit(config={"appendonly": False}).wait_ready()
    node = cluster.primary(1)
    mounted = cluster.container(node).mounts["/etc/towline"] / "settings.conf"
    cluster.wait(lambda: 'appendonly "no"' in mounted.read_text())
    cluster.edit(suspend=True).wait_reason("Suspended")
    cluster.ask(node, "CONFIG", "SET", "appendonly", "yes")
    cluster.wait(lambda: b"aof_rewrite_in_progress:0" in cluster.ask(node, "INFO", "persistence"))
    cluster.fill().crash(node)
    cluster.wait(lambda: cluster.restarts(node))
    cluster.edit(suspend=False).wait_ready().check()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"shards": 2}, "greater than or equal to 3"),
        ({"replicasPerShard": 6}, "less than or equal to 5"),
        ({"storage": {"size": "lots"}}, "spec.storage.size"),
        ({"storage": {"ephemeral": True}}, "ephemeral cannot be changed"),
        ({"port": 7000}, "port cannot be changed"),
        ({"tls": {"secretName": "tls"}}, "TLS cannot be turned on or off"),
        ({"auth": {"secretName": "password", "disabled": True}}, "not both"),
    ],
)
def test_the_schema_refuses_a_bad_edit(shared, spec, message):
    with pytest.raises(ApiError, match=message):
        shared.edit(**spec)


@pytest.mark.parametrize(
    ("name", "spec", "message"),
    [
        ("a.b", {}, "hold no dot"),
        ("a" * 43, {}, "at most 42"),
        ("cache", {"hibernate": True, "storage": {"ephemeral": True}}, "would lose its data"),
    ],
)
def test_the_schema_refuses_a_bad_cluster(hub, redis_namespace, stack, name, spec, message):
    with pytest.raises(ApiError, match=message):
        hub.create(RedisCluster.KIND(name, redis_namespace, spec=spec))
