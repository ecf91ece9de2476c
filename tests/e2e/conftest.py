from pathlib import Path

import pytest

from tests.support.kubernetes import Kubernetes
from tests.support.processes import Site


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.e2e)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.close()


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    cluster = Kubernetes(tmp_path_factory.mktemp("kubernetes"))
    try:
        cluster.wait()
        yield cluster
    finally:
        cluster.stop()
