from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from labctl.testing import bench_around, open_locally
from labctl_drivers import smc100
from labctl_drivers.links import link
from tests.instruments.wire import SocketCable


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    """The fakes need none of the pauses that pyserial and the drivers leave for real instruments."""
    monkeypatch.setattr("serial.urlhandler.protocol_socket.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setattr(smc100, "SETTER_PAUSE_S", 0)
    monkeypatch.setattr(link, "POLL_S", 0.001)


@pytest.fixture
def plug_in():
    """Serves a fake, and returns the table that reaches it in a bench file."""
    with ExitStack() as stack:

        def plug(fake, cable=SocketCable, timeout_s=30, **options):
            fake.cable = stack.enter_context(closing(cable(fake)))
            if fake.kind == "meter":
                address = {"resource": fake.cable.resource, "visa_library": "@py"}
            else:
                address = {"port": fake.cable.port}
            options = {**address, "reply_timeout_s": 5, "command_gap_ms": 0, **options}
            ceiling = {"max_power_mw": 50} if fake.kind == "laser" else {}
            return {"driver": fake.driver, "options": options, "timeout_s": timeout_s, **ceiling}

        yield plug


@pytest.fixture
def connect(plug_in):
    """Opens the driver of a fake."""
    with ExitStack() as stack:

        def open_driver(fake, **settings):
            bench = bench_around(fake.kind, plug_in(fake, **settings))
            return stack.enter_context(open_locally(bench, fake.kind))

        yield open_driver
