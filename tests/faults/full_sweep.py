"""`make test-faults`: every crash point of every scenario.

With `SWEEP_RECORD=<folder>` each result is saved there as it comes, and a later run leaves out what has converged.
"""

import os
from functools import partial
from pathlib import Path

import pytest

from tests.faults import scenarios
from tests.faults.world import PATIENCE, World
from towline.testing import CrashSweep

pytestmark = pytest.mark.timeout(6 * 3600)


@pytest.fixture(scope="module")
def world(lab):
    with World(lab, CrashSweep, processes=8) as made:
        yield made


@pytest.mark.parametrize(
    ("scenario", "options"),
    [
        pytest.param(scenarios.workspaces, {"parallel": 16}, id="workspaces"),
        pytest.param(scenarios.plans, {"parallel": 10}, id="plans"),
        pytest.param(scenarios.fleet, {"parallel": 12}, id="fleet"),
        pytest.param(scenarios.redis, {"parallel": 4}, id="redis8"),
        pytest.param(scenarios.redis_7, {"parallel": 10, "steps": ["scale out", "scale in"]}, id="redis7"),
    ],
)
def test_every_crash_point_converges(world, scenario, options):
    folder = os.environ.get("SWEEP_RECORD", "").strip()
    record = Path(folder, f"{scenario.__name__}.jsonl") if folder else None
    report = world.stack.run(partial(scenario, world), timeout=PATIENCE, patience=PATIENCE, record=record, **options)
    print(f"\n{report}")
