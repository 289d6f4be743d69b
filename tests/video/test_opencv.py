import sys

import cv2
import numpy as np
import pytest

from labctl.devices.protocols import DeviceError
from labctl.testing import CameraContract
from tests.video.webcam import Webcam

Y16 = {"fourcc": "Y16", "bits": 12}


@pytest.fixture
def webcam(monkeypatch):
    webcam = Webcam()
    monkeypatch.setattr(cv2, "VideoCapture", webcam.open)
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda backend: True)
    return webcam


def opencv_table(**options):
    return {"driver": "opencv", "options": {"device": 0, "backend": "v4l2"} | options}


@pytest.fixture
def open_camera(open_driver):
    return lambda wavelength_nm=532, **options: open_driver(
        "camera", opencv_table(**options), wavelength_nm=wavelength_nm
    )


class TestOpenCvContract(CameraContract):
    @pytest.fixture
    def table(self, webcam):
        return opencv_table()

    @pytest.fixture
    def set_light(self, webcam):
        return webcam.set_light


@pytest.mark.parametrize(
    ("depth", "reported", "options"), [(4, -1, {}), (8, 8, {}), (9, -1, {"queued_frames": 9})]
)
@pytest.mark.parametrize("backend", ["v4l2", "dshow"])
def test_queued_frames_are_never_returned(webcam, open_camera, backend, depth, reported, options):
    webcam.depth, webcam.properties[cv2.CAP_PROP_BUFFERSIZE] = depth, reported
    camera = open_camera(backend=backend, **options)
    exposure_s = camera.set_exposure(0.01)
    for light in range(1, 12):
        webcam.set_light(light)
        assert camera.capture()[0, 0] == round(2000 * light * exposure_s)
    # The fake does lag for a plain reader.
    webcam.set_light(0)
    assert all(webcam.read()[1][0, 0, 1] for _ in range(depth + 2))


@pytest.mark.parametrize("backend", ["v4l2", "dshow", "msmf"])
def test_counts_scale_with_exposure_on_every_backend(webcam, open_camera, backend):
    webcam.properties[cv2.CAP_PROP_MODE] = int(backend == "v4l2")
    camera = open_camera(backend=backend)
    for wanted_s in (0.004, 0.03, 0.06):
        achieved_s = camera.set_exposure(wanted_s)
        assert achieved_s == pytest.approx(wanted_s, rel=0.05)
        assert camera.capture()[0, 0] == round(2000 * achieved_s)
    assert camera.set_exposure(100) == camera.exposure_range_s[1]


@pytest.mark.parametrize(
    ("fault", "name", "message"),
    [
        ("ignored", cv2.CAP_PROP_EXPOSURE, "did not take an exposure"),
        ("refused", cv2.CAP_PROP_EXPOSURE, "did not take an exposure"),
        ("refused", cv2.CAP_PROP_AUTO_EXPOSURE, "cannot be switched off"),
        ("refused", cv2.CAP_PROP_FOURCC, "does not offer the format Y16"),
        ("ignored", cv2.CAP_PROP_FRAME_WIDTH, "does not offer shape_px"),
        ("ignored", cv2.CAP_PROP_CONVERT_RGB, r"sent uint8 of shape \(24, 32, 3\)"),
    ],
)
def test_a_setting_that_does_not_take_is_refused_on_opening(webcam, open_camera, fault, name, message):
    getattr(webcam, fault).add(name)
    with pytest.raises(DeviceError, match=message):
        open_camera(shape_px=(24, 32), **Y16)
    assert not webcam.opened


def test_a_backend_without_exposure_control_needs_the_exposure_stated(webcam, open_camera):
    with pytest.raises(DeviceError, match="fixed_exposure_ms"):
        open_camera(backend="avfoundation")
    assert open_camera(backend="avfoundation", fixed_exposure_ms=20).set_exposure(0.001) == 0.02


@pytest.mark.parametrize(
    ("alter", "options"),
    [
        (lambda frame: frame, {}),
        (lambda frame: frame.view(np.uint8).reshape(1, -1), {}),
        (lambda frame: frame << 4, {"left_aligned": True}),
    ],
    ids=["plain", "flat bytes", "left-aligned"],
)
def test_sixteen_bit_frames_keep_their_shape_and_counts(webcam, open_camera, alter, options):
    webcam.alter_y16 = alter
    camera = open_camera(shape_px=(24, 32), **Y16, **options)
    camera.set_exposure(0.01)
    assert camera.saturation_level == 4095
    assert np.array_equal(camera.capture(), 200 + np.arange(24 * 32).reshape(24, 32))


@pytest.mark.parametrize(
    "alter",
    [
        lambda frame: frame[:-1],
        lambda frame: frame.view(np.uint8).ravel()[:-2],
        lambda frame: frame.astype("u1"),
    ],
)
def test_every_frame_is_checked_for_shape_type_and_size(webcam, open_camera, alter):
    camera = open_camera(**Y16)
    webcam.alter_y16 = alter
    with pytest.raises(DeviceError, match=r"not uint16 of shape \(48, 64\)"):
        camera.capture()


@pytest.mark.parametrize(
    ("bits", "message"),
    [
        ({}, "Set options.bits"),
        ({"bits": 12}, "left_aligned = true"),
        ({"bits": 16}, "steps of 16.*bits = 12"),
    ],
)
def test_left_aligned_counts_cannot_hide_saturation(webcam, open_camera, bits, message):
    webcam.alter_y16 = lambda frame: frame << 4
    with pytest.raises(DeviceError, match=message):
        open_camera(fourcc="Y16", **bits)


def test_the_channel_follows_the_wavelength(webcam, open_camera):
    assert open_camera(450).capture()[0, 0] == 1
    assert open_camera(633).capture()[0, 0] == 3
    assert open_camera(633, channel="blue").capture()[0, 0] == 1


def test_jpeg_is_used_only_when_asked_for(webcam, open_camera):
    webcam.properties[cv2.CAP_PROP_FOURCC] = cv2.VideoWriter.fourcc(*"MJPG")
    with pytest.raises(DeviceError, match="JPEG"):
        open_camera()
    webcam.ignored.add(cv2.CAP_PROP_FOURCC)
    with pytest.raises(DeviceError, match="JPEG"):
        open_camera(fourcc="YUYV")
    assert open_camera(fourcc="mjpg").shape == (48, 64)


def test_an_unplugged_camera_is_an_error(webcam, open_camera):
    camera = open_camera()
    webcam.plugged_in = False
    with pytest.raises(DeviceError, match="no frame"):
        camera.capture()


@pytest.mark.skipif(sys.platform != "linux", reason="V4L2")
def test_opencv_itself_reports_a_missing_device(open_camera, tmp_path):
    with pytest.raises(DeviceError, match="cannot open camera"):
        open_camera(device=str(tmp_path / "video0"))


def test_a_backend_that_the_build_lacks_is_named_with_one_that_it_has(webcam, open_camera, monkeypatch):
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda backend: backend == cv2.CAP_DSHOW)
    with pytest.raises(DeviceError, match=r'lacks the backend msmf. Set options.backend = "dshow"'):
        open_camera(backend="msmf")


def test_a_camera_that_macos_withholds_is_explained(webcam, open_camera):
    webcam.isOpened = lambda: False
    with pytest.raises(DeviceError, match="Privacy & Security > Camera"):
        open_camera(backend="avfoundation")
