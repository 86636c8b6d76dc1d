"""The Helm chart, installed on real nodes with the image that the Dockerfile builds."""

import base64
import json
import os
import shutil
import signal
import urllib.error
import urllib.request
from dataclasses import dataclass

import psutil
import pytest

from tests.deploy.chart import CHART, helm, render
from tests.deploy.tools import CHECKOUT
from tests.nodes.engine import IMAGE
from tests.nodes.machine import GATEWAY
from tests.tasks.redis.driver import Driver
from towline import (
    CustomResourceDefinition,
    Deployment,
    Lease,
    Namespace,
    Pod,
    Secret,
    Service,
    condition_is_true,
    dig,
    secret_text,
)
from towline.lab import Cluster, Process, binary, free_port
from towline.lab.credentials import write_certificates
from towline.lab.processes import accepts
from towline.testing import run_towline, wait_until

pytestmark = pytest.mark.timeout(900)

HOME, APPS = "towline", "towline-apps"
VALUES = {
    "image": {"repository": "lab.invalid/towline"},
    "families": ["redis"],
    "namespaces": [APPS],
    "rbac": {"confine": True},
}


@dataclass
class Release:
    cluster: Cluster
    hub: object

    def install(self, values=VALUES):
        """Or upgrade. It ends when only the new pods are left."""
        options = ("--namespace", HOME, "--kubeconfig", self.cluster.kubeconfig, "--wait", "--timeout=10m")
        helm("upgrade", "--install", "towline", CHART, *options, values=values)
        wait_until(lambda: not any(pod.deleting for pod in self.pods()), "the old pods to stop")

    def uninstall(self):
        helm("uninstall", "towline", "--namespace", HOME, "--kubeconfig", self.cluster.kubeconfig)

    def pods(self, component=None):
        return self.hub.list(Pod, HOME, labels={"app.kubernetes.io/component": component})

    def leader(self):
        holder = self.hub.get(Lease, f"{HOME}/towline-watcher")["spec"]["holderIdentity"]
        return self.hub.get(Pod, f"{HOME}/{holder.partition('_')[0]}")

    def secret(self, name, key):
        return secret_text(self.hub.get(Secret, f"{HOME}/towline-{name}"), key)

    def towline(self, *args):
        return self.cluster.kubectl("exec", "-n", HOME, "deployment/towline-watcher", "--", "towline", *args)


