"""What holds for every test. The lab's fixtures come from Towline's own pytest plugin."""

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: a slow scenario, run by `make test-long` and not by `make test`")
    config.addinivalue_line("markers", "portable: needs only the API and pod IPs, so real kubelets run it too")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Under `--dist loadgroup`, a folder's tests run in one process and share their fixtures.

    A module that names its own `xdist_group` runs beside the rest of its folder.
    """
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(".".join(item.path.parent.relative_to(config.rootpath).parts)))
