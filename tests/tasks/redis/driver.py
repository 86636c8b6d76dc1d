"""Drives one RedisCluster as a user would. It needs only the Kubernetes API and the pods' IPs."""

import contextlib
import threading

import redis
from redis.backoff import ConstantBackoff, NoBackoff
from redis.cluster import ClusterNode
from redis.retry import Retry

from towline import PersistentVolumeClaim, Pod, Secret, dig, find_condition, secret_data, secret_text
from towline.tasks.redis import RedisCluster
from towline.tasks.redis.server import parse_nodes
from towline.testing import events_of, wait_until

REDIS, REDIS_7, VALKEY = "redis:8.8", "redis:7.4", "valkey/valkey:9.1"
TIMEOUT = 150
SMALL = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "512Mi"}}
CLIENT_ERRORS = (redis.RedisError, redis.exceptions.RedisClusterException)


class Driver:
    def __init__(self, lab, hub, namespace, name):
        self.lab, self.hub, self.namespace, self.name = lab, hub, namespace, name
        self.key = f"{namespace}/{name}"
        self.written = {}
        self.tls = {}

    def create(self, **spec):
        self.hub.create(RedisCluster.KIND(self.name, self.namespace, spec={"resources": SMALL} | spec))
        return self

    def delete(self):
        if found := self.hub.get(RedisCluster.KIND, self.key):
            self.hub.delete(found, guard=False)

    def edit(self, **spec):
        self.hub.patch(self.object, {"spec": spec}, guard=False)
        return self

    @property
    def object(self):
        return self.hub.get(RedisCluster.KIND, self.key)

    @property
    def status(self):
        return self.object.get("status", {})

    def condition(self, type="Ready"):
        found = self.object
        condition = find_condition(found, type) or {}
        return condition if condition.get("observedGeneration") == found.generation else {}

    def wait(self, condition, what="", timeout=TIMEOUT):
        __tracebackhide__ = True
        return wait_until(condition, what, timeout, ignore=CLIENT_ERRORS, show=self.describe)

    def wait_reason(self, reason, type="Ready"):
        """Returns the condition's message."""
        __tracebackhide__ = True
        return self.wait(lambda: (found := self.condition(type))["reason"] == reason and found, reason)["message"]

    def wait_ready(self):
        """Until the status says Ready of the pods and servers that there are now."""
        __tracebackhide__ = True

        def ready():
            assert self.condition()["status"] == "True"
            nodes, pods = self.nodes(), self.pods()
            assert {node["pod"]: node["ip"] for node in nodes} == {n: p["status"]["podIP"] for n, p in pods.items()}
            assert not any(pod.deleting for pod in pods.values())
            for node in nodes:
                with self.server(node) as server:
                    assert server.execute_command("CLUSTER", "MYID").decode() == node["id"]
                    role = server.execute_command("ROLE")
                assert role[0] == b"master" if node["role"] == "primary" else role[3] == b"connected"
            return self.condition()["status"] == "True"

        self.wait(ready, f"{self.name} to be Ready")
        return self

    def describe(self):
        status = self.status
        lines = [f"{c['type']}={c['status']} {c['reason']}: {c.get('message')}" for c in status.get("conditions", ())]
        for node in status.get("nodes", ()):
            lines.append(" ".join(node.get(field, "-")[:40] for field in ("pod", "ip", "role", "slots")))
        return "\n".join([*lines, *(f"{event.reason}: {event.message}" for event in self.events()[-10:])])

    def events(self):
        return events_of(self.lab.hub, RedisCluster.KIND(self.name, self.namespace))

    def wait_event(self, reason):
        return self.wait(lambda: [event for event in self.events() if event.reason == reason], f"the Event {reason}")

    def nodes(self, shard=None, role=None):
        nodes = self.status.get("nodes", [])
        return [node for node in nodes if shard in (None, node["shard"]) and role in (None, node.get("role"))]

    def primary(self, shard):
        return self.nodes(shard, "primary")[0]

    def replica(self, shard):
        return self.nodes(shard, "replica")[0]

    def objects(self, kind):
        found = self.hub.list(kind, self.namespace, labels={"redis.towline.dev/cluster": self.name})
        return {each.name: each for each in found}

    def pods(self):
        return self.objects(Pod)

    def uids(self):
        return {name: pod.uid for name, pod in self.pods().items()}

    def delete_pods(self, *names):
        """With the shortest grace there is, and so with next to no time for the preStop hook."""
        pods = self.pods()
        for name in names:
            self.hub.delete(pods[name], guard=False, grace_seconds=0)

    def lose_volumes(self, *nodes):
        claims = self.objects(PersistentVolumeClaim)
        for node in nodes:
            self.hub.delete(claims[f"data-{node['pod']}"], guard=False)
        self.delete_pods(*(node["pod"] for node in nodes))

        def replaced(node):
            # A new pod can get in ahead of the claim's deletion, and then waits for a claim that nobody makes.
            claim = self.objects(PersistentVolumeClaim).get(f"data-{node['pod']}")
            if not claim and (waiting := self.pods().get(node["pod"])):
                self.hub.delete(waiting, guard=False, grace_seconds=0)
            return claim and not claim.deleting

        for node in nodes:
            self.wait(lambda node=node: replaced(node))

    def put_secret(self, name, **values):
        return self.hub.apply(Secret(name, self.namespace, data=secret_data(**values)), manager="tests")

    def secret(self, suffix, key):
        return secret_text(self.hub.get(Secret, f"{self.key}-{suffix}") or {}, key)

    @property
    def password(self):
        return self.secret("connection", "password")

    def server(self, node, username="towline-operator", password=None):
        """One server, by default with the operator's own rights."""
        if password is None and username == "towline-operator":
            password = self.secret("internal", "operator-password")
        options = {"socket_timeout": 10, "socket_connect_timeout": 2, "retry": Retry(NoBackoff(), 0), "protocol": 2}
        return redis.Redis(node["ip"], 6379, username=username, password=password, **options, **self.tls)

    def ask(self, node, *command):
        with self.server(node) as server:
            server.response_callbacks.clear()
            return server.execute_command(*command)

    def view(self, node):
        return parse_nodes(self.ask(node, "CLUSTER", "NODES").decode())

    def setting(self, name):
        """Its values across the servers."""
        return {self.ask(node, "CONFIG", "GET", name)[1].decode() for node in self.nodes()}

    def can_log_in(self, username, password):
        """On how many servers."""
        count = 0
        for node in self.nodes():
            with contextlib.suppress(redis.AuthenticationError), self.server(node, username, password) as server:
                count += server.ping()
        return count

    def crash(self, node):
        """The server exits at once, saving nothing, and its container is restarted."""
        with contextlib.suppress(redis.ConnectionError):
            self.ask(node, "SHUTDOWN", "NOSAVE", "NOW", "FORCE")

    def restart(self, node):
        """Deletes a pod, and waits for the cluster to be Ready with its successor."""
        old = self.pods()[node["pod"]]
        self.hub.delete(old, guard=False)
        self.wait(lambda: self.pods()[old.name].uid != old.uid)
        self.wait_ready()

    def container(self, node):
        """Only on process nodes."""
        return self.lab.hub.container(self.namespace, node["pod"])

    def restarts(self, node):
        return dig(self.pods()[node["pod"]], "status", "containerStatuses", 0, "restartCount")

    def client(self, **options):
        nodes = [ClusterNode(node["ip"], 6379) for node in self.nodes() if "id" in node]
        defaults = {"password": self.password or None, "socket_timeout": 10, "socket_connect_timeout": 2, "protocol": 2}
        defaults["retry"] = Retry(ConstantBackoff(0.05), 10)
        return redis.RedisCluster(startup_nodes=nodes, **defaults | self.tls | options)

    def fill(self, count=2000, size=20):
        """Writes keys that `check` reads back, and waits until the replicas have them."""
        first = len(self.written)
        new = {f"key:{number}": str(number).zfill(size).encode() for number in range(first, first + count)}
        with self.client() as client:
            assert all(client.mset_nonatomic(new))
        self.written |= new
        self.wait(self.replicated, "the replicas to have every key")
        return self

    def replicated(self):
        roles = [(node["shard"], self.ask(node, "ROLE")) for node in self.nodes()]
        offsets = {(shard, role[1] if role[0] == b"master" else role[4]) for shard, role in roles}
        return len(offsets) == len({shard for shard, _ in offsets})

    def missing(self):
        def read():
            with self.client() as client:
                return [client.mget_nonatomic(list(self.written))]

        values = self.wait(read, "the cluster to answer")[0]
        return [key for (key, value), found in zip(self.written.items(), values, strict=True) if found != value]

    def check(self):
        __tracebackhide__ = True
        missing = self.missing()
        assert self.written
        assert not missing, f"{len(missing)} of {len(self.written)} keys are lost\n{self.describe()}"
        assert not self.status.get("losses"), self.describe()

    @contextlib.contextmanager
    def writing(self):
        """A client writes new keys throughout. Each one that is acknowledged joins those that `check` reads back."""
        stop, acknowledged, first = threading.Event(), {}, len(self.written)

        def write():
            # On a real network a deleted pod's address goes silent, so a new client is quicker than retries.
            number, impatient = first, {"socket_timeout": 2, "retry": Retry(NoBackoff(), 0)}
            while not stop.wait(0.05):
                # redis-py raises AttributeError when it is sent, by ASK, to a node that it has not heard of.
                with contextlib.suppress(*CLIENT_ERRORS, AttributeError), self.client(**impatient) as client:
                    while not stop.wait(0.003):
                        number += 1
                        client.set(f"live:{number}", number)
                        acknowledged[f"live:{number}"] = str(number).encode()

        thread = threading.Thread(target=write)
        thread.start()
        try:
            self.wait(lambda: acknowledged, "the first write")
            yield
            before = len(acknowledged)
            self.wait(lambda: len(acknowledged) > before, "writes to go on")
        finally:
            stop.set()
            thread.join()
        self.written |= acknowledged
