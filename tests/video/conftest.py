from contextlib import ExitStack

import pytest

from labctl.testing import bench_around, open_locally


@pytest.fixture
def open_driver():
    """Opens a driver from its table in a bench file, and closes it after the test."""
    with ExitStack() as devices:

        def open_one(kind, table, **bench_changes):
            bench = bench_around(kind, table).changed(**bench_changes)
            return devices.enter_context(open_locally(bench, kind))

        yield open_one
