from contextlib import contextmanager

import pytest

from labctl.service.connection import find_service
from labctl.service.hosting import serve_bench


@pytest.fixture
def services_in_this_process(monkeypatch):
    """A command on a simulated bench serves it from a thread, since a process takes seconds to start."""

    @contextmanager
    def service_in_a_thread(config):
        with serve_bench(config):
            yield find_service(config)

    monkeypatch.setattr("labctl.service.connection.private_service", service_in_a_thread)
