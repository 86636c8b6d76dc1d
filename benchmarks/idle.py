"""What a stack with every family costs while nothing changes."""

import time
from collections.abc import Iterator

from benchmarks.figures import Figure, cpu_seconds, main, resident_mib
from towline.lab import Lab
from towline.testing import Stack
from towline.workers.loading import available_families

SECONDS = 20


def run(lab: Lab) -> Iterator[Figure]:
    with Stack(lab, families=available_families(), worker_args=()) as stack:
        time.sleep(5)
        pids = [process.pid for process in stack.processes]
        cpu, writes = cpu_seconds(pids), len(stack.user.writes())
        time.sleep(SECONDS)
        share, writes = (cpu_seconds(pids) - cpu) / SECONDS * 100, len(stack.user.writes()) - writes
        memory = max(map(resident_mib, pids))
        yield Figure(
            "Idle with every family: watcher, worker and beat", share, "% of a core", target="3%", met=share < 3
        )
        yield Figure("The same, writes other than Leases", writes, "", target="none", met=not writes)
        yield Figure("The same, largest process", memory, "MiB", target="100 MiB", met=memory < 100)


if __name__ == "__main__":
    main(run)
