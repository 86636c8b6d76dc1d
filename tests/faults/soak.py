"""`make soak`: random changes and faults in all four families, while a Redis client writes.

`SOAK_SEED` replays a run's moves, and `SOAK_MINUTES` changes its length.
"""

import itertools
import os
import secrets
import statistics
import time
from collections import Counter, defaultdict

import psutil
import pytest

from tests.faults.soak_actions import Actions
from tests.faults.soak_script import script
from tests.faults.world import PATIENCE, World, broker_entries
from towline.testing import Stack, wait_until

SEED = int(os.environ.get("SOAK_SEED", "").strip() or secrets.randbelow(10**6))
SECONDS = 60 * float(os.environ.get("SOAK_MINUTES", "").strip() or 20)


def mebibytes_in_use(actions):
    stack = actions.stack
    processes = {"worker": actions.steady_worker, "watcher": stack.watchers[0], "beat": stack.beats[0]}
    sizes = {name: psutil.Process(process.pid).memory_info().rss for name, process in processes.items()}
    with stack.broker.client() as broker:
        sizes["broker"] = broker.info("memory")["used_memory"]
    return {name: size / 2**20 for name, size in sizes.items()}


def play(actions, moves):
    """Returns each process's memory in each sixth of the run."""
    began, sizes = time.monotonic(), defaultdict(lambda: defaultdict(list))
    for move in moves:
        time.sleep(max(began + move.at - time.monotonic(), 0))
        print(f"{move.at:7.1f} s  {move.action} {' '.join(map(str, move.arguments))}", flush=True)
        getattr(actions, move.action)(*move.arguments)
        for name, size in mebibytes_in_use(actions).items():
            sizes[name][int(6 * move.at / SECONDS)].append(size)
    return {name: [round(statistics.median(part), 1) for part in parts.values()] for name, parts in sizes.items()}


def leftovers(stack):
    """Keys that expire are no leak."""
    with stack.broker.client() as broker:
        entries = [(key, entry) for key, entry in broker_entries(broker) if "soak-" in key + entry]
        return [f"{key}: {entry[:150]}" for key, entry in entries if broker.ttl(key) == -1]


@pytest.mark.timeout(SECONDS + 1800)
def test_the_soak_ends_converged_with_nothing_lost_or_left(lab):
    print(f"\nReplay with: SOAK_SEED={SEED} SOAK_MINUTES={SECONDS / 60:g} make soak")
    moves = script(SEED, SECONDS)
    with World(lab, Stack, workers=2) as world:
        with world.nodes("soak-node", 2) as nodes:
            actions = Actions(world, nodes)
            with actions.writing() as acknowledged:
                memory = play(actions, moves)
                print(
                    f"Moves: {dict(Counter(move.action for move in moves))}; {actions.skipped} found no server to kill"
                )
                print(f"MiB in each sixth of the run: {memory}")
                last_move = time.monotonic()
                wait_until(actions.assert_converged, "everything to converge", 2 * PATIENCE, ignore=Exception)
                print(f"Converged {time.monotonic() - last_move:.0f} s after the last move")
            lost = actions.cluster.missing()
            pause = max(later - earlier for earlier, later in itertools.pairwise(acknowledged.values()))
            print(f"{len(acknowledged)} writes acknowledged, {len(lost)} lost; the longest pause was {pause:.0f} s")
            print(f"Primaries killed: {len(actions.primary_kills)}; losses: {actions.cluster.status.get('losses')}")
            print(f"Upgrades: {len(actions.plan.started())}, at most {actions.plan.most_at_once()} at once")
            assert [key for key in lost if not actions.may_be_lost(acknowledged[key])] == []
            assert actions.plan.most_at_once() == 1
            actions.delete_everything()
        wait_until(lambda: not leftovers(world.stack), "an empty queue", PATIENCE, show=lambda: leftovers(world.stack))
        assert "the handler crashed" not in world.stack.logs()
    # The first two sixths warm up, and the watcher is still being killed in them.
    assert {name: sizes for name, sizes in memory.items() if sizes[-1] > 1.05 * sizes[2] + 1} == {}
