"""The grid of every plane of a simulated bench, and the hops between them."""

from dataclasses import replace

import numpy as np

from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig
from labctl.optics.system import OpticalSystem, Plane
from labctl_drivers.sim.grid import RowColumn, SampleGrid, cells_to_cover, widened
from labctl_drivers.sim.hops import HopPlanner, SimulatedHop, require_memory
from labctl_drivers.sim.lens_hops import BuiltHop, LensHop, paraxial_from
from labctl_drivers.sim.panels import PanelCells
from labctl_drivers.sim.settings import Simulation

# Light is followed onto the camera over this many times the output plane's width.
LIT_WIDTH = 1.12
# A pitch within this share of what the rays need holds them.
PITCH_TOLERANCE = 0.02


class BeamRoute:
    """Plans how a bench's light is sampled, from its input to its camera.

    Args:
        config: The bench.
        simulation: Its settings.
        input_cells: The input's pixels.
        layer_pitches_m: The pitch of each layer's pixels, or of a print's neurons.

    Attributes:
        system: The planes and hops as the bench file has them.
        uses_model_grids: Whether the light on each plane is averaged over its neurons, as the model has it.
        pixel_grid: The samples of the input's pixels, wherever they are, so that they need no resampling.
        repeats: How many of those samples a pixel has, along each axis.
        first_grid: The grid from which the first hop starts.
        hops: One after the input, and one after each layer.

    Raises:
        LabctlError: The bench is too large to simulate.
    """

    def __init__(
        self,
        config: BenchConfig,
        simulation: Simulation,
        input_cells: PanelCells,
        layer_pitches_m: list[float],
    ) -> None:
        self.system = system = bench_system(config)
        self._simulation = simulation
        self._layer_pitches_m = layer_pitches_m
        self.uses_model_grids = not simulation.square_pixels and not _is_plain(system)
        self._is_paraxial = [paraxial is not None for paraxial in system.paraxial_hops()]
        errors = simulation.random("distances").uniform(-1, 1, len(system.hops))
        stretches = (1 + simulation.distance_error * errors).tolist()
        self._built = []
        for number, hop in enumerate(system.hops):
            self._built.append(BuiltHop.drawn(hop, simulation, number, stretches[number]))

        pitch_m = input_cells.pitch_m
        # A pitch typed to a few digits must not double the samples.
        self.repeats = cells_to_cover(pitch_m / self._coarsest_m(system.input) - 1e-3)
        if self.uses_model_grids:
            self.repeats = 1
        box = config.box(config.input)
        down, right = input_cells.mount.rest_px()
        self.pixel_grid = SampleGrid(
            shape=(box.height * self.repeats, box.width * self.repeats),
            pitch_m=pitch_m / self.repeats,
            centre_m=(down * pitch_m, right * pitch_m),
            foreshortening=system.input.foreshortening,
        )
        self.first_grid = grid = _neuron_grid(system.input) if self.uses_model_grids else self.pixel_grid
        self.hops: list[SimulatedHop] = []
        for number, layer in enumerate(system.layers):
            window_m = self.stop_m(layer)
            if self.uses_model_grids:
                # The model's grid is as large as the largest plane, and its kernels depend on that.
                window_m = self.stop_m(replace(layer, opening=None))
            self.hops.append(self._hop(number, self._built[number], grid, window_m, centre_m=(0, 0)))
            grid = self.hops[-1].target
        self.hops.append(self._camera_hop(grid, 0))
        require_memory(self.pixel_grid, self.hops)

    def stop_m(self, layer: Plane) -> RowColumn:
        """Returns the height and width of the stop around a layer, in metres on the layer itself."""
        margin_m = 2 * self._simulation.stop_margin_neurons * layer.pitch_m
        height_m, width_m = sides_m(layer)
        return height_m + margin_m, width_m + margin_m

    def move_camera(self, offset_m: float) -> None:
        """Plans the last hop again, for a camera `offset_m` metres beyond where the bench file has it."""
        self.hops[-1] = self._camera_hop(self.hops[-2].target, offset_m)

    def _camera_hop(self, source: SampleGrid, offset_m: float) -> SimulatedHop:
        last = self._built[-1].lengthened(offset_m)
        # A lens that is off centre moves the picture, and the light is followed around where it goes.
        ray = np.zeros((2, 2))
        for hop in (*self._built[:-1], last):
            ray = hop.ray_matrix @ ray + hop.exit_ray
        down_m, across_m = ray[0].tolist()
        height_m, width_m = sides_m(self.system.output)
        lit_width = LIT_WIDTH
        if self.uses_model_grids and self._is_paraxial[-1]:
            # For a wider plane, the kernel may sum the light in another way than the model's does.
            lit_width = 1
        window_m = lit_width * height_m, lit_width * width_m
        return self._hop(len(self._built) - 1, last, source, window_m, centre_m=(down_m, across_m))

    def _hop(
        self, number: int, hop: BuiltHop, source: SampleGrid, window_m: RowColumn, centre_m: RowColumn
    ) -> SimulatedHop:
        """Returns the hop from `source` to a grid on the next plane that covers a window."""
        wavelength_m = self.system.wavelength_m
        plane = self.system.planes[number + 1]
        coarsest_m = self._coarsest_m(plane)
        is_bent = any(source.curvatures_per_m) or any(centre_m) or source.foreshortening != (1, 1)
        if not self._is_paraxial[number] and not is_bent:
            limit_m = coarsest_m if self._simulation.square_pixels else None
            return HopPlanner(wavelength_m, plane.pitch_m, limit_m).hop(source, hop.length_m, window_m)
        if self.uses_model_grids:
            target = widened(_neuron_grid(plane), window_m)
        else:
            needed_m = paraxial_from(source, hop, wavelength_m).finest_needed_m(window_m)
            pitch_m = coarsest_m if needed_m > (1 - PITCH_TOLERANCE) * coarsest_m else needed_m
            rows, columns = (cells_to_cover(width_m / pitch_m) for width_m in window_m)
            target = SampleGrid((rows, columns), pitch_m, foreshortening=plane.foreshortening)
        return LensHop(source, replace(target, centre_m=centre_m), hop, wavelength_m)

    def _coarsest_m(self, plane: Plane) -> float:
        """Returns the pitch that gives a plane as many samples a neuron as the finest layer needs."""
        layers = zip(self._layer_pitches_m, self.system.layers, strict=True)
        pixel_m = min(pitch_m * (plane.pitch_m / layer.pitch_m) for pitch_m, layer in layers)
        return pixel_m / self._simulation.samples_per_pixel


def sides_m(plane: Plane) -> RowColumn:
    """Returns the height and width of a plane's own neurons, in metres."""
    rows, columns = plane.own_shape
    return rows * plane.pitch_m, columns * plane.pitch_m


def _neuron_grid(plane: Plane) -> SampleGrid:
    return SampleGrid(plane.shape, plane.pitch_m, foreshortening=plane.foreshortening)


def _is_plain(system: OpticalSystem) -> bool:
    """Returns whether the planes are all alike, square to the beam, and apart in empty space."""
    alike = Plane(system.input.shape, system.input.pitch_m)
    for plane in system.planes:
        if plane.lines != alike.lines or plane.opening:
            return False
    if any(any(layer.carrier_periods_m) for layer in system.layers):
        return False
    return all(hop.is_free_space and hop.length_m for hop in system.hops)
