"""The beam's path from the input to the camera's plane."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from labctl.devices.config import BenchConfig
from labctl.devices.plane_config import Region
from labctl.optics.fused.path import FusedPath, PackedScreen
from labctl.optics.fused.steps import LineMatrix, PathStep, Screen, selection
from labctl_drivers.sim import panels, surfaces
from labctl_drivers.sim.grid import (
    THREADS,
    AxisFactors,
    ComplexSamples,
    SampleGrid,
    averaging_weights,
    centred,
    overlap,
)
from labctl_drivers.sim.panels import Moment, PanelCells, RealSamples
from labctl_drivers.sim.printed import PrintedCells, printed_phases
from labctl_drivers.sim.route import BeamRoute, sides_m
from labctl_drivers.sim.screen import PhaseScreen
from labctl_drivers.sim.settings import Simulation


class SimulatedOptics:
    """The planes and hops of one bench.

    Attributes:
        cells: The pixels of each plane that is on a panel.
        prints: The neurons of each printed layer, by its index.

    Raises:
        LabctlError: The bench is too large to simulate, or its printed layers cannot be read.
    """

    def __init__(self, config: BenchConfig, simulation: Simulation) -> None:
        self._simulation = simulation
        self._has_phase_input = config.input.kind == "phase"
        if self._has_phase_input:
            self._input = panels.phase_cells(config, simulation, config.input, "input")
        else:
            self._input = panels.amplitude_cells(config, simulation)
        self.cells = [self._input]
        self.prints: dict[int, PrintedCells] = {}
        layers: list[PanelCells | PrintedCells] = []
        for index, layer in enumerate(config.layers):
            if isinstance(layer, Region):
                self.cells.append(panels.phase_cells(config, simulation, layer, f"layer {index + 1}"))
                layers.append(self.cells[-1])
            else:
                self.prints[index] = PrintedCells(config, simulation, index)
                layers.append(self.prints[index])
        for index, phase_rad in printed_phases(config, simulation).items():
            self.prints[index].put(phase_rad)

        self._route = BeamRoute(config, simulation, self._input, [cells.pitch_m for cells in layers])
        self._wandered = 0.0
        is_oblique = self._input.mount.foreshortening != (1, 1)
        is_moved = bool(simulation.rotation_deg or simulation.wander_px)
        self._input_is_redrawn = is_moved or is_oblique or simulation.fill_factor < 1
        self._screens: list[PhaseScreen] = []
        # For a screen that is drawn on its pixels, by its place: the weights that average it over neurons.
        self._averaging: dict[int, list[csr_array]] = {}
        if self._has_phase_input:
            grid = self._route.pixel_grid
            self._screens.append(PhaseScreen(self._input, simulation, grid, aberration_rad=None))
        for index, cells in enumerate(layers):
            self._add_layer_screen(index, cells)
        self._built_path: FusedPath | None = None

    def _add_layer_screen(self, index: int, cells: PanelCells | PrintedCells) -> None:
        grid = self._route.hops[index].target
        if self._route.uses_model_grids:
            pixels = SampleGrid(cells.shape, cells.pitch_m)
            self._averaging[len(self._screens)] = [averaging_weights(pixels, grid, axis) for axis in (0, 1)]
            grid = pixels
        plane_m = sides_m(self._route.system.layers[index])
        added_rad = surfaces.aberration_rad(self._simulation, f"layer {index + 1}", grid, plane_m)
        if isinstance(cells, PanelCells):
            # The optical axis follows the first order, so all light is turned back by that order's angle.
            added_rad -= cells.first_order_rad(grid)
        self._screens.append(PhaseScreen(cells, self._simulation, grid, added_rad))

    @property
    def camera_grid(self) -> SampleGrid:
        """The grid on which the light reaches the camera."""
        return self._route.hops[-1].target

    def move_camera(self, offset_m: float) -> None:
        """Puts the camera `offset_m` metres beyond the place where the bench file has it."""
        self._route.move_camera(offset_m)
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
            packed.append(screen.at(time_s, ripples[index], pack=partial(self._packed, index)))
        return packed

    def _packed(self, index: int, transmission: ComplexSamples) -> PackedScreen:
        if index in self._averaging:
            down, across = self._averaging[index]
            transmission = down @ (across @ transmission.T).T
        return self._path.pack(index, transmission)

    def _on_first_grid(self, amplitudes: RealSamples) -> RealSamples:
        """Returns (count, rows, columns) amplitudes of the input's pixels as the path takes them."""
        if not self._input_is_redrawn:
            return amplitudes
        mount = self._input.mount
        repeats = self._route.repeats
        down, right = (repeats * self._wandered * way for way in mount.wander_px)
        samples = amplitudes.repeat(repeats, axis=2)
        if self._simulation.fill_factor < 1:
            passed = surfaces.pixel_transmission(self._simulation.fill_factor, repeats)
            samples *= np.tile(passed, amplitudes.shape[2])
            samples = (samples[:, :, None] * passed[:, None]).reshape(len(samples), -1, samples.shape[2])
        else:
            samples = samples.repeat(repeats, axis=1)
        return np.stack([mount.turned(each, moved=(down, right)) for each in samples])

    @property
    def _path(self) -> FusedPath:
        """The path from the input to the camera. It is built for the first frame, since that may be slow."""
        if self._built_path is None:
            # The path itself spreads pixels that lie squarely on the grid, which is quicker.
            repeats = 1 if self._input_is_redrawn else self._route.repeats
            rows, columns = (count // repeats for count in self._route.pixel_grid.shape)
            steps = self._input_steps(repeats) + self._steps_after_input()
            self._built_path = FusedPath((rows, columns), steps)
        return self._built_path

    def _input_steps(self, repeats: int) -> list[PathStep]:
        """Returns the steps that light the input and apply the first hop's entry chirps."""
        route = self._route
        grid = route.pixel_grid
        lighting = self._lighting()
        chirps = route.hops[0].entry_chirps
        if not self._has_phase_input and not route.uses_model_grids:
            return _spread([lighting[axis] * chirps[axis] for axis in (0, 1)], repeats)
        steps = _spread(lighting, repeats)
        if self._has_phase_input:
            steps.append(Screen())
        if self._has_phase_input and self._simulation.input_iris:
            steps += panels.iris(grid, highest_per_m=0.5 / route.system.input.pitch_m)
        if route.uses_model_grids:
            steps += [LineMatrix(axis, averaging_weights(grid, route.first_grid, axis)) for axis in (0, 1)]
        return steps + _spread(chirps, repeats=1)

    def _lighting(self) -> AxisFactors:
        """Returns the beam's field on the input's samples. It ends where an oblique input does."""
        system = self._route.system
        grid = self._route.pixel_grid
        beam = panels.beam_field(self._simulation, grid, sides_m(system.input), system.wavelength_m)
        lighting = []
        for field, share in zip(beam, self._input.mount.foreshortening, strict=True):
            lighting.append(field * overlap(centred(len(field)), share * len(field)))
        return lighting

    def _steps_after_input(self) -> list[PathStep]:
        """Returns the hops, with each layer's stop and screen between them."""
        route = self._route
        steps: list[PathStep] = []
        for layer, (hop, next_hop) in zip(route.system.layers, pairwise(route.hops), strict=True):
            stop = panels.stop(hop.target, route.stop_m(layer))
            steps += hop.steps(then=[stop[axis] * next_hop.entry_chirps[axis] for axis in (0, 1)])
            steps.append(Screen())
        return steps + route.hops[-1].steps(then=[np.ones(count) for count in self.camera_grid.shape])


def _spread(factors: AxisFactors, repeats: int) -> list[PathStep]:
    """Returns the steps that repeat each sample along both axes, and then multiply the field by `factors`."""
    steps: list[PathStep] = []
    for axis, weights in enumerate(factors):
        count = len(weights) // repeats
        steps.append(selection(axis, count, np.arange(count).repeat(repeats), weights))
    return steps
