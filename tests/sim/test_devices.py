import numpy as np
import pytest

from labctl.devices.bench import Bench
from labctl.devices.levels import input_pattern, layer_pattern
from labctl.errors import LabctlError
from labctl.optics.printing import layer_hash
from labctl.testing import (
    CameraContract,
    LaserContract,
    PowerMeterContract,
    ShutterContract,
    SlmContract,
    StageContract,
)
from labctl_drivers.sim.settings import Simulation
from tests.sim.tables import EXACT, SIDE, difference, frame_of, intensity, lit, scene, small

BRIGHT, DARK = np.ones((SIDE, SIDE)), np.zeros((SIDE, SIDE))


class OnSmallBench:
    @pytest.fixture
    def bench(self):
        return small()


class TestSlm(OnSmallBench, SlmContract):
    @pytest.fixture
    def name(self):
        return "slm1"


class TestCamera(OnSmallBench, CameraContract):
    pass


class TestShutter(OnSmallBench, ShutterContract):
    pass


class TestLaser(OnSmallBench, LaserContract):
    may_emit = True


class TestStage(OnSmallBench, StageContract):
    pass


class TestMeter(OnSmallBench, PowerMeterContract):
    pass


def light_after(settle_ms, exposure_s):
    """As a share of the final light, when the input goes from dark to bright."""
    simulation = {**EXACT, "light": {"photons_per_pixel_s": 1e4 / exposure_s}}
    with lit(small(simulation=simulation, slm={"settle_ms": settle_ms})) as bench:
        bench.context.clock.sleep(1)
        early = frame_of(bench, BRIGHT, exposure_s).counts.sum()
        bench.context.clock.sleep(1)
        return early / frame_of(bench, BRIGHT, exposure_s).counts.sum()


def test_pixels_are_within_two_percent_after_the_settling_time():
    assert light_after(40, 1e-5) == pytest.approx(0.98**2, abs=1e-3)
    assert light_after(20, 1e-5) == pytest.approx((1 - 0.02**0.5) ** 2, abs=1e-3)
    assert light_after(60, 1e-5) == 1


def test_a_long_exposure_integrates_over_the_settling():
    amplitude = 1 - 0.02 ** (np.linspace(0, 100, 10_001) / 40)
    assert light_after(0, 0.1) == pytest.approx(np.mean(amplitude**2), abs=0.01)


def test_an_early_frame_shows_a_mixture_of_the_old_and_the_new_mask():
    config = small(simulation=EXACT, slm={"settle_ms": 40 * np.log(2) / np.log(50) - 0.5})
    amplitude, (old, new, _) = scene(config)
    with lit(config, [old]) as bench:
        frame_of(bench, amplitude)
        bench.context.clock.sleep(1)
        (early,) = bench.acquire([layer_pattern(config, 0, new)], 1e-3)
    found = early.counts[2:-2, 2:-2] / 1e4
    halfway, before, after = (
        intensity(small(simulation=EXACT), amplitude, [phase]) for phase in ((old + new) / 2, old, new)
    )
    assert difference(found, halfway) < 0.05
    assert min(difference(found, before), difference(found, after)) > 0.2


def test_a_new_workspace_repeats_the_noise_of_unnamed_frames_and_a_used_one_does_not(tmp_path, monkeypatch):
    config = small()
    amplitude, phases = scene(config)
    frames = []
    for workspace in ("one", "other", "other"):
        monkeypatch.setenv("LABCTL_HOME", str(tmp_path / workspace))
        with lit(config, phases) as bench:
            frames.append(frame_of(bench, amplitude, 0.05).counts)
    assert np.array_equal(frames[0], frames[1])
    assert not np.array_equal(frames[1], frames[2])


def test_noise_follows_the_acquisition_id_and_not_the_history():
    config = small()
    amplitude, phases = scene(config)
    with lit(config, phases) as bench:
        first, repeat = (frame_of(bench, amplitude, 0.05, acquisition_id=name) for name in "ab")
        unnamed = [frame_of(bench, amplitude, 0.05).counts for _ in range(2)]
    with lit(config, phases) as bench:
        frame_of(bench, BRIGHT)
        rerun = frame_of(bench, amplitude, 0.05, acquisition_id="a")
    assert np.array_equal(first.counts, rerun.counts)
    assert first.power_w == rerun.power_w != repeat.power_w
    assert not np.array_equal(first.counts, repeat.counts)
    assert not np.array_equal(*unnamed)


def test_the_camera_has_a_dark_level_read_noise_shot_noise_and_a_ceiling():
    with lit(small()) as bench:
        frame_of(bench, BRIGHT)
        bright = np.array([frame.counts for frame in bench.acquire([None] * 50, 0.05)], float)
        bench.shutter.set_open(False)
        dark = np.array([frame.counts for frame in bench.acquire([None] * 50, 0.05)], float)
    assert dark.mean() == pytest.approx(64, abs=0.05)
    assert dark.var() == pytest.approx((6 / 2.5) ** 2 + 1 / 12, rel=0.03)
    assert bright.var(axis=0, ddof=1).mean() - dark.var() == pytest.approx(
        (bright.mean() - 64) / 2.5, rel=0.03
    )
    with lit(small(simulation={"light": {"photons_per_pixel_s": 1e6}})) as bench:
        frame = frame_of(bench, BRIGHT, 0.1)
    assert frame.counts.max() == frame.saturation_level == 4095
    assert frame.saturated[0] > 0


