"""Works that are written by hand, with no policy."""

import base64

from tests.tasks.fleet.driver import unique
from tests.tasks.fleet.shapes import config_map, deployment, manifest, work
from towline import condition_is_true, dig, find_condition
from towline.tasks.fleet import marks
from towline.testing import stays


def delivered(fleet, *manifests, **spec):
    made = fleet.apply(work(unique("by-hand"), "member1", *manifests, **spec))
    return fleet.wait(lambda: fleet.get(made), lambda w: condition_is_true(w, "Applied"))


def failure(fleet, a_work):
    failed = fleet.wait(lambda: fleet.get(a_work), lambda w: dig(find_condition(w, "Applied"), "status") == "False")
    return find_condition(failed, "Applied")["message"]


def test_a_work_is_applied_repaired_and_cleaned_up(fleet, ns):
    settings = config_map("settings", ns)
    a_work = delivered(fleet, settings)
    copy = fleet.get(settings, "member1")
    assert (copy["data"], copy.labels[marks.MANAGED], marks.WORK.target(copy)) == (settings["data"], "true", a_work.key)
    assert fleet.get(settings, "member2") is None
    fleet.event(a_work, "SyncSucceed", f"created ConfigMap {ns}/settings")

    fleet.patch(settings, {"data": {"colour": "red", "extra": "1"}, "metadata": {"labels": {"theirs": "x"}}}, "member1")
    assert fleet.copy(settings, "member1", lambda c: c["data"] == {"colour": "blue"}).labels["theirs"] == "x"
    fleet.delete(settings, "member1")
    fleet.copy(settings, "member1", lambda c: c.uid != copy.uid)

    fleet.delete(a_work)
    fleet.gone(a_work)
    assert fleet.get(settings, "member1") is None


def test_a_members_defaults_are_not_taken_for_drift(fleet, ns):
    web = deployment("web", ns)
    a_work = delivered(fleet, web)
    fleet.event(a_work, "InterpretHealthSucceed", "is Healthy")
    fleet.event(a_work, "ReflectStatusSucceed")
    before = fleet.get(a_work)
    assert before["status"]["manifestStatuses"][0]["status"]["readyReplicas"] == 1
    assert "up to date" in fleet.run("SyncWork", a_work.key).stdout
    assert fleet.get(a_work) == before
    fleet.patch(web, {"spec": {"minReadySeconds": 7}}, "member1")
    fleet.copy(web, "member1", lambda c: "minReadySeconds" not in c["spec"])


def test_a_manifest_that_leaves_the_work_leaves_the_member(fleet, ns):
    first, second = config_map("first", ns), manifest("v1", "Secret", "second", ns, stringData={"key": "by-hand"})
    a_work = delivered(fleet, first, second)
    assert base64.b64decode(fleet.get(second, "member1")["data"]["key"]) == b"by-hand"
    fleet.apply(work(a_work.name, "member1", second))
    fleet.gone(first, "member1")
    assert fleet.get(second, "member1")


def test_an_object_that_is_no_copy_is_neither_overwritten_nor_deleted(fleet, ns):
    fleet.copy(manifest("v1", "Namespace", ns), "member1")
    theirs = fleet.members["member1"].create(config_map("theirs", ns, {"owner": "member"}))
    a_work = fleet.apply(work(unique("clash"), "member1", config_map("theirs", ns)))
    assert "exists in the member and is not a copy" in failure(fleet, a_work)
    fleet.event(a_work, "SyncFailed", "conflictResolution: Overwrite")
    fleet.delete(a_work)
    fleet.gone(a_work)
    assert fleet.get(theirs, "member1") == theirs


def test_two_works_do_not_fight_over_one_object(fleet, ns):
    first = delivered(fleet, config_map("shared", ns))
    second = fleet.apply(work(unique("rival"), "member1", config_map("shared", ns, {"colour": "red"})))
    assert f"belongs to the Work {first.key}" in failure(fleet, second)
    fleet.delete(second)
    fleet.gone(second)
    assert fleet.get(config_map("shared", ns), "member1")["data"] == {"colour": "blue"}


def test_a_bad_manifest_is_named_and_holds_up_no_other(fleet, ns):
    good, rejected = config_map("good", ns), config_map("Not_A_Name", ns)
    unknown = manifest("nowhere.example/v1", "Gadget", "g", ns)
    a_work = fleet.apply(work(unique("mixed"), "member1", {"kind": "ConfigMap"}, rejected, unknown, good))
    fleet.copy(good, "member1")
    message = failure(fleet, a_work)
    assert all(part in message for part in ("manifest 0 has no apiVersion", "Not_A_Name", "does not serve Gadget"))
    fleet.delete(a_work)
    fleet.gone(a_work)
    assert fleet.get(good, "member1") is None


def test_a_work_outside_an_execution_space_says_so(fleet, ns):
    stray = work("stray", "member1", config_map("settings", ns))
    stray["metadata"]["namespace"] = ns
    assert "karmada-es-<cluster>" in failure(fleet, fleet.apply(stray))


def test_a_preserving_work_leaves_an_unmarked_copy_and_does_not_wait_for_a_missing_one(fleet, ns):
    kept, removed = config_map("kept", ns, labels={"app": "shop"}), config_map("removed", ns)
    a_work = delivered(fleet, kept, removed, preserveResourcesOnDeletion=True)
    fleet.patch(a_work, {"spec": {"suspendDispatching": True}})
    fleet.wait(lambda: fleet.get(a_work), lambda w: find_condition(w, "Dispatching")["reason"] == "SuspendDispatching")
    fleet.delete(removed, "member1")
    stays(lambda: fleet.get(removed, "member1") is None, seconds=0.3)
    fleet.delete(a_work)
    fleet.gone(a_work)
    left = fleet.get(kept, "member1")
    assert (left.labels, left.annotations) == ({"app": "shop"}, {})


def test_a_malformed_generation_annotation_fails_status_and_health(fleet, ns):
    a_work = delivered(fleet, deployment("web", ns, 0, annotations={marks.TEMPLATE_GENERATION: "first"}))
    fleet.event(a_work, "ReflectStatusFailed", "is not a number")
    fleet.event(a_work, "InterpretHealthFailed")
    assert a_work["status"]["manifestStatuses"][0]["health"] == "Unknown"
