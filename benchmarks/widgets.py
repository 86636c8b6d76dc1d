"""1,000 Widgets, each with one child, one status and one Event, beside kopf."""

import time
from collections.abc import Iterator

from benchmarks.figures import RUNS, Figure, main, medians, percentile, resident_mib
from benchmarks.widget_rig import KOPF, KOPF_EVENTS, OURS, rig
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
            writes = "POST|PATCH|APPLY|PUT|DELETE"
            before = widgets.requests(writes)
            if operator.stack:
                operator.processes = [operator.stack.restart(process) for process in operator.processes]
                time.sleep(1)
                operator.wait_quiet()
            return found | {"restart": widgets.requests(writes) - before}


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
    yield Figure("Writes on a restart", ours["restart"], "", target="none", met=not ours["restart"])


if __name__ == "__main__":
    main(run)
