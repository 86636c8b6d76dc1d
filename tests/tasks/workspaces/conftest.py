"""One Towline for the folder, with two shards: `east`, and `west`, which is reached by a line that can be broken."""

from pathlib import Path

import pytest

from tests.tasks.workspaces.driver import Tenancy
from towline.testing import Proxy

EXAMPLE = Path(__file__).parents[3] / "examples" / "workspaces_initializer.py"


@pytest.fixture(scope="session")
def west_line(lab):
    with Proxy(lab.members[1].url) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def tenancy(lab, west_line):
    east, west = lab.members[:2]
    with Tenancy(lab, lab.hub, include=[EXAMPLE]) as made:
        made.add_shard("east", east, labels={"region": "eu"}, wait=False)
        made.add_shard("west", west, west_line.kubeconfig(west.kubeconfig).read_text(), externalURL=west.url)
        made.shard_is("east", "Probed")
        yield made
