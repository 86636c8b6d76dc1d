"""The nodes are real ones, and what runs on them stays inside the sandbox."""

import secrets
from pathlib import Path

from towline import Job, Pod, Service, dig
from towline.testing import wait_until

SHELL = "lab.invalid/shell"


def test_a_privileged_job_on_the_host_root_changes_only_its_own_node(lab, hub, kubectl, namespace):
    name = f"mark-{secrets.token_hex(4)}"
    folders = ("", "etc", "usr/bin", "var/lib")
    script = "".join(f"echo $0 >/{folder}/{name}; " for folder in folders) + "find /dev -type b; ip route"
    container = {
        "name": "main",
        "image": SHELL,
        "command": ["chroot", "/host", "/bin/sh", "-ec", script, "written"],
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    }
    pod = {
        "nodeName": "node2",
        "restartPolicy": "Never",
        "hostPID": True,
        "hostNetwork": True,
        "containers": [container],
        "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
    }
    job = hub.create(Job("mark", namespace, spec={"template": {"spec": pod}}))
    wait_until(lambda: dig(hub.get(Job, job.key), "status", "succeeded"))

    for folder in folders:
        assert (lab.hub.folder / "nodes/node2" / folder / name).read_text() == "written\n"
        assert not (lab.hub.folder / "nodes/node1" / folder / name).exists()
        assert not Path("/", folder, name).exists()
    seen = kubectl("logs", "job/mark").splitlines()
    assert seen
    assert all(line.startswith(("10.", "unreachable 10.")) for line in seen), "It can see a disk, or has a route out."


def test_a_pod_reaches_a_service_on_another_node_by_its_name(lab, hub, kubectl, namespace):
    def pod(name, node, **container):
        spec = {"nodeName": node, "terminationGracePeriodSeconds": 1, "containers": [{"name": name, **container}]}
        return hub.create(Pod(name, namespace, metadata={"labels": {"app": name}}, spec=spec))

    hub.create(Service("server", namespace, spec={"selector": {"app": "server"}, "ports": [{"port": 6379}]}))
    pod("server", "node1", image="redis:8.8", args=["--protected-mode", "no"])
    pod("client", "node3", image="valkey/valkey:9.1", args=["sleep", "600"])
    kubectl("wait", "pods", "--all", "--for=condition=Ready", "--timeout=120s")
    ping = "redis-cli -t 2 -h server ping || true"
    wait_until(lambda: kubectl("exec", "client", "--", "sh", "-c", ping) == "PONG\n")
    assert Path(f"/proc/{lab.hub.container(namespace, 'server').pid}/comm").read_text() == "redis-server\n"
