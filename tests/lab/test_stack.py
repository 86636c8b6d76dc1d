"""A Stack is a whole running Towline, whose parts a test can break and whose requests it can count."""

from pathlib import Path

import psutil
import pytest

from towline import Kind
from towline.testing import wait_until

WIDGET = Path(__file__).parents[2] / "examples/widget.py"
Widget = Kind("example.towline.dev/v1", "Widget", "widgets")


def test_a_stack_reconciles_as_its_own_user_and_ends_with_all_its_processes(start_stack, hub, namespace):
    stack = start_stack(include=[WIDGET], namespaces=[namespace], flower=True)
    (worker,) = stack.workers
    wait_until(lambda: stack.flower("/api/workers?status=1"))
    worker.freeze()
    wait_until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
    hub.create(Widget("blue", namespace, spec={}))
    worker.resume()
    wait_until(lambda: {"configmaps", "widgets/status"} <= {write.resource for write in stack.user.writes()})
    assert "widgets" not in {write.resource for write in stack.user.writes() if write.verb == "create"}
    wait_until(lambda: "SyncWidget" in {task["name"] for task in stack.flower("/api/tasks").values()}, show=stack.logs)

    pids = [process.pid for process in (*stack.processes, stack.broker.process)]
    stack.stop()
    assert not any(map(psutil.pid_exists, pids))


def test_a_stack_that_cannot_start_says_why(start_stack):
    with pytest.raises(AssertionError, match="there is no family 'reddis'"):
        start_stack(families=["reddis"])
