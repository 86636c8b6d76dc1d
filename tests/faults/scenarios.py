"""The main scenarios of each family, as steps for the crash sweep, each with the state that it must end in."""

import contextlib

from tests.faults.world import AILING, PATIENCE
from tests.tasks.fleet.shapes import config_map, deployment, divided, override, policy, selecting
from tests.tasks.redis.driver import REDIS, REDIS_7
from towline import (
    ConfigMap,
    LimitRange,
    Namespace,
    NetworkPolicy,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    ResourceQuota,
    RoleBinding,
    Secret,
    Service,
    ServiceAccount,
    StatefulSet,
    dig,
)
from towline.tasks.fleet.names import Ref
from towline.tasks.redis.server import parse_nodes
from towline.tasks.redis.wire import Login, Wire
from towline.tasks.workspaces.names import OWNER_NAME
from towline.testing import wait_until

TOLERANT = {"clusterTolerations": [AILING | {"operator": "Exists"}]}
_REDIS_KINDS = (StatefulSet, Service, PodDisruptionBudget, ConfigMap, Secret, PersistentVolumeClaim, Pod)


def conditions(obj):
    return {each["type"]: [each["status"], each["reason"]] for each in dig(obj, "status", "conditions", default=())}


def server_state(cluster, node, password):
    wire = Wire(node["pod"], node["ip"], 6379, Login(cluster.operator_password), lambda: None)
    questions = [("CLUSTER", "NODES"), ("ROLE",), ("DBSIZE",), ("CONFIG", "GET", "cluster-node-timeout")]
    with contextlib.closing(wire):
        view, role, keys, timeout, users, _ = wire.ask_all([*questions, ("ACL", "USERS"), ("AUTH", password)], 10)
    me = parse_nodes(view.decode())[node["id"]]
    assert "myself" in me.flags
    assert role[0] == b"master" if node["role"] == "primary" else role[3] == b"connected"
    return {
        "place": [node["shard"], node["role"], list(me.slots.bounds())],
        "keys": keys,
        "known nodes": len(view.splitlines()),
        "open slots": view.count(b"["),
        "node timeout": timeout[1].decode(),
        "users": sorted(map(bytes.decode, users)),
    }


def redis_state(cluster):
    """Which pod of a shard is its primary, and the servers' IDs and addresses, may differ from run to run."""
    found, password = cluster.object, cluster.password
    servers = [server_state(cluster, node, password) for node in found["status"]["nodes"]]
    return {
        "objects": {
            kind.kind: {name: [each.deleting, sorted(each.annotations)] for name, each in cluster.objects(kind).items()}
            for kind in _REDIS_KINDS
        },
        # Only a cluster that has had a failure has this condition at all.
        "conditions": {"Failing": ["False", "Recovered"]} | conditions(found),
        "status": {field: found["status"].get(field) for field in ("shards", "migration", "losses", "readyShards")},
        "servers": sorted(servers, key=lambda server: server["place"]),
        "lost keys": cluster.missing() if cluster.written else [],
    }


def redis(world, trial, image=REDIS, replicas=1, resize_only=False):
    cluster, secret = world.redis(trial.name), f"{trial.name}-password"

    def step(name):
        return trial.step(name, lambda: redis_state(cluster))

    cluster.put_secret(secret, password="first-password")
    try:
        with step("create"):
            auth = {"secretName": secret, "graceSeconds": 1}
            cluster.create(image=image, replicasPerShard=replicas, auth=auth, storage={"deleteClaims": True})
            cluster.wait_ready().fill(300)
        if not resize_only:
            with step("password change"):
                cluster.put_secret(secret, password="second-password")
                cluster.wait(lambda: cluster.password == "second-password")
                cluster.wait(lambda: cluster.can_log_in("default", "first-password") == 0)
        with step("scale out"):
            cluster.edit(shards=4).wait_ready()
        with step("scale in"):
            cluster.edit(shards=3).wait_ready()
        if not resize_only:
            with step("roll"):
                before = set(cluster.uids().values())
                cluster.edit(annotations={"example.com/rolled": "yes"}).wait_ready()
                assert not before & set(cluster.uids().values())
    finally:
        cluster.delete()


def redis_7(world, trial):
    """Slots move key by key here, so a worker can die with a slot half moved, and no replica has a second copy."""
    redis(world, trial, REDIS_7, replicas=0, resize_only=True)


