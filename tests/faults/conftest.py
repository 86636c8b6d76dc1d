"""One world for the folder. A fault strikes only a sweep's own trials, so the other tests can share its stack."""

import pytest

from tests.faults.world import World
from towline.testing import CrashSweep


@pytest.fixture(scope="package")
def world(lab):
    with World(lab, CrashSweep, processes=6, flower=True) as made:
        yield made
