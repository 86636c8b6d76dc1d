"""A lab starts, is shared and ends cleanly, whatever happens to it."""

import os
import signal
import stat
import subprocess
import sys

import psutil
import pytest
import redis

from towline.lab import Lab, LabError, Process, binaries
from towline.lab.api import ApiError
from towline.lab.directory import claim_directory
from towline.lab.isolation import TOWLINE, isolated_env
from towline.testing import run_towline, wait_until


def survivors(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if alive(process)]


def start_command(tmp_path, *options, **env):
    directory = tmp_path / "my lab"
    command = Process([*TOWLINE, "lab", "--dir", directory, *options], tmp_path / "output", isolated_env(env))
    command.wait_ready((directory / "env").exists)
    return command, directory


def test_a_lab_is_private_and_nothing_outlives_its_sigkill(tmp_path):
    own_kubeconfig = tmp_path / "kubeconfig"
    own_kubeconfig.write_text("not even: [yaml")
    command, directory = start_command(tmp_path, "--members=0", "--nodes=1", KUBECONFIG=str(own_kubeconfig))
    try:
        script = '. "$0"; kubectl run store --image=redis:8.8 && kubectl wait pod/store --for=condition=Ready'
        subprocess.run(["sh", "-c", f"{script} --timeout=60s && redis-cli --version", directory / "env"], check=True)
        lab = Lab.attach(directory)
        installed = lab.hub.kubectl("get", "crds", "-o", "jsonpath={.items[*].spec.names.kind}").split()
        assert {"RedisCluster", "Work", "Plan", "Workspace"} <= set(installed)
        assert redis.Redis.from_url(lab.broker_url).ping()
        with pytest.raises(redis.AuthenticationError):
            redis.Redis.from_url("redis://" + lab.broker_url.partition("@")[2]).ping()

        family = [psutil.Process(command.pid), *psutil.Process(command.pid).children(recursive=True)]
        assert {"etcd", "kube-apiserver", "kube-scheduler", "redis-server"} <= {process.name() for process in family}
        listeners = [c.laddr.ip for process in family for c in process.net_connections("tcp") if c.status == "LISTEN"]
        assert listeners
        assert all(address.startswith("127.") for address in listeners)
        arguments = " ".join(word for process in family for word in process.cmdline())
        assert lab.hub.token not in arguments
        assert lab.broker_url.split(":")[2].partition("@")[0] not in arguments
        for name in ("env", "lab.json", "hub.kubeconfig", "state"):
            assert not (directory / name).stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)

        second = run_towline("lab", "--dir", directory, check=False)
        assert (second.returncode, "already running" in second.stderr) == (1, True)

        psutil.Process(lab.hub.container("default", "store").pid).suspend()
        os.kill(command.pid, signal.SIGKILL)
        wait_until(lambda: not survivors(family), show=lambda: survivors(family))
    finally:
        command.kill()
    assert own_kubeconfig.read_text() == "not even: [yaml"
    with pytest.raises(LabError, match="No lab is running"):
        Lab.attach(directory)


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_lab_cleanly_and_its_directory_can_be_used_again(tmp_path, number):
    for _ in range(2):
        command, directory = start_command(tmp_path, "--members=1", "--nodes=0")
        try:
            Lab.attach(directory).members[0].kubectl("create", "namespace", "only-once")
            family = psutil.Process(command.pid).children(recursive=True)
            os.kill(command.pid, number)
            assert command.wait(60) == 0, command.output()
            assert not survivors(family)
            assert not (directory / "env").exists()
        finally:
            command.kill()


def test_a_directory_with_somebody_s_own_files_is_left_alone(tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env" / "precious").touch()
    refusal = run_towline("lab", "--dir", tmp_path, check=False)
    assert refusal.returncode == 1
    assert refusal.stderr == f"error: {tmp_path} already holds env, which no lab made. Choose another directory.\n"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["env", "precious"]


def test_files_that_came_after_an_earlier_lab_are_left_alone_too(tmp_path):
    with claim_directory(tmp_path, ["hub"]):
        for name in ("state/lab.log", "hub.kubeconfig", "bin/mine"):
            (tmp_path / name).touch()
    with claim_directory(tmp_path, ["hub"]):
        assert sorted(path.name for path in tmp_path.rglob("*")) == ["bin", "lab.lock", "mine", "state"]
    (tmp_path / "env").mkdir()
    with pytest.raises(LabError, match="already holds env, which no lab made"):
        Lab.start(tmp_path, members=0, nodes=0)
    assert (tmp_path / "env").is_dir()


def test_a_directory_may_start_with_a_tilde(tmp_path):
    (tmp_path / "env").touch()
    argv = [sys.executable, "-m", "towline.lab", "~", "0", "0", str(os.getpid())]
    env = os.environ | {"HOME": str(tmp_path)}
    refusal = subprocess.run(argv, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert refusal.stderr.startswith(f"{tmp_path} already holds env")


def test_a_lab_that_cannot_start_says_why(tmp_path):
    with pytest.raises(LabError, match=r"^A lab has 0 to 20 members"):
        Lab.start(tmp_path, members=5000)


def test_cached_binaries_need_no_download(lab, monkeypatch):
    monkeypatch.setattr(binaries, "_download", None)
    assert binaries.binary("kubectl").exists()


def test_clusters_are_apart_and_outlast_their_api_server(lab, add_cluster, module_namespace):
    extra = add_cluster(controllers="none")
    assert not extra.api.answers(f"/api/v1/namespaces/{module_namespace}")
    service = "/api/v1/namespaces/default/services/kubernetes"
    assert wait_until(lambda: extra.api.get(service), ignore=ApiError)["spec"] != lab.hub.api.get(service)["spec"]
    extra.api.create("/api/v1/namespaces", {"metadata": {"name": "kept"}})
    with pytest.raises(LabError, match="already has a cluster"):
        lab.add_cluster(extra.name)

    extra.stop_api()
    assert not extra.api.answers("/readyz")
    extra.start_api()
    assert extra.api.answers("/api/v1/namespaces/kept")

    lab.remove_cluster(extra)
    assert not extra.api.answers("/readyz")


def test_a_deployment_runs_on_a_member_and_is_only_stored_on_the_hub(lab, kubectl, namespace):
    member = lab.members[0]
    kubectl("create", "deployment", "web", "--image=nginx")
    member.kubectl("create", "deployment", namespace, "--image=nginx")
    try:
        member.kubectl("rollout", "status", f"deployment/{namespace}", "--timeout=60s")
    finally:
        member.kubectl("delete", "deployment", namespace)
    assert kubectl("get", "replicasets", "-o", "name") == ""


def test_a_user_has_its_own_rights_and_its_own_count_of_requests(lab, namespace):
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "get"]}]
    counted, other = lab.hub.user(namespace, rules), lab.hub.user(f"{namespace}-other")
    for user, name in ((other, "theirs"), (counted, "ours")):
        lab.hub.kubectl("-n", namespace, "create", "configmap", name, kubeconfig=user.kubeconfig)
    with pytest.raises(LabError, match="forbidden"):
        lab.hub.kubectl("-n", namespace, "delete", "configmap", "ours", kubeconfig=counted.kubeconfig)

    wait_until(lambda: len(counted.writes()) >= 2)
    seen = [(write.verb, write.resource, write.name, write.code) for write in counted.writes()]
    assert seen == [("create", "configmaps", "ours", 201), ("delete", "configmaps", "ours", 403)]
