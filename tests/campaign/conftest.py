import pytest

from labctl.service.hosting import serve_bench
from tests.campaign.rig import store_masks, table


@pytest.fixture
def config(tmp_path):
    return table(tmp_path)


@pytest.fixture
def masks(config):
    return store_masks(config)


@pytest.fixture
def served(config):
    """A real service on loopback, but in this process, where a test can reach its devices."""
    with serve_bench(config):
        yield config