@pytest.mark.parametrize(("discarded", "expected"), [(0, [0, 0, 1, 0, 0]), (2, [1, 0, 0, 1, 0])])
def test_queued_frames_come_late(discarded, expected):
    config = small(simulation={"camera": {"queued_frames": 2}}, camera={"discard_frames": discarded})
    with lit(config) as bench:
        patterns = [input_pattern(config, each) for each in (BRIGHT, DARK, DARK, BRIGHT, DARK)]
        assert [frame.counts.mean() > 100 for frame in bench.acquire(patterns, 0.05)] == expected


def test_the_meter_follows_the_drift_that_the_camera_sees():
    light = {"photons_per_pixel_s": 1e7, "drift": 0.2, "drift_period_s": 1, "meter_noise": 0}
    config = small(simulation={**EXACT, "light": light})
    with lit(config) as bench:
        frames = list(bench.acquire([input_pattern(config, BRIGHT)] * 20, 1e-3))
    counts, powers_w = np.array([(frame.counts.sum(), frame.power_w) for frame in frames]).T
    assert np.ptp(counts) / counts.mean() > 0.2
    assert np.ptp(counts / powers_w) / np.mean(counts / powers_w) < 0.005


def test_light_follows_the_laser_whose_state_outlives_the_program():
    config = small(simulation=EXACT)
    with lit(config) as bench:
        full = frame_of(bench, BRIGHT).counts.sum()
        bench.laser.set_power(0.25e-3)
        assert frame_of(bench, BRIGHT).counts.sum() == pytest.approx(full / 4, rel=1e-3)
        bench.laser.set_emission(False)
        bench.stage.move_to(0.01)
    with lit(config) as bench:
        frame = frame_of(bench, BRIGHT)
        assert (frame.counts.max(), frame.power_w, bench.stage.position_m()) == (0, 0, 0.01)
    with lit(small(simulation=EXACT, laser=None, stage=None)) as bench:
        assert frame_of(bench, BRIGHT).counts.sum() == full


def test_the_stage_lengthens_the_last_distance():
    config = small(simulation=EXACT)
    amplitude, phases = scene(config)
    farther = config.changed(
        name="farther", distances_mm=[*config.distances_mm[:3], config.distances_mm[3] + 9]
    )
    with lit(config, phases) as moved, lit(farther, phases) as built:
        expected = frame_of(built, amplitude).counts
        assert difference(frame_of(moved, amplitude).counts, expected) > 0.05
        moved.stage.move_to(moved.stage.position_m() + 0.009)
        assert difference(frame_of(moved, amplitude).counts, expected) < 1e-3


def printed_bench(path, phase):
    layers = [{"slm": "slm1"}, {"fixed": layer_hash(phase.astype(np.float32))}, {"slm": "slm3"}]
    return small(simulation={**EXACT, "crosstalk_px": 0, "printed_phases": path and str(path)}, layers=layers)


@pytest.mark.parametrize("name", ["one.npy", "all.npz"])
def test_a_printed_layer_does_what_a_perfect_panel_does(tmp_path, name):
    shown = small(simulation={**EXACT, "crosstalk_px": 0})
    amplitude, phases = scene(shown)
    np.save(tmp_path / "one.npy", phases[1])
    np.savez(tmp_path / "all.npz", phase=phases)
    found = intensity(printed_bench(tmp_path / name, phases[1]), amplitude, [phases[0], None, phases[2]])
    assert difference(found, intensity(shown, amplitude, phases)) < 0.03


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"PK\x03\x04 cut short", "cut short, damaged or not a NumPy file"),
        (np.zeros((5, 5)), "of shape"),
        (BRIGHT * np.nan, "finite"),
        (BRIGHT, "is the print"),
    ],
)
def test_bad_printed_phases_are_refused(tmp_path, content, message):
    path = tmp_path / "print.npy"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    with pytest.raises(LabctlError, match=message):
        Bench(printed_bench(path, DARK))


def test_a_fixed_layer_needs_its_phases():
    with pytest.raises(LabctlError, match="needs printed_phases"):
        Bench(printed_bench(None, DARK))


@pytest.mark.parametrize(
    ("simulation", "message"),
    [
        ({"crosstalk": 0.2}, "Did you mean crosstalk_px"),
        ({"camera": {"shortest_exposure_ms": 200}}, "longest_exposure_ms"),
    ],
)
def test_bad_settings_are_named(simulation, message):
    with pytest.raises(LabctlError, match=rf"^\[simulation\].*{message}"):
        Bench(small(simulation=simulation))


@pytest.mark.parametrize("seed", [0, 7, 2**32 - 1, 2**32, 2**70 + 5])
def test_a_seed_gives_the_draws_of_a_flat_list_which_every_numpy_accepts(seed):
    expected = np.random.default_rng([seed, *b"drift"]).random(3)
    assert np.array_equal(Simulation(seed=seed).random("drift").random(3), expected)
