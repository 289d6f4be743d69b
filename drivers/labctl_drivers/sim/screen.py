"""What a phase plane does to light: crosstalk, loss, unmodulated light, flicker and misalignment."""

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from labctl.optics.fused.path import FusedPath, PackedScreen
from labctl.optics.fused.steps import Matrix
from labctl_drivers.sim import grid as sampling
from labctl_drivers.sim.grid import ComplexSamples, SampleGrid
from labctl_drivers.sim.panels import PanelCells, PrintedCells, RealSamples
from labctl_drivers.sim.settings import Simulation

# exp(i phase) has finer detail than the phase, so it is formed on a grid this much finer, then filtered.
OVERSAMPLING = 2
# That detail is set by the pixels, not by the grid, and this many samples a pixel hold it.
ENOUGH_PARTS = 6


class PhaseScreen:
    """A phase plane's transmission on its grid. It is computed again only when the plane has changed.

    Args:
        cells: The plane's pixels.
        simulation: The faults to apply.
        grid: Where the transmission is sampled.
        aberration_rad: The plane's fixed phase error on that grid, or None.
        pack: Puts a transmission into the form in which the beam's path takes it.
    """

    def __init__(
        self,
        cells: PanelCells | PrintedCells,
        simulation: Simulation,
        grid: SampleGrid,
        aberration_rad: RealSamples | None,
        pack: Callable[[ComplexSamples], PackedScreen],
    ) -> None:
        self._cells = cells
        self._grid = grid
        self._aberration_rad = aberration_rad
        self._pack = pack
        self._parts = 1
        if simulation.square_pixels:
            samples = max(1, round(cells.pitch_m / grid.pitch_m))
            self._parts = max(samples + 1, min(OVERSAMPLING * samples, ENOUGH_PARTS))
        self._stroke_rad = math.tau
        if isinstance(cells, PanelCells):
            self._stroke_rad = float(cells.response[-1])
            random = simulation.random(f"losses of {cells.slm}")
        else:
            perfect = {"crosstalk_px": 0, "lowest_amplitude": 1, "unmodulated": 0, "flicker_rad": 0}
            simulation = simulation.changed(**perfect)
            random = simulation.random("print")
        self._simulation = simulation
        self._dimmest_rad = self._stroke_rad * float(random.uniform(0.5, 1))
        unmodulated_rad = random.uniform(0, math.tau)
        self._unmodulated = np.complex64(simulation.unmodulated**0.5 * np.exp(1j * unmodulated_rad))
        self._blur = [self._blur_weights(axis) for axis in (0, 1)]
        self.wander(0)

    def wander(self, share: float) -> None:
        """Moves the plane by `share` of its drift, from -1 to 1."""
        part_m = self._cells.pitch_m / self._parts
        shift_px = self._cells.mount.rest_px(share)
        spacing = self._grid.pitch_m / part_m
        rows, columns = (count * self._parts for count in self._cells.shape)
        filters = []
        for axis, count in enumerate((rows, columns)):
            positions = self._grid.positions_m(axis) / part_m - shift_px[axis] * self._parts
            filters.append(Matrix(axis, sampling.low_pass_weights(positions, count, spacing)))
        self._resampling = FusedPath((rows, columns), filters)
        self._drawn: RealSamples | None = None

    def at(self, time_s: float, flicker: float) -> PackedScreen:
        """Returns the transmission.

        Args:
            time_s: The moment, on the bench's clock.
            flicker: The ripple at that moment, from -1 to 1.
        """
        values = self._cells.at(time_s)
        if values is not self._drawn:
            self._draw(values)
            self._drawn = values
        if self._ripple is None:
            return self._screen
        return _plus_multiple(self._screen, self._ripple, flicker)

    def _draw(self, values: RealSamples) -> None:
        simulation = self._simulation
        # Transposed twice, so that both products run along whole rows.
        phase_rad = self._blurred(0, np.ascontiguousarray(self._blurred(1, values.T).T))
        phase_rad = self._cells.mount.turned(phase_rad)
        screen = self._resampled(self._modulated(phase_rad))
        screen *= math.sqrt(1 - simulation.unmodulated)
        aberration = 1 if self._aberration_rad is None else sampling.phasor(self._aberration_rad)
        screen *= aberration
        self._ripple: PackedScreen | None = None
        if simulation.flicker_rad:
            ripple_rad = self._resampled(phase_rad) * (simulation.flicker_rad / self._stroke_rad)
            self._ripple = self._pack(1j * ripple_rad * screen)
        if simulation.unmodulated:
            screen += self._unmodulated * aberration
        self._screen = self._pack(screen)

    def _modulated(self, phase_rad: RealSamples) -> ComplexSamples:
        """Returns the light that the liquid crystal reflects at these phases, with its loss."""
        light = sampling.phasor(phase_rad)
        if depth := 1 - self._simulation.lowest_amplitude:
            light *= 1 - depth * np.square(np.sin(phase_rad * (math.pi / 2 / self._dimmest_rad)))
        return light

    def _resampled(self, fine: RealSamples | ComplexSamples) -> ComplexSamples:
        on_grid: ComplexSamples = self._resampling.forward(fine[None], threads=sampling.THREADS)[0]
        return on_grid

    def _blur_weights(self, axis: int) -> tuple[csr_array, csr_array | None]:
        """Returns the weights for the pixels, and for the steps between them if the blur is asymmetric."""
        count = self._cells.shape[axis]
        at_px = sampling.centred(count * self._parts) / self._parts
        width = self._simulation.crosstalk_px[axis]
        form = self._simulation.crosstalk_form
        asymmetry = self._simulation.crosstalk_asymmetry
        if not (width and asymmetry):
            return sampling.crosstalk_weights(at_px, count, width, form), None
        widths = width * (1 + asymmetry), width * (1 - asymmetry)
        rising, falling = (sampling.crosstalk_weights(at_px, count, each, form) for each in widths)
        return (rising + falling) / 2, sampling.edge_difference_weights(at_px, count - 1, widths, form) / 2

    def _blurred(self, axis: int, values: RealSamples) -> RealSamples:
        """Returns `values` blurred along its first axis, by the crosstalk of the plane's `axis`."""
        of_pixels, of_steps = self._blur[axis]
        blurred: RealSamples = of_pixels @ values
        if of_steps is not None:
            blurred += of_steps @ np.copysign(np.diff(values, axis=0), np.float32(self._stroke_rad))
        return blurred


def _plus_multiple(screen: PackedScreen, other: PackedScreen, factor: float) -> PackedScreen:
    """Returns `screen + factor * other`. Packing only reorders numbers, so they need not be unpacked."""
    strips = np.empty_like(screen.strips)
    total = strips.view(np.float32)
    # The spare lanes of the last strip may hold anything.
    with np.errstate(all="ignore"):
        np.multiply(other.strips.view(np.float32), factor, out=total)
        total += screen.strips.view(np.float32)
    return PackedScreen(screen.place, strips)
