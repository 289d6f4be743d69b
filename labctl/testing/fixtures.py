"""Fixtures for a lab's own tests. In conftest.py: pytest_plugins = ["labctl.testing.fixtures"]"""

from collections.abc import Iterator

import pytest

from labctl.devices.bench_file import load_bench
from labctl.devices.control import BenchControl
from labctl.service.connection import connect


@pytest.fixture
def sim_bench_file() -> str:
    """Returns the preset or bench file for `sim_bench`. Override or parametrise it to choose another."""
    return "sim"


@pytest.fixture
def sim_bench(sim_bench_file: str) -> Iterator[BenchControl]:
    """Yields a simulated bench behind a real service, to give to `labctl.measure` and the like as `bench`.

    The test fails if `sim_bench_file` names a real bench.
    """
    config = load_bench(sim_bench_file)
    if not config.simulated:
        pytest.fail(
            f"Bench {config.name} is not simulated, and a test must not light a real table.", pytrace=False
        )
    with connect(config) as bench:
        yield bench
