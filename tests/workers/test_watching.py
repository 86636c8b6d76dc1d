"""Predicates, owner watches, dependants, delete handlers and finalizers."""

import pytest

from tests.workers.probes import Held, Probe
from towline import ConfigMap, Secret, secret_data
from towline.testing import wait_until


@pytest.mark.parametrize(
    ("name", "patch", "wakes"),
    [
        ("labels", {"metadata": {"labels": {"a": "b"}}}, False),
        ("annotations", {"metadata": {"annotations": {"a": "b"}}}, False),
        ("status", {"status": {"value": 7}}, False),
        ("spec", {"spec": {"value": 7}}, True),
        ("finalizers", {"metadata": {"finalizers": ["example.com/other"]}}, True),
    ],
)
def test_only_generation_and_finalizers_pass_the_default_predicate(rig, name, patch, wakes):
    rig.create(name)
    rig.ready(name)
    rig.hub.patch(rig.get(name), patch, subresource="status" if "status" in patch else "")
    rig.idle()
    assert len(rig.runs(name)) == 1 + wakes
    rig.hub.remove_finalizer(rig.get(name), "example.com/other")


def test_other_namespaces_are_left_alone_even_by_hand(rig, namespace):
    outsider = rig.hub.create(Probe.KIND("outsider", namespace))
    refusal = rig.stack.towline("enqueue", "SyncProbe", outsider.key, check=False)
    assert "its namespace is not watched" in refusal.stderr
    sent = rig.stack.flower("/api/task/async-apply/SyncProbe", {"args": [outsider.key]})["task-id"]
    wait_until(lambda: "left alone" in rig.stack.flower("/api/tasks")[sent]["result"], ignore=(TypeError,))
    assert "status" not in rig.hub.get(Probe.KIND, outsider.key)


def test_a_dependency_wakes_on_creation_content_and_deletion_but_not_on_metadata(rig):
    rig.create("reader", configMaps=["settings"])
    rig.sees("reader", "settings", "null")
    settings = rig.hub.create(ConfigMap("settings", rig.namespace, data={"a": "one"}))
    rig.sees("reader", "settings", "one")
    rig.idle()
    before = len(rig.runs("reader"))
    settings = rig.hub.patch(settings, {"metadata": {"labels": {"a": "b"}}})
    settings = rig.hub.patch(settings, {"binaryData": {"b": "dHdv"}})
    rig.sees("reader", "settings", "dHdv")
    rig.idle()
    assert len(rig.runs("reader")) == before + 1
    rig.hub.delete(settings)
    wait_until(lambda: rig.get("reader")["status"]["seen"] == {"settings": "null"})


def test_a_secrets_data_wakes_its_dependants(rig):
    secret = rig.hub.create(Secret("login", rig.namespace, data=secret_data(password="12345678")))
    rig.create("user", secret="login")
    rig.sees("user", "length", "8")
    rig.hub.patch(secret, {"data": secret_data(password="123456789")})
    rig.sees("user", "length", "9")


def test_links_are_replaced_by_kind_and_name_and_go_with_the_dependant(rig):
    def links():
        return {target for target, wakes in rig.json("dependants").items() if f"SyncProbe {rig.key('linked')}" in wakes}

    probe = rig.create("linked", configMaps=["twin", "other"])
    rig.ready("linked")
    assert links() == {f"hub v1/configmaps {rig.key('twin')}", f"hub v1/configmaps {rig.key('other')}"}
    rig.edit("linked", configMaps=None, secret="twin")
    wait_until(lambda: links() == {f"hub v1/secrets {rig.key('twin')}"})
    rig.hub.delete(probe, guard=False)
    wait_until(lambda: not any("twin" in target for target in rig.json("dependants")))


def test_a_delete_handler_gets_the_last_state_and_is_retried(rig):
    probe = rig.create("leaver", value=5)
    rig.ready("leaver")
    with rig.flag("fail", "leaver"):
        rig.hub.delete(probe, guard=False)
        wait_until(lambda: len(rig.runs("leaver", "ForgetProbe")) >= 3)
    with rig.stack.broker.client() as broker:
        wait_until(lambda: not broker.keys("tl:departed:*leaver"))
    assert {(run["value"], run["uid"]) for run in rig.runs("leaver", "ForgetProbe")} == {(5, probe.uid)}


def test_a_finalizer_holds_the_object_until_its_clean_up_succeeds_and_spares_others(rig):
    rig.hub.create(Held.KIND("kept", rig.namespace, metadata={"finalizers": ["example.com/other"]}))
    rig.ready("kept", kind=Held.KIND)
    with rig.flag("fail", "kept"):
        rig.hub.delete(rig.get("kept", Held.KIND))
        assert rig.ready("kept", "False", Held.KIND)["message"] == "told to fail"
        assert rig.get("kept", Held.KIND).finalizers == ["example.com/other", "test.towline.dev/clean-up"]
    wait_until(lambda: rig.get("kept", Held.KIND).finalizers == ["example.com/other"])
    rig.hub.remove_finalizer(rig.get("kept", Held.KIND), "example.com/other")


def test_deletions_and_replacements_are_noticed_after_the_watcher_was_down(start_rig):
    rig = start_rig()
    gone, replaced = rig.create("gone", value=1), rig.create("replaced", value=2)
    rig.idle()
    rig.stack.watchers[0].stop()
    for probe in (gone, replaced):
        rig.hub.delete(probe, guard=False)
    rig.create("replaced", value=3)
    rig.stack.start("watcher")
    rig.ready("replaced")
    for probe, value in ((gone, 1), (replaced, 2)):
        (run,) = wait_until(lambda: rig.runs(probe.name, "ForgetProbe"))  # noqa: B023
        assert (run["uid"], run["value"]) == (probe.uid, value)


def test_a_watchs_delay_holds_for_everyone_too(start_rig):
    rig = start_rig(env={"TOWLINE_INCLUDE": "tests.workers.probes,tests.workers.gatherer"})
    rig.create("gatherer")
    rig.ready("gatherer")
    rig.hub.create(ConfigMap("news", rig.namespace, metadata={"labels": {"gather": "yes"}}))
    with rig.stack.broker.client() as broker:
        wait_until(lambda: any(b"|Gather|" in item for item in broker.zrange("tl:timers", 0, -1)))
    assert not rig.runs("gatherer", "Gather")
