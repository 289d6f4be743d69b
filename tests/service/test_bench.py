"""Show, settle, expose. Every test runs on a bench in this process and on one behind a service."""

import itertools

import numpy as np
import pytest

from labctl.devices import panel
from labctl.devices.control import Pattern
from labctl.devices.protocols import DeviceError, DisplayChanged
from labctl.errors import LabctlError
from labctl.optics.geometry import Box
from tests.service.fakes import INPUT, SHAPE, mask, number_in, numbered


def test_each_frame_shows_its_own_pattern_and_says_so(open_bench):
    bench = open_bench(devices=["meter"])
    mask_id = bench.upload(mask())
    bench.show([mask_id], "run42")
    frames = list(bench.acquire(map(numbered, range(100)), 0.00123, acquisition_id="a"))
    assert [number_in(frame) for frame in frames] == list(range(100))
    assert [frame.power_w for frame in frames] == list(range(100))
    assert [frame.sequence for frame in frames] == list(range(1, 101))
    assert [frame.shown for frame in frames] == [{"panel": (mask_id, f"a/{i}")} for i in range(100)]
    assert {(frame.exposure_s, frame.saturation_level) for frame in frames} == {(0.0012, 4095)}
    assert all((frame.counts[:, 16:] == 7).all() for frame in frames)
    assert bench.status().label == "run42"


def test_no_exposure_begins_before_the_slm_has_settled(open_bench, table):
    bench = open_bench("slms.panel.settle_ms = 30", "camera.discard_frames = 1")
    bench.show([bench.upload(mask())])
    list(bench.acquire([None, numbered(1), numbered(2)], 0.001))
    events = [(call, at_s) for call, at_s, *_ in table.log() if call in ("panel.show", "camera.capture")]
    waits_s = [b[1] - a[1] for a, b in itertools.pairwise(events) if a[0] > b[0]]
    assert len(waits_s) == 3
    assert min(waits_s) >= 0.030
    assert len(table.calls("camera.capture")) == 6


def test_a_generator_may_reuse_its_array(open_bench):
    def patterns():
        levels = np.zeros(SHAPE, np.uint8)
        for number in range(50):
            levels[0, 3] = number
            yield Pattern("panel", levels)

    assert [number_in(frame) for frame in open_bench().acquire(patterns(), 0.001)] == list(range(50))


def test_a_whole_frame_is_neither_changed_nor_followed_once_shown(open_bench):
    bench = open_bench()
    levels = np.full(SHAPE, 3, np.uint8)
    list(bench.acquire([Pattern("panel", levels)], 0.001))
    levels[INPUT] = 9
    [frame] = bench.acquire([mask()], 0.001)
    assert np.array_equal(frame.counts, np.repeat([[3, 7]] * 16, 16, axis=1))
    assert (levels[:, 16:] == 3).all()


def test_crops_sums_and_saturation_equal_brute_force(open_bench):
    bench = open_bench("camera.options.white = 4095")
    levels = np.random.default_rng(0).integers(240, 256, SHAPE)
    sensor = np.where(levels == 255, 4095, levels)
    boxes = [Box(0, 0, 16, 32), Box(15, 31, 1, 1), Box(2, 3, 5, 7), Box(4, 4, 9, 2)]
    [summed] = bench.acquire([Pattern("panel", levels)], 0.001, regions=boxes)
    assert summed.counts.tolist() == [sensor[box.slices].sum() for box in boxes]
    assert summed.saturated == tuple((sensor[box.slices] == 4095).sum() for box in boxes)
    [cropped] = bench.acquire([None], 0.001, crop=boxes[2])
    assert np.array_equal(cropped.counts, sensor[boxes[2].slices])
    assert cropped.saturated == summed.saturated[2:3] > (0,)
    [dim] = bench.acquire([numbered(0)], 0.001, regions=boxes[2:])
    assert dim.saturated == (0, 0)


def test_an_endless_batch_is_drawn_lazily_and_can_be_left(open_bench):
    bench = open_bench()
    numbers = itertools.count()
    frames = bench.acquire(map(numbered, numbers), 0.001)
    assert [number_in(next(frames)) for _ in range(3)] == [0, 1, 2]
    frames.close()
    assert next(numbers) < 20
    assert [number_in(frame) for frame in bench.acquire([numbered(77)], 0.001)] == [77]


def test_a_name_goes_when_its_mask_is_drawn_over(open_bench):
    bench = open_bench()
    mask_id = bench.upload(mask())
    assert bench.upload(mask()) == mask_id != bench.upload(mask(8))
    bench.show([mask_id], "run42")
    bench.slms["panel"].show(np.zeros(SHAPE, np.uint8))
    assert bench.status().label is None
    assert mask_id not in bench.status().shown["panel"]


