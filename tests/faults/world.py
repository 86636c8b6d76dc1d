"""All four families under one Towline, on a hub of its own: Clusters and Shards are seen by every stack on a hub."""

import contextlib
import copy
from functools import cached_property

from tests.tasks.fleet.driver import Fleet, unique
from tests.tasks.plans.driver import RESERVED, plan_namespace
from tests.tasks.plans.driver import Driver as PlanDriver
from tests.tasks.redis.driver import Driver as RedisDriver
from tests.tasks.workspaces.driver import Tenancy
from towline import Namespace, connect

FAMILIES = ["redis", "fleet", "plans", "workspaces"]
PLAN_NAMESPACE = "system-upgrade"
AILING = {"key": "example.com/ailing", "effect": "NoExecute"}
"""The lasting taint of member2. A workload fails over from there, on its own, when it stops tolerating this."""
PATIENCE = 240
SETTINGS = {
    "TOWLINE_FLEET_SYNC_NAMESPACES": "false",
    "TOWLINE_FLEET_PROBE_SECONDS": "5",
    "SYSTEM_UPGRADE_JOB_BACKOFF_LIMIT": "0",
}
WORKSPACE_TYPE = {
    "quota": {"hard": {"pods": "5"}},
    "limitRange": {"limits": [{"defaultRequest": {"cpu": "10m"}}]},
    "templates": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "welcome"}, "data": {"a": "b"}}],
}


class PatientRedis(RedisDriver):
    """Several clusters are at work at once, and each may have to sit out a lease."""

    @cached_property
    def operator_password(self):
        password = self.secret("internal", "operator-password")
        assert password
        return password

    def server(self, node, username="towline-operator", password=None):
        return super().server(node, username, self.operator_password if password is None else password)

    def wait(self, condition, what="", timeout=PATIENCE):
        __tracebackhide__ = True
        return super().wait(condition, what, timeout)


class Tenants(Tenancy):
    def __init__(self, world):
        """On the world's stack, where a `Tenancy` would start its own."""
        self.cluster, self.hub, self.stack, self.namespace = world.cluster, world.hub, world.stack, world.namespace
        self.clusters, self.sites, self._made = {}, {}, []
        self.plain = self.add_type(**WORKSPACE_TYPE)


class World:
    def __init__(self, lab, stack_class, **options):
        with contextlib.ExitStack() as cleanup:
            self.lab = copy.copy(lab)
            self.cluster = self.lab.hub = lab.add_cluster(controllers="hub", nodes=3, families=FAMILIES)
            cleanup.callback(lab.remove_cluster, self.cluster)
            self.hub = connect(self.cluster.kubeconfig)
            self.namespace = self.hub.create(Namespace(unique("faults"))).name
            cleanup.enter_context(plan_namespace(self.hub, PLAN_NAMESPACE))
            self.stack = stack_class(self.lab, families=FAMILIES, env=SETTINGS, install=False, audit=False, **options)
            cleanup.enter_context(self.stack)

            self.fleet = Fleet(self.cluster, self.stack)
            for name, member, taints in zip(("member1", "member2"), lab.members, ([], [AILING]), strict=False):
                self.fleet.register(name, member, taints=taints)
                site = self.fleet.members[name]
                cleanup.callback(site.delete, site.create(Namespace(self.namespace)), guard=False)

            self.tenancy = Tenants(self)
            self.tenancy.add_shard("home", self.cluster, self.cluster.kubeconfig.read_text())
            for name in self.fleet.members:
                self.fleet.ready(name)
            self._cleanup = cleanup.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def redis(self, name):
        return PatientRedis(self.lab, self.hub, self.namespace, name)

    def plan(self, name):
        return PlanDriver(self.lab, self.hub, PLAN_NAMESPACE, name, self.stack.folder / name)

    @contextlib.contextmanager
    def nodes(self, stem, count):
        """Nodes that only Plans' Jobs run on."""
        names = [f"{stem}-{number}" for number in range(count)]
        with contextlib.ExitStack() as cleanup:
            for name in names:
                cleanup.callback(self.cluster.remove_node, name)
                self.cluster.add_node(name, {"name": name}, [f"{RESERVED}=plans:NoSchedule"])
            yield names


def broker_entries(broker):
    """Each key of a Redis, with each of its fields, members or items in turn, as text."""
    readers = {
        b"string": lambda key: [broker.get(key)],
        b"hash": lambda key: broker.hgetall(key).items(),
        b"set": broker.smembers,
        b"list": lambda key: broker.lrange(key, 0, -1),
        b"zset": lambda key: broker.zrange(key, 0, -1),
        b"none": lambda key: [],
    }
    return [(key.decode(), repr(entry)) for key in broker.scan_iter() for entry in readers[broker.type(key)](key)]
