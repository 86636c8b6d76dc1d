"""1,000 Widgets, each with one child, one status and one Event, beside kopf."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import RUNS, Figure, main, medians, percentile, resident_mib
from benchmarks.widget_rig import KOPF, KOPF_EVENTS, OURS, WRITES, rig
from examples.widget import Widget
from towline import ConfigMap, Object, condition, with_condition
from towline.lab import Lab

COUNT, EDITS = 1000, 200


def measure(lab: Lab, which: str) -> dict[str, float]:
    with rig(lab, COUNT) as widgets:
        before = widgets.requests()
        with widgets.operator(which) as operator:
            widgets.wait_for_statuses()
            found = {"seconds": time.perf_counter() - operator.started}
            operator.wait_quiet()
            found["cpu"] = operator.cpu_seconds() * 1000 / COUNT
            found["requests"] = (widgets.requests() - before) / COUNT
            found["memory"] = max(resident_mib(process.pid) for process in operator.processes)
            changes, delays = widgets.changes(), []
            for number in range(EDITS):
                delays.append(widgets.time_change(changes, f"w{number}", 2))
                time.sleep(0.03)
            operator.wait_quiet()
            found |= {"p50": percentile(delays, 0.5), "p99": percentile(delays, 0.99)}
            before = widgets.requests(WRITES)
            if operator.stack:
                operator.processes = [operator.stack.restart(process) for process in operator.processes]
                time.sleep(1)
                operator.wait_quiet()
            return found | {"restart": widgets.requests(WRITES) - before}


def floor(lab: Lab) -> dict[str, float]:
    """A script that lists the Widgets and makes only the two writes for each that its status needs."""
    with rig(lab, COUNT) as widgets, ThreadPoolExecutor(12) as pool:

        def write(widget: Object) -> None:
            owned = {"ownerReferences": [widget.owner_reference()]}
            widgets.client.apply(ConfigMap(f"{widget.name}-widget", "default", metadata=owned, data={"size": "1"}))
            ready = with_condition([], condition("Ready", True, "Succeeded", generation=1))
            widgets.client.update_status(widget, {"size": 1, "observedGeneration": 1, "conditions": ready})

        began = time.perf_counter()
        pool.map(write, widgets.client.list(Widget.KIND))
        widgets.wait_for_statuses()
        return {"seconds": time.perf_counter() - began}


def run(lab: Lab) -> Iterator[Figure]:
    runs = [{which: measure(lab, which) for which in (OURS, KOPF, KOPF_EVENTS)} for _ in range(RUNS)]
    ours, kopf, events = (medians([each[which] for each in runs]) for which in (OURS, KOPF, KOPF_EVENTS))
    rows = (
        (
            "Operator CPU per object",
            "cpu",
            "ms",
            "2.5 ms, and half of kopf's",
            ours["cpu"] <= min(2.5, kopf["cpu"] / 2),
        ),
        ("Time to all statuses", "seconds", "s", "half of kopf's", ours["seconds"] <= kopf["seconds"] / 2),
        ("API requests per object", "requests", "", "3", round(ours["requests"], 1) <= 3),
        ("One idle change, p50", "p50", "ms", "10 ms", ours["p50"] <= 10),
        ("One idle change, p99", "p99", "ms", "50 ms", ours["p99"] <= 50),
        ("Largest process", "memory", "MiB", "100 MiB", ours["memory"] < 100),
    )
    for name, field, unit, target, met in rows:
        yield Figure(name, ours[field], unit, kopf[field], "kopf handlers", target, met)
        yield Figure(name, ours[field], unit, events[field], "kopf `on.event`")
    least = medians([floor(lab) for _ in range(RUNS)])["seconds"]
    yield Figure("Time to all statuses", ours["seconds"], "s", least, "a plain script")
    yield Figure("Writes on a restart", ours["restart"], "", target="none", met=not ours["restart"])


if __name__ == "__main__":
    main(run)
