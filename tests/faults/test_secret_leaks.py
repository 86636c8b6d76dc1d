"""Marked secrets are planted in every family and made to fail. None may show anywhere but in a Secret."""

import base64
import contextlib
import json
import secrets
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.faults.world import broker_entries
from tests.tasks.fleet.shapes import on, override, policy, selecting
from tests.tasks.workspaces.driver import SHARD, TYPE, WORKSPACE
from towline import Secret, dig, find_condition, secret_data, secret_text
from towline.tasks.fleet.api import Cluster, ResourceBinding, Work
from towline.tasks.plans.api import Plan
from towline.tasks.redis import RedisCluster, RedisUser
from towline.testing import events_of, wait_until

MARK = f"marked{secrets.token_hex(12)}"
"""Every planted secret holds it."""
PUBLIC = "leaky"
"""In every object's name, and so in every place. Finding it there shows that the search can find."""
IMAGE_OF_PASSWORD = {"component": "Tag", "operator": "remove", "predicate": {"path": "/data/password"}}
KINDS = (RedisCluster.KIND, RedisUser.KIND, Cluster.KIND, ResourceBinding.KIND, Work.KIND, Plan.KIND)


def spellings(text):
    """As it is, and as it reads inside base64, wherever in a group of three bytes it starts."""
    return [text, *(base64.b64encode(text[skip:].encode()).decode()[:-4] for skip in range(3))]


def failed(world, obj, words=""):
    def warned():
        return any(event.type == "Warning" and words in event.message for event in events_of(world.cluster, obj))

    wait_until(warned, f"{obj['metadata']['name']} to fail", 180, show=lambda: events_of(world.cluster, obj))


def unready(world, kind, key):
    wait_until(lambda: dig(find_condition(world.hub.get(kind, key), "Ready"), "status") == "False", key, 180)


def apply_secret(world, name, namespace, **values):
    """With kubectl, which repeats the whole manifest in an annotation."""
    secret = Secret(name, namespace, stringData=values)
    world.cluster.kubectl("apply", "-f", "-", stdin=json.dumps(secret))
    return secret


def in_redis(world):
    cluster = world.redis(PUBLIC)
    for name, password in (("main", MARK), ("user", f"{MARK} 'quoted'"), ("long", MARK * 100)):
        apply_secret(world, f"{PUBLIC}-{name}", world.namespace, password=password)
    cluster.create(replicasPerShard=0, auth={"secretName": f"{PUBLIC}-main"}).wait_ready()
    for name, rules in (("user", "+no-such-command"), ("long", "+@read")):
        spec = {"clusterName": PUBLIC, "username": name, "aclRules": rules, "passwordSecrets": [f"{PUBLIC}-{name}"]}
        user = world.hub.create(RedisUser.KIND(f"{PUBLIC}-{name}", world.namespace, spec=spec))
        unready(world, RedisUser.KIND, user.key)
    apply_secret(world, f"{PUBLIC}-tls", world.namespace, **dict.fromkeys(["tls.crt", "tls.key", "ca.crt"], MARK))
    broken = world.redis(f"{PUBLIC}-tls").create(replicasPerShard=0, tls={"secretName": f"{PUBLIC}-tls"})
    failed(world, broken.object)
    return [cluster.secret("internal", "operator-password")]


def in_fleet(world):
    fleet, namespace = world.fleet, world.namespace
    faults = {
        "sent": {},
        "refused": {"plaintext": [{"path": "/data/more", "operator": "add", "value": f"not base64: {MARK}"}]},
        "unrendered": {"imageOverrider": [IMAGE_OF_PASSWORD]},
    }
    planted = {}
    for name, overriders in faults.items():
        planted[name] = apply_secret(world, f"{PUBLIC}-{name}", namespace, password=f"{MARK}??")
        if overriders:
            fleet.apply(override(planted[name].name, namespace, [selecting(planted[name])], **overriders))
        fleet.apply(policy(planted[name].name, namespace, [selecting(planted[name])], on("member1")))
    assert MARK in secret_text(fleet.copy(planted["sent"], "member1"), "password")
    failed(world, planted["refused"])
    failed(world, planted["unrendered"])

    member = fleet.clusters["member1"]
    apply_secret(world, PUBLIC, "kube-system", token=MARK, caBundle=member.ca_file.read_text())
    reach = {"apiEndpoint": member.url, "secretRef": {"namespace": "kube-system", "name": PUBLIC}}
    fleet.apply(Cluster.KIND(PUBLIC, spec={"syncMode": "Push", **reach}))
    unready(world, Cluster.KIND, PUBLIC)
    return [member.token]


