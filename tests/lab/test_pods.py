"""Pods on process nodes behave as they would under a kubelet, and only known images ever run."""

import base64
import json
import os
import signal
import socket

import psutil
import pytest
import redis

from towline.lab import LabError
from towline.lab.binaries import PACKAGES
from towline.testing import stays, wait_until

SHELL = "lab.invalid/shell"
IDLE = "exec sleep 600"


def shell(script, name="main", **fields):
    return {"name": name, "image": SHELL, "command": ["sh", "-c", script], **fields}


def mount(name, path, **fields):
    return {"volumeMounts": [{"name": name, "mountPath": path, **fields}]}


class Pods:
    """Pods in one namespace, each under a name of its own."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace, self.api = cluster, namespace, cluster.api
        self.base = f"/api/v1/namespaces/{namespace}"

    def put(self, plural, name, **fields):
        self.api.create(f"{self.base}/{plural}", {"metadata": {"name": name}, **fields})

    def run(self, name, *containers, **spec):
        self.put("pods", name, spec={"containers": containers, **spec})

    def status(self, name):
        return self.api.get(f"{self.base}/pods/{name}")["status"]

    def first(self, name):
        return self.status(name)["containerStatuses"][0]

    def is_ready(self, name):
        return any(c["type"] == "Ready" and c["status"] == "True" for c in self.status(name).get("conditions", []))

    def ready(self, name):
        wait_until(lambda: self.is_ready(name), show=lambda: self.status(name))
        return self.container(name)

    def ends(self, name, phase="Succeeded"):
        wait_until(lambda: self.status(name)["phase"] in ("Succeeded", "Failed"), show=lambda: self.status(name))
        assert self.status(name)["phase"] == phase, self.container(name).logs()
        return self.container(name).logs()

    def container(self, name):
        return self.cluster.container(self.namespace, name)

    def delete(self, name, **options):
        self.api.delete(f"{self.base}/pods/{name}", options)
        wait_until(lambda: not self.api.answers(f"{self.base}/pods/{name}"))


@pytest.fixture(scope="module")
def pods(lab, module_namespace):
    return Pods(lab.hub, module_namespace)


@pytest.mark.parametrize(
    "image", ["busybox", "rancher/k3s-upgrade:v1.34.3-k3s1", "example.invalid/redis:8.8", "redis-exporter", "shell"]
)
def test_nothing_of_an_unknown_image_is_executed(pods, tmp_path, image):
    proof = tmp_path / "ran"
    touch = {"exec": {"command": ["touch", str(proof)]}}
    once = {"name": "once", "image": image, "command": touch["exec"]["command"]}
    hooks = {"lifecycle": {"postStart": touch, "preStop": touch}, "readinessProbe": touch, "startupProbe": touch}
    name = tmp_path.name.replace("_", "-")[-8:].strip("-")
    pods.run(f"{name}-job", once, restartPolicy="Never")
    pods.run(name, {**once, "name": "main", **hooks}, shell(IDLE, "beside"), initContainers=[once])

    pods.ends(f"{name}-job")
    assert pods.ready(name).pid is None
    pods.delete(name)
    assert not proof.exists()


def test_the_same_command_runs_in_the_shell_image(pods, tmp_path):
    pods.run(
        "control", {"name": "main", "image": SHELL, "args": ["touch", str(tmp_path / "ran")]}, restartPolicy="Never"
    )
    pods.ends("control")
    assert (tmp_path / "ran").exists()


def test_a_container_gets_its_variables_and_none_of_ours(pods):
    pods.put("secrets", "vars", stringData={"password": "/data $(A)"})
    pods.put("configmaps", "vars", data={"COLOUR": "red"})
    env = [
        {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "B", "value": "$(A) $$(A) $(LATER)"},
        {"name": "LATER", "valueFrom": {"secretKeyRef": {"name": "vars", "key": "password"}}},
        {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "ABSENT", "valueFrom": {"secretKeyRef": {"name": "none", "key": "k", "optional": True}}},
    ]
    container = shell(
        "env; echo ARG=$(X_COLOUR)", env=env, envFrom=[{"prefix": "X_", "configMapRef": {"name": "vars"}}]
    )
    pods.run("vars", container | mount("d", "/data"), restartPolicy="Never", volumes=[{"name": "d", "emptyDir": {}}])

    seen = dict(line.split("=", 1) for line in pods.ends("vars").splitlines())
    assert {name: seen[name] for name in ("A", "B", "LATER", "IP", "X_COLOUR", "ARG")} == {
        "A": "vars",
        "B": "vars $(A) $(LATER)",
        "LATER": "/data $(A)",
        "IP": pods.status("vars")["podIP"],
        "X_COLOUR": "red",
        "ARG": "red",
    }
    assert not {"ABSENT", "TOWLINE_BROKER_URL", "PYTEST_VERSION"} & seen.keys()
    assert seen["HOME"] != os.environ.get("HOME")


def test_a_pod_waits_for_its_secret_and_then_follows_its_edits(pods):
    volumes = [{"name": "s", "secret": {"secretName": "late"}}]
    pods.run("follower", shell(f"cat /etc/s/old; {IDLE}") | mount("s", "/etc/s"), volumes=volumes)
    wait_until(lambda: '"late" not found' in pods.first("follower")["state"]["waiting"]["message"])

    pods.put("secrets", "late", stringData={"old": "one"})
    container = pods.ready("follower")
    wait_until(lambda: container.logs() == "one")

    pods.api.patch(f"{pods.base}/secrets/late", {"data": {"old": None, "new": base64.b64encode(b"two").decode()}})
    folder = container.mounts["/etc/s"]
    wait_until(lambda: [path.name for path in folder.glob("[a-z]*")] == ["new"])
    assert (folder / "new").read_text() == "two"


def test_init_containers_run_in_order_and_a_failure_ends_the_pod(pods):
    shared = mount("w", "/scratch")
    inits = [shell(f"sleep 0.{2 - n}; echo {n} >> /scratch/order", f"init{n}") | shared for n in (0, 1)]
    main = shell("cat order; echo why > /dev/termination-log; exit 7", workingDir="/scratch") | shared
    pods.run("ordered", main, initContainers=inits, restartPolicy="Never", volumes=[{"name": "w", "emptyDir": {}}])
    pods.run("blocked", shell("echo ran"), initContainers=[shell("exit 1", "init")], restartPolicy="Never")

    assert pods.ends("ordered", "Failed") == "0\n1\n"
    ending = pods.first("ordered")["state"]["terminated"]
    assert (ending["exitCode"], ending["message"]) == (7, "why\n")
    assert pods.ends("blocked", "Failed") == ""


def test_a_killed_container_restarts_without_what_it_started(pods):
    pods.run("phoenix", shell("sleep 600 & wait"))
    first = psutil.Process(pods.ready("phoenix").pid)
    (child,) = wait_until(first.children)
    first.send_signal(signal.SIGKILL)

    wait_until(lambda: pods.first("phoenix")["restartCount"] == 1)
    assert pods.first("phoenix")["lastState"]["terminated"]["exitCode"] == 137
    assert pods.ready("phoenix").pid != first.pid
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, ignore=psutil.NoSuchProcess)


def test_probes_decide_readiness_and_restarts(pods):
    def probe(*test):
        return {"exec": {"command": ["test", *test]}, "periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 30}

    container = shell(
        f"rm -f /w/sick; {IDLE}", readinessProbe=probe("-e", "/w/ready"), livenessProbe=probe("!", "-e", "/w/sick")
    )
    pods.run("probed", container | mount("w", "/w"), volumes=[{"name": "w", "emptyDir": {}}])
    wait_until(lambda: pods.first("probed")["started"])
    stays(lambda: not pods.is_ready("probed"), seconds=0.3)
    folder = pods.container("probed").mounts["/w"]

    (folder / "ready").touch()
    pods.ready("probed")
    (folder / "ready").unlink()
    wait_until(lambda: not pods.is_ready("probed"))
    (folder / "sick").touch()
    wait_until(lambda: pods.first("probed")["restartCount"] == 1)


def test_deletion_runs_prestop_then_sigterm_then_sigkill(pods, tmp_path):
    story = tmp_path / "story"
    hook = {"preStop": {"exec": {"command": ["sh", "-c", f"echo hook >> {story}"]}}}
    script = f"trap 'echo term >> {story}' TERM; echo up; while :; do sleep 600 & wait; done"
    pods.run("stubborn", shell(script, lifecycle=hook))
    container = pods.ready("stubborn")
    wait_until(container.logs)

    pods.delete("stubborn", gracePeriodSeconds=3)
    assert story.read_text() == "hook\nterm\n"
    assert not psutil.pid_exists(container.pid)


def test_redis_keeps_its_claim_but_not_its_address(pods):
    claim = f"{pods.base}/persistentvolumeclaims/data"
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    pods.put("persistentvolumeclaims", "data", spec=spec)
    server = {"name": "redis", "image": "redis:8.8", "args": ["--appendonly", "yes"], **mount("d", "/data")}
    server["readinessProbe"] = {"exec": {"command": ["redis-cli", "-e", "ping"]}}

    def start():
        pods.run("store", server, volumes=[{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}])
        return pods.ready("store"), pods.status("store")["podIP"]

    container, old_address = start()
    assert redis.Redis(old_address).set("key", "kept")
    listening = [c.laddr.ip for c in psutil.Process(container.pid).net_connections() if c.status == "LISTEN"]
    assert listening == [old_address]
    pods.delete("store")
    _, new_address = start()
    assert new_address != old_address
    assert redis.Redis(new_address).get("key") == b"kept"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((old_address, 6379))

    pods.api.patch(claim, {"spec": {"resources": {"requests": {"storage": "2Gi"}}}})
    wait_until(lambda: pods.api.get(claim)["status"]["capacity"] == {"storage": "2Gi"})
    pods.delete("store")
    pods.api.delete(claim)
    wait_until(lambda: not container.mounts["/data"].exists())


def test_a_server_version_that_the_lab_lacks_cannot_be_pulled(pods):
    pods.run("unpullable", {"name": "redis", "image": "redis:99"})
    wait_until(lambda: pods.first("unpullable")["state"]["waiting"]["reason"] == "ImagePullBackOff")
    assert "redis-8.8" in pods.first("unpullable")["state"]["waiting"]["message"]


def test_a_host_path_is_a_folder_of_the_node(pods, tmp_path):
    script = f"cd /host && mkdir -p .{tmp_path} && echo hello > .{tmp_path}/file && ln -s {tmp_path} .{tmp_path}/link"
    host = {"nodeName": "node1", "restartPolicy": "Never"}
    pods.run("host", shell(script) | mount("h", "/host"), volumes=[{"name": "h", "hostPath": {"path": "/"}}], **host)
    pods.ends("host")
    assert (pods.cluster.folder / "nodes/node1" / tmp_path.relative_to("/") / "file").read_text() == "hello\n"

    linked = [{"name": "h", "hostPath": {"path": f"{tmp_path}/link"}}]
    pods.run("linked", shell("touch /host/file") | mount("h", "/host"), volumes=linked, **host)
    wait_until(lambda: "leads out" in pods.first("linked")["state"]["waiting"]["message"])
    assert not list(tmp_path.iterdir())


def test_kubectl_in_a_pod_has_the_rights_of_its_service_account(pods):
    container = {"name": "main", "image": "rancher/kubectl:v1.30.3", "args": ["auth", "whoami", "-o", "json"]}
    pods.run("who", container, restartPolicy="Never")
    user = json.loads(pods.ends("who"))["status"]["userInfo"]["username"]
    assert user == f"system:serviceaccount:{pods.namespace}:default"


def test_a_killed_node_takes_its_processes_and_brings_its_pods_back_when_started(lab, namespace, add_node):
    pods, node = Pods(lab.hub, namespace), add_node(labels={"rack": "7"})
    for name in ("kept", "deleted"):
        pods.run(name, shell(IDLE), nodeSelector={"rack": "7"}, tolerations=[{"operator": "Exists"}])
    pid, address = pods.ready("kept").pid, pods.status("kept")["podIP"]
    pods.ready("deleted")

    def readiness():
        return lab.hub.kubectl("get", "node", node, "-o", "jsonpath={.status.conditions[?(@.type=='Ready')].status}")

    lab.hub.kill_node(node)
    pods.api.delete(f"{pods.base}/pods/deleted")
    assert not psutil.pid_exists(pid)
    assert (readiness(), pods.is_ready("kept")) == ("Unknown", False)
    assert pods.api.answers(f"{pods.base}/pods/deleted")
    with pytest.raises(LabError, match="has been killed"):
        lab.hub.set_node_ready(node, True)

    lab.hub.start_node(node)
    pid = pods.ready("kept").pid
    assert (readiness(), pods.first("kept")["restartCount"]) == ("True", 1)
    assert pods.status("kept")["podIP"] != address
    wait_until(lambda: not pods.api.answers(f"{pods.base}/pods/deleted"))

    lab.hub.set_node_ready(node, False)
    wait_until(lambda: not pods.is_ready("kept"))
    assert readiness() == "False"
    assert psutil.pid_exists(pid)


def test_a_job_can_drain_its_own_node(lab, kubectl, namespace, add_node):
    pods, node = Pods(lab.hub, namespace), add_node()
    here = {"nodeName": node, "tolerations": [{"operator": "Exists"}]}
    pods.run("tenant", shell(IDLE), **here)
    tenant = pods.ready("tenant")
    kubectl(
        "create",
        "clusterrolebinding",
        namespace,
        "--clusterrole=cluster-admin",
        f"--serviceaccount={namespace}:default",
    )
    try:
        env = [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
        args = ["drain", "$(NODE)", "--force", "--pod-selector=!job-name"]
        container = {"name": "drain", "image": "rancher/kubectl:v1.30.3", "args": args, "env": env}
        template = {"spec": {"containers": [container], "restartPolicy": "Never", **here}}
        job = {"metadata": {"name": "drain"}, "spec": {"template": template}}
        lab.hub.api.create(f"/apis/batch/v1/namespaces/{namespace}/jobs", job)
        kubectl("wait", "job/drain", "--for=condition=Complete", "--timeout=90s")
    finally:
        kubectl("delete", "clusterrolebinding", namespace)
    assert lab.hub.api.get(f"/api/v1/nodes/{node}")["spec"]["unschedulable"]
    assert not pods.api.answers(f"{pods.base}/pods/tenant")
    assert not psutil.pid_exists(tenant.pid)


@pytest.mark.long
@pytest.mark.parametrize("package", [name for name in PACKAGES if name.startswith(("redis-", "valkey-"))])
def test_each_server_image_runs_that_version(pods, package):
    server, version = package.split("-")
    image = {"redis": "redis", "valkey": "valkey/valkey"}[server]
    pods.run(package, {"name": "main", "image": f"{image}:{version}", "readinessProbe": {"tcpSocket": {"port": 6379}}})
    wait_until(lambda: pods.is_ready(package), timeout=240, show=lambda: pods.status(package))
    assert redis.Redis(pods.status(package)["podIP"]).info()[f"{server}_version"].startswith(f"{version}.")
