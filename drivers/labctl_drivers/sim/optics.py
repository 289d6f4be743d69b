"""The beam's path from the input to the camera's plane."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig, Region
from labctl_drivers.sim import panels
from labctl_drivers.sim.grid import ComplexSamples, RowColumn, SampleGrid, cells_to_cover
from labctl_drivers.sim.hops import HopPlanner, LineThreads, SimulatedHop, require_memory
from labctl_drivers.sim.mount import Mount
from labctl_drivers.sim.panels import PanelCells, PrintedCells, RealSamples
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
        distances_m = [hop.free_space_m("The simulator") for hop in system.hops]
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
        self._planner = HopPlanner(system.wavelength_m, neuron_m, limit_m, LineThreads())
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
        self._screens = [self._screen(index) for index in range(len(self._layers))]
        self._lighting = panels.beam_amplitude(simulation, self._first_grid, self._plane_m)
        moves = simulation.rotation_deg or simulation.wander_px
        self._input_is_plain = not (moves or simulation.light.beam_radius)
        self._phase_input = None
        if config.input.kind == "phase":
            lighting = self._lighting.astype(np.complex64)
            self._phase_input = PhaseScreen(self._input, simulation, self._first_grid, lighting)

    @property
    def camera_grid(self) -> SampleGrid:
        """The grid on which the light reaches the camera."""
        return self._hops[-1].target

    def move_camera(self, offset_m: float) -> None:
        """Puts the camera `offset_m` metres beyond the place where the bench file has it."""
        self._hops[-1] = self._last_hop(self._hops[-2].target, offset_m)
        self._screens[-1] = self._screen(len(self._layers) - 1)

    def wander(self, share: float) -> bool:
        """Moves every plane by `share` of its drift, from -1 to 1, and returns whether that is a change."""
        if share == self._wandered:
            return False
        self._wandered = share
        for screen in filter(None, (self._phase_input, *self._screens)):
            screen.wander(share)
        return True

    def intensity(self, time_s: float, flicker: Sequence[float] = ()) -> RealSamples:
        """Returns the intensity on `camera_grid`, as a multiple of that on the middle of the input.

        Args:
            time_s: The moment, on the bench's clock. Infinity means once every pixel has settled.
            flicker: The ripple of the input and of each layer, from -1 to 1.
        """
        at_input, *at_layers = flicker or [0] * len(self._hops)
        beam = self._hops[0].carry_pixels(*self._input_field(time_s, at_input))
        for hop, screen, ripple in zip(self._hops[1:], self._screens, at_layers, strict=True):
            beam = hop.carry(beam, screen.at(time_s, ripple, beam.transposed))
        intensity = np.empty(self.camera_grid.shape, np.float32, "F" if beam.transposed else "C")
        lines = intensity.T if beam.transposed else intensity

        def detect(block: slice) -> None:
            np.square(np.abs(beam.lines(block)), out=lines[block])

        self._planner.threads.share(beam.count, detect)
        return intensity

    def close(self) -> None:
        """Ends the threads that compute the light."""
        self._planner.threads.close()

    def _input_field(self, time_s: float, flicker: float) -> tuple[ComplexSamples, int]:
        """Returns the field that leaves the input, and how many samples a side each value stands for."""
        if self._phase_input:
            field = self._phase_input.at(time_s, flicker)
            return panels.through_iris(field, self._first_grid.pitch_m, 0.5 / self._neuron_m), 1
        pixels = self._input.at(time_s)
        repeats = self._repeats
        if self._input_is_plain:
            return pixels.astype(np.complex64), repeats
        down, right = (repeats * self._wandered * way for way in self._input.mount.wander_px)
        samples = pixels.repeat(repeats, axis=1).repeat(repeats, axis=0)
        samples = self._input.mount.turned(samples, moved=(down, right), smooth=False)
        return (samples * self._lighting).astype(np.complex64), 1

    def _last_hop(self, source: SampleGrid, offset_m: float) -> SimulatedHop:
        window_m: RowColumn = LIT_WIDTH * self._plane_m[0], LIT_WIDTH * self._plane_m[1]
        return self._planner.hop(source, max(0.0, self._distances_m[-1] + offset_m), window_m)

    def _screen(self, index: int) -> PhaseScreen:
        before, after = self._hops[index : index + 2]
        grid = before.target
        rows = (before.exit_chirps[0] * after.entry_chirps[0]).astype(np.complex64)
        columns = (before.exit_chirps[1] * after.entry_chirps[1]).astype(np.complex64)
        factor: ComplexSamples = np.outer(rows, columns)
        factor *= panels.stop(grid, self._stop_m)
        aberration_rad = panels.aberration_rad(self._simulation, f"layer {index + 1}", grid, self._plane_m)
        factor *= np.exp(1j * aberration_rad)
        screen = PhaseScreen(self._layers[index], self._simulation, grid, factor)
        screen.wander(self._wandered)
        return screen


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
