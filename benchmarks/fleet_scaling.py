"""Whether a copy costs the same with ten times the objects, and with four times the members. One run of each."""

from collections.abc import Iterator

from benchmarks.figures import Figure, main
from benchmarks.fleet import OBJECTS, measure
from towline import ConfigMap
from towline.lab import Lab


def run(lab: Lab) -> Iterator[Figure]:
    base = measure(lab, ConfigMap)["cpu"] / 2
    for objects, members in ((OBJECTS, 8), (OBJECTS * 10, 2)):
        cost = measure(lab, ConfigMap, objects, members)["cpu"] / members
        name = f"Fleet, {objects:,} ConfigMaps to {members} members: our CPU per copy"
        yield Figure(name, cost, "ms", base, f"{OBJECTS} to 2", "1.25 times", cost <= base * 1.25)


if __name__ == "__main__":
    main(run)
