"""The beam's path from the input to the camera's plane."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from labctl.devices.config import BenchConfig, Region
from labctl_drivers.sim import panels
from labctl_drivers.sim.grid import Field, Grid, Pair, cells_to_cover
from labctl_drivers.sim.hops import FreeSpace, Hop, checked, require_memory
from labctl_drivers.sim.mount import Mount
from labctl_drivers.sim.panels import Cells, Printed, Values
from labctl_drivers.sim.printed import printed_phases
from labctl_drivers.sim.screen import PhaseScreen
from labctl_drivers.sim.settings import Simulation

# Light is followed onto the camera over this many times the output plane's width.
LIT_WIDTH = 1.12


class Optics:
    def __init__(self, config: BenchConfig, simulation: Simulation) -> None:
        self._simulation = simulation
        self._neuron_m = neuron_m = config.neuron_pitch_um / 1e6
        self._plane_m = config.neurons[0] * neuron_m, config.neurons[1] * neuron_m
        margin_m = 2 * simulation.stop_margin_neurons * neuron_m
        self._stop_m = self._plane_m[0] + margin_m, self._plane_m[1] + margin_m
        errors = simulation.random("distances").uniform(-1, 1, len(config.distances_mm))
        scales = (1 + simulation.distance_error * errors) / 1e3
        self._distances_m: list[float] = (scales * config.distances_mm).tolist()

        if phase_input := config.input.kind == "phase":
            self._input = panels.phase_cells(config, simulation, config.input, "input")
        else:
            self._input = panels.amplitude_cells(config, simulation)
        self._layers = _layer_cells(config, simulation)
        self.cells = [cells for cells in (self._input, *self._layers) if isinstance(cells, Cells)]

        coarsest_m = min(cells.pitch_m for cells in self._layers) / simulation.samples_per_pixel
        self._space = FreeSpace(
            config.wavelength_nm / 1e9, neuron_m, coarsest_m if simulation.square_pixels else None
        )
        # The first grid lies on the input's pixels, wherever they are, so that they need no resampling.
        pitch_m = self._input.pitch_m
        # A pitch typed to a few digits must not double the samples.
        self._repeats = cells_to_cover(pitch_m / coarsest_m - 1e-3)
        box, (down, right) = config.box(config.input), self._input.mount.rest_px()
        grid = Grid(
            (box.height * self._repeats, box.width * self._repeats),
            pitch_m / self._repeats,
            (down * pitch_m, right * pitch_m),
        )
        self._hops: list[Hop] = []
        self._first_grid = grid = checked(grid)
        for distance_m in self._distances_m[:-1]:
            self._hops.append(self._space.hop(grid, distance_m, self._stop_m))
            grid = self._hops[-1].target
        self._hops.append(self._last_hop(grid, 0))
        require_memory(self._hops)
        self._wandered = 0.0
        self._screens = [self._screen(index) for index in range(len(self._layers))]
        self._lighting = panels.beam_amplitude(simulation, self._first_grid, self._plane_m)
        self._square_on = not (
            simulation.light.beam_radius or simulation.rotation_deg or simulation.wander_px
        )
        self._phase_input = None
        if phase_input:
            lighting = self._lighting.astype(np.complex64)
            self._phase_input = PhaseScreen(self._input, simulation, self._first_grid, lighting)

    @property
    def camera_grid(self) -> Grid:
        return self._hops[-1].target

    def move_camera(self, offset_m: float) -> None:
        """Puts the camera this far beyond the place where the bench file has it."""
        self._hops[-1] = self._last_hop(self._hops[-2].target, offset_m)
        self._screens[-1] = self._screen(len(self._layers) - 1)

    def wander(self, share: float) -> bool:
        """Moves every modulator this share of its way. Returns whether that changed anything."""
        moved, self._wandered = share != self._wandered, share
        for screen in (self._phase_input, *self._screens):
            if moved and screen:
                screen.wander(share)
        return moved

    def intensity(self, time_s: float, flicker: Sequence[float] = ()) -> Values:
        """On `camera_grid`, as a multiple of the intensity that lights the middle of the input.

        `flicker` is the ripple of the input and of each layer, from -1 to 1.
        """
        at_input, *at_layers = flicker or [0] * len(self._hops)
        beam = self._hops[0].carry_pixels(*self._input_field(time_s, at_input))
        for hop, screen, ripple in zip(self._hops[1:], self._screens, at_layers, strict=True):
            beam = hop.carry(beam, screen.at(time_s, ripple, beam.transposed))
        intensity = np.empty(self.camera_grid.shape, np.float32, "F" if beam.transposed else "C")
        lines = intensity.T if beam.transposed else intensity

        def detect(block: slice) -> None:
            np.square(np.abs(beam.lines(block)), out=lines[block])

        self._space.threads.share(beam.count, detect)
        return intensity

    def close(self) -> None:
        self._space.threads.close()

    def _input_field(self, time_s: float, flicker: float) -> tuple[Field, int]:
        """And how many samples a side each of its values stands for."""
        if self._phase_input:
            field = self._phase_input.at(time_s, flicker)
            return panels.through_iris(field, self._first_grid.pitch_m, 0.5 / self._neuron_m), 1
        pixels, repeats, mount = self._input.at(time_s), self._repeats, self._input.mount
        if self._square_on:
            return pixels.astype(np.complex64), repeats
        down, right = (repeats * self._wandered * way for way in mount.wander_px)
        samples = mount.turned(pixels.repeat(repeats, axis=1).repeat(repeats, axis=0), (down, right), False)
        return (samples * self._lighting).astype(np.complex64), 1

    def _last_hop(self, source: Grid, offset_m: float) -> Hop:
        window_m: Pair = LIT_WIDTH * self._plane_m[0], LIT_WIDTH * self._plane_m[1]
        return self._space.hop(source, max(0.0, self._distances_m[-1] + offset_m), window_m)

    def _screen(self, index: int) -> PhaseScreen:
        before, after = self._hops[index : index + 2]
        name, grid = f"layer {index + 1}", before.target
        rows, columns = (
            (before.exit_chirps[axis] * after.entry_chirps[axis]).astype(np.complex64) for axis in (0, 1)
        )
        factor: Field = np.outer(rows, columns)
        factor *= panels.stop(grid, self._stop_m)
        factor *= np.exp(1j * panels.aberration_rad(self._simulation, name, grid, self._plane_m))
        screen = PhaseScreen(self._layers[index], self._simulation, grid, factor)
        screen.wander(self._wandered)
        return screen


def _layer_cells(config: BenchConfig, simulation: Simulation) -> list[Cells | Printed]:
    printed = printed_phases(config, simulation)
    neuron_m = config.neuron_pitch_um / 1e6
    # A print has a flat border, as a panel has.
    border = panels.border_px(config, simulation, neuron_m)

    def mounted_print(index: int) -> Printed:
        mount = Mount.drawn(simulation, f"layer {index + 1}")
        phase_rad = np.flip(np.pad(printed[index], border), tuple(np.flatnonzero(mount.flips)))
        return Printed(ndimage.shift(phase_rad, mount.whole_px, order=0), neuron_m, mount)

    return [
        panels.phase_cells(config, simulation, layer, f"layer {index + 1}")
        if isinstance(layer, Region)
        else mounted_print(index)
        for index, layer in enumerate(config.layers)
    ]
