"""Carries out a soak's moves, and remembers what the world should come to look like."""

import contextlib
import os
import signal
import threading
import time

from tests.faults.scenarios import TOLERANT, redis_state
from tests.faults.world import PATIENCE
from tests.tasks.fleet.shapes import deployment, divided, policy, selecting
from tests.tasks.redis.driver import CLIENT_ERRORS
from tests.tasks.workspaces.driver import WORKSPACE
from towline import Deployment, Failure, Namespace, RoleBinding, Secret
from towline.tasks.fleet.api import ResourceBinding, Work
from towline.tasks.workspaces.names import OWNER_NAME

LAG_SECONDS = 2
"""A write that a primary acknowledged this shortly before it was killed may not have reached its replica."""


class Actions:
    def __init__(self, world, nodes):
        self.world, self.stack, self.nodes = world, world.stack, nodes
        self.cluster, self.plan = world.redis("soak-cache"), world.plan("soak-plan")
        self.shards, self.password, self.version = 3, "password-at-first", "v1"
        self.apps, self.workspaces, self.primary_kills, self.skipped = {}, {}, [], 0
        self.steady_worker = self.stack.workers[0]
        self.cluster.put_secret("soak-password", password=self.password)
        auth = {"secretName": "soak-password", "graceSeconds": 20}
        self.cluster.create(auth=auth, storage={"deleteClaims": True})
        self.plan.create(nodes, cordon=True)
        self.cluster.wait_ready()

    def resize(self, shards):
        self.shards = shards
        self.cluster.edit(shards=shards)

    def roll(self, number):
        self.cluster.edit(annotations={"example.com/roll": str(number)})

    def change_password(self, number):
        self.password = f"password-number-{number}"
        self.cluster.put_secret("soak-password", password=self.password)

    def deploy(self, name, members, each):
        self.apps[name] = dict.fromkeys(members, each)
        web = deployment(name, self.world.namespace, each * len(members))
        placement = divided(dict.fromkeys(members, 1)) | TOLERANT
        self.world.fleet.apply(policy(name, self.world.namespace, [selecting(web)], placement), web)

    def undeploy(self, name):
        del self.apps[name]
        self.world.fleet.delete(deployment(name, self.world.namespace))
        self.world.fleet.delete(policy(name, self.world.namespace, []))

    def upgrade(self, version):
        self.version = version
        self.plan.edit(version=version)

    def open_workspace(self, name, role):
        self.workspaces[name] = role
        spec = {"type": {"name": self.world.tenancy.plain}, "members": [{"name": "member", "role": role}]}
        self.world.hub.apply(WORKSPACE(name, self.world.namespace, spec=spec), manager="tests")

    def close_workspace(self, name):
        del self.workspaces[name]
        self.world.tenancy.delete(name)

    def kill_worker(self):
        for worker in self.stack.workers:
            if worker is not self.steady_worker:
                worker.kill()
        self.stack.start("worker", wait=False)

    def kill_watcher(self):
        self.stack.watchers[0].kill()
        self.stack.start("watcher", wait=False)

    def freeze_worker(self, seconds):
        _freeze(self.steady_worker, seconds)

    def freeze_watcher(self, seconds):
        _freeze(self.stack.watchers[0], seconds)

    def flush_broker(self):
        self.stack.broker.flush()

    def restart_broker(self):
        self.stack.broker.restart()

    def restart_api(self):
        self.world.cluster.restart_api()

    def kill_primary(self, choice):
        self._kill_server("primary", choice)

    def kill_replica(self, choice):
        self._kill_server("replica", choice)

    def _kill_server(self, role, choice):
        nodes = self.cluster.nodes(role=role)
        try:
            with self.cluster.server(nodes[choice % len(nodes)]) as server:
                info = server.info()
        except (*CLIENT_ERRORS, ZeroDivisionError):
            self.skipped += 1
            return
        os.kill(info["process_id"], signal.SIGKILL)
        if info["role"] == "master":
            self.primary_kills.append(time.monotonic())

    def delete_pod(self, choice):
        pods = list(self.cluster.pods().values())
        self.world.hub.delete(pods[choice % len(pods)], guard=False)

    def may_be_lost(self, acknowledged_at):
        return any(abs(kill - acknowledged_at) < LAG_SECONDS for kill in self.primary_kills)

    def assert_converged(self):
        self._assert_fleet()
        self._assert_workspaces()
        assert self.plan.condition()["status"] == "True"
        for node in self.nodes:
            assert (self.world.cluster.folder / "nodes" / node / self.plan.name).read_text() == f"{self.version}\n"
            assert not self.plan.is_cordoned(node)
        assert self.cluster.condition()["status"] == "True", self.cluster.describe()
        assert self.cluster.password == self.password
        state, servers = redis_state(self.cluster), 2 * self.shards
        assert len(state["objects"]["StatefulSet"]) == self.shards
        assert len(state["objects"]["PersistentVolumeClaim"]) == servers
        assert [(each["known nodes"], each["open slots"]) for each in state["servers"]] == [(servers, 0)] * servers
        return True

    def _assert_fleet(self):
        hub, namespace, placed = self.world.hub, self.world.namespace, {}
        for member, site in self.world.fleet.members.items():
            for copy in site.list(Deployment, namespace):
                placed.setdefault(copy.name, {})[member] = copy["spec"]["replicas"]
        assert placed == self.apps
        assert len(hub.list(ResourceBinding.KIND, namespace)) == len(self.apps)
        assert sum("soak-app" in work.name for work in hub.list(Work.KIND)) == sum(map(len, self.apps.values()))
        for template in hub.list(Deployment, namespace):
            assert template["status"]["readyReplicas"] == template["spec"]["replicas"]

    def _assert_workspaces(self):
        hub, namespace = self.world.hub, self.world.namespace
        phases = {each.name: each["status"]["phase"] for each in hub.list(WORKSPACE, namespace)}
        assert phases == dict.fromkeys(self.workspaces, "Ready")
        homes = [each for each in hub.list(Namespace) if OWNER_NAME in each.annotations]
        roles = [(home.annotations[OWNER_NAME], [b.name for b in hub.list(RoleBinding, home.name)]) for home in homes]
        wanted = [(name, ["workspace-admin", f"workspace-{role}"]) for name, role in self.workspaces.items()]
        assert sorted(roles) == sorted(wanted)
        issued = {each.name for each in hub.list(Secret, namespace) if each.name.endswith("-kubeconfig")}
        assert issued == {f"{name}-kubeconfig" for name in self.workspaces}

    def delete_everything(self):
        for name in list(self.apps):
            self.undeploy(name)
        for name in list(self.workspaces):
            self.close_workspace(name)
        self.cluster.delete()
        self.world.hub.delete(Secret("soak-password", self.world.namespace))
        self.plan.delete()

    @contextlib.contextmanager
    def writing(self):
        """A client writes new keys throughout. Gives each one that is acknowledged, with the time."""
        stop, acknowledged = threading.Event(), {}

        def write():
            number = 0
            while not stop.wait(0.2):
                with contextlib.suppress(*CLIENT_ERRORS, Failure, KeyError), self.cluster.client() as client:
                    while not stop.wait(0.02):
                        number += 1
                        client.set(f"live:{number}", number)
                        acknowledged[f"live:{number}"] = time.monotonic()

        thread = threading.Thread(target=write, daemon=True)
        thread.start()
        try:
            yield acknowledged
            before = len(acknowledged)
            self.cluster.wait(lambda: len(acknowledged) > before, "writes to go on", PATIENCE)
        finally:
            stop.set()
            thread.join()
        self.cluster.written = {key: key.removeprefix("live:").encode() for key in acknowledged}


def _freeze(process, seconds):
    process.freeze()
    threading.Timer(seconds, process.resume).start()
