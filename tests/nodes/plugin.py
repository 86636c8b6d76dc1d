"""Loaded for every test on real nodes. The sandbox's files end with the run, so a failure's report takes the logs."""

import os
from pathlib import Path

import pytest


def pytest_collection_modifyitems(config, items):
    """The other tests may count on what only a process node does."""
    unfit = [
        each for each in items if each.path.parent != Path(__file__).parent and not each.get_closest_marker("portable")
    ]
    items[:] = [each for each in items if each not in unfit]
    config.hook.pytest_deselected(items=unfit)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += _state_of_the_hub()
    return report


def _state_of_the_hub():
    from towline.lab import Lab

    def tail(text, lines):
        return "\n".join(line[:400] for line in text.splitlines()[-lines:])

    hub = Lab.attach(os.environ["TOWLINE_LAB_DIR"]).hub
    warnings = hub.kubectl("events", "--all-namespaces", "--types=Warning")
    yield "Nodes and pods", hub.kubectl("get", "nodes,pods", "--all-namespaces", "-o", "wide")
    yield "Warnings", tail(warnings, 20)
    for log in sorted(hub.folder.glob("nodes/*/var/log/pods/*/*/*.log"), key=os.path.getmtime)[-12:]:
        yield "/".join(log.parts[-3:]), tail(log.read_text(errors="replace"), 12)
    for log in sorted(hub.folder.glob("nodes/*/var/log/kubelet.log")):
        yield f"The kubelet of {log.parts[-4]}", tail(log.read_text(errors="replace"), 5)
