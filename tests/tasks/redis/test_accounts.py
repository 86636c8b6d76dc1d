"""Passwords and users change on running servers, survive restarts, and appear nowhere but in Secrets."""

import json
import threading
from pathlib import Path

import pytest
import redis

from tests.tasks.redis.driver import REDIS, VALKEY
from towline import ApiError, ConfigMap, Secret, StatefulSet, find_condition
from towline.tasks.redis import RedisUser


def add_user(cluster, name, rules="+@all ~app:*", secrets=None, **spec):
    spec = {"clusterName": cluster.name, "username": name, "aclRules": rules} | spec
    manifest = RedisUser.KIND(name, cluster.namespace, spec=spec | {"passwordSecrets": secrets or [name]})
    return cluster.hub.apply(manifest, manager="tests")


def wait_user(cluster, name, reason="Succeeded"):
    def settled():
        user = cluster.hub.get(RedisUser.KIND, f"{cluster.namespace}/{name}")
        ready = find_condition(user, "Ready") or {}
        return (ready["reason"], ready["observedGeneration"]) == (reason, user.generation) and ready

    return cluster.wait(settled, f"{name} to be {reason}").get("message")


def delete_user(cluster, name):
    key = f"{cluster.namespace}/{name}"
    cluster.hub.delete(cluster.hub.get(RedisUser.KIND, key), guard=False)
    cluster.wait(lambda: not cluster.hub.get(RedisUser.KIND, key))


@pytest.mark.portable
@pytest.mark.parametrize("image", [REDIS, pytest.param(VALKEY, marks=pytest.mark.long)])
def test_a_password_is_rotated_with_no_failed_request(fresh, image):
    name = f"{fresh.name}-password"
    cluster = fresh.create(image=image, auth={"secretName": name})
    assert f"{name} does not exist" in cluster.wait_reason("SecretMissing")
    cluster.wait_reason("Serving", "Available")
    assert cluster.can_log_in("default", "") == 0
    cluster.put_secret(name, password="first-password")
    cluster.wait_reason("Healthy")
    cluster.wait_ready().fill()
    stop, counts, uids = threading.Event(), [], cluster.uids()

    def log_in_again_and_again():
        while not stop.wait(0.01):
            counts.append(cluster.can_log_in("default", cluster.password))

    thread = threading.Thread(target=log_in_again_and_again)
    thread.start()
    try:
        with cluster.writing():
            cluster.put_secret(name, password='second "password"\n')
            cluster.wait(lambda: cluster.password == 'second "password"')
            seen = len(counts)
            cluster.wait(lambda: len(counts) > seen + 1)
    finally:
        stop.set()
        thread.join()
    assert set(counts) == {6}
    assert cluster.can_log_in("default", "first-password") == 6
    cluster.edit(auth={"graceSeconds": 1})
    cluster.wait(lambda: cluster.can_log_in("default", "first-password") == 0)
    assert cluster.uids() == uids

    cluster.hub.delete(cluster.hub.get(Secret, f"{cluster.namespace}/{name}"))
    cluster.wait_reason("SecretMissing")
    replica = cluster.replica(0)
    cluster.delete_pods(replica["pod"])
    cluster.wait(
        lambda: cluster.replica(0)["ip"] != replica["ip"] and cluster.ask(cluster.replica(0), "ROLE")[3] == b"connected"
    )
    assert cluster.can_log_in("default", 'second "password"') == 6
    cluster.check()


