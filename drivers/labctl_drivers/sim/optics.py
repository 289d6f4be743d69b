"""The beam's path from the input to the camera's plane."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import ndimage

from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig, Region
from labctl.optics.fused.path import FusedPath, PackedScreen
from labctl.optics.fused.steps import PathStep, Screen, selection
from labctl_drivers.sim import panels
from labctl_drivers.sim.grid import THREADS, AxisFactors, RowColumn, SampleGrid, cells_to_cover
from labctl_drivers.sim.hops import HopPlanner, SimulatedHop, require_memory
from labctl_drivers.sim.mount import Mount
from labctl_drivers.sim.panels import Moment, PanelCells, PrintedCells, RealSamples
from labctl_drivers.sim.printed import printed_phases
from labctl_drivers.sim.screen import PhaseScreen
from labctl_drivers.sim.settings import Simulation

# Light is followed onto the camera over this many times the output plane's width.
LIT_WIDTH = 1.12


class SimulatedOptics:
    """The planes and hops of one bench. `cells` holds the pixels of each plane that is on a panel.

    Raises:
        LabctlError: The bench is too large to simulate, or its printed layers cannot be read.
    """

    def __init__(self, config: BenchConfig, simulation: Simulation) -> None:
        self._simulation = simulation
        system = bench_system(config)
        self._neuron_m = neuron_m = system.input.pitch_m
        self._plane_m = system.input.shape[0] * neuron_m, system.input.shape[1] * neuron_m
        margin_m = 2 * simulation.stop_margin_neurons * neuron_m
        self._stop_m = self._plane_m[0] + margin_m, self._plane_m[1] + margin_m
        distances_m = [hop.length_m for hop in system.hops]
        errors = simulation.random("distances").uniform(-1, 1, len(distances_m))
        self._distances_m: list[float] = ((1 + simulation.distance_error * errors) * distances_m).tolist()

        if config.input.kind == "phase":
            self._input = panels.phase_cells(config, simulation, config.input, "input")
        else:
            self._input = panels.amplitude_cells(config, simulation)
        self._layers = _layer_cells(config, simulation)
        self.cells = [cells for cells in (self._input, *self._layers) if isinstance(cells, PanelCells)]

        coarsest_m = min(cells.pitch_m for cells in self._layers) / simulation.samples_per_pixel
        limit_m = coarsest_m if simulation.square_pixels else None
        self._planner = HopPlanner(system.wavelength_m, neuron_m, limit_m)
        # The first grid lies on the input's pixels, wherever they are, so that they need no resampling.
        pitch_m = self._input.pitch_m
        # A pitch typed to a few digits must not double the samples.
        self._repeats = cells_to_cover(pitch_m / coarsest_m - 1e-3)
        box = config.box(config.input)
        down, right = self._input.mount.rest_px()
        shape = box.height * self._repeats, box.width * self._repeats
        grid = SampleGrid(shape, pitch_m / self._repeats, centre_m=(down * pitch_m, right * pitch_m))
        self._hops: list[SimulatedHop] = []
        self._first_grid = grid
        for distance_m in self._distances_m[:-1]:
            self._hops.append(self._planner.hop(grid, distance_m, self._stop_m))
            grid = self._hops[-1].target
        self._hops.append(self._last_hop(grid, 0))
        require_memory(self._first_grid, self._hops)
        self._wandered = 0.0
        self._has_phase_input = config.input.kind == "phase"
        self._input_moves = bool(simulation.rotation_deg or simulation.wander_px)
        self._screens: list[PhaseScreen] = []
        if self._has_phase_input:
            self._screens.append(PhaseScreen(self._input, simulation, self._first_grid, aberration_rad=None))
        for index, cells in enumerate(self._layers):
            grid = self._hops[index].target
            aberration_rad = panels.aberration_rad(simulation, f"layer {index + 1}", grid, self._plane_m)
            self._screens.append(PhaseScreen(cells, simulation, grid, aberration_rad))
        self._built_path: FusedPath | None = None

    @property
    def camera_grid(self) -> SampleGrid:
        """The grid on which the light reaches the camera."""
        return self._hops[-1].target

    def move_camera(self, offset_m: float) -> None:
        """Puts the camera `offset_m` metres beyond the place where the bench file has it."""
        self._hops[-1] = self._last_hop(self._hops[-2].target, offset_m)
        # No step before the last screen changes, so the screens that are packed suit the new path too.
        self._built_path = None

    def wander(self, share: float) -> bool:
        """Moves every plane by `share` of its drift, from -1 to 1, and returns whether that is a change."""
        if share == self._wandered:
            return False
        self._wandered = share
        for screen in self._screens:
            screen.wander(share)
        return True

    def intensity(self, moments: Sequence[Moment], flicker: Sequence[float]) -> RealSamples:
        """Returns the mean intensity on `camera_grid`, as a multiple of that on the middle of the input.

        Args:
            moments: The moments of the exposure, in order, with shares that add up to 1. A time of infinity
                means once every pixel has settled.
            flicker: The ripple of the input and of each layer, from -1 to 1.
        """
        first_s = moments[0].time_s
        if len(moments) == 1:
            return self._intensity_at(first_s, flicker)
        moving = [cells for cells in self.cells if first_s < cells.still_from_s]
        if moving == [self._input] and not self._has_phase_input:
            fields = self._on_first_grid(self._input.mean_and_deviation(moments))
            of_mean, of_deviation = self._path.intensity(fields, self._screens_at(first_s, flicker), THREADS)
            total: RealSamples = of_mean + of_deviation
            return total
        total = np.zeros(self.camera_grid.shape, np.float32)
        for moment in moments:
            total += moment.share * self._intensity_at(moment.time_s, flicker)
        return total

    def _intensity_at(self, time_s: float, flicker: Sequence[float]) -> RealSamples:
        if self._has_phase_input:
            fields = np.ones((1, *self._path.input_shape), np.float32)
        else:
            fields = self._on_first_grid(self._input.at(time_s)[None])
        intensity: RealSamples = self._path.intensity(fields, self._screens_at(time_s, flicker), THREADS)[0]
        return intensity

    def _screens_at(self, time_s: float, flicker: Sequence[float]) -> list[PackedScreen]:
        ripples = flicker if self._has_phase_input else flicker[1:]
        packed = []
        for index, screen in enumerate(self._screens):
            packed.append(screen.at(time_s, ripples[index], pack=partial(self._path.pack, index)))
        return packed

    def _on_first_grid(self, amplitudes: RealSamples) -> RealSamples:
        """Returns (count, rows, columns) amplitudes of the input's pixels as the path takes them."""
        if not self._input_moves:
            return amplitudes
        mount = self._input.mount
        repeats = self._repeats
        down, right = (repeats * self._wandered * way for way in mount.wander_px)
        samples = amplitudes.repeat(repeats, axis=2).repeat(repeats, axis=1)
        return np.stack([mount.turned(each, moved=(down, right)) for each in samples])

    @property
    def _path(self) -> FusedPath:
        """The path from the input to the camera. It is built for the first frame, since that may be slow."""
        if self._built_path is None:
            # The path itself spreads pixels that lie squarely on the grid, which is quicker.
            repeats = 1 if self._input_moves else self._repeats
            rows, columns = (count // repeats for count in self._first_grid.shape)
            steps = self._input_steps(repeats) + self._steps_after_input()
            self._built_path = FusedPath((rows, columns), steps)
        return self._built_path

    def _input_steps(self, repeats: int) -> list[PathStep]:
        """Returns the steps that light the input and apply the first hop's entry chirps."""
        grid = self._first_grid
        lighting = panels.beam_amplitude(self._simulation, grid, self._plane_m)
        chirps = self._hops[0].entry_chirps
        if not self._has_phase_input:
            return _spread([lighting[axis] * chirps[axis] for axis in (0, 1)], repeats)
        iris = panels.iris(grid, highest_per_m=0.5 / self._neuron_m)
        return [*_spread(lighting, repeats), Screen(), *iris, *_spread(chirps, repeats=1)]

    def _steps_after_input(self) -> list[PathStep]:
        """Returns the hops, with each layer's stop and screen between them."""
        steps: list[PathStep] = []
        for hop, next_hop in pairwise(self._hops):
            stop = panels.stop(hop.target, self._stop_m)
            steps += hop.steps(then=[stop[axis] * next_hop.entry_chirps[axis] for axis in (0, 1)])
            steps.append(Screen())
        return steps + self._hops[-1].steps(then=[np.ones(count) for count in self.camera_grid.shape])

    def _last_hop(self, source: SampleGrid, offset_m: float) -> SimulatedHop:
        window_m: RowColumn = LIT_WIDTH * self._plane_m[0], LIT_WIDTH * self._plane_m[1]
        return self._planner.hop(source, max(0.0, self._distances_m[-1] + offset_m), window_m)


def _spread(factors: AxisFactors, repeats: int) -> list[PathStep]:
    """Returns the steps that repeat each sample along both axes, and then multiply the field by `factors`."""
    steps: list[PathStep] = []
    for axis, weights in enumerate(factors):
        count = len(weights) // repeats
        steps.append(selection(axis, count, np.arange(count).repeat(repeats), weights))
    return steps


def _layer_cells(config: BenchConfig, simulation: Simulation) -> list[PanelCells | PrintedCells]:
    printed = printed_phases(config, simulation)
    neuron_m = config.neuron_pitch_um / 1e6
    # A print has a flat border, as a panel has.
    border = panels.border_px(config, simulation, neuron_m)

    layers: list[PanelCells | PrintedCells] = []
    for index, layer in enumerate(config.layers):
        name = f"layer {index + 1}"
        if isinstance(layer, Region):
            layers.append(panels.phase_cells(config, simulation, layer, name))
        else:
            mount = Mount.drawn(simulation, name)
            phase_rad = np.flip(np.pad(printed[index], border), tuple(np.flatnonzero(mount.flips)))
            layers.append(PrintedCells(ndimage.shift(phase_rad, mount.whole_px, order=0), neuron_m, mount))
    return layers
