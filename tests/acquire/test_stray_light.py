"""Dark frames on a table with no shutter, in a room that is not dark."""

import numpy as np
import pytest

import labctl
from labctl.acquire.imager import Imager
from labctl.devices.bench import Bench
from tests.calibration.tables import small

SENSOR = {"shape_px": (110, 120), "placement": {"centre_px": (54.5, 59.5)}}


def lab_table(**simulation):
    return small("sim-lab", simulation={"shift_px": 6, "aberration_rad": 0.5, "camera": SENSOR, **simulation})


@pytest.mark.parametrize("contrast", [40, 200])
def test_a_dark_frame_keeps_the_room_s_light_and_loses_what_the_input_leaks(contrast):
    with Bench(lab_table(input_contrast=contrast)) as bench:
        camera = labctl.calibrate(bench, "camera").calibration.camera
        imager = Imager(bench, None, camera=camera)
        imager.show([])
        # So long that a white input saturates the camera.
        exposure_s = 0.25
        corrected = imager.dark(exposure_s, count=4)
        as_taken = Imager(bench, None).dark(exposure_s, count=4)
        bench.laser.set_emission(False)
        truth = Imager(bench, None).dark(exposure_s, count=4)
    assert camera.input_leak == pytest.approx(1 / (contrast - 1), rel=0.15)
    counts_per_s = 0.03 * 50_000 * 0.6 / 40
    assert camera.room_light_counts == pytest.approx(counts_per_s * camera.exposure_s, rel=0.05)
    middle = np.s_[35:75, 40:80]
    leaked = (as_taken - truth)[middle].mean()
    assert leaked > 0.5
    assert abs((corrected - truth)[middle].mean()) < 0.2 * leaked


def test_an_input_that_goes_quite_dark_has_no_leak():
    with Bench(lab_table(input_contrast=None)) as bench:
        assert labctl.calibrate(bench, "camera").calibration.camera.input_leak is None
