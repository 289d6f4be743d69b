import numpy as np
import pytest

from labctl.acquire.beam import PlainBeam
from labctl.acquire.faults import TableFault
from labctl.acquire.imager import Imager
from labctl.acquire.patterns import plain_beam
from labctl.acquire.watch import TableWatch
from labctl.campaign.stability import require_light
from labctl.devices.bench import Bench
from labctl.devices.prints import mount_prints, mounted_prints
from tests.calibration.tables import SIDE, small


def test_a_print_that_passes_no_light_does_not_pause_the_bench():
    opaque = {"refractive_index": 1.7, "extinction_coefficient": 0.69}
    config = small("sim", layers=[{"fixed": "any"}, {"slm": "slm2"}], material=opaque)
    thick_rad = np.full((2, SIDE, SIDE), 3, np.float32)
    mount_prints(config, thick_rad)
    with Bench(config) as bench:
        require_light(bench, TableWatch())
        assert (mounted_prints(config)[0] == 3).all()
        with pytest.raises(TableFault, match="Too little light"), plain_beam(bench):
            PlainBeam(Imager(bench, None))
