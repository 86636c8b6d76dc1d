"""Rollouts with real Jobs on three nodes."""

import pytest

from towline import Job, Node, Pod, dig, timestamp
from towline.tasks.plans.wake_plans import wake_plans
from towline.testing import stays


def test_three_nodes_are_upgraded_in_turn(lab, stack, plan, nodes):
    labels = {f"example.com/{plan.name}": "at-$(LATEST_VERSION)"}
    plan.hold().create(nodes, version="v1.2+k3s1", cordon=True, postCompleteLabels=labels)
    for turn in range(1, 4):
        node = plan.wait_started(turn)[-1]
        assert [each for each in nodes if plan.is_cordoned(each)] == [node]
        assert plan.status["progress"] == {
            "total": 3,
            "done": turn - 1,
            "waiting": 3 - turn,
            "failed": 0,
            "disabled": 0,
        }
        assert plan.slots()[node]["job"] == plan.unfinished()[0].name
        plan.wait_for("SyncJob", f"upgrading {node} to v1.2-k3s1")
        plan.release(node)
    plan.wait_for("Complete")

    assert sorted(plan.started()) == nodes
    for node in nodes:
        assert (lab.hub.folder / "nodes" / node / plan.name).read_text() == "v1.2-k3s1\n"
        assert plan.is_done(node)
        assert plan.node(node).labels[f"example.com/{plan.name}"] == "at-v1.2-k3s1"
        assert not plan.is_cordoned(node)
        assert "plans.towline.dev/cordoned-by" not in plan.node(node).annotations
    assert "applying" not in plan.status
    events = plan.wait_events("Validated", "Resolved", "SyncJob", "JobComplete", "Complete")
    assert {(event.type, event.count) for event in events.values()} == {("Normal", 1)}
    row = lab.hub.kubectl("get", "plan", plan.name, "-n", plan.namespace, "--no-headers").split()
    assert row[:4] == [plan.name, "lab.invalid/shell", "v1.2+k3s1", "True"]
    plan.wait(lambda: not plan.object.finalizers)

    def writes_after_a_run():
        stack.towline("enqueue", "SyncPlan", plan.key, "--wait")
        return [each for each in stack.user.writes() if each.resource != "events"]

    assert writes_after_a_run() == writes_after_a_run()


def test_kills_and_a_flush_never_take_the_jobs_past_concurrency(stack, plan, nodes):
    """Each blow falls just as a Job ends, and a second version doubles the handovers."""
    for each in [stack.start("worker", wait=False) for _ in range(2)]:
        stack.wait_ready(each)

    def kill_two_workers():
        for worker in stack.workers[:2]:
            worker.kill()

    def within_limit(condition):
        if len(jobs := plan.unfinished()) > 2:
            pytest.fail(f"{len(jobs)} Jobs at once")
        return condition()

    plan.hold().create(nodes, concurrency=2, cordon=True)
    first, _ = plan.wait_started(2)
    plan.release(first)
    plan.wait(lambda: within_limit(lambda: any(dig(job, "status", "succeeded") for job in plan.jobs())))
    stack.broker.flush()
    plan.wait(lambda: within_limit(lambda: len(plan.started()) == 3))
    plan.release()
    kill_two_workers()
    plan.wait(lambda: within_limit(lambda: plan.condition()["status"] == "True"))
    plan.edit(version="v2")
    plan.wait(lambda: within_limit(lambda: plan.status["latestVersion"] == "v2"))
    stack.broker.flush()
    plan.wait(lambda: within_limit(lambda: plan.condition()["status"] == "True"))

    assert plan.most_at_once() == 2
    assert sorted(plan.started()) == sorted(nodes * 2)
    assert all(plan.is_done(node) and not plan.is_cordoned(node) for node in nodes)


