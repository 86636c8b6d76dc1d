"""A seeded sample of each family's crash points. `make test-faults` tries them all."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.faults import scenarios
from tests.faults.world import PATIENCE

SEED = int(os.environ.get("SWEEP_SEED", "").strip() or 1)
SAMPLES = {
    "redis": (partial(scenarios.redis, replicas=0), {"sample": 2, "steps": ["create", "password change"]}),
    "fleet": (scenarios.fleet, {"sample": 4, "steps": ["propagate", "reschedule"]}),
    "plans": (scenarios.plans, {"sample": 3}),
    "workspaces": (scenarios.workspaces, {"sample": 3}),
}


@pytest.fixture(scope="module")
def sweeps(world):
    """They run together, so that their waits for killed workers overlap."""
    run = partial(world.stack.run, seed=SEED, timeout=PATIENCE)
    with ThreadPoolExecutor(len(SAMPLES)) as pool:
        yield {name: pool.submit(run, partial(each, world), **options) for name, (each, options) in SAMPLES.items()}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("family", SAMPLES)
def test_a_sample_of_crash_points_converges(sweeps, family):
    assert len(sweeps[family].result().having("converged")) == SAMPLES[family][1]["sample"]