@pytest.mark.portable
def test_a_user_is_created_rotated_kept_across_a_restart_and_revoked(cluster):
    cluster.ask(cluster.primary(0), "ACL", "SETUSER", "handmade", "on", ">by-hand", "+ping")
    cluster.put_secret("app", password="app-password-1")
    add_user(cluster, "app")
    wait_user(cluster, "app")
    with cluster.client(username="app", password="app-password-1") as client:
        assert client.set("app:1", "mine")
        for forbidden in (("GET", "key:1"), ("ACL LIST",)):
            with pytest.raises(redis.exceptions.NoPermissionError):
                client.execute_command(*forbidden)

    cluster.put_secret("app-next", password="app-password-2")
    add_user(cluster, "app", secrets=["app", "app-next"])
    wait_user(cluster, "app")
    cluster.restart(cluster.replica(1))
    assert [cluster.can_log_in("app", f"app-password-{number}") for number in (1, 2)] == [6, 6]
    add_user(cluster, "app", secrets=["app-next"])
    wait_user(cluster, "app")
    assert [cluster.can_log_in("app", f"app-password-{number}") for number in (1, 2)] == [0, 6]

    delete_user(cluster, "app")
    assert cluster.can_log_in("app", "app-password-2") == 0
    assert cluster.can_log_in("handmade", "by-hand") == 1
    assert "ownerReferences" not in cluster.hub.get(Secret, f"{cluster.namespace}/app")["metadata"]


def test_a_bad_user_is_named_and_keeps_what_it_had(cluster):
    add_user(cluster, "reader", "+get ~*")
    assert "the Secret reader does not exist" in wait_user(cluster, "reader", "InvalidUser")
    cluster.put_secret("reader", password="reader-password")
    wait_user(cluster, "reader")
    with cluster.client(username="reader", password="reader-password") as client:
        assert client.get("key:1") == cluster.written["key:1"]
    add_user(cluster, "reader", "+gte ~*")
    assert "'+gte'" in wait_user(cluster, "reader", "InvalidUser")
    add_user(cluster, "twin", username="reader", secrets=["reader"])
    assert "already has the username" in wait_user(cluster, "twin", "InvalidUser")
    cluster.restart(cluster.replica(0))
    assert cluster.can_log_in("reader", "reader-password") == 6
    with pytest.raises(ApiError, match="belong to the cluster"):
        add_user(cluster, "towline-operator")
    for name in ("twin", "reader"):
        delete_user(cluster, name)


def test_a_user_may_come_before_its_cluster_and_logins_can_be_turned_off(fresh):
    fresh.put_secret("early", password="early-password")
    add_user(fresh, "early", "+get ~a:* (+set ~b:*)")
    assert fresh.name in wait_user(fresh, "early", "Pending")
    cluster = fresh.create(replicasPerShard=0, auth={"disabled": True}, storage={"ephemeral": True}).wait_ready()
    wait_user(cluster, "early")
    assert cluster.can_log_in("early", "early-password") == 3
    assert cluster.can_log_in(None, None) == 3
    cluster.delete()
    delete_user(cluster, "early")


def test_no_password_is_found_outside_secrets_even_when_a_move_fails(cluster, stack):
    source, target = cluster.primary(0), cluster.primary(1)
    cluster.edit(suspend=True).wait_reason("Suspended")
    cluster.ask(source, "SET", "{b}moving", "1")
    cluster.ask(target, "ACL", "SETUSER", "towline-operator", "-restore-asking")
    cluster.ask(target, "CLUSTER", "SETSLOT", 3300, "IMPORTING", source["id"])
    assert "refused MIGRATE" in cluster.edit(suspend=False).wait_reason("CommandRefused", "Failing")
    cluster.wait_event("CommandRefused")

    broker = stack.broker.client()
    broker.config_set("rdbcompression", "no")
    places = [
        stack.logs(),
        str(cluster.events()),
        json.dumps(cluster.object),
        stack.towline("status", check=False).stdout,
    ]
    places += [str(broker.dump(key)) for key in broker.scan_iter()]
    places += [json.dumps(cluster.objects(kind)) for kind in (ConfigMap, StatefulSet)]
    for container in map(cluster.container, cluster.nodes()):
        places += [container.logs(), Path(f"/proc/{container.pid}/cmdline").read_text()]
    for account in ("operator", "replication", "exporter", "default"):
        password = cluster.secret("internal", f"{account}-password")
        assert len(password) >= 32
        assert not [place for place in places if password in place]

    cluster.ask(target, "ACL", "SETUSER", "towline-operator", "+@all")
    cluster.wait_ready().check()
    assert cluster.condition("Failing")["status"] == "False"
