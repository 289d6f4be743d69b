"""The one table behind all simulated devices. It sees what hardware sees: grey levels, states and time."""

import math
import threading
from itertools import pairwise
from typing import Any, Self

import numpy as np

from labctl.devices.protocols import BenchContext, DeviceError, Levels
from labctl.errors import LabctlError
from labctl.files import write_atomically
from labctl.settings import Settings
from labctl_drivers.sim.optics import Optics
from labctl_drivers.sim.panels import Values
from labctl_drivers.sim.sensor import Sensor
from labctl_drivers.sim.settings import Simulation

# Moments at which the light is computed, within the part of an exposure when something still moves.
MOMENTS_WHILE_SETTLING = 4
METER_PICK_OFF = 0.1
WANDER_STEP_PX = 0.02


class Knobs(Settings):
    """What stays as it was left when no program is running. None is the position that it came in."""

    emitting: bool = True
    power_w: float | None = None
    stage_m: float | None = None


class Table:
    def __init__(self, bench: BenchContext) -> None:
        config = bench.config
        if config.simulation is None:
            raise DeviceError(
                "A simulated driver needs a [simulation] table in the bench file, even if empty."
            )
        self.simulation = simulation = Simulation.parse(config.simulation, f"[simulation] of {config.name}")
        self._bench = bench
        self._lock = threading.RLock()
        self._users = 0
        self._knobs_path = bench.state_dir / "simulated-table.json"
        self._knobs = self._saved_knobs()
        self.shutter_open = config.shutter is None
        # Freeing one large block makes glibc keep later ones, which saves page faults on every frame.
        np.empty(30_000_000, np.uint8)
        self.sensor = Sensor(config, simulation)
        self._optics = Optics(config, simulation)
        self._camera_offset_m = 0.0
        self.sensor.face(self._optics.camera_grid)
        self._still_light: Values | None = None
        self._flicker: list[float] = []

    @classmethod
    def join(cls, bench: BenchContext) -> Self:
        """The bench's table, built by the first device to open. Each device must `leave` once."""
        with bench.shared.setdefault("simulated table lock", threading.Lock()):
            if "simulated table" not in bench.shared:
                bench.shared["simulated table"] = cls(bench)
            table: Self = bench.shared["simulated table"]
            table._users += 1
            return table

    def leave(self) -> None:
        with self._bench.shared["simulated table lock"]:
            self._users -= 1
            if not self._users:
                del self._bench.shared["simulated table"]
                self._optics.close()

    @property
    def emitting(self) -> bool:
        return self._knobs.emitting

    @property
    def setpoint_w(self) -> float:
        if self._knobs.power_w is not None:
            return self._knobs.power_w
        laser = self._bench.config.laser
        return min(self.simulation.light.power_mw, laser.max_power_mw if laser else math.inf) / 1e3

    @property
    def stage_m(self) -> float:
        return self.simulation.stage_travel_mm / 2e3 if self._knobs.stage_m is None else self._knobs.stage_m

    def turn(self, **knobs: Any) -> None:
        with self._lock:
            self._knobs = self._knobs.changed(**knobs)
            with write_atomically(self._knobs_path) as file:
                file.write(self._knobs.model_dump_json().encode())

    def show(self, slm: str, levels: Levels) -> None:
        with self._lock:
            self._still_light = None
            for cells in self._optics.cells:
                if cells.slm == slm:
                    cells.show(levels, self._bench.clock.now_s())

    def expose(self, exposure_s: float) -> Levels:
        light, start_s = self.simulation.light, self._bench.clock.now_s()
        with self._lock:
            if share := self._beam_w(start_s + exposure_s / 2) * 1e3 / light.power_mw:
                if light.noise:
                    share *= max(0.0, 1 + light.noise * self._noise("laser").standard_normal())
                photons = self._mean_light(start_s, exposure_s) * (
                    share * light.photons_per_pixel_s * exposure_s
                )
            else:
                photons = np.zeros(self.sensor.shape, np.float32)
        self._bench.clock.sleep(exposure_s)
        return self.sensor.read_out(photons, exposure_s, self._noise("camera"))

    def metered_w(self) -> float:
        """The meter takes its share of the beam behind the shutter."""
        error = self.simulation.light.meter_noise * float(self._noise("meter").standard_normal())
        return METER_PICK_OFF * self._beam_w(self._bench.clock.now_s()) * (1 + error)

    def _noise(self, device: str) -> np.random.Generator:
        return self.simulation.random(f"{device} {self._bench.acquisition_id or self._bench.clock.now_s()}")

    def _beam_w(self, time_s: float) -> float:
        if not (self.emitting and self.shutter_open):
            return 0
        light = self.simulation.light
        if not light.drift:
            return self.setpoint_w
        # Two waves whose periods have no common multiple, so that the drift never repeats.
        angles_rad = math.tau * time_s / light.drift_period_s * np.array([1, math.e])
        angles_rad += self.simulation.random("drift").uniform(0, math.tau, 2)
        return self.setpoint_w * (1 + light.drift * float(np.sin(angles_rad) @ [0.75, 0.25]))

    def _mean_light(self, start_s: float, exposure_s: float) -> Values:
        self._follow_stage()
        self._follow_time(start_s)
        moments_s = [cells.typical_moment_s(start_s, exposure_s) for cells in self._optics.cells]
        if None not in moments_s:
            # What is left of a change is so small that the light is linear in it.
            return self._light(min(moment_s for moment_s in moments_s if moment_s is not None))
        still_from_s = max(cells.still_from_s for cells in self._optics.cells)
        moving_s = min(max(0.0, still_from_s - start_s), exposure_s)
        light = np.zeros(self.sensor.shape, np.float32)
        if moving_s:
            # The steps grow, since the pixels move fastest at first.
            edges_s = moving_s * np.linspace(0, 1, MOMENTS_WHILE_SETTLING + 1) ** 2
            for begin_s, end_s in pairwise(edges_s.tolist()):
                light += self._light(start_s + (begin_s + end_s) / 2) * ((end_s - begin_s) / exposure_s)
        if moving_s < exposure_s:
            light += self._light(math.inf) * (1 - moving_s / exposure_s)
        return light

    def _light(self, time_s: float) -> Values:
        if time_s == math.inf and self._still_light is not None:
            return self._still_light
        light = self.sensor.collect(self._optics.intensity(time_s, self._flicker))
        if time_s == math.inf:
            self._still_light = light
        return light

    def _follow_time(self, time_s: float) -> None:
        simulation = self.simulation
        if simulation.flicker_rad:
            # An exposure catches the ripple at one instant. A long real one would average some away.
            flicker = np.sin(
                self._noise("flicker").uniform(0, math.tau, len(self._bench.config.distances_mm))
            )
            if flicker.tolist() != self._flicker:
                self._flicker, self._still_light = flicker.tolist(), None
        if simulation.wander_px:
            share = math.sin(math.tau * time_s / 3600 / simulation.wander_period_h)
            step = WANDER_STEP_PX / simulation.wander_px
            if self._optics.wander(step * round(share / step)):
                self._still_light = None

    def _follow_stage(self) -> None:
        simulation = self.simulation
        offset_m = self.stage_m - simulation.stage_travel_mm / 2e3 - simulation.focus_offset_mm / 1e3
        if offset_m != self._camera_offset_m:
            self._optics.move_camera(offset_m)
            self.sensor.face(self._optics.camera_grid)
            self._camera_offset_m, self._still_light = offset_m, None

    def _saved_knobs(self) -> Knobs:
        if not self._knobs_path.exists():
            return Knobs()
        try:
            knobs = Knobs.model_validate_json(self._knobs_path.read_bytes())
        except ValueError as error:
            raise LabctlError(f"{self._knobs_path} is damaged. Delete it to reset the table.") from error
        # A bench file that has since lost a device could never turn its knob back.
        config = self._bench.config
        if config.laser is None:
            knobs = knobs.changed(emitting=True, power_w=None)
        return knobs if config.stage else knobs.changed(stage_m=None)
