import numpy as np
import pytest
from matplotlib.path import Path

from labctl import LabctlError
from labctl.devices.config import Registration
from labctl.devices.registration import to_sensor
from labctl.measuring.detectors import BOX_BUDGET, DetectorMap
from labctl.optics.geometry import Geometry, default_detectors
from labctl.store.sensor_gain import SensorGain

GEOMETRY = Geometry(shape=(40, 60), detectors=default_detectors((40, 60), 10))


def read(detectors, frame):
    """From the crop, which must agree with the service's sums wherever those are used."""
    readings = detectors.read(frame[detectors.crop.slices])
    if detectors.boxes:
        sums = np.array([frame[box.slices].sum() for box in detectors.boxes])
        assert detectors.readings(sums) == pytest.approx(readings)
    return readings


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("flip", [None, "flip_rows", "flip_columns"])
def test_every_orientation_reads_the_same_detectors(turns, flip):
    plane = np.random.default_rng(0).random(GEOMETRY.shape)
    flipped = {None: plane, "flip_rows": plane[::-1], "flip_columns": plane[:, ::-1]}[flip]
    seen = np.kron(np.rot90(flipped, turns), np.ones((2, 2)))
    frame = np.pad(seen, ((3, 9), (14, 1)), constant_values=99)
    registration = Registration(
        centre_px=(3 + (seen.shape[0] - 1) / 2, 14 + (seen.shape[1] - 1) / 2),
        pixels_per_neuron=2,
        rotation_deg=90 * turns,
        **({flip: True} if flip else {}),
    )
    detectors = DetectorMap(GEOMETRY, registration, frame.shape)
    assert len(detectors.boxes) == GEOMETRY.classes
    assert read(detectors, frame) == pytest.approx(
        [4 * plane[box.slices].sum() for box in GEOMETRY.detectors]
    )


@pytest.mark.parametrize(("scale", "angle"), [(1.37, 0), (2.5, 2), (2.5, 45), (3, -117)])
def test_a_turned_or_scaled_detector_is_summed_over_its_true_area(scale, angle):
    frame = np.random.default_rng(1).random((220, 220)) ** 4
    registration = Registration(centre_px=(110.3, 108.8), pixels_per_neuron=scale, rotation_deg=angle)
    detectors = DetectorMap(GEOMETRY, registration, frame.shape)
    for reading, corners in zip(read(detectors, frame), detectors.corners_px, strict=True):
        points = np.floor(corners.min(axis=0)) - 0.5 + (np.argwhere(np.ones((480, 480))) + 0.5) / 20
        pixels = np.rint(points[Path(corners).contains_points(points)]).astype(int)
        assert reading == pytest.approx(frame[*pixels.T].sum() / 400, rel=0.02)


def test_a_fine_turned_camera_keeps_to_the_budget_of_boxes():
    registration = Registration(centre_px=(1200, 1200), pixels_per_neuron=10.4, rotation_deg=1.5)
    detectors = DetectorMap(Geometry(), registration, (2400, 2400))
    assert len(detectors.boxes) <= BOX_BUDGET
    ramp = np.broadcast_to(np.arange(2400.0), (2400, 2400))
    assert read(detectors, ramp) / 208**2 == pytest.approx(
        detectors.corners_px[..., 1].mean(axis=1), abs=0.05
    )


def test_a_detector_off_the_sensor_is_refused_by_number():
    registration = Registration(centre_px=(19.5, 29.5), pixels_per_neuron=1)
    assert DetectorMap(GEOMETRY, registration, (32, 51)).crop.lies_within((32, 51))
    with pytest.raises(LabctlError, match="Detector 6 lies off the 32 x 50 sensor"):
        DetectorMap(GEOMETRY, registration, (32, 50))


def test_the_bins_of_a_turned_frame_are_read_from_its_crop():
    registration = Registration(centre_px=(110.3, 108.8), pixels_per_neuron=2.3, rotation_deg=12)
    bins = DetectorMap(GEOMETRY, registration, (220, 220), whole_frame=True)
    assert bins.boxes is None
    ramp = np.broadcast_to(np.arange(220.0), (220, 220))
    rows, columns = np.mgrid[-19:20:2, -29:30:2].reshape(2, -1)
    angle = np.radians(12)
    middles = 108.8 + 2.3 * (rows * np.sin(angle) + columns * np.cos(angle))
    assert read(bins, ramp) / 4.6**2 == pytest.approx(middles, abs=0.03)


def test_a_sensor_s_gain_is_taken_out_pixel_by_pixel_though_the_plane_has_since_moved():
    def stripes(rows_px, columns_px):
        return 1 + 0.3 * np.sin(rows_px / 9 + columns_px / 7)

    sampled_through = Registration(
        centre_px=(108, 112), pixels_per_neuron=2.3, rotation_deg=12, flip_rows=True
    )
    cells_px = to_sensor(sampled_through, (48, 72), np.moveaxis(np.indices((48, 72)), 0, -1))
    gain = SensorGain.from_array(stripes(cells_px[..., 0], cells_px[..., 1]), sampled_through)
    registration = sampled_through.changed(centre_px=(110.3, 108.8))
    light = np.random.default_rng(2).random((220, 220)) ** 4
    frame = light * stripes(*np.indices(light.shape))
    plain = DetectorMap(GEOMETRY, registration, frame.shape)
    corrected = DetectorMap(GEOMETRY, registration, frame.shape, gain=gain)
    assert read(plain, frame) != pytest.approx(read(plain, light), rel=0.1)
    assert read(corrected, frame) == pytest.approx(read(plain, light), rel=0.01)
    amplitudes = corrected.read_amplitudes(frame[corrected.crop.slices])
    assert amplitudes == pytest.approx(read(plain, np.sqrt(light)) / plain.areas_px, rel=0.01)
