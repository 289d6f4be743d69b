import cv2
import numpy as np
import pytest

from labctl.devices.protocols import DeviceError
from labctl.errors import LabctlError
from labctl.testing import CameraContract
from tests.video.emulators import basler_table


@pytest.fixture
def open_camera(open_driver, monkeypatch):
    return lambda **options: open_driver("camera", basler_table(monkeypatch, **options))


@pytest.fixture
def picture(tmp_path):
    """16-bit pixels, and the features that make the emulator show them."""
    pixels = np.random.default_rng(0).integers(1 << 16, size=(48, 64), dtype=np.uint16)
    cv2.imwrite(str(tmp_path / "scene.png"), pixels)
    return pixels, {
        "TestImageSelector": "Off",
        "ImageFileMode": "On",
        "ImageFilename": str(tmp_path / "scene.png"),
    }


class TestBaslerContract(CameraContract):
    @pytest.fixture
    def table(self, monkeypatch):
        return basler_table(monkeypatch)

    # The emulator reads its picture once for each stream, so the light cannot change under it.
    test_a_frame_is_exposed_after_the_call = None


@pytest.mark.parametrize(
    ("options", "bits"),
    [
        ({}, 12),
        ({"pixel_format": "mono10"}, 10),
        ({"pixel_format": "Mono16", "bits": 16}, 16),
        ({"pixel_format": "Mono16", "bits": 12, "left_aligned": True}, 12),
    ],
)
def test_counts_are_exact_and_saturation_follows_the_format(open_camera, picture, options, bits):
    pixels, features = picture
    camera = open_camera(features=features, **options)
    assert camera.saturation_level == 2**bits - 1
    assert np.array_equal(camera.capture(), pixels >> 16 - bits)


def test_no_trigger_gives_a_timeout_and_the_next_capture_works(open_camera, monkeypatch):
    camera = open_camera()
    camera.capture()
    with monkeypatch.context() as patch:
        patch.setattr(camera, "_frame_timeout_s", 0.05)
        patch.setattr(camera, "_trigger", lambda: None)
        with pytest.raises(DeviceError, match="none came within"):
            camera.capture()
    assert camera.capture().shape == (48, 64)


def test_a_trigger_mode_that_was_switched_off_fails_the_check(open_camera):
    camera = open_camera()
    assert camera.identity()["trigger"] == "software"
    camera._nodes.set("TriggerMode", "Off")
    with pytest.raises(DeviceError, match="TriggerMode is 'Off'"):
        camera.check()


def test_capture_goes_on_after_more_failed_buffers_than_there_are_buffers(open_camera, picture):
    pixels, features = picture
    camera = open_camera(features=features | {"ForceFailedBufferCount": 1})
    camera.set_exposure(1e-4)
    for _ in range(20):
        assert np.array_equal(camera.capture(), pixels >> 4)
        camera._nodes.execute("ForceFailedBuffer")
    camera._nodes.set("ForceFailedBufferCount", 50)
    camera._nodes.execute("ForceFailedBuffer")
    with pytest.raises(DeviceError, match="incomplete"):
        camera.capture()


def test_the_region_and_identity_are_the_cameras_own(open_camera):
    camera = open_camera(serial="0815-0001", region_px=(8, 16, 20, 30), features={"Gain": 6})
    assert camera.capture().shape == (20, 30)
    assert (camera._nodes.get("OffsetY"), camera._nodes.get("OffsetX")) == (8, 16)
    identity = camera.identity()
    assert (identity["serial"], identity["DeviceFirmwareVersion"]) == ("0815-0001", "1.1")
    assert float(identity["Gain"]) == pytest.approx(6, abs=0.1)
    assert camera.set_exposure(1e3) == camera.exposure_range_s[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"serial": None}, "0815-0000, 0815-0001"),
        ({"serial": "123"}, "0815-0000, 0815-0001"),
        ({"pixel_format": "Mono12p"}, "Did you mean Mono12"),
        ({"pixel_format": "Mono16"}, "Set options.bits"),
        ({"region_px": (0, 0, 5000, 64)}, "Cannot set Height to 5000"),
        ({"features": {"Gian": 1}}, "no feature called Gian"),
        ({"features": {"Gain": "high"}}, "Cannot set Gain"),
        ({"features": {"PixelFormat": "BGR8Packed"}}, "options.pixel_format"),
    ],
)
def test_bad_options_are_one_line_and_leave_the_camera_free(open_camera, options, message):
    with pytest.raises(LabctlError, match=message) as caught:
        open_camera(**options)
    assert "\n" not in str(caught.value)
    open_camera().check()
