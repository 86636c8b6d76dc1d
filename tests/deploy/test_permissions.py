"""The generated RBAC grants what tasks declare, where they declare it, and no more."""

import json

import pytest

from towline import ALL_NAMESPACES, ConfigMap, Failure, Job, Kind, Node, Pod, Secret, Watch, find_condition
from towline.testing import run_towline, wait_until
from towline.workers.controller import Task
from towline.workers.rbac import manifests

Thing = Kind("example.com/v1", "Thing", "things")
READ = {"get", "list", "watch"}


def task(kind=Thing, **options):
    def handler(*_):
        pass

    handler.__module__ = "my_ops.things"
    return Task("Sync", kind, handler, True, **options)


def rights(objects, account="towline-my-ops"):
    """The verbs by namespace (None for all) and resource."""
    bound = {
        (o.namespace, o["roleRef"]["name"]) for o in objects if "roleRef" in o and o["subjects"][0]["name"] == account
    }
    found = {}
    for role in (o for o in objects if "rules" in o and (o.namespace, o.name) in bound):
        for rule in role["rules"]:
            for resource in rule["resources"]:
                key = role.namespace or None, rule["apiGroups"][0], resource
                found.setdefault(key, set()).update(rule["verbs"])
    return found


def test_a_worker_gets_what_its_tasks_declare_and_the_watcher_only_reads():
    uses = {Pod: "Delete", "pods/eviction": "create", "deployments.apps/scale": "get, patch"}
    objects = manifests(
        [task(owns=[ConfigMap], reads=[Secret], watches=[Watch(Node), Watch()], uses=uses)], "towline", "ops"
    )
    assert rights(objects) == {
        (None, "example.com", "things"): READ | {"patch"},
        (None, "example.com", "things/status"): {"patch"},
        (None, "example.com", "things/finalizers"): {"update"},
        (None, "", "configmaps"): READ | {"create", "update", "patch", "delete"},
        (None, "", "secrets"): READ,
        (None, "", "nodes"): READ,
        (None, "", "pods"): {"delete"},
        (None, "", "pods/eviction"): {"create"},
        (None, "apps", "deployments/scale"): {"get", "patch"},
        (None, "", "events"): {"get", "create", "patch"},
    }
    watcher = rights(objects, "towline-watcher")
    assert watcher.pop(("ops", "coordination.k8s.io", "leases")) == {"get", "create", "patch"}
    assert watcher == {key: verbs & READ for key, verbs in rights(objects).items() if verbs & READ}


def test_every_verb_on_every_kind_leaves_the_watcher_reading():
    objects = manifests([task(None, uses={"*.*": "*"})], "towline", "ops")
    assert rights(objects)[None, "*", "*"] == {"*"}
    assert rights(objects, "towline-watcher")[None, "*", "*"] == READ


def test_a_task_with_a_namespace_has_rights_elsewhere_only_where_it_says_so():
    uses = {Job: "create", Node: "patch", Watch(Pod, namespace=ALL_NAMESPACES): "list"}
    granted = rights(
        manifests([task(namespace="ns", reads=[Watch(Secret, namespace="ns")], uses=uses)], "towline", "ops")
    )
    assert {resource for place, _, resource in granted if place == "ns"} == {
        "things",
        "things/status",
        "secrets",
        "jobs",
    }
    assert {resource for place, _, resource in granted if place != "ns"} == {"nodes", "pods", "events"}


@pytest.mark.parametrize(("others", "places"), [([], {"a", "b"}), ([task(Node)], {None}), ([task(None)], {None})])
def test_a_family_is_confined_unless_its_work_may_lead_anywhere(others, places):
    granted = rights(manifests([task(reads=[Secret, Node]), *others], "towline", "ops", ["a", "b"]))
    assert {place for place, _, resource in granted if resource == "secrets"} == places
    assert granted[None, "", "nodes"] >= READ


def test_a_misspelt_verb_is_named():
    with pytest.raises(Failure, match="Sync: 'delte' in `uses` is not a verb"):
        manifests([task(uses={Pod: "delte"})], "towline", "ops")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-n ops", "no task is loaded; name a family"),
        ("redis -n ops --confine", "--confine needs TOWLINE_NAMESPACES"),
        ("redis -n a/b", "--namespace: 'a/b' is not a name"),
    ],
)
def test_bad_arguments_get_one_line(arguments, message):
    done = run_towline("rbac", *arguments.split(), check=False)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert message in done.stderr


def test_the_printed_objects_apply_and_a_plans_worker_is_root_only_in_its_namespace(lab, namespace):
    env = {"SYSTEM_UPGRADE_CONTROLLER_NAMESPACE": namespace}
    printed = run_towline("rbac", "Plans", "-n", namespace, env=env).stdout

    def allowed(account, verb, group, resource, place):
        attributes = {"verb": verb, "group": group, "resource": resource, "namespace": place}
        spec = {"user": f"system:serviceaccount:{namespace}:towline-{account}", "resourceAttributes": attributes}
        review = lab.hub.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return review["status"]["allowed"]

    lab.hub.kubectl("apply", "-f-", stdin=printed)
    try:
        wait_until(lambda: allowed("plans", "create", "batch", "jobs", namespace))
        wait_until(lambda: allowed("watcher", "watch", "batch", "jobs", namespace))
        assert not allowed("plans", "create", "batch", "jobs", "kube-system")
        assert not allowed("plans", "get", "", "secrets", "kube-system")
        assert not allowed("watcher", "create", "batch", "jobs", namespace)
    finally:
        lab.hub.kubectl("delete", "-f-", "--wait=false", stdin=printed)


NOSY = """
from towline import Resource, Secret, Status, controller

class Nosy(Resource, group="rbac.towline.dev", version="v1", plural="nosies"):
    status: Status = Status()

@controller("Pry", Nosy, condition="Ready")
def pry(nosy, ctx):
    ctx.search(Secret, nosy.namespace)
"""


def test_a_stack_is_refused_what_its_tasks_do_not_declare(start_stack, hub, namespace, tmp_path):
    (tmp_path / "nosy.py").write_text(NOSY)
    start_stack(include=[tmp_path / "nosy.py"], namespaces=[namespace], beat=False)
    kind = Kind("rbac.towline.dev/v1", "Nosy", "nosies")
    nosy = hub.create(kind("parker", namespace))
    ready = wait_until(lambda: find_condition(hub.get(kind, nosy.key), "Ready"))
    assert ready["status"] == "False"
    assert "secrets is forbidden" in json.dumps(ready)
