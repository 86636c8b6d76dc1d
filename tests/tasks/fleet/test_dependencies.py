"""What a workload names follows it."""

import base64
import json
import secrets

from tests.tasks.fleet.shapes import config_map, deployment, manifest, on, override, policy, selecting
from towline.tasks.fleet import marks
from towline.testing import events_of, wait_until


def mounting(*names):
    return {"volumes": [{"name": name, "configMap": {"name": name}} for name in names]}


def following(name, template, *clusters, **spec):
    return policy(name, template.namespace, [selecting(template)], on(*clusters), propagateDeps=True, **spec)


def test_dependencies_follow_their_workload_and_leave_with_it(fleet, ns):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    needs = [
        settings := config_map("settings", ns),
        manifest("v1", "ServiceAccount", "runner", ns),
        manifest("v1", "PersistentVolumeClaim", "data", ns, spec=claim),
    ]
    late = manifest("v1", "Secret", "late", ns, stringData={"key": "value"})
    pod = mounting("settings") | {"serviceAccountName": "runner", "imagePullSecrets": [{"name": "late"}]}
    pod["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
    web = deployment("web", ns, pod=pod)
    fleet.apply(*needs, web, rules := following("web", web, "member1"))
    for need in needs:
        fleet.copy(need, "member1")
    binding = fleet.applied(web)
    assert [each["name"] for each in json.loads(binding.annotations[marks.DEPENDENCIES])] == [
        *("settings", "data", "late", "runner")
    ]
    fleet.event(web, "GetDependenciesSucceed")
    fleet.event(binding, "SyncScheduleResultToDependenciesSucceed")

    fleet.apply(late)
    fleet.copy(late, "member1")
    fleet.patch(settings, {"data": {"colour": "red"}})
    fleet.copy(settings, "member1", lambda c: c["data"]["colour"] == "red")
    fleet.patch(rules, {"spec": {"placement": on("member2")}})
    fleet.copy(settings, "member2")
    fleet.gone(settings, "member1")
    fleet.patch(web, {"spec": {"template": {"spec": {"imagePullSecrets": None}}}})
    fleet.gone(late, "member2")
    fleet.delete(web)
    fleet.gone(binding)
    fleet.gone(settings, "member2")
    assert "requiredBy" not in fleet.binding(settings)["spec"]


def test_a_shared_dependency_goes_to_the_union_and_takes_the_bolder_wishes(fleet, ns):
    settings = config_map("settings", ns)
    web, api = (deployment(name, ns, pod=mounting("settings")) for name in ("web", "api"))
    fleet.apply(settings, web, api, following("web", web, "member1"))
    rules = fleet.apply(following("api", api, "member2", conflictResolution="Overwrite"))
    shared = fleet.bound(settings, lambda b: len(b["spec"]["requiredBy"]) == 2)
    assert shared["spec"]["conflictResolution"] == "Overwrite"
    assert len([label for label in shared.labels if label.startswith(marks.DEPENDED_BY)]) == 2
    fleet.copy(settings, "member2")

    fleet.patch(rules, {"spec": {"propagateDeps": False}})
    fleet.gone(settings, "member2")
    assert fleet.binding(settings)["spec"]["conflictResolution"] == "Abort"
    fleet.apply(policy("own", ns, [selecting(settings)], on("member2")))
    fleet.copy(settings, "member2")
    assert fleet.get(settings, "member1")


def test_a_copy_that_is_being_left_keeps_its_configuration(fleet, ns):
    settings, web = config_map("settings", ns), deployment("web", ns, pod=mounting("settings"))
    fleet.apply(settings, web, following("web", web, "member1", "member2"))
    fleet.copy(settings, "member1")
    task = {"fromCluster": "member1", "reason": "ByHand", "producer": "tests", "suppressDeletion": True}
    fleet.patch(fleet.binding(web), {"spec": {"gracefulEvictionTasks": [task]}})
    entry = [{"name": "member2", "replicas": 1}, {"name": "member1"}]
    fleet.bound(settings, lambda b: b["spec"]["requiredBy"][0]["clusters"] == entry)
    fleet.patch(fleet.binding(web), {"spec": {"gracefulEvictionTasks": [task | {"purgeMode": "Immediately"}]}})
    fleet.gone(web, "member1")
    fleet.gone(settings, "member1")


def test_a_reference_that_can_name_nothing_is_reported_and_holds_up_no_other(fleet, ns):
    settings = config_map("settings", ns)
    web = deployment("web", ns, pod=mounting("settings") | {"imagePullSecrets": [{"name": "other/login"}]})
    fleet.apply(settings, web, following("web", web, "member1"))
    fleet.event(web, "GetDependenciesFailed", "other/login")
    fleet.copy(settings, "member1")


def test_a_secrets_data_reaches_the_members_and_nothing_else(fleet, ns):
    plain = [secrets.token_hex(12) for _ in range(3)]
    first, second, overridden = encoded = [base64.b64encode(text.encode()).decode() for text in plain]
    login = manifest("v1", "Secret", "login", ns, data={"password": first})
    patch = [{"path": "/data/password", "operator": "replace", "value": overridden}]
    broker = fleet.stack.broker.client()
    with broker.monitor() as monitor:
        manifests = [override("o", ns, [selecting(login)], "member2", plaintext=patch), login]
        # Client-side apply, as it repeats the data in an annotation.
        fleet.cluster.kubectl("apply", "-f", "-", stdin="\n".join(map(json.dumps, manifests)))
        fleet.apply(policy("p", ns, [selecting(login)], on("member1", "member2")))
        fleet.copy(login, "member1", lambda c: c["data"] == {"password": first})
        fleet.copy(login, "member2", lambda c: c["data"] == {"password": overridden})
        fleet.patch(login, {"data": {"password": second}})
        fleet.copy(login, "member1", lambda c: c["data"] == {"password": second})
        fleet.patch(login, {"data": {"password": first}}, "member1")
        fleet.copy(login, "member1", lambda c: c["data"] == {"password": second})
        binding = fleet.applied(login)
        fleet.apply(override("bad", ns, [], plaintext=[{"path": "/data/password/0", "operator": "remove"}]))
        fleet.event(login, "ApplyOverridePolicyFailed")
        explained = fleet.stack.towline("explain", "secret", login.key).stdout

        # Everything that Flower is told passes through the broker too.
        broker.echo("the end of the test")
        commands = []
        while "the end of the test" not in (command := monitor.next_command()["command"]):
            commands.append(command)
    assert any(f"Secret.v1/{ns}/login" in command for command in commands)
    assert wait_until(lambda: events_of(fleet.cluster, login))
    work = fleet.work(login, "member2")
    shown = [*commands, fleet.stack.logs(), explained, binding, work["metadata"], work["status"]]
    shown += events_of(fleet.cluster, login)
    text = "\n".join(map(str, shown))
    assert [value for value in (*plain, *encoded) if value in text] == []
