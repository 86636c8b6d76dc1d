"""Each Event reason of the fleet is provoked by a test, and listed in the docs."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
REASON = re.compile(r"[A-Z]\w+(?:Succeed|Failed)|ConfigurationRedundant")
PAIRS = """
    CreateExecutionSpace RemoveExecutionSpace TaintCluster SyncImpersonationConfig ReflectStatus InterpretHealth Sync
    SyncScheduleResultToDependencies SyncWork AggregateStatus ScheduleBinding DescheduleBinding
    EvictWorkloadFromCluster ApplyPolicy ApplyOverridePolicy GetDependencies PreemptPolicy SyncDerivedService
    SyncService DispatchEndpointSlice
"""
REASONS = {stem + end for stem in PAIRS.split() for end in ("Succeed", "Failed")}
REASONS |= {"CleanupWorkFailed", "ConfigurationRedundant"}


def texts(node):
    return {each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)}


def awaited(tree):
    """The reasons that `fleet.event` is given, directly or by a loop. It reads the Event, and checks its type."""
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        loops = [node for node in ast.walk(function) if isinstance(node, ast.For)]
        for call in ast.walk(function):
            if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "event":
                reason = call.args[1]
                yield from texts(reason)
                for loop in loops:
                    if isinstance(reason, ast.Name) and getattr(loop.target, "id", "") == reason.id:
                        yield from texts(loop.iter)


def test_a_test_provokes_each_of_the_42_reasons():
    files = Path(__file__).parent.rglob("test_*.py")
    provoked = {reason for path in files for reason in awaited(ast.parse(path.read_text()))}
    assert len(REASONS) == 42
    assert REASONS - provoked == set()


def test_the_docs_list_exactly_these_reasons():
    events = (ROOT / "docs" / "fleet-failover.md").read_text().partition("\n## Events\n")[2]
    first_cells = [line.split("|")[1] for line in events.splitlines() if line.startswith("|")]
    assert {reason for cell in first_cells for reason in REASON.findall(cell)} == REASONS
