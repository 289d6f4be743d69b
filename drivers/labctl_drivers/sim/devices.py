"""The simulated drivers. Each is a handle on the one `SimulatedTable` of its bench."""

from collections import deque
from contextlib import ExitStack
from functools import partial

import numpy as np

from labctl.devices.config import CameraConfig, DeviceConfig, SlmConfig
from labctl.devices.protocols import DeviceError, DeviceSetup, Levels
from labctl.settings import Settings
from labctl.version import __version__
from labctl_drivers.sharing import shared

STAGE_SPEED_M_PER_S = 0.01


class _SimDevice:
    """What the simulated devices share. The first to open builds the table, and may raise `LabctlError`."""

    simulated = True

    def __init__(self, setup: DeviceSetup[DeviceConfig]) -> None:
        # Imported only now, because the propagation kernel takes a while to load.
        from labctl_drivers.sim.table import SimulatedTable

        setup.options(Settings)
        self._clock = setup.bench.clock
        self._resources = ExitStack()
        create = partial(SimulatedTable, setup.bench)
        table = shared(setup.bench, "simulated table", create, release=SimulatedTable.close)
        self._table = self._resources.enter_context(table)
        self._closed = False

    def identity(self) -> dict[str, str]:
        """Returns the kind of device, the simulation's seed and labctl's version."""
        model = f"simulated {type(self).__name__.removeprefix('Sim').lower()}"
        return {"model": model, "seed": str(self._table.simulation.seed), "labctl": __version__}

    def check(self) -> None:
        """Raises `DeviceError` if the device has been closed."""
        if self._closed:
            raise DeviceError("The device has been closed.")

    def close(self) -> None:
        """Releases the device. The table is discarded with the last one."""
        self._closed = True
        self._resources.close()


class SimSlm(_SimDevice):
    """The driver `sim-slm`, for a phase SLM, an amplitude SLM or a DMD."""

    def __init__(self, setup: DeviceSetup[SlmConfig]) -> None:
        super().__init__(setup)
        self._name = setup.name
        self._shape = setup.config.shape_px

    def show(self, levels: Levels) -> None:
        """Starts the pixels towards `levels`. Raises `DeviceError` unless they have the panel's shape."""
        if levels.shape != self._shape:
            raise DeviceError(f"The panel has {self._shape} pixels, not {levels.shape}.")
        self._table.show(self._name, levels)


class SimCamera(_SimDevice):
    """The driver `sim-camera`. Its shape, depth and range of exposures come from `[simulation.camera]`."""

    def __init__(self, setup: DeviceSetup[CameraConfig]) -> None:
        super().__init__(setup)
        settings = self._table.simulation.camera
        self.shape = self._table.sensor.shape
        self.saturation_level = self._table.sensor.saturation_level
        self.exposure_range_s = settings.shortest_exposure_ms / 1e3, settings.longest_exposure_ms / 1e3
        self._exposure_s = self.exposure_range_s[0]
        darkness = np.zeros(self.shape, np.float32)
        sensor = self._table.sensor
        random = self._table.simulation.random("queued frames")
        self._queue = deque(
            sensor.read_out(darkness, 0, sensor.draw_noise(random)) for _ in range(settings.queued_frames)
        )

    def set_exposure(self, exposure_s: float) -> float:
        """Sets the nearest exposure within `exposure_range_s`, and returns it. Both are in seconds."""
        self._exposure_s = min(max(exposure_s, self.exposure_range_s[0]), self.exposure_range_s[1])
        return self._exposure_s

    def capture(self) -> Levels:
        """Takes an exposure, and returns the counts, (rows, columns), of the one `queued_frames` before."""
        self._queue.append(self._table.expose(self._exposure_s))
        return self._queue.popleft()


class SimShutter(_SimDevice):
    """The driver `sim-shutter`. It starts closed, and moves at once."""

    def set_open(self, is_open: bool) -> None:
        """Lets the beam through, or blocks it."""
        self._table.shutter_open = is_open

    def is_open(self) -> bool:
        """Returns whether the beam is let through."""
        return self._table.shutter_open


class SimLaser(_SimDevice):
    """The driver `sim-laser`. Its state is kept from one command to the next."""

    def set_emission(self, on: bool) -> None:
        """Switches the laser on or off, with no warm-up."""
        self._table.change_state(emitting=on)

    def is_emitting(self) -> bool:
        """Returns whether the laser is on."""
        return self._table.emitting

    def set_power(self, power_w: float) -> None:
        """Sets the power in watts. Raises `DeviceError` below 0 or above the simulation's `power_mw`."""
        highest_mw = self._table.simulation.light.power_mw
        if not 0 <= power_w <= highest_mw / 1e3:
            raise DeviceError(f"The laser gives 0 to {highest_mw:g} mW, not {power_w * 1e3:g} mW.")
        self._table.change_state(power_w=power_w)

    def power_setpoint_w(self) -> float:
        """Returns the set power in watts, which leaves out drift and noise."""
        return self._table.setpoint_w


class SimStage(_SimDevice):
    """The driver `sim-stage`. It carries the camera, and a higher position is farther from the last layer."""

    @property
    def travel_m(self) -> tuple[float, float]:
        """The lowest and the highest position, in metres."""
        return 0, self._table.simulation.stage_travel_mm / 1e3

    def home(self) -> None:
        """Moves to position 0."""
        self.move_to(0)

    def move_to(self, position_m: float) -> None:
        """Moves to a position in metres, at 10 mm/s. Raises `DeviceError` beyond the travel."""
        _, end_m = self.travel_m
        if not 0 <= position_m <= end_m:
            raise DeviceError(f"The stage goes from 0 to {end_m * 1e3:g} mm, not {position_m * 1e3:g}.")
        self._clock.sleep(abs(position_m - self.position_m()) / STAGE_SPEED_M_PER_S)
        self._table.change_state(stage_m=position_m)

    def position_m(self) -> float:
        """Returns the position in metres."""
        return self._table.stage_m


class SimMeter(_SimDevice):
    """The driver `sim-meter`. It sees a tenth of the beam behind the shutter."""

    _zero_w = 0.0

    def read_w(self) -> float:
        """Returns a noisy reading in watts, less the one taken by `zero`."""
        return self._table.metered_w() - self._zero_w

    def zero(self) -> None:
        """Takes the present reading as dark."""
        self._zero_w = self._table.metered_w()
