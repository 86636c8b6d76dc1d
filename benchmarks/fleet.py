"""How fast existing objects reach two members under a new policy, at what cost in hub writes, and how fast an edit.

The members run no controllers. Karmada's figures were measured in the same way on a like machine, its limits lifted.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import RUNS, Figure, main, medians, percentile
from benchmarks.fleet_rig import Rig, count, running_fleet, stopwatch
from towline import ConfigMap, Deployment, Kind, Namespace, Object, condition_is_true
from towline.lab import Lab
from towline.tasks.fleet.api import PropagationPolicy, ResourceBinding
from towline.testing import wait_until

OBJECTS = 500
EDITS = 100


def run(lab: Lab) -> Iterator[Figure]:
    for kind in (Deployment, ConfigMap):
        result = medians([measure(lab, kind) for _ in range(RUNS)])
        rate, writes, edit = result["rate"], result["writes"], result["edit"]
        peer = {"rate": 12, "writes": 22, "edit": 39, "cpu": 42, "settled": 44} if kind == Deployment else {}
        work = f"Fleet, {OBJECTS} {kind.kind}s to two members"
        yield from [
            Figure(work, rate, "objects/s", peer.get("rate"), "Karmada", "at least 36", rate >= 36),
            Figure(
                f"{work}: hub writes", writes, "per object", peer.get("writes"), "Karmada", "at most 9", writes <= 9
            ),
            Figure(f"{work}: our CPU, with status and Events", result["cpu"], "ms each", peer.get("cpu"), "Karmada"),
            Figure(
                f"{work}: until every status is back",
                result["settled"],
                "s",
                peer.get("settled"),
                "Karmada",
                "at most 22",
                result["settled"] <= 22,
            ),
            Figure(f"{work}: one edit, p50", edit, "ms", peer.get("edit"), "Karmada", "at most 20", edit <= 20),
        ]


def measure(lab: Lab, kind: Kind) -> dict[str, float]:
    with running_fleet(lab, 2) as rig:
        return propagate(rig, kind, OBJECTS) | {"edit": percentile(_edit_times(rig, kind), 0.5)}


def propagate(rig: Rig, kind: Kind, objects: int) -> dict[str, float]:
    """Join the members, store the objects, and time the policy that sends them all."""
    hub = rig.hub
    hub.create(Namespace("bench"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hub.create, (_template(kind, f"app-{number}") for number in range(objects))))
    for number, cluster in enumerate(rig.clusters, 1):
        rig.register(f"member{number}", cluster)
    wait_until(lambda: all(member.get(Namespace, "bench") for member in rig.members))
    rig.wait_for_quiet()

    writes, cpu, began = rig.writes(), rig.cpu(), time.monotonic()
    selector = {"apiVersion": kind.api_version, "kind": kind.kind, "labelSelector": {"matchLabels": {"in": "bench"}}}
    hub.create(PropagationPolicy.KIND("all", "bench", spec={"resourceSelectors": [selector]}))
    while any(count(member, kind, "bench") < objects for member in rig.members):
        if time.monotonic() - began > 600:
            raise TimeoutError("the copies did not arrive in ten minutes")
        time.sleep(0.1 * objects / OBJECTS)
    delivered = time.monotonic() - began
    settled = rig.wait_for_quiet() - began
    made, used = rig.writes() - writes, rig.cpu() - cpu
    if sum(condition_is_true(each, "FullyApplied") for each in hub.list(ResourceBinding.KIND, "bench")) != objects:
        raise RuntimeError("the hub went quiet before every binding was fully applied")
    return {
        "rate": objects / delivered,
        "settled": settled,
        "writes": (made.total() - made["events"]) / objects,
        "events": made["events"] / objects,
        "cpu": used * 1000 / objects,
    }


def _template(kind: Kind, name: str) -> Object:
    metadata = {"labels": {"in": "bench"}}
    if kind == ConfigMap:
        return kind(name, "bench", metadata=metadata, data={"colour": "blue"})
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": name}}, "template": pod}
    return kind(name, "bench", metadata=metadata, spec=spec)


def _edit_times(rig: Rig, kind: Kind) -> Iterator[float]:
    """From sending an edit until watches on both members have seen it."""
    watches = [stopwatch(member, kind, "bench") for member in rig.members]
    for number in map(str, range(EDITS)):
        time.sleep(0.1)
        began = time.monotonic()
        rig.hub.patch(kind(f"app-{number}", "bench"), {"metadata": {"annotations": {"edit": number}}})
        yield max(elapsed(began, lambda copy, sent=number: copy.annotations.get("edit") == sent) for elapsed in watches)


if __name__ == "__main__":
    main(run)
