"""What the chart renders, and what it refuses. tests/nodes/test_helm.py installs it."""

import json
import subprocess
import sys

import pytest
import yaml
from celery import Celery

from deploy.helm.rules import FILE
from tests.deploy.chart import CHART, Refused, helm, render
from tests.deploy.tools import CHECKOUT
from towline import dig
from towline.tasks.plans.names import CONTROLLER
from towline.testing import run_towline, wait_until
from towline.workers.loading import available_families

IMAGE = {"image": {"repository": "example.com/towline"}}
REDIS = IMAGE | {"families": ["redis"]}
EVERYTHING = IMAGE | {"families": available_families()}
OWN_MODULES = {"include": ["my_ops.first", "my_ops.second"], "rbac": {"create": False}}


def named(objects, kind):
    return {each.name: each for each in objects if each.kind == kind}


def container(deployment):
    return dig(deployment, "spec", "template", "spec", "containers", 0)


def variables(deployment):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in container(deployment)["env"]}


def test_the_charts_rules_are_the_generated_ones():
    argv = [sys.executable, "-m", "deploy.helm.rules", "--print"]
    current = subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True, check=True).stdout
    assert FILE.read_text() == current, "Run: python -m deploy.helm.rules"


@pytest.mark.parametrize("confine", [False, True])
def test_its_rbac_is_what_the_command_prints(confine):
    def essence(objects):
        return {
            (each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): (
                sorted(json.dumps(rule, sort_keys=True) for rule in each.get("rules", ())),
                each.get("roleRef"),
                each.get("subjects"),
            )
            for each in objects
            if each["kind"].endswith(("Role", "Binding", "Account"))
        }

    values = {"namespaces": ["a", "b"], "rbac": {"confine": confine}, "plans": {"namespace": "upgrades"}}
    rendered = render(EVERYTHING | values | {"crds": {"install": False}}, "ops")
    env = {"TOWLINE_NAMESPACES": "a,b", "TOWLINE_NAMESPACE": "ops", "SYSTEM_UPGRADE_CONTROLLER_NAMESPACE": "upgrades"}
    printed = run_towline("rbac", *available_families(), *["--confine"] * confine, env=env).stdout
    assert essence(rendered) == essence(yaml.safe_load_all(printed))
    assert any(each.kind == "Role" and each.namespace == "b" for each in rendered) == confine


def test_the_api_server_accepts_all_of_it(kubectl, namespace):
    values = EVERYTHING | {
        "plans": {"namespace": namespace},
        "pod": {"labels": {"tier": 1}, "annotations": {"a": True}},
    }
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=values)
    objects = render(values, namespace)
    answer = kubectl(
        "create", "--dry-run=server", "--validate=strict", "-f-", stdin="\n".join(map(json.dumps, objects))
    )
    assert len(answer.splitlines()) == len(objects)


def test_each_family_has_its_own_workers_and_account():
    values = REDIS | OWN_MODULES | {"worker": {"replicas": 3}, "workers": {"my_ops": {"replicas": 0, "concurrency": 2}}}
    deployments = named(render(values), "Deployment")

    def outline(name):
        found = deployments[f"towline-{name}"]
        account, env = dig(found, "spec", "template", "spec", "serviceAccountName"), variables(found)
        return found["spec"]["replicas"], account, env["TOWLINE_FAMILIES"], env["TOWLINE_INCLUDE"]

    assert outline("worker-redis") == (3, "towline-redis", "redis", "")
    assert outline("worker-my-ops") == (0, "towline-my-ops", "", "my_ops.first,my_ops.second")
    assert outline("watcher") == (2, "towline-watcher", "redis", "my_ops.first,my_ops.second")
    assert outline("flower")[1] is None
    own = ["worker", "--concurrency=2", "--exclude-queues=towline.redis"]
    assert container(deployments["towline-worker-my-ops"])["args"] == own


def test_a_drain_by_a_plan_spares_every_pod():
    templates = [each["spec"]["template"] for each in render(EVERYTHING) if each.kind in ("Deployment", "Job")]
    assert len(templates) == 5 + len(available_families())
    assert all(CONTROLLER in template["metadata"]["labels"] for template in templates)


def test_values_stay_as_they_were_typed():
    typed = {"A": "$(BROKER_PASSWORD): '\n", "B": 1000000, "C": False, "D": 0.5}
    objects = render(REDIS | {"env": typed, "image": {"repository": "towline", "tag": 20270102}})
    beat = named(objects, "Deployment")["towline-beat"]
    assert [variables(beat)[name] for name in typed] == ["$$(BROKER_PASSWORD): '\n", "1000000", "false", "0.5"]
    assert container(beat)["image"] == "towline:20270102"


