"""The one table behind all simulated devices. Like hardware, it is told only grey levels and states."""

import math
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from labctl.devices.protocols import BenchContext, DeviceError, Levels
from labctl.errors import LabctlError
from labctl.files import write_file
from labctl.optics.fused.compilation import run_sweeps
from labctl.settings import Settings
from labctl_drivers.sim.modulation import filter_light
from labctl_drivers.sim.optics import SimulatedOptics
from labctl_drivers.sim.panels import Moment, RealSamples
from labctl_drivers.sim.printed import PrintHolders
from labctl_drivers.sim.sensor import SimulatedSensor
from labctl_drivers.sim.settings import Simulation

# Moments at which the light is computed, within the part of an exposure when something still moves.
MOMENTS_WHILE_SETTLING = 4
METER_PICK_OFF = 0.1
WANDER_STEP_PX = 0.02


class SavedTableState(Settings):
    """The laser and the stage, which stay as they were left between commands. None means never changed."""

    emitting: bool = True
    power_w: float | None = None
    stage_m: float | None = None


class SimulatedTable:
    """The light, the sensor, the laser and the stage of one simulated bench.

    Raises:
        LabctlError: `[simulation]` is missing or wrong, the bench is too large, or the saved state is
            damaged.
    """

    def __init__(self, bench: BenchContext) -> None:
        config = bench.config
        if config.simulation is None:
            raise DeviceError(
                "A simulated driver needs a [simulation] table in the bench file, even if empty."
            )
        self.simulation = Simulation.parse(config.simulation, f"[simulation] of {config.name}")
        self._bench = bench
        self._lock = threading.RLock()
        self._state_path = bench.state_dir / "simulated-table.json"
        self._state = self._load_state()
        self.shutter_open = config.shutter is None
        self.sensor = SimulatedSensor(config, self.simulation)
        self._optics = SimulatedOptics(config, self.simulation)
        self._holders = PrintHolders(config, self._optics.prints, bench.state_dir)
        # Now, since opening has a longer deadline than a frame has.
        _load_machine_code()
        self._camera_offset_m = 0.0
        self.sensor.set_grid(self._optics.camera_grid)
        self._still_light: RealSamples | None = None
        self._flicker = [0.0] * len(config.planes)
        self._drift_angles_rad = self.simulation.random("drift").uniform(0, math.tau, 2)
        self._noise_thread = ThreadPoolExecutor(1, "sim-noise")
        self._last_camera_noise: tuple[str, Future[RealSamples | None]] | None = None

    def close(self) -> None:
        """Ends the thread that draws the camera's noise."""
        self._noise_thread.shutdown()

    @property
    def emitting(self) -> bool:
        """Whether the laser is on."""
        return self._state.emitting

    @property
    def setpoint_w(self) -> float:
        """The laser's set power in watts. At first it is the highest that the bench allows."""
        if self._state.power_w is not None:
            return self._state.power_w
        laser = self._bench.config.laser
        return min(self.simulation.light.power_mw, laser.max_power_mw if laser else math.inf) / 1e3

    @property
    def stage_m(self) -> float:
        """The stage's position in metres. At first it is the middle of the travel."""
        return self.simulation.stage_travel_mm / 2e3 if self._state.stage_m is None else self._state.stage_m

    def change_state(self, **changes: Any) -> None:
        """Changes fields of the `SavedTableState`, and saves it in the bench's folder."""
        with self._lock:
            self._state = self._state.changed(**changes)
            write_file(self._state_path, self._state.model_dump_json())

    def show(self, slm: str, levels: Levels) -> None:
        """Sends a whole panel's grey levels to every plane that lies on the SLM of that name."""
        with self._lock:
            self._still_light = None
            for cells in self._optics.cells:
                if cells.slm == slm:
                    cells.show(levels, self._bench.clock.now_s())

    def expose(self, exposure_s: float) -> Levels:
        """Returns the counts, (rows, columns), of an exposure that starts now, and advances the clock."""
        light = self.simulation.light
        start_s = self._bench.clock.now_s()
        noise = self._camera_noise(end_s=start_s + exposure_s)
        with self._lock:
            power_share = self._beam_w(start_s + exposure_s / 2) * 1e3 / light.power_mw
            if power_share:
                if light.noise:
                    power_share *= max(0.0, 1 + light.noise * self._noise("laser").standard_normal())
                plain_beam_photons = power_share * light.photons_per_pixel_s * exposure_s
                photons = self._mean_light(start_s, exposure_s) * plain_beam_photons
            else:
                photons = np.zeros(self.sensor.shape, np.float32)
        if light.room_light:
            photons += light.room_light * light.photons_per_pixel_s * exposure_s
        self._bench.clock.sleep(exposure_s)
        return self.sensor.read_out(photons, exposure_s, noise.result())

    def metered_w(self) -> float:
        """Returns the power in watts that reaches the meter from behind the shutter, with its noise."""
        error = self.simulation.light.meter_noise * float(self._noise("meter").standard_normal())
        return METER_PICK_OFF * self._beam_w(self._bench.clock.now_s()) * (1 + error)

    def _noise_purpose(self, device: str, time_s: float) -> str:
        return f"{device} {self._bench.acquisition_id or time_s}"

    def _noise(self, device: str) -> np.random.Generator:
        return self.simulation.random(self._noise_purpose(device, self._bench.clock.now_s()))

    def _camera_noise(self, end_s: float) -> Future[RealSamples | None]:
        """Starts drawing the noise of an exposure that will end at `end_s`, while its light is computed."""
        purpose = self._noise_purpose("camera", end_s)
        # The frames that flush a camera have the acquisition id of the one that is kept, and so its noise.
        if self._last_camera_noise is None or self._last_camera_noise[0] != purpose:
            drawing = self._noise_thread.submit(self.sensor.draw_noise, self.simulation.random(purpose))
            self._last_camera_noise = purpose, drawing
        return self._last_camera_noise[1]

    def _beam_w(self, time_s: float) -> float:
        if not (self.emitting and self.shutter_open):
            return 0
        light = self.simulation.light
        if not light.drift:
            return self.setpoint_w
        # Two waves whose periods have no common multiple, so that the drift never repeats.
        angles_rad = math.tau * time_s / light.drift_period_s * np.array([1, math.e])
        angles_rad += self._drift_angles_rad
        return self.setpoint_w * (1 + light.drift * float(np.sin(angles_rad) @ [0.75, 0.25]))

    def _mean_light(self, start_s: float, exposure_s: float) -> RealSamples:
        if self._holders.refill():
            self._still_light = None
        self._follow_stage()
        self._follow_time(start_s)
        moments = self._moments(start_s, exposure_s)
        is_still = moments[0].time_s == math.inf
        if is_still and self._still_light is not None:
            return self._still_light
        light = self.sensor.collect(self._optics.intensity(moments, self._flicker))
        if is_still:
            self._still_light = light
        return light

    def _moments(self, start_s: float, exposure_s: float) -> list[Moment]:
        """Returns the moments whose light stands for that of a whole exposure."""
        typical_s = [cells.typical_moment_s(start_s, exposure_s) for cells in self._optics.cells]
        if None not in typical_s:
            # What is left of a change is so small that the light is linear in it.
            return [Moment(min(time_s for time_s in typical_s if time_s is not None), share=1)]
        still_from_s = max(cells.still_from_s for cells in self._optics.cells)
        moving_s = min(still_from_s - start_s, exposure_s)
        # The steps grow, since the pixels move fastest at first.
        edges_s = moving_s * np.linspace(0, 1, MOMENTS_WHILE_SETTLING + 1) ** 2
        moments = []
        for begin_s, end_s in pairwise(edges_s.tolist()):
            moments.append(Moment(start_s + (begin_s + end_s) / 2, share=(end_s - begin_s) / exposure_s))
        if moving_s < exposure_s:
            moments.append(Moment(math.inf, share=1 - moving_s / exposure_s))
        return moments

    def _follow_time(self, time_s: float) -> None:
        simulation = self.simulation
        if simulation.flicker_rad:
            # An exposure catches the ripple at one instant. A long real one would average some away.
            flicker = np.sin(self._noise("flicker").uniform(0, math.tau, len(self._flicker)))
            if flicker.tolist() != self._flicker:
                self._flicker = flicker.tolist()
                self._still_light = None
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
            self.sensor.set_grid(self._optics.camera_grid)
            self._camera_offset_m = offset_m
            self._still_light = None

    def _load_state(self) -> SavedTableState:
        if not self._state_path.exists():
            return SavedTableState()
        try:
            state = SavedTableState.model_validate_json(self._state_path.read_bytes())
        except ValueError as error:
            raise LabctlError(f"{self._state_path} is damaged. Delete it to reset the table.") from error
        # A bench file that has since lost a device could never undo that device's saved state.
        config = self._bench.config
        if config.laser is None:
            state = state.changed(emitting=True, power_w=None)
        return state if config.stage else state.changed(stage_m=None)


def _load_machine_code() -> None:
    """Loads the simulator's loops, and tells the user if they must first be compiled."""
    stages = set()

    def announce(stage: str, done: int, total: int) -> None:
        if stage not in stages:
            stages.add(stage)
            # A driver has no progress bar.
            print(f"{stage}. This takes some seconds.", file=sys.stderr, flush=True)

    run_sweeps.load(announce)
    filter_light.load(announce)
