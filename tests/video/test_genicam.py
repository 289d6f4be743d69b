import signal

import numpy as np
import pytest

from labctl.devices.protocols import DeviceError
from labctl.testing import CameraContract
from tests.video import genicam_fakes
from tests.video.emulators import simulated_producer


def producer_table(**options):
    usual = {"serial": "1", "fixed_exposure_ms": 4, "region_px": (0, 0, 100, 120)}
    options = (
        usual | {"features": {"AcquisitionFrameRate": 200.0}, "producer": simulated_producer()} | options
    )
    return {"driver": "genicam", "options": options}


@pytest.fixture
def installed(monkeypatch, tmp_path):
    return genicam_fakes.install(monkeypatch, tmp_path)


@pytest.fixture
def fake(installed):
    return installed[0]


@pytest.fixture
def open_camera(installed, open_driver):
    return lambda **table: open_driver("camera", installed[1] | table)


class TestSimulatedProducerContract(CameraContract):
    @pytest.fixture
    def table(self):
        return producer_table()

    # It draws its own picture.
    test_a_frame_is_exposed_after_the_call = None


class TestTriggeredContract(CameraContract):
    @pytest.fixture
    def table(self, installed):
        return installed[1]

    @pytest.fixture
    def set_light(self, fake):
        return lambda lit: setattr(fake, "light", 100 * lit)


def test_a_camera_without_a_trigger_gives_the_first_frame_of_a_new_stream(open_driver, monkeypatch):
    on_interrupt = signal.getsignal(signal.SIGINT)
    camera = open_driver("camera", producer_table(region_px=None))
    assert signal.getsignal(signal.SIGINT) is on_interrupt
    assert (camera.shape, camera.saturation_level) == ((800, 800), 255)
    assert camera.identity()["trigger"] == "none"
    for _ in range(3):
        assert np.ptp(camera.capture()) > 0
        assert camera._last_id == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed_exposure_ms": None}, "exposure cannot be set"),
        ({"serial": None}, "0, 1, 2"),
        ({"producer": "absent.cti"}, "no producer at"),
        ({"producer": __file__}, "Cannot open the camera"),
    ],
)
def test_bad_options_are_refused_and_leave_the_camera_free(open_driver, options, message):
    with pytest.raises(DeviceError, match=message):
        open_driver("camera", producer_table(**options))
    open_driver("camera", producer_table()).check()


def test_what_another_program_left_behind_is_put_right(fake, open_camera):
    camera = open_camera()
    values = {name: fake.nodes[name].value for name in ("ExposureAuto", "Gamma", "OffsetX", "PixelFormat")}
    assert values == {"ExposureAuto": "Off", "Gamma": 1, "OffsetX": 0, "PixelFormat": "Mono12Packed"}
    assert (camera.shape, camera.saturation_level) == ((6, 10), 4095)
    assert camera.set_exposure(0.0025) == 0.0025
    assert fake.nodes["ExposureTimeAbs"].value == 2500


def test_an_exposure_is_rounded_to_the_nearest_step_that_the_camera_has(fake, open_camera):
    fake.nodes["ExposureTimeAbs"].inc = 35
    camera = open_camera()
    assert camera.exposure_range_s == (20e-6, 0.999970)
    assert [camera.set_exposure(wanted_s) for wanted_s in (0, 1010e-6, 1020e-6, 5)] == pytest.approx(
        [20e-6, 1000e-6, 1035e-6, 0.999970]
    )


def test_frames_that_stay_incomplete_are_told_from_frames_that_never_come(fake, open_camera):
    fake.faults.extend(["incomplete"] * 3)
    with pytest.raises(DeviceError, match="arrived incomplete"):
        open_camera().capture()


@pytest.mark.parametrize("coarse_clock", [False, True])
def test_each_frame_takes_one_trigger_on_one_stream(fake, open_camera, coarse_clock):
    fake.coarse_clock = coarse_clock
    camera = open_camera()
    for _ in range(10):
        camera.capture()
    assert (fake.triggers, fake.starts) == (10, 1)


def test_a_frame_that_predates_the_trigger_is_never_returned(fake, open_camera):
    camera = open_camera()
    fake.faults.extend(["double"] * 5)
    for fake.light in range(5):
        assert (camera.capture() == fake.light).all()


def test_a_frame_whose_number_is_out_of_turn_is_taken_again(fake, open_camera):
    camera = open_camera()
    camera.capture()
    fake.faults.append("skipped")
    camera.capture()
    assert (fake.triggers, fake.starts) == (3, 2)


@pytest.mark.parametrize("name", ["TriggerMode", "TriggerSource", "ExposureAuto"])
def test_trigger_and_exposure_modes_are_read_back(fake, open_camera, name):
    fake.nodes[name].stuck = True
    with pytest.raises(DeviceError, match=f"{name} is .* though it was set"):
        open_camera()


def test_a_frame_is_copied_out_before_its_buffer_is_reused(fake, open_camera):
    fake.padding = 3
    camera = open_camera()
    frames = [camera.capture() for fake.light in range(8)]
    assert [np.unique(frame).tolist() for frame in frames] == [[light] for light in range(8)]


def test_a_frame_that_never_comes_meets_a_deadline_and_answers_no_later_trigger(fake, open_camera):
    camera = open_camera(timeout_s=0.04)
    fake.faults.extend(["late"] * 3)
    with pytest.raises(DeviceError, match="none came within"):
        camera.capture()
    fake.light = 9
    assert (camera.capture() == 9).all()


def test_buffers_are_handed_back_on_every_path(fake, open_camera):
    camera = open_camera()
    fake.empty_payloads = True
    for _ in range(2 * genicam_fakes.BUFFERS):
        with pytest.raises(DeviceError, match="Cannot take a frame"):
            camera.capture()
    fake.empty_payloads = False
    genicam_fakes.run_with_faults(fake, camera, cycles=150)