def test_a_slot_is_freed_only_after_the_delay_and_once_the_node_is_ready(lab, plan, nodes):
    plan.hold().create(nodes[:2], cordon=True, postCompleteDelay="1h")
    [node] = plan.wait_started()
    plan.release(node)
    plan.wait_for("SyncJob", "postCompleteDelay (1h)")
    assert not plan.is_cordoned(node)
    lab.hub.set_node_ready(node, False)
    try:
        plan.edit(postCompleteDelay="2s")
        plan.wait_for("SyncJob", "the node to be Ready")
        assert (plan.is_done(node), len(plan.jobs())) == (False, 1)
    finally:
        lab.hub.set_node_ready(node, True)
    plan.wait_started(2)
    assert plan.is_done(node)
    plan.wait_events("JobCompleteWaiting")


def test_agents_wait_for_servers_and_for_suspend_to_be_lifted(new_plan, nodes):
    servers, agents = new_plan().hold(), new_plan()
    agents.create(nodes[1:], concurrency=2, dependsOn=[servers.name], suspend=True).wait_for("Suspended")
    agents.edit(suspend=False)
    agents.wait_for("Waiting", "does not exist")
    servers.create(nodes[:1]).wait_started()
    agents.wait_for("Waiting", f"{servers.name}, which is not complete")
    assert not agents.jobs()
    servers.release()
    agents.wait_started(2)
    assert servers.is_done(nodes[0])


def test_a_changed_secret_upgrades_again_and_stays_secret(stack, plan, nodes):
    plan.put_secret("script", token="first-s3cret")
    plan.create(nodes[:1], secrets=[{"name": "script"}, {"name": "optional", "ignoreUpdates": True}])
    plan.wait_for("Complete")
    first = plan.status["latestHash"]
    plan.put_secret("script", token="second-s3cret")
    plan.wait_started(2)
    assert plan.status["latestHash"] != first
    with stack.broker.client() as broker:
        cached = [value for key in broker.scan_iter("tl:objects:*") for value in broker.hvals(key)]
    seen = f"{cached}{stack.logs()}{plan.object}{plan.events()}{plan.jobs()}"
    assert '"name":"script"' in seen
    assert not any(text in seen for text in ("s3cret", "c2Vjb25kLXMzY3JldA"))


def test_exclusive_plans_take_a_node_in_turn_and_share_its_cordon(new_plan, nodes):
    first, second, node = new_plan().hold(), new_plan().hold(), nodes[0]
    first.create([node], exclusive=True, cordon=True).wait_started()
    second.create([node], exclusive=True, cordon=True).wait_for("SyncJob", "cannot be scheduled")
    assert not second.started()
    first.release()
    second.wait_started()
    first.wait_for("Complete")
    assert first.is_cordoned(node)
    second.release()
    second.wait_for("Complete")
    assert not second.is_cordoned(node)


def test_a_new_version_replaces_a_running_job(hub, plan, nodes):
    plan.hold().create(nodes[:1]).wait_started()
    plan.edit(version="v2")
    plan.wait_started(2)
    assert [line[0::2] for line in plan.log()] == [["start", "v1"], ["end"], ["start", "v2"]]
    [pod] = hub.search(Pod, plan.namespace, labels=f"upgrade.cattle.io/plan={plan.name}")
    assert pod["spec"]["containers"][0]["image"] == "lab.invalid/shell:v2"


def test_a_heartbeat_wakes_nothing(hub, plan, nodes):
    """Other tests add nodes to the hub at any time, so this asks the watch itself what it would pass."""
    [watch] = [each for each in wake_plans.watches if each.kind == Node]
    before = plan.node(nodes[0])
    conditions = [each | {"lastHeartbeatTime": "2030-01-01T00:00:00Z"} for each in before["status"]["conditions"]]
    after = hub.patch(before, {"status": {"conditions": conditions}}, subresource="status", guard=False)
    assert after.resource_version != before.resource_version
    assert watch.when(after) == watch.when(before)


