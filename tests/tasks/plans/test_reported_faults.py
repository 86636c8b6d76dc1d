"""What has gone wrong for users of system-upgrade-controller, and must not here."""

import contextlib

from tests.tasks.plans import samples
from tests.tasks.plans.driver import RESERVED
from towline import Node, Pod, PodDisruptionBudget, condition_is_true
from towline.tasks.plans.api import Plan
from towline.testing import stays


def test_a_failure_names_its_node_and_cause_after_the_job_is_gone_and_can_be_retried(hub, stack, plan, nodes):
    plan.fail().create(nodes[:2], cordon=True)
    message = plan.wait_for("JobFailed")
    [node], [job] = plan.started(), plan.jobs()
    assert f"the Job {job.name} failed on {node}: BackoffLimitExceeded" in message
    assert "the container upgrade exited with code 7" in message
    assert plan.wait_events("JobFailed")["JobFailed"].type == "Warning"

    hub.delete(job, guard=False)
    stack.broker.flush()
    plan.edit(deadlineRetries=5)
    assert plan.wait_for("JobFailed") == message
    assert (plan.jobs(), plan.is_cordoned(node), plan.slots()[node]["phase"]) == ([], True, "Failed")

    plan.fail(False)
    assert node in stack.towline("plan", "retry", plan.name).stdout
    assert plan.wait_started(3)[1] == node
    assert plan.is_done(node)
    assert not plan.is_cordoned(node)
    assert not plan.object.annotations


def test_deleting_a_failing_plan_stops_its_jobs_and_lifts_its_cordons(plan, nodes):
    plan.hold().fail().create(nodes, concurrency=2, cordon=True)
    failing, running = plan.wait_started(2)
    plan.release(failing)
    plan.wait_for("JobFailed")
    assert plan.is_cordoned(failing)
    assert plan.is_cordoned(running)
    plan.delete()
    assert ["end", running] in plan.log()
    assert not plan.unfinished()
    assert not any(map(plan.is_cordoned, nodes))


def test_an_administrators_cordon_stays(plan, nodes):
    plan.cordon(nodes[0])
    plan.create(nodes[:2], concurrency=2, drain={}).wait_for("Complete")
    assert [plan.is_cordoned(node) for node in nodes[:2]] == [True, False]
    plan.wait(lambda: any("stays cordoned" in event.message for event in plan.events()))


def test_a_missing_secret_is_named_and_starts_no_job(plan, nodes):
    plan.create(nodes[:1], secrets=[{"name": "late"}])
    assert "the Secret 'late' does not exist" in plan.wait_for("Error", type="Validated")
    assert (plan.jobs(), plan.status.get("latestHash")) == ([], None)
    plan.put_secret("late", key="value")
    plan.wait(plan.jobs)


def test_many_nodes_that_match_at_once_do_not_exceed_concurrency(hub, plan):
    """These nodes have no kubelet, so their Jobs stay."""
    names = [f"{plan.namespace}-many{number}" for number in range(20)]
    plan.create(names, concurrency=3).wait_for("Complete")
    with contextlib.ExitStack() as cleanup:
        for name in names:
            labels = {"name": name, "kubernetes.io/hostname": name, "node.kubernetes.io/exclude-disruption": ""}
            taints = [{"key": f"{RESERVED}-for-nobody", "effect": "NoSchedule"}]
            node = hub.create(Node(name, metadata={"labels": labels}, spec={"taints": taints}))
            cleanup.callback(hub.delete, node, guard=False)
        plan.wait(lambda: plan.status["progress"]["waiting"] == 17 and len(plan.jobs()) >= 3)
        assert len(plan.jobs()) == len(plan.status["applying"]) == 3


def test_a_job_that_is_seen_before_its_slot_is_started_and_not_deleted(hub, plan, nodes, workers_stopped):
    with workers_stopped():
        plan.hold().create(nodes)
        early = samples.job(Plan.parse(plan.object), plan.node(nodes[1]))
        early["spec"]["parallelism"] = 0
        early = hub.create(early)
    assert plan.wait_started() == [nodes[1]]
    assert [job.uid for job in plan.jobs()] == [early.uid]


def test_a_channel_that_goes_back_is_held_until_that_is_allowed(hub, plan, nodes, channel):
    channel.offer("v1.36.3+k3s1")
    plan.create(nodes[:1], version=None, channel=channel.url, suspend=True).wait_for("Suspended")
    channel.offer("v1.26.3+k3s1")
    hub.patch(plan.object, {"status": {"channel": None}}, subresource="status", guard=False)
    message = plan.wait_for("Downgrade", type="LatestResolved")
    assert "v1.26.3-k3s1, a step back from v1.36.3-k3s1" in message
    plan.edit(suspend=False)
    plan.wait_for("NotReady")
    assert (plan.jobs(), plan.status["latestVersion"]) == ([], "v1.36.3-k3s1")
    plan.edit(allowDowngrade=True)
    assert plan.wait(plan.jobs)[0].labels["upgrade.cattle.io/version"] == "v1.26.3-k3s1"


def test_a_node_whose_hostname_is_not_its_name_gets_its_own_upgrade(plan, nodes):
    hostname = plan.node(nodes[0]).labels["kubernetes.io/hostname"]
    assert hostname == nodes[1]
    assert plan.hold().create(nodes[:1]).wait_started() == [nodes[0]]
    assert (plan.status["applying"], list(plan.slots())) == ([hostname], [nodes[0]])
    plan.release()
    plan.wait_for("Complete")
    assert [plan.is_done(node) for node in nodes] == [True, False, False]


def test_a_budget_that_blocks_the_drain_is_named_and_the_wait_ends(hub, plan, nodes, namespace):
    spec = {"nodeName": nodes[0], "containers": [{"name": "db", "image": "example/db"}]}
    pod = hub.create(Pod("db", namespace, metadata={"labels": {"app": "db"}}, spec=spec))
    plan.wait(lambda: condition_is_true(hub.get(Pod, pod.key), "Ready"))
    hub.create(
        PodDisruptionBudget("keep", namespace, spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}})
    )
    culprit = f"the pod {namespace}/db, which the PodDisruptionBudget keep does not let go"
    plan.create(nodes[:1], drain={"force": True, "timeout": "1s"})
    assert culprit in plan.wait_for("JobFailed")
    assert not plan.started()
    assert not hub.get(Pod, pod.key).deleting
    hub.delete(pod, guard=False, grace_seconds=0)


def test_a_job_past_its_deadline_is_retried_a_few_times_and_then_when_the_plan_is_mended(plan, nodes):
    plan.hold().create(nodes[:1], jobActiveDeadlineSecs=1, deadlineRetries=1)
    assert "DeadlineExceeded" in plan.wait_for("JobFailed", "towline plan retry")
    [job] = plan.jobs()
    assert plan.slots()[nodes[0]]["attempt"] == 2
    stays(lambda: [each.uid for each in plan.jobs()] == [job.uid], seconds=1.2)
    plan.edit(jobActiveDeadlineSecs=600)
    plan.wait(lambda: plan.unfinished()[0]["spec"]["activeDeadlineSeconds"] == 600)
