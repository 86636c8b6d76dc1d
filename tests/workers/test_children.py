"""Generating handlers apply, repair and prune their children; status handlers write only what changed."""

from towline import ConfigMap, dig, find_condition
from towline.testing import wait_until


def data(rig, name):
    return dig(rig.get(name, ConfigMap), "data")


def test_children_are_owned_repaired_recreated_and_pruned(rig):
    parent = rig.create("parent", children={"kid-a": {"x": "1", "y": "2"}, "kid-b": {}, "kid-c": {}})
    rig.ready("parent")
    assert rig.get("kid-a", ConfigMap)["metadata"]["ownerReferences"][0]["uid"] == parent.uid

    rig.hub.patch(rig.get("kid-a", ConfigMap), {"data": {"x": "drifted", "theirs": "kept"}})
    wait_until(lambda: data(rig, "kid-a") == {"x": "1", "y": "2", "theirs": "kept"})
    old = rig.get("kid-b", ConfigMap)
    rig.hub.delete(old)
    wait_until(lambda: (new := rig.get("kid-b", ConfigMap)) and new.uid != old.uid)

    rig.hub.patch(rig.get("kid-c", ConfigMap), {"metadata": {"labels": {"towline.dev/prune": "false"}}})
    with rig.stack.broker.client() as broker:
        cached = f"tl:objects:hub v1/configmaps {rig.namespace}*"
        wait_until(
            lambda: any(b"prune" in (broker.hget(name, rig.key("kid-c")) or b"") for name in broker.keys(cached))
        )
    rig.edit("parent", children={"kid-a": {"y": None}, "kid-b": None, "kid-c": None})
    rig.ready("parent")
    assert data(rig, "kid-a") == {"x": "1", "theirs": "kept"}
    assert rig.get("kid-b", ConfigMap) is None
    assert rig.get("kid-c", ConfigMap)


def test_a_namesake_is_not_taken_over_and_the_other_children_proceed(rig):
    theirs = rig.hub.create(ConfigMap("taken", rig.namespace, data={"owner": "someone"}))
    rig.create("greedy", children={"taken": {"owner": "us"}, "untaken": {"a": "b"}})
    condition = rig.ready("greedy", "False")
    assert condition["reason"] == "ChildConflict"
    assert "ConfigMap taken" in condition["message"]
    assert rig.get("taken", ConfigMap) == theirs
    assert data(rig, "untaken") == {"a": "b"}
    rig.hub.delete(theirs)
    rig.ready("greedy")


def test_a_failure_keeps_the_status_and_the_children(rig):
    rig.create("steady", value=1, children={"steady-kid": {"a": "b"}})
    first = rig.ready("steady")
    rig.edit("steady", value=2)
    assert rig.ready("steady")["lastTransitionTime"] == first["lastTransitionTime"]
    rig.edit("steady", value=3, children=None, outcome="terminal")
    rig.ready("steady", "False")
    status = rig.get("steady")["status"]
    assert (status["value"], status["observedGeneration"]) == (2, 3)
    assert data(rig, "steady-kid") == {"a": "b"}
    assert find_condition(rig.get("steady"), "Ready")["message"] == "this can never work"


def test_running_again_makes_no_write_and_no_read(rig):
    rig.create("settled", children={"settled-kid": {"a": "b"}})
    rig.ready("settled")
    wait_until(lambda: rig.events("settled", "SyncProbeSucceed"))
    wait_until(lambda: set(rig.watches().values()) == {"ready"})
    before = len(rig.stack.user.requests())
    rig.stack.towline(
        "enqueue", "SyncProbe", rig.key("settled"), "--wait", env={"KUBECONFIG": str(rig.stack.cluster.kubeconfig)}
    )
    assert len(rig.runs("settled")) >= 2
    assert [request for request in rig.stack.user.requests()[before:] if "settled" in request.uri] == []


def test_a_task_sees_its_own_writes_while_the_watcher_lags(rig):
    rig.create("writer")
    rig.ready("writer")
    watcher = rig.stack.watchers[0]
    before = len(rig.stack.user.requests())
    watcher.freeze()
    try:
        result = rig.stack.towline("enqueue", "ReadBack", rig.key("writer"), "--wait").stdout
    finally:
        watcher.resume()
    assert "found True, listed 1, then 0" in result
    reads = [each for each in rig.stack.user.requests()[before:] if each.resource == "probes" and not each.is_write]
    assert [each.name for each in reads] == []


def test_children_in_another_namespace_go_with_their_parent(start_rig, namespace, module_namespace):
    rig = start_rig(namespaces=[namespace, module_namespace])
    far = f"{module_namespace}/far"
    parent = rig.create("wide", children={far: {"a": "b"}})
    rig.ready("wide")
    assert "ownerReferences" not in rig.hub.get(ConfigMap, far)["metadata"]
    rig.hub.delete(parent, guard=False)
    wait_until(lambda: rig.hub.get(ConfigMap, far) is None)
