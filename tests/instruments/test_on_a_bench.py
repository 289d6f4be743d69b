"""The serial drivers under the bench's safety rules, behind a real service."""

import numpy as np
import pytest

from labctl.devices.protocols import DeviceError, InterlockTripped
from labctl.service.connection import connect
from labctl.service.hosting import serve_bench
from labctl.testing import bench_around
from labctl_drivers.links.link import wait_until
from tests.instruments import fakes


class Idle:
    """Stands in for the SLM and the camera."""

    shape, saturation_level, exposure_range_s = (4, 4), 255, (1e-4, 1.0)

    def __init__(self, setup):
        pass

    def identity(self):
        return {}

    def check(self, *arguments):
        pass

    show = close = check

    def set_exposure(self, exposure_s):
        return exposure_s

    def capture(self):
        return np.zeros(self.shape, np.uint8)


@pytest.fixture
def table():
    instruments = (fakes.FakeCobolt(), fakes.FakeSc10(), fakes.FakeSmc100(), fakes.FakePowerMeter())
    return {fake.kind: fake for fake in instruments}


@pytest.fixture
def config(plug_in, table):
    idle = {"driver": f"{__name__}:Idle"}
    bare = bench_around("camera", idle)
    slms = {name: slm.model_dump() | idle | {"settle_ms": 0} for name, slm in bare.slms.items()}
    # To pyvisa-py a dropped link looks like silence, so the meter waits out its timeouts.
    devices = {
        kind: plug_in(fake, reply_timeout_s=1 if kind == "meter" else 5) for kind, fake in table.items()
    }
    config = bare.changed(slms=slms, service={"timeout_s": 30}, **devices)
    with serve_bench(config):
        yield config


def run(config, during=lambda: None):
    with connect(config) as bench:
        bench.laser.set_power(0.02)
        bench.laser.set_emission(True)
        bench.shutter.set_open(True)
        during()
        bench.stage.home()
        bench.shutter.is_open()
        bench.laser.is_emitting()
        return [frame.power_w for frame in bench.acquire([None, None], 0.001)]


@pytest.mark.parametrize(
    ("kind", "query"), [("laser", r"l\?"), ("shutter", r"closed\?"), ("stage", "1TS"), ("meter", "MEAS.*")]
)
def test_a_link_dropped_in_mid_reply_names_the_device_and_the_next_run_works(config, table, kind, query):
    with pytest.raises(DeviceError, match=f"^{kind}: "):
        run(config, during=lambda: table[kind].fail(query, "hang up"))
    assert (table["shutter"].ever_open, table["shutter"].is_open) == (True, False)
    assert run(config) == pytest.approx([2e-7, 2e-7])


def test_a_laser_left_above_the_ceiling_is_not_started(config, table):
    with connect(config) as bench, pytest.raises(DeviceError, match=r"80 mW .* ceiling"):
        bench.laser.set_emission(True)
    assert table["laser"].starts == 0


def test_a_trip_at_the_laser_latches_until_it_is_cleared(config, table):
    laser = table["laser"]

    def open_the_door():
        laser.open_interlock()
        assert wait_until(lambda: not table["shutter"].is_open, 30)
        laser.interlock_open = False

    for during in (open_the_door, None):
        with pytest.raises(InterlockTripped, match=r"laser: .*interlock"):
            run(config, during)
    with connect(config) as bench:
        bench.clear_interlock()
    assert not laser.lit
    assert run(config) == pytest.approx([2e-7, 2e-7])
