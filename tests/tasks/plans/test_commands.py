"""`towline plan`, and what `towline explain` says."""

import json

import pytest
import yaml

from tests.tasks.plans.driver import EXAMPLES
from towline import satisfies


def test_preview_writes_nothing_and_shows_what_then_happens(lab, stack, plan, nodes, channel):
    channel.offer("v7")
    plan.create(nodes, version=None, channel=channel.url, suspend=True, cordon=True).wait_for("Suspended")
    viewer = lab.hub.user(f"{plan.namespace}-viewer")
    env = {"KUBECONFIG": str(viewer.kubeconfig)}
    head, manifest = stack.towline("plan", "preview", plan.name, env=env).stdout.split("\n---\n")
    assert viewer.requests()
    assert not viewer.writes(ignore=())
    assert f"{plan.status['latestHash']} (unchanged)" in head
    assert "spec.suspend is set" in head
    order = [line.split()[0] for line in head.splitlines() if line.endswith("waiting")]
    assert f"next: {', '.join(order)}" in stack.towline("explain", "plan", plan.key).stdout

    plan.hold().edit(suspend=False)
    assert plan.wait_started() == order[:1]
    assert satisfies(plan.jobs()[0], yaml.safe_load(manifest))
    assert f"its cordon belongs to the Plan {plan.name}" in stack.towline("explain", "node", order[0]).stdout


def test_preview_reads_the_example_as_saved_on_windows(stack, tmp_path):
    saved = tmp_path / "plans.yaml"
    saved.write_bytes(b"\xef\xbb\xbf" + (EXAMPLES / "plans-k3s.yaml").read_bytes().replace(b"\n", b"\r\n") + b"---\r\n")
    env = {"KUBECONFIG": str(stack.cluster.kubeconfig), "SYSTEM_UPGRADE_CONTROLLER_NAMESPACE": ""}
    servers, agents = json.loads(stack.towline("plan", "preview", "-f", saved, "-o", "json", env=env).stdout)
    assert (servers["version"], servers["nodes"], servers["hash"]) == ("v1.34.3-k3s1", [], agents["hash"])
    assert agents["job"]["spec"]["template"]["spec"]["containers"][0]["image"] == "rancher/k3s-upgrade:v1.34.3-k3s1"
    assert "waiting for the Plan servers, which is not complete" in agents["notes"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("{version: v1, upgrade: {image: i, env: []}}", "upgrade.env: Extra inputs"),
        ("{upgrade: {image: i}}", "would start no Job: there is nothing to upgrade to"),
    ],
)
def test_preview_names_a_fault_in_one_line(stack, spec, cause):
    text = f"{{apiVersion: upgrade.cattle.io/v1, kind: Plan, metadata: {{name: os}}, spec: {spec}}}"
    done = stack.towline("plan", "preview", "-f", "-", stdin=text, check=False)
    [line] = done.stderr.splitlines()
    assert (done.returncode, cause in line) == (1, True), line


def test_retry_refuses_a_plan_that_has_not_failed(stack, plan, nodes):
    plan.create(nodes, suspend=True).wait_for("Suspended")
    done = stack.towline("plan", "retry", plan.key, check=False)
    assert (done.returncode, plan.object.annotations) == (1, {})
    assert "no node of the Plan" in done.stderr
