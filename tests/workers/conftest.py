import contextlib
import secrets

import pytest

from tests.workers.rig import Rig
from towline import Namespace


@pytest.fixture(scope="package")
def rig(lab, hub, tmp_path_factory):
    """Shared by the tests that break nothing: two workers, beat and Flower."""
    namespace = hub.create(Namespace(f"engine-{secrets.token_hex(3)}"))
    with Rig(lab, namespace.name, tmp_path_factory.mktemp("probes"), workers=2, beat=True, flower=True) as shared:
        yield shared
    hub.delete(namespace, guard=False)


@pytest.fixture
def start_rig(lab, namespace, tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield lambda **options: cleanup.enter_context(Rig(lab, namespace, tmp_path, **options))