def test_bad_requests_are_refused_without_closing_the_shutter(open_bench, table):
    bench = open_bench("slms.panel.bits = 6")
    bench.shutter.set_open(True)
    ones = np.ones((4, 4), int)
    for message, arguments in {
        "Did you mean panel": {"patterns": [Pattern("pannel", ones)]},
        "levels 64 to 64, but the panel takes 0 to 63": {
            "patterns": [Pattern("panel", ones.astype("u1") * 64)]
        },
        "levels -1 to -1": {"patterns": [Pattern("panel", -ones)]},
        "integer grey levels": {"patterns": [Pattern("panel", ones / 2)]},
        "off the .* panel": {"patterns": [Pattern("panel", ones, top_px=-1)]},
        "off the .* sensor": {"regions": [Box(0, 30, 4, 4)]},
        "region": {"regions": []},
        "not both": {"crop": Box(0, 0, 1, 1), "regions": [Box(0, 0, 1, 1)]},
        "0.0001 to 1 s, not 5 s": {"exposure_s": 5},
        "expos": {"exposure_s": float("nan")},
    }.items():
        with pytest.raises(LabctlError, match=message):
            list(bench.acquire(**{"patterns": [None], "exposure_s": 0.001} | arguments))
    with pytest.raises(LabctlError, match="no pattern 'abc'"):
        bench.show(["abc"])
    assert table.shutter_open
    assert not table.calls("camera.capture")


@pytest.mark.parametrize("fault", ["colour", "narrow", "small"])
def test_a_frame_of_the_wrong_type_or_shape_is_never_passed_on(open_bench, table, fault):
    bench = open_bench()
    table.spoil("camera.capture", fault)
    for take in (lambda: next(bench.acquire([None], 0.001)), bench.camera.capture):
        with pytest.raises(DeviceError, match=r"^camera: a frame came as"):
            take()


def test_a_display_change_voids_frames_and_the_masks_come_back(open_bench, table):
    bench = open_bench()
    bench.show([bench.upload(mask())], "run42")
    bench.shutter.set_open(True)
    table.spoil("panel.show", "unplug")
    with pytest.raises(DisplayChanged, match=r"^panel: "):
        next(bench.acquire(map(numbered, range(9)), 0.001))
    assert not table.shutter_open
    table.mend("panel.show")
    bench.shutter.set_open(True)
    [frame] = bench.acquire([numbered(5)], 0.001)
    assert (number_in(frame), frame.counts[0, 16], bench.status().label) == (5, 7, "run42")


def test_slow_checks_and_settings_stay_off_the_per_frame_path(open_bench, table, monkeypatch):
    monkeypatch.setattr("labctl.devices.safety.WATCH_PERIOD_S", 1000)
    bench = open_bench()
    before = len(table.calls("laser.check"))
    list(bench.acquire([None] * 200, 0.001))
    assert len(table.calls("laser.check")) == before + 1
    assert table.calls("camera.set_exposure") == [[0.001]]
    bench.camera.set_exposure(0.5)
    list(bench.acquire([None], 0.001))
    assert table.calls("camera.set_exposure") == [[0.001], [0.5], [0.001]]


def test_uploads_take_bounded_memory(open_bench, monkeypatch):
    monkeypatch.setattr(panel, "MAX_STORED_BYTES", 3 * 256)
    bench = open_bench()
    ids = [bench.upload(mask(level)) for level in range(4)]
    bench.show(ids[1:])
    with pytest.raises(LabctlError, match="Upload it again"):
        bench.show(ids[:1])


def test_an_exposure_lasts_whole_frame_periods(open_bench, table):
    bench = open_bench("slms.panel.frame_period_ms = 16.667")
    for exposure_s in (0.001, 0.02, 0.0336):
        with pytest.raises(LabctlError, match=r"^An exposure of .* not a whole number of frame periods"):
            next(bench.acquire([None], exposure_s))
    assert not table.calls("camera.capture")
    # The camera's step is 0.1 ms, and what it achieved may be asked for again.
    for exposure_s in (2 * 0.016667, 0.0333):
        assert next(bench.acquire([None], exposure_s)).exposure_s == 0.0333


def test_a_camera_that_cannot_keep_to_the_frame_period_is_refused(open_bench):
    bench = open_bench("slms.panel.frame_period_ms = 0.24")
    for _ in range(2):
        with pytest.raises(LabctlError, match=r"nearest exposure of 0\.2 ms is not a whole number"):
            next(bench.acquire([None], 0.00024))


def test_a_table_with_no_shutter_is_always_open_and_says_so(open_bench):
    bench = open_bench(devices=[])
    bench.shutter.set_open(True)
    assert not bench.shutter
    assert bench.shutter.is_open()
    with pytest.raises(LabctlError, match=r"no \[shutter\] to close"):
        bench.shutter.set_open(False)
