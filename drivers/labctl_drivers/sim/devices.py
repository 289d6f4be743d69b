"""The simulated drivers. Each is a handle on its bench's one `Table`."""

from collections import deque

import numpy as np

from labctl.devices.config import CameraConfig, DeviceConfig, SlmConfig
from labctl.devices.protocols import DeviceError, DeviceSetup, Levels
from labctl.settings import Settings
from labctl.version import __version__
from labctl_drivers.sim.table import Table

STAGE_SPEED_M_PER_S = 0.01


class _SimDevice:
    simulated = True

    def __init__(self, setup: DeviceSetup[DeviceConfig]) -> None:
        setup.options(Settings)
        self._clock = setup.bench.clock
        self._table = Table.join(setup.bench)
        self._closed = False

    def identity(self) -> dict[str, str]:
        model = f"simulated {type(self).__name__.removeprefix('Sim').lower()}"
        return {"model": model, "seed": str(self._table.simulation.seed), "labctl": __version__}

    def check(self) -> None:
        if self._closed:
            raise DeviceError("The device has been closed.")

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._table.leave()


class SimSlm(_SimDevice):
    def __init__(self, setup: DeviceSetup[SlmConfig]) -> None:
        super().__init__(setup)
        self._name, self._shape = setup.name, setup.config.shape_px

    def show(self, levels: Levels) -> None:
        if levels.shape != self._shape:
            raise DeviceError(f"The panel has {self._shape} pixels, not {levels.shape}.")
        self._table.show(self._name, levels)


class SimCamera(_SimDevice):
    def __init__(self, setup: DeviceSetup[CameraConfig]) -> None:
        super().__init__(setup)
        settings = self._table.simulation.camera
        self.shape = self._table.sensor.shape
        self.saturation_level = self._table.sensor.saturation_level
        self.exposure_range_s = settings.shortest_exposure_ms / 1e3, settings.longest_exposure_ms / 1e3
        self._exposure_s = self.exposure_range_s[0]
        darkness = np.zeros(self.shape, np.float32)
        noise = self._table.simulation.random("queued frames")
        self._queue = deque(
            self._table.sensor.read_out(darkness, 0, noise) for _ in range(settings.queued_frames)
        )

    def set_exposure(self, exposure_s: float) -> float:
        self._exposure_s = min(max(exposure_s, self.exposure_range_s[0]), self.exposure_range_s[1])
        return self._exposure_s

    def capture(self) -> Levels:
        self._queue.append(self._table.expose(self._exposure_s))
        return self._queue.popleft()


class SimShutter(_SimDevice):
    def set_open(self, is_open: bool) -> None:
        self._table.shutter_open = is_open

    def is_open(self) -> bool:
        return self._table.shutter_open


class SimLaser(_SimDevice):
    def set_emission(self, on: bool) -> None:
        self._table.turn(emitting=on)

    def is_emitting(self) -> bool:
        return self._table.emitting

    def set_power(self, power_w: float) -> None:
        highest_mw = self._table.simulation.light.power_mw
        if not 0 <= power_w <= highest_mw / 1e3:
            raise DeviceError(f"The laser gives 0 to {highest_mw:g} mW, not {power_w * 1e3:g} mW.")
        self._table.turn(power_w=power_w)

    def power_setpoint_w(self) -> float:
        return self._table.setpoint_w


class SimStage(_SimDevice):
    """Carries the camera along the beam. A higher position is farther from the last layer."""

    @property
    def travel_m(self) -> tuple[float, float]:
        return 0, self._table.simulation.stage_travel_mm / 1e3

    def home(self) -> None:
        self.move_to(0)

    def move_to(self, position_m: float) -> None:
        if not 0 <= position_m <= self.travel_m[1]:
            raise DeviceError(
                f"The stage goes from 0 to {self.travel_m[1] * 1e3:g} mm, not {position_m * 1e3:g}."
            )
        self._clock.sleep(abs(position_m - self.position_m()) / STAGE_SPEED_M_PER_S)
        self._table.turn(stage_m=position_m)

    def position_m(self) -> float:
        return self._table.stage_m


class SimMeter(_SimDevice):
    _zero_w = 0.0

    def read_w(self) -> float:
        return self._table.metered_w() - self._zero_w

    def zero(self) -> None:
        self._zero_w = self._table.metered_w()