def fleet(world, trial):
    fleet, name, namespace = world.fleet, trial.name, world.namespace
    settings = config_map(name, namespace)
    web = deployment(name, namespace, 3, {"volumes": [{"name": "settings", "configMap": {"name": name}}]})
    mirror = [{"component": "Registry", "operator": "replace", "value": "mirror.example"}]
    tweak = override(name, namespace, [selecting(web)], "member2", imageOverrider=mirror)
    trial.ignore(Ref.of(web).work_name, Ref.of(settings).work_name)

    def placing(weights, **more):
        return policy(name, namespace, [selecting(web)], divided(weights) | more, propagateDeps=True)

    def state():
        found = {"policy": fleet.get(placing({}))}
        for template in (web, settings):
            binding = fleet.binding(template)
            found[template.kind] = {"template": fleet.get(template), "binding": binding and without_hashes(binding)}
            for member in fleet.members:
                copy = fleet.get(template, member)
                found[template.kind][member] = [fleet.work(template, member), copy and copy | {"status": None}]
        return found

    def without_hashes(binding):
        trial.ignore(*(label for label in binding.labels if "depended-by" in label))
        return binding

    def wait_for(replicas):
        def placed():
            copies = {member: fleet.get(web, member) for member in fleet.members}
            assert {member: copy["spec"]["replicas"] for member, copy in copies.items() if copy} == replicas
            assert {member for member in fleet.members if fleet.get(settings, member)} == set(replicas)
            return not replicas or fleet.get(web)["status"]["readyReplicas"] == 3

        wait_until(placed, f"the replicas to be {replicas}", PATIENCE, show=lambda: fleet.binding(web))

    everything = (web, settings, tweak, placing({}))
    try:
        with trial.step("propagate", state):
            fleet.apply(settings, web, tweak, placing({"member1": 2, "member2": 1}, **TOLERANT))
            wait_for({"member1": 2, "member2": 1})
        with trial.step("reschedule", state):
            fleet.apply(placing({"member2": 1}, **TOLERANT))
            wait_for({"member2": 3})
        with trial.step("fail over", state):
            fleet.apply(placing({"member1": 1, "member2": 1000}))
            wait_for({"member1": 3})
        with trial.step("delete", state):
            fleet.delete(web)
            wait_for({})
            wait_until(lambda: not fleet.binding(web), "its binding to go", PATIENCE, show=lambda: fleet.binding(web))
            for each in everything[1:]:
                fleet.delete(each)
    finally:
        for each in everything:
            if found := fleet.get(each):
                fleet.hub.delete(found, guard=False)


def plans(world, trial):
    plan = world.plan(trial.name)
    with world.nodes(trial.name, 2) as nodes:

        def state():
            found = plan.object
            return {
                "plan": [found.finalizers, found.annotations, conditions(found), found["status"]],
                "nodes": [[node["metadata"], node["spec"]] for node in map(plan.node, nodes)],
                "jobs": sorted(job.name for job in plan.jobs()),
                "upgrades": sorted(plan.started()),
                "most at once": plan.most_at_once(),
            }

        try:
            with trial.step("rollout", state):
                plan.create(nodes, cordon=True, postCompleteLabels={"example.com/version": "$(LATEST_VERSION)"})
                plan.wait_for("Complete", timeout=PATIENCE)
                trial.ignore(plan.status["latestHash"], *(job.name for job in plan.jobs()))
        finally:
            plan.delete()


def workspaces(world, trial):
    tenancy, hub, name = world.tenancy, world.hub, trial.name
    kinds = (ResourceQuota, LimitRange, NetworkPolicy, RoleBinding, ServiceAccount, ConfigMap)

    def state():
        homes = [each for each in hub.list(Namespace) if each.annotations.get(OWNER_NAME) == name]
        secret = hub.get(Secret, f"{tenancy.namespace}/{name}-kubeconfig")
        trial.ignore(*(home.name for home in homes))
        inside = [each for home in homes for kind in kinds for each in hub.list(kind, home.name)]
        return {
            "workspace": (workspace := tenancy.get(name)),
            "namespaces": homes,
            "inside": inside,
            "secret": secret and [sorted(secret["data"]), sorted(secret.annotations), secret.labels.keys() | set()],
            "access": workspace and bool(tenancy.tenant(workspace)),
        }

    try:
        with trial.step("create", state):
            tenancy.create(name=name, members=[{"name": "reader"}])
            wait_until(lambda: tenancy.phase(name) == "Ready", "Ready", PATIENCE, show=lambda: tenancy.get(name))
        with trial.step("delete", state):
            tenancy.delete(name)
            wait_until(lambda: not tenancy.get(name), "it to go", PATIENCE, show=lambda: tenancy.get(name))
    finally:
        tenancy.delete(name)