@pytest.fixture(scope="module")
def release(lab, hub, engine):
    engine.push(IMAGE, "lab.invalid/towline:0.1.0")
    for name in (HOME, APPS):
        hub.create(Namespace(name, metadata={"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}))
    lab.hub.kubectl("delete", "crd", "redisusers.redis.towline.dev")
    release = Release(lab.hub, hub)
    release.install()
    yield release
    lab.hub.kubectl("delete", "namespace", HOME, APPS, "--wait=false")


@pytest.fixture(scope="module")
def cache(lab, hub, release):
    driver = Driver(lab, hub, APPS, "cache")
    yield driver.create(replicasPerShard=0).wait_ready().fill(200)
    driver.delete()


def fetch(address, port, path, login=None):
    headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}
    request = urllib.request.Request(f"http://{address}:{port}{path}", headers=headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as reply:
        return reply.read().decode()


def reconciles(cache):
    """A setting is changed, and reaches the servers."""
    value = str(1000 + cache.object.generation)
    cache.edit(config={"timeout": value})
    cache.wait(lambda: cache.setting("timeout") == {value}, "the setting to be applied", timeout=120)


def test_it_installs_its_crds_and_runs_a_redis_cluster_in_restricted_namespaces(hub, release, cache):
    assert hub.get(CustomResourceDefinition, "redisusers.redis.towline.dev")
    cache.check()
    components = sorted(pod.labels["app.kubernetes.io/component"] for pod in release.pods())
    assert components == ["beat", "broker", "flower", "watcher", "watcher", "worker-redis", "worker-redis"]
    status = json.loads(release.towline("status", "-o", "json"))
    assert len(status["workers"]) == 2
    assert {watch["state"] for watch in status["watcher"]["watches"]} == {"ready"}
    assert {dig(pod, "status", "containerStatuses", 0, "restartCount") for pod in release.pods()} == {0}


def test_flower_asks_for_its_login_and_shows_the_tasks(hub, release, cache):
    address = hub.get(Service, f"{HOME}/towline-flower")["spec"]["clusterIP"]
    with pytest.raises(urllib.error.HTTPError, match="401"):
        fetch(address, 5555, "/api/tasks")
    wait_until(lambda: "InspectCluster" in fetch(address, 5555, "/api/tasks", release.secret("flower", "login")))


def test_the_broker_needs_its_password_which_no_pod_spec_log_or_command_line_shows(lab, release, cache):
    ping = ("exec", "-n", HOME, "deployment/towline-broker", "--", "env", "-u", "REDISCLI_AUTH", "redis-cli", "ping")
    assert "NOAUTH" in lab.hub.kubectl(*ping)
    logs = [lab.hub.kubectl("logs", "-n", HOME, pod.name) for pod in release.pods()]
    commands = [process.info["cmdline"] for process in psutil.process_iter(["cmdline"])]
    assert release.secret("broker", "password") not in f"{release.pods()} {logs} {commands}"


def test_without_workers_the_backlog_that_keda_asks_for_grows_and_an_upgrade_keeps_the_passwords(lab, release, cache):
    scaling = {"worker": {"autoscaling": {"enabled": True, "prometheus": "http://prometheus"}}}
    (scaler,) = (each for each in render(VALUES | scaling, HOME) if each.kind == "ScaledObject")
    assert 'workqueue_depth{namespace="towline",pod=~"towline-watcher-.*",family="redis"}' in str(scaler)

    def backlog():
        lines = fetch(release.leader()["status"]["podIP"], 9090, "/metrics").splitlines()
        ours = [line for line in lines if line.startswith("workqueue_depth{") and 'family="redis"' in line]
        assert ours
        return sum(float(line.split()[-1]) for line in ours)

    passwords = release.secret("broker", "password"), release.secret("flower", "login")
    # A pod that ignored SIGTERM would take its whole grace of 330 s, and outlast the wait.
    release.install(VALUES | {"workers": {"redis": {"replicas": 0}}})
    cache.edit(config={"timeout": 1})
    wait_until(backlog)
    lab.hub.kubectl("scale", "-n", HOME, f"deployment/{scaler['spec']['scaleTargetRef']['name']}", "--replicas=1")
    wait_until(lambda: backlog() == 0, timeout=120)
    assert (release.secret("broker", "password"), release.secret("flower", "login")) == passwords


def test_it_outlives_its_leading_watcher_and_its_broker(hub, release, cache):
    leader = release.leader()
    for pod in (leader, *release.pods("broker")):
        hub.delete(pod, guard=False)
    reconciles(cache)
    assert release.leader().name != leader.name


@pytest.mark.long
def test_a_worker_that_is_alive_but_takes_no_messages_is_restarted(lab, release, cache):
    worker = release.pods("worker-redis")[0]
    os.kill(lab.hub.container(HOME, worker.name).pid, signal.SIGSTOP)

    def restarted():
        pod = release.hub.get(Pod, worker.key)
        return dig(pod, "status", "containerStatuses", 0, "restartCount") == 1 and condition_is_true(pod, "Ready")

    wait_until(restarted, timeout=240)


def tls_broker(folder, port):
    write_certificates(folder, "broker", [GATEWAY])
    files = "tls-cert-file tls.crt\ntls-key-file tls.key\ntls-auth-clients no"
    url = f"rediss://:secret@{GATEWAY}:{port}/0?ssl_ca_certs=/etc/towline/broker/ca.crt"
    return {port: f"port 0\ntls-port {port}\n{files}"}, {"url": url, "ca.crt": (folder / "ca.crt").read_text()}


def sentinel_broker(folder, port):
    sentinel = free_port(GATEWAY)
    watching = f"sentinel monitor main {GATEWAY} {port} 1\nsentinel auth-pass main secret"
    data = {"url": f"sentinel://:secret@{GATEWAY}:{sentinel}/0", "sentinel-password": "secret"}
    return {port: f"port {port}", sentinel: f"port {sentinel}\n{watching}"}, data


@pytest.mark.long
@pytest.mark.parametrize("broker", [tls_broker, sentinel_broker])
def test_it_works_with_a_broker_outside(hub, release, cache, tmp_path, request, broker):
    servers, data = broker(tmp_path, free_port(GATEWAY))
    for port, config in servers.items():
        (tmp_path / f"{port}.conf").write_text(f"bind {GATEWAY}\nrequirepass secret\n{config}\n")
        argv = [binary("redis-server"), f"{port}.conf", *(["--sentinel"] if "sentinel" in config else [])]
        server = Process(argv, tmp_path / f"{port}.log", cwd=tmp_path)
        request.addfinalizer(server.kill)
        server.wait_ready(lambda port=port: accepts(GATEWAY, port))
    name = hub.create(Secret(broker.__name__.replace("_", "-"), HOME, stringData=data)).name
    outside = {"urlSecret": name, "tlsSecret": name, "sentinelPrimary": "main"}
    release.install(VALUES | {"broker": outside, "watcher": {"replicas": 1}, "worker": {"replicas": 1}})
    assert not hub.get(Deployment, f"{HOME}/towline-broker")
    reconciles(cache)
    (flower,) = release.pods("flower")
    login = release.secret("flower", "login")
    wait_until(lambda: "InspectCluster" in fetch(flower["status"]["podIP"], 5555, "/api/tasks", login))


@pytest.mark.long
def test_a_users_own_module_runs_from_a_derived_image_under_its_generated_rbac(lab, hub, engine, namespace, tmp_path):
    module = shutil.copy(CHECKOUT / "examples/widget.py", tmp_path)
    (tmp_path / "Dockerfile").write_text(f"FROM {IMAGE}\nCOPY widget.py /app/\n")
    engine.docker("build", "--tag=widgets", tmp_path)
    engine.push("widgets", "lab.invalid/widgets:0.1.0")
    printed = run_towline("rbac", "--prefix=own", "-n", namespace, env={"TOWLINE_INCLUDE": module}).stdout
    lab.hub.kubectl("apply", "-f-", stdin=printed)
    values = {
        "image": {"repository": "lab.invalid/widgets"},
        "include": ["widget"],
        "rbac": {"create": False},
        "flower": {"enabled": False},
        "watcher": {"replicas": 1},
        "worker": {"replicas": 1},
    }
    helm("install", "own", CHART, "--namespace", namespace, "--kubeconfig", lab.hub.kubeconfig, values=values)
    kind = hub.resolve("example.towline.dev/v1", "Widget")
    widget = hub.create(kind("blue", namespace, spec={}))
    wait_until(lambda: condition_is_true(hub.get(kind, widget.key), "Ready"), timeout=240)


def test_uninstalling_stops_every_pod_and_leaves_the_data(hub, release, cache):
    release.uninstall()
    wait_until(lambda: not release.pods(), timeout=120)
    assert not hub.get(Secret, f"{HOME}/towline-broker")
    cache.check()
