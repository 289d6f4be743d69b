"""What the bench relies on in a driver, one class for each kind of device.

Subclass one under a name that starts with Test, and give it a `table` fixture: the device's table from the
bench file, as a dict. A driver that needs its whole bench overrides the `bench` and `name` fixtures instead.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest

from labctl.devices.checks import level_type
from labctl.devices.config import BenchConfig, SlmConfig
from labctl.devices.protocols import Camera, Device, Laser, Levels, PowerMeter, Shutter, Slm, Stage
from labctl.errors import LabctlError
from labctl.service.hosting import device_over_wire
from labctl.testing.opening import bench_around, open_locally

DeviceOpener = Callable[[], AbstractContextManager[Any]]
OPENERS = {"local": open_locally, "wire": device_over_wire}


class DeviceContract:
    """The tests for every kind of device. Each runs on the bare driver, and again through a service."""

    kind: ClassVar[str]
    wavelength_nm: ClassVar[float] = 532

    @pytest.fixture(autouse=True)
    def _scratch_workspace(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setenv("LABCTL_HOME", str(tmp_path / "workspace"))

    @pytest.fixture
    def name(self) -> str:
        """Returns the device's name in the bench. Override it to choose among a bench's SLMs."""
        return self.kind

    @pytest.fixture
    def bench(self, table: dict[str, Any]) -> BenchConfig:
        """Returns a bench around the fixture `table`. Override it to use a whole bench file."""
        return bench_around(self.kind, table, self.wavelength_nm)

    @pytest.fixture(params=list(OPENERS))
    def open_device(self, request: pytest.FixtureRequest, bench: BenchConfig, name: str) -> DeviceOpener:
        """Returns a function that opens the device as a context manager."""
        return partial(OPENERS[request.param], bench, name)

    @pytest.fixture
    def device(self, open_device: DeviceOpener) -> Iterator[Any]:
        """Yields the open device."""
        with open_device() as device:
            yield device

    def test_identity_is_text_and_passes_its_check(self, device: Device) -> None:
        """The identity is stored with results, so it must be text and must not change."""
        identity = device.identity()
        assert identity
        assert all(isinstance(text, str) for item in identity.items() for text in item)
        device.check()
        assert device.identity() == identity

    def test_closes_twice_and_opens_again(self, open_device: DeviceOpener) -> None:
        """After a failure the bench closes a device, perhaps twice, and opens it again."""
        with open_device() as device:
            identity = device.identity()
            device.close()
            device.close()
        with open_device() as device:
            device.check()
            assert device.identity() == identity


class SlmContract(DeviceContract):
    """The tests for an SLM. They show random grey levels on it."""

    kind = "slm"

    @pytest.fixture
    def panel(self, bench: BenchConfig, name: str) -> SlmConfig:
        """Returns the SLM's settings."""
        return bench.slms[name]

    @pytest.fixture
    def read_panel(self) -> Callable[[], Levels]:
        """Override with a function that returns the levels that reached the panel."""
        pytest.skip("no read_panel fixture")

    def test_takes_every_level_and_leaves_the_array_alone(self, device: Slm, panel: SlmConfig) -> None:
        """The bench keeps its arrays to show them again."""
        levels = _random_levels(panel, seed=0)
        device.show(levels)
        device.check()
        assert np.array_equal(levels, _random_levels(panel, seed=0))

    def test_refuses_a_frame_of_another_size(self, device: Slm, panel: SlmConfig) -> None:
        """A frame that does not fit is never stretched or cropped, and the next one works."""
        levels = _random_levels(panel, seed=0)
        with pytest.raises(LabctlError):
            device.show(levels[:-1, :-1].copy())
        device.show(levels)

    def test_shows_each_frame_exactly_though_the_array_is_reused(
        self, read_panel: Callable[[], Levels], device: Slm, panel: SlmConfig
    ) -> None:
        """The driver has used or copied the levels by the time `show` returns."""
        for seed in range(3):
            levels = _random_levels(panel, seed)
            device.show(levels)
            levels[:] = 0
            device.check()
            assert np.array_equal(read_panel(), _random_levels(panel, seed))


class CameraContract(DeviceContract):
    """The tests for a camera. They take a few dozen frames, at exposures near 4 and 32 ms."""

    kind = "camera"

    @pytest.fixture
    def set_light(self) -> Callable[[bool], None]:
        """Override with a function that lights or darkens the sensor, and returns once it has."""
        pytest.skip("no set_light fixture")

    def test_frames_have_the_stated_shape_and_depth(self, device: Camera) -> None:
        """Saturation can be recognised only if `saturation_level` is true."""
        frame = _expose(device)
        assert frame.shape == tuple(device.shape)
        assert frame.dtype in (np.uint8, np.uint16)
        assert frame.max() <= device.saturation_level <= np.iinfo(frame.dtype).max

    def test_reports_the_exposure_achieved(self, device: Camera) -> None:
        """Readings are divided by the exposure, so asking for an achieved one must give it again."""
        shortest_s, longest_s = device.exposure_range_s
        assert 0 < shortest_s <= longest_s < math.inf
        for wanted_s in np.clip([0.004, 0.032], shortest_s, longest_s).tolist():
            achieved_s = device.set_exposure(wanted_s)
            # Some cameras offer only powers of two.
            assert wanted_s / 2 <= achieved_s <= wanted_s * 2
            assert device.set_exposure(achieved_s) == pytest.approx(achieved_s, rel=0.01)

    def test_frames_belong_to_the_caller(self, device: Camera) -> None:
        """No later capture changes a frame that was returned."""
        first = _expose(device)
        kept = first.copy()
        # More frames than a driver has buffers, so that one which keeps them runs out.
        for _ in range(20):
            assert not np.shares_memory(first, device.capture())
            assert np.array_equal(first, kept)

    def test_a_frame_is_exposed_after_the_call(
        self, set_light: Callable[[bool], None], device: Camera
    ) -> None:
        """No frame comes from a queue that was filled before the light changed."""
        means: dict[bool, list[float]] = {True: [], False: []}
        _expose(device)
        for lit in (True, False, False, True, False, True, True, False):
            set_light(lit)
            means[lit].append(float(device.capture().mean()))
        assert min(means[True]) > max(means[False])


