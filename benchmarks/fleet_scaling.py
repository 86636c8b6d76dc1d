"""Whether a copy costs the same with ten times the objects, and with four times the members."""

from collections.abc import Iterator

from benchmarks.figures import RUNS, Figure, main, medians
from benchmarks.fleet import OBJECTS, propagate
from benchmarks.fleet_rig import running_fleet
from towline import ConfigMap
from towline.lab import Lab


def run(lab: Lab) -> Iterator[Figure]:
    base, small = _per_copy(lab, OBJECTS, 2), f"{OBJECTS} to 2:"
    for objects, members in ((OBJECTS, 8), (OBJECTS * 10, 2)):
        cost, work = _per_copy(lab, objects, members), f"Fleet, {objects:,} ConfigMaps to {members} members"
        met = cost["cpu"] <= base["cpu"] * 1.25
        yield Figure(f"{work}: our CPU", cost["cpu"], "ms a copy", base["cpu"], small, "at most 1.25 times", met)
        yield Figure(f"{work}: hub writes", cost["writes"], "a copy", base["writes"], small)
        # A long backlog drops Events, which flatters the CPU figure; this shows by how much.
        yield Figure(f"{work}: Events written", cost["events"], "a copy", base["events"], small)


def _per_copy(lab: Lab, objects: int, members: int) -> dict[str, float]:
    def measure() -> dict[str, float]:
        with running_fleet(lab, members) as rig:
            return propagate(rig, ConfigMap, objects)

    return {name: value / members for name, value in medians([measure() for _ in range(RUNS)]).items()}


if __name__ == "__main__":
    main(run)