def test_nodes_are_cached_without_their_images(hub, stack, plan, nodes):
    status = {"images": [{"names": ["example/large:1"]}], "nodeInfo": {"bootID": "with-images"}}
    hub.patch(plan.node(nodes[0]), {"status": status}, subresource="status", guard=False)

    def cached():
        with stack.broker.client() as broker:
            return str([broker.hget(key, nodes[0]) for key in broker.scan_iter("tl:objects:*nodes*")])

    plan.wait(lambda: "with-images" in cached())
    assert "example/large" not in cached()
    assert plan.node(nodes[0])["status"]["images"]


def test_a_plan_in_another_namespace_is_left_alone(stack, new_plan, nodes, namespace):
    foreign = new_plan(namespace).create(nodes)
    before = foreign.object
    new_plan().create(nodes, suspend=True).wait_for("Suspended")
    assert "not watched" in stack.towline("enqueue", "SyncPlan", foreign.key, "--wait", check=False).stderr
    explained = stack.towline("explain", "plan", foreign.key, env={"KUBECONFIG": str(stack.cluster.kubeconfig)}).stdout
    assert f"honoured only in the namespace {stack.env['SYSTEM_UPGRADE_CONTROLLER_NAMESPACE']}" in explained
    assert (foreign.object, foreign.jobs()) == (before, [])


def test_jobs_that_nothing_else_would_clear_away_are_swept(hub, plan, nodes):
    plan.create(nodes, suspend=True).wait_for("Suspended")
    ours = {"controller": "system-upgrade-controller", "plan": plan.name, "version": "v1", "node": nodes[0]}

    def make(name, **changes):
        labels = {f"upgrade.cattle.io/{key}": value for key, value in (ours | changes).items() if value}
        template = {"spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "none"}]}}
        metadata = {"labels": labels, "annotations": {"upgrade.cattle.io/ttl-seconds-after-finished": "1"}}
        spec = {"parallelism": 0, "managedBy": "example.com/test", "template": template}
        return hub.create(Job(name, plan.namespace, metadata=metadata, spec=spec))

    make("anothers", controller="another", plan="gone")
    make("orphan", plan="gone")
    make("unlabelled", plan=None)
    expired = make("expired", plan=plan.name, controller=None)
    ends = [{"type": type, "status": "True", "lastTransitionTime": timestamp()} for type in ("FailureTarget", "Failed")]
    hub.patch(expired, {"status": {"startTime": timestamp(), "conditions": ends}}, subresource="status", guard=False)
    hub.patch(expired, {"metadata": {"labels": {"upgrade.cattle.io/controller": ours["controller"]}}}, guard=False)

    def left():
        return {job.name for job in hub.search(Job, plan.namespace) if not job.name.startswith("apply-")}

    plan.wait(lambda: left() == {"anothers"})
    stays(left, seconds=0.3)


@pytest.mark.long
def test_many_versions_roll_out_while_every_process_is_killed_in_turn(stack, plan, nodes):
    for _ in range(2):
        stack.start("worker")

    def replace(process, role):
        process.kill()
        stack.start(role, wait=False)

    blows = [
        lambda: replace(stack.workers[0], "worker"),
        stack.broker.flush,
        lambda: replace(stack.watchers[0], "watcher"),
        stack.broker.restart,
    ]
    plan.create(nodes, cordon=True)
    for turn in range(1, 10):
        plan.wait_started(turn)
        plan.wait(lambda: not plan.unfinished() or len(plan.started()) > turn)  # noqa: B023
        blows[turn % len(blows)]()
        if turn in (3, 6):
            plan.wait_for("Complete")
            plan.edit(version=f"v{turn}")
    plan.wait_for("Complete")
    assert plan.most_at_once() == 1
    assert sorted(plan.started()) == sorted(nodes * 3)
    assert not any(map(plan.is_cordoned, nodes))
    for worker in stack.workers[1:]:
        worker.kill()