def test_passwords_are_new_for_each_release_and_not_made_where_secrets_are_named():
    first, second = (named(render(REDIS), "Secret") for _ in range(2))
    assert set(first) == {"towline-broker", "towline-flower"}
    assert all(first[name]["data"] != second[name]["data"] for name in first)
    objects = render(REDIS | {"broker": {"passwordSecret": "mine"}, "flower": {"loginSecret": "ours"}})
    assert not named(objects, "Secret")
    flower = variables(named(objects, "Deployment")["towline-flower"])
    assert [flower[name]["secretKeyRef"]["name"] for name in ("BROKER_PASSWORD", "FLOWER_BASIC_AUTH")] == [
        "mine",
        "ours",
    ]


@pytest.mark.parametrize(
    ("policy", "ports"),
    [({}, [6379, 9090]), ({"metricsFrom": []}, [6379]), ({"flowerFrom": [{"podSelector": {}}]}, [6379, 9090, 5555])],
)
def test_a_port_is_open_only_to_the_peers_that_are_named(policy, ports):
    (found,) = named(render(REDIS | {"networkPolicy": policy}), "NetworkPolicy").values()
    assert [rule["ports"][0]["port"] for rule in found["spec"]["ingress"]] == ports
    assert all(rule["from"] for rule in found["spec"]["ingress"])
    assert found["spec"]["ingress"][0]["from"] == [{"podSelector": found["spec"]["podSelector"]}]


def test_an_autoscaled_family_leaves_its_replicas_to_keda():
    scaling = {"enabled": True, "prometheus": "http://prometheus:9090", "maxReplicas": 7}
    values = {"families": ["redis", "plans"], "workers": {"redis": {"autoscaling": scaling}}}
    objects = render(IMAGE | values | {"metrics": {"podMonitor": {"enabled": True, "labels": {"release": "main"}}}})
    (scaler,), deployments = named(objects, "ScaledObject").values(), named(objects, "Deployment")
    assert "replicas" not in deployments[scaler["spec"]["scaleTargetRef"]["name"]]["spec"]
    assert deployments["towline-worker-plans"]["spec"]["replicas"] == 2
    assert (scaler["spec"]["minReplicaCount"], scaler["spec"]["maxReplicaCount"]) == (1, 7)
    assert scaler["spec"]["triggers"][0]["metadata"]["threshold"] == "100"
    (monitor,) = named(objects, "PodMonitor").values()
    assert monitor.labels["release"] == "main"
    scraped = monitor["spec"]["podMetricsEndpoints"][0]["port"]
    assert scraped == container(deployments["towline-watcher"])["ports"][0]["name"]


def test_a_module_that_imports_a_family_leaves_that_familys_tasks_to_its_own_workers(start_stack):
    module = "workspaces_initializer"
    values = IMAGE | {"families": ["plans", "workspaces"], "include": [module], "rbac": {"create": False}}
    _, *args = container(named(render(values), "Deployment")["towline-worker-workspaces-initializer"])["args"]
    include = [CHECKOUT / "examples" / f"{module}.py"]
    stack = start_stack(include=include, worker_args=args, watchers=0, beat=False, install=False)
    with Celery(broker=stack.broker.url, set_as_current=False) as app:
        (queues,) = wait_until(app.control.inspect(limit=1).active_queues).values()
    assert [queue["name"] for queue in queues] == [f"towline.{module}"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"families": ["redis"]}, "set image.repository"),
        (IMAGE, "name the families to run"),
        (IMAGE | {"families": ["reddis"]}, 'there is no family "reddis"; choose from'),
        (IMAGE | {"families": "redis"}, "families.*want array"),
        (REDIS | {"wroker": {}}, "'wroker' not allowed"),
        (REDIS | {"workers": {"fleet": {"replicas": 1}}}, "workers.fleet: that family is not run"),
        (REDIS | {"rbac": {"confine": True}}, "rbac.confine needs `namespaces`"),
        (REDIS | {"include": ["widget"]}, "set rbac.create=false"),
        (REDIS | {"include": ["widget.py"], "rbac": {"create": False}}, "name the module, without .py"),
        (REDIS | {"env": {"TOWLINE_BROKER_URL": "redis://x"}}, "the chart sets this itself"),
        (REDIS | {"worker": {"autoscaling": {"enabled": True}}}, "set worker.autoscaling.prometheus"),
    ],
)
def test_bad_values_are_refused_with_their_cause(values, message):
    with pytest.raises(Refused, match=message):
        render(values)
