"""A Plan drains and upgrades real nodes, one after another, under a Redis Cluster that is being written to."""

import secrets
from pathlib import Path

import pytest

from tests.tasks.plans.driver import Driver as PlanDriver
from tests.tasks.plans.driver import plan_namespace
from tests.tasks.redis.driver import Driver as RedisDriver
from towline import Pod, PodDisruptionBudget, condition_is_true
from towline.tasks.plans.outcomes import ending

NODES = ["node1", "node2", "node3"]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("ephemeral", [False, pytest.param(True, marks=pytest.mark.long)], ids=["claims", "emptyDir"])
def test_a_drain_respects_budgets_and_redis_keeps_its_keys(lab, hub, start_stack, namespace, tmp_path, ephemeral):
    mark = f"upgraded-{secrets.token_hex(4)}"
    with plan_namespace(hub, f"{namespace}-plans") as home:
        start_stack(families=["redis", "plans"], env={"SYSTEM_UPGRADE_CONTROLLER_NAMESPACE": home})
        cache = RedisDriver(lab, hub, namespace, "cache").create(storage={"ephemeral": ephemeral})
        cache.wait(lambda: cache.condition()["status"] == "True", "Redis to start", 240)
        cache.wait_ready().fill()
        before = {pod.uid for pod in cache.pods().values()}

        # The script enters the node's root, as the upgrade images of k3s and RKE2 do.
        script = f'echo "$SYSTEM_UPGRADE_NODE_NAME $SYSTEM_UPGRADE_PLAN_LATEST_VERSION" >> /var/lib/{mark}'
        upgrade = {"image": "lab.invalid/shell", "command": ["chroot", "/host", "/bin/sh", "-ec", script]}
        plan = PlanDriver(lab, hub, home, mark, tmp_path / "desk")
        plan.create([], nodeSelector={}, version="v2", drain={"force": True}, upgrade=upgrade, suspend=True)
        plan.wait_for("Suspended")

        for node in NODES:
            container = {"name": "main", "image": "lab.invalid/shell", "command": ["sleep", "3600"]}
            spec = {"nodeName": node, "terminationGracePeriodSeconds": 1, "containers": [container]}
            pod = hub.create(Pod(node, namespace, metadata={"labels": {"app": "guarded"}}, spec=spec))
            plan.wait(lambda: condition_is_true(hub.get(Pod, pod.key), "Ready"))  # noqa: B023
        guarded = {"minAvailable": len(NODES), "selector": {"matchLabels": {"app": "guarded"}}}
        budget = hub.create(PodDisruptionBudget("guard", namespace, spec=guarded))

        def marks():
            files = {node: lab.hub.folder / "nodes" / node / "var/lib" / mark for node in NODES}
            return {node: file.read_text() for node, file in files.items() if file.exists()}

        def complete():
            serving = {name.rpartition("-")[0] for name, pod in cache.pods().items() if not pod.deleting}
            if len(serving) < 3 or sum(not ending(job) for job in plan.jobs()) > 1:
                pytest.fail(f"a shard lost both pods, or two Jobs ran at once\n{cache.describe()}\n{plan.status}")
            return plan.condition()["status"] == "True"

        with cache.writing():
            plan.edit(suspend=False)
            [first] = plan.wait(plan.slots)
            held = f"the pod {namespace}/{first}, which the PodDisruptionBudget guard does not let go"
            plan.wait(lambda: plan.is_cordoned(first) and held in plan.slots()[first]["message"], held, 240)
            assert not hub.get(Pod, f"{namespace}/{first}").deleting
            assert not marks()
            hub.delete(budget, guard=False)
            plan.wait(complete, "the rollout to end", 600)

        cache.wait_ready().check()
        assert not before & {pod.uid for pod in cache.pods().values()}
        assert marks() == {node: f"{node} v2\n" for node in NODES}
        assert not Path("/var/lib", mark).exists()
        assert all(plan.is_done(node) and not plan.is_cordoned(node) for node in NODES)
        cache.delete()
        plan.delete()
