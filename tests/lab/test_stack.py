"""A Stack is a whole running Towline, whose parts a test can break and whose requests it can count."""

from pathlib import Path

import psutil
import pytest

from towline import Kind
from towline.testing import wait_until

GADGET = Path(__file__).with_name("gadget.py")
Gadget = Kind("lab.test.towline.dev/v1", "Gadget", "gadgets")


def test_a_stack_reconciles_as_its_own_user_and_ends_with_all_its_processes(start_stack, hub, namespace):
    stack = start_stack(include=[GADGET], namespaces=[namespace], flower=True)
    (worker,) = stack.workers
    wait_until(lambda: stack.flower("/api/workers?status=1"))
    worker.freeze()
    wait_until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
    hub.create(Gadget("blue", namespace))
    worker.resume()
    wait_until(lambda: {"configmaps", "gadgets/status"} <= {write.resource for write in stack.user.writes()})
    assert "gadgets" not in {write.resource for write in stack.user.writes() if write.verb == "create"}
    wait_until(lambda: "SyncGadget" in {task["name"] for task in stack.flower("/api/tasks").values()}, show=stack.logs)

    pids = [process.pid for process in (*stack.processes, stack.broker.process)]
    stack.stop()
    assert not any(map(psutil.pid_exists, pids))


def test_a_stack_that_cannot_start_says_why(start_stack):
    with pytest.raises(AssertionError, match="there is no family 'reddis'"):
        start_stack(families=["reddis"])
