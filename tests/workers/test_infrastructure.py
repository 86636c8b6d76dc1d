"""Stale leaders, repeated messages, a full or failed-over broker, and an API server that turns requests away."""

import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import redis

from tests.workers.rig import overlaps
from towline import ApiError, ConfigMap, Kind
from towline.lab import Process, binary, free_port
from towline.lab.processes import accepts
from towline.testing import wait_until

pytestmark = pytest.mark.xdist_group("outages")


@pytest.mark.long
def test_a_watcher_that_was_paused_past_its_lease_cannot_spoil_the_cache(start_rig):
    rig = start_rig()
    rig.create("moving", value=1)
    rig.ready("moving")
    old = rig.stack.watchers[0]
    rig.stack.start("watcher")
    old.freeze()
    for value in (2, 3):
        rig.edit("moving", value=value)
    rig.ready("moving")
    rig.hub.delete(rig.get("moving"), guard=False)
    wait_until(lambda: rig.runs("moving", "ForgetProbe"))
    old.resume()
    wait_until(lambda: "no longer leading" in old.output())
    rig.idle()
    with rig.stack.broker.client() as broker:
        assert f"_{old.pid}_".encode() not in broker.get("tl:session")
        assert not any(broker.hexists(store, rig.key("moving")) for store in broker.keys("tl:objects:*"))
    assert [run["value"] for run in rig.runs("moving")] == [1, 3]


def test_every_message_delivered_twice_does_nothing_twice(start_rig):
    rig = start_rig(workers=2, env={"TOWLINE_INCLUDE": "tests.workers.probes,tests.workers.stutter"})
    names = [f"p{number}" for number in range(10)]
    for name in names:
        rig.create(name, children={f"{name}-kid": {"a": "b"}}, seconds=0.02)
    for name in names:
        rig.ready(name)
    rig.idle()
    assert "repeated a message" in rig.stack.logs()
    assert [len(rig.runs(name)) for name in names] == [1] * len(names)
    written = [
        write.name for write in rig.stack.user.writes() if write.name.startswith("p") and write.resource != "events"
    ]
    assert sorted(written) == sorted(names + [f"{name}-kid" for name in names])
    assert not overlaps(rig.journal())


def test_a_full_broker_is_reported_and_loses_no_change(start_rig):
    rig = start_rig()
    rig.create("before", value=1)
    rig.idle()
    with rig.stack.broker.client() as broker:
        broker.config_set("maxmemory", 1)
        rig.edit("before", value=2)
        rig.create("during")
        wait_until(
            lambda: "maxmemory" in rig.stack.watchers[0].output() and "maxmemory" in rig.stack.workers[0].output()
        )
        broker.config_set("maxmemory", 0)
    rig.ready("before")
    rig.ready("during")


@pytest.mark.long
def test_a_broker_that_sentinel_fails_over_is_followed(start_rig, tmp_path):
    primary, replica, sentinel = (free_port() for _ in range(3))
    login = 'requirepass pw-of-broker\nmasterauth pw-of-broker\nsave ""\nrepl-diskless-sync-delay 0'
    watch = ["monitor main 127.0.0.1 {primary} 1", "auth-pass main pw-of-broker", "down-after-milliseconds main 3000"]
    configs = {
        primary: login,
        replica: f"{login}\nreplicaof 127.0.0.1 {primary}",
        sentinel: "requirepass pw-of-sentinel\n"
        + "\n".join(f"sentinel {line.format(primary=primary)}" for line in watch),
    }
    with contextlib.ExitStack() as cleanup:
        servers = {}
        for port, config in configs.items():
            (tmp_path / f"{port}.conf").write_text(f"bind 127.0.0.1\nport {port}\n{config}\n")
            command = [binary("redis-server"), f"{port}.conf", *["--sentinel"] * (port == sentinel)]
            servers[port] = Process(command, tmp_path / f"{port}.log", {}, tmp_path)
            cleanup.callback(servers[port].kill)
            wait_until(lambda: accepts("127.0.0.1", port))  # noqa: B023
        env = {
            "TOWLINE_BROKER_URL": f"sentinel://:pw-of-broker@127.0.0.1:{sentinel}/0",
            "TOWLINE_SENTINEL_PRIMARY": "main",
            "TOWLINE_SENTINEL_PASSWORD": "pw-of-sentinel",
        }
        rig = start_rig(env=env)
        rig.create("steady", children={"kid": {"a": "b"}})
        rig.ready("steady")
        overseer = redis.Redis(port=sentinel, password="pw-of-sentinel")
        wait_until(lambda: overseer.sentinel_slaves("main")[0]["master-link-status"] == "ok")
        servers[primary].kill()
        rig.create("during")
        rig.hub.delete(rig.get("kid", ConfigMap))
        rig.ready("during")
        wait_until(lambda: rig.get("kid", ConfigMap))
        assert "failed over" in rig.stack.watchers[0].output()
        assert len(rig.json("status")["workers"]) == 1


@contextlib.contextmanager
def refusing_webhook(cluster, codes):
    """An admission webhook's URL. It has the API server answer with each code in turn, and then lets writes pass."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            code = codes.pop(0) if codes else 200
            status = {"code": code, "message": "not now", "details": {"retryAfterSeconds": int(code == 429)}}
            answer = {"uid": review.pop("request")["uid"], "allowed": code == 200, "status": status}
            body = json.dumps(review | {"response": answer}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.folder / "tls.crt", cluster.folder / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_an_api_server_that_answers_429_or_500_is_outlasted(lab, start_rig, namespace, hub):
    codes = [403]
    with refusing_webhook(lab.hub, codes) as url:
        hook = {
            "name": "busy.towline.dev",
            "clientConfig": {"url": url, "caBundle": base64.b64encode(lab.hub.ca_file.read_bytes()).decode()},
            "objectSelector": {"matchExpressions": [{"key": "towline.dev/set", "operator": "Exists"}]},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [
                {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
            ],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        hooks = Kind("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", False)
        made = hub.create(hooks(namespace, webhooks=[hook]))
        try:
            rig = start_rig()
            canary = ConfigMap("", namespace, metadata={"generateName": "canary-", "labels": {"towline.dev/set": "x"}})
            wait_until(lambda: not codes or not hub.create(canary), "the webhook to count", ignore=(ApiError,))
            codes += [429, 429, 500, 500]
            rig.create("pressed", children={"kid": {"a": "b"}})
            rig.ready("pressed")
        finally:
            hub.delete(made, guard=False)
    assert [write.code for write in rig.stack.user.writes() if write.name == "kid"] == [429, 429, 500, 500, 201]
    # Being told to come back later is no failure, so only the two 500s cost a run.
    assert len(rig.runs("pressed")) == 3