class ShutterContract(DeviceContract):
    """The tests for a shutter. They open it, and leave it closed."""

    kind = "shutter"

    def test_reaches_each_state_however_often_it_is_asked(self, device: Shutter) -> None:
        """Asking for the present state must not toggle the shutter."""
        try:
            for is_open in (False, False, True, True, False, True):
                device.set_open(is_open)
                device.check()
                assert device.is_open() is is_open
        finally:
            device.set_open(False)

    def test_opening_the_driver_lets_no_light_through(self, open_device: DeviceOpener) -> None:
        """A closed shutter stays closed when the driver is opened again."""
        with open_device() as shutter:
            shutter.set_open(False)
        with open_device() as shutter:
            assert shutter.is_open() is False


class LaserContract(DeviceContract):
    """The tests for a laser. They switch it off, and switch it on only if the subclass sets `may_emit`."""

    kind = "laser"
    may_emit: ClassVar[bool] = False

    @pytest.fixture
    def ceiling_w(self, bench: BenchConfig) -> float:
        """Returns the bench's `max_power_mw`, in watts."""
        assert bench.laser
        return bench.laser.max_power_mw / 1e3

    def test_only_set_emission_switches_it_on(self, open_device: DeviceOpener, ceiling_w: float) -> None:
        """Opening the driver, setting a power and checking all leave the laser off."""
        with open_device() as laser:
            laser.set_emission(False)
        with open_device() as laser:
            assert laser.is_emitting() is False
            laser.set_power(ceiling_w / 2)
            laser.check()
            assert laser.is_emitting() is False

    def test_power_is_set_and_read_in_watts(self, device: Laser, ceiling_w: float) -> None:
        """The set point reads back within 2 %."""
        device.set_emission(False)
        for power_w in (ceiling_w, ceiling_w / 2):
            device.set_power(power_w)
            assert device.power_setpoint_w() == pytest.approx(power_w, rel=0.02)

    def test_refuses_an_impossible_power(self, device: Laser, ceiling_w: float) -> None:
        """A negative power or NaN is an error, and leaves the set point as it was."""
        device.set_emission(False)
        device.set_power(ceiling_w / 2)
        for power_w in (-ceiling_w, math.nan):
            with pytest.raises(LabctlError):
                device.set_power(power_w)
        assert device.power_setpoint_w() == pytest.approx(ceiling_w / 2, rel=0.02)

    def test_switches_on_and_off_however_often_it_is_asked(self, device: Laser, ceiling_w: float) -> None:
        """Asking for the present state must not change it."""
        if not self.may_emit:
            pytest.skip("set may_emit = True once the beam is safely blocked")
        device.set_power(ceiling_w / 2)
        try:
            for on in (True, True, False, False, True):
                device.set_emission(on)
                device.check()
                assert device.is_emitting() is on
        finally:
            device.set_emission(False)


class StageContract(DeviceContract):
    """The tests for a stage. They home it, and move it by up to 1 mm from there."""

    kind = "stage"

    def test_is_there_when_a_move_returns(self, device: Stage) -> None:
        """A move returns only once the stage has arrived, even if it has no length."""
        device.home()
        start_m = device.position_m()
        low_m, high_m = device.travel_m
        assert low_m - 1e-5 <= start_m <= high_m + 1e-5
        towards_middle_m = (low_m + high_m) / 2 - start_m
        step_m = math.copysign(min(1e-3, (high_m - low_m) / 2), towards_middle_m)
        # The second move has no length.
        for target_m in (start_m + step_m, start_m + step_m, start_m + step_m / 2):
            device.move_to(target_m)
            assert device.position_m() == pytest.approx(target_m, abs=abs(step_m) / 100)
            device.check()

    def test_refuses_a_target_beyond_its_travel(self, device: Stage) -> None:
        """An impossible target is an error, and the stage does not move."""
        device.home()
        start_m = device.position_m()
        low_m, high_m = device.travel_m
        for target_m in (low_m - 1e-3, high_m + 1e-3, math.nan):
            with pytest.raises(LabctlError):
                device.move_to(target_m)
        assert device.position_m() == pytest.approx(start_m, abs=1e-5)


class PowerMeterContract(DeviceContract):
    """The tests for a power meter. They zero it, so block its beam."""

    kind = "meter"

    def test_reads_watts_before_and_after_zeroing(self, device: PowerMeter) -> None:
        """Readings are floats in a range that is plausible for watts."""
        before_w = device.read_w()
        device.zero()
        device.check()
        for power_w in (before_w, device.read_w()):
            assert isinstance(power_w, float)
            # A reading in dBm, or a code for overrange, lies far outside.
            assert -1e-3 < power_w < 1e3


def _random_levels(panel: SlmConfig, seed: int) -> Levels:
    levels = np.random.default_rng(seed).integers(panel.top_level + 1, size=panel.shape_px)
    return levels.astype(level_type(panel))


def _expose(camera: Camera) -> Levels:
    camera.set_exposure(float(np.clip(0.004, *camera.exposure_range_s)))
    return camera.capture()