def in_plans(world, nodes):
    plan = world.plan(PUBLIC)
    apply_secret(world, PUBLIC, plan.namespace, token=MARK)
    plan.fail().create(nodes, secrets=[{"name": PUBLIC}])
    failed(world, plan.object)
    return []


def in_workspaces(world):
    tenancy = world.tenancy
    config = world.cluster.kubeconfig.read_text().replace(world.cluster.token, MARK)
    for name, text in (("rejected", config), ("garbled", f"{config}\n]: {MARK}: [")):
        tenancy.add_shard(f"{PUBLIC}-{name}", world.cluster, text, wait=False)
        unready(world, SHARD, f"{PUBLIC}-{name}")
    good = tenancy.add_type(f"{PUBLIC}-good", templates=[Secret("seed", data=secret_data(key=MARK))])
    bad = tenancy.add_type(f"{PUBLIC}-bad", templates=[Secret("seed", stringData={"key": [MARK]})])
    workspace = tenancy.ready(good, f"{PUBLIC}-good")
    assert secret_text(tenancy.inside(workspace, Secret, "seed"), "key") == MARK
    failed(world, tenancy.get(tenancy.create(bad, f"{PUBLIC}-bad")), "must all be text")
    return [world.cluster.token, tenancy.tenant(workspace).api.access().token]


@contextlib.contextmanager
def overhearing(world):
    """Gives every command that the broker gets, and the arguments of the lab's and the stack's processes meanwhile."""
    broker, heard, arguments, stop = world.stack.broker, [], set(), threading.Event()
    roots = [psutil.Process(pid) for pid in (world.lab.pid, *(each.pid for each in world.stack.processes))]

    def listen():
        while chunk := line.recv(2**20):
            heard.append(chunk)

    def look():
        while not stop.wait(1):
            for process in [*roots, *(child for root in roots for child in root.children(recursive=True))]:
                with contextlib.suppress(psutil.Error):
                    arguments.update(process.cmdline())

    with socket.create_connection((broker.address, broker.port)) as line, ThreadPoolExecutor() as pool:
        line.sendall(f"AUTH {broker.password}\r\nMONITOR\r\n".encode())
        futures = [pool.submit(listen), pool.submit(look)]
        try:
            yield heard, arguments
        finally:
            stop.set()
            line.shutdown(socket.SHUT_RDWR)
    for future in futures:
        future.result()


@pytest.fixture(scope="module")
def search(world):
    """The secrets, and the text of each place."""
    hub, stack = world.hub, world.stack
    with world.nodes(PUBLIC, 1) as nodes, overhearing(world) as (heard, arguments), ThreadPoolExecutor() as pool:
        families = [pool.submit(plant, world) for plant in (in_redis, in_fleet, in_workspaces)]
        families.append(pool.submit(in_plans, world, nodes))
        planted = [MARK, stack.user.token, stack.broker.password, *(s for each in families for s in each.result())]
        reports = [("status", "-o", "json"), ("explain", "secret", f"{world.namespace}/{PUBLIC}-refused")]
        printed = [done.stdout for done in pool.map(lambda command: stack.towline(*command), reports)]
    with stack.broker.client() as broker:
        places = {"Redis": broker_entries(broker), "Redis commands": b"".join(heard)}
    objects = [obj for kind in (*KINDS, WORKSPACE, SHARD, TYPE) for obj in hub.list(kind)]
    places |= {
        "Flower": [stack.flower("/api/tasks"), stack.flower("/api/workers?refresh=1")],
        "logs": stack.logs(),
        "Events": hub.request("GET", "/api/v1/events"),
        "statuses and metadata": [[obj["metadata"], obj.get("status")] for obj in objects],
        "pods and Jobs": [hub.request("GET", path) for path in ("/api/v1/pods", "/apis/batch/v1/jobs")],
        "process arguments": arguments,
        "commands' output": printed,
    }
    for obj in objects:
        if obj.name.startswith(PUBLIC) and obj.kind not in ("Work", "ResourceBinding"):
            hub.delete(obj, guard=False)
    return planted, {place: repr(content) for place, content in places.items()}


def test_no_secret_shows_in_any_place(search):
    planted, places = search
    leaks = [
        f"{place}: ...{text[max(found - 200, 0) : found + 40]}"
        for place, text in places.items()
        for secret in planted
        for spelling in spellings(secret)
        if (found := text.find(spelling)) >= 0
    ]
    assert not leaks, "\n".join(leaks)


def test_the_search_finds_what_is_public(search):
    assert [place for place, text in search[1].items() if PUBLIC not in text] in ([], ["process arguments"])
    assert "cluster]" in search[1]["process arguments"], "the title of a Redis pod's process"
    for prefix in ("", "a", "ab"):
        assert any(each in base64.b64encode(f"{prefix}{MARK}!".encode()).decode() for each in spellings(MARK))
