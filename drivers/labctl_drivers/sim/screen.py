"""What a phase plane does to light: crosstalk, gaps, loss, unmodulated light, flicker and misalignment."""

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array, hstack

from labctl.optics.fused.path import PackedScreen
from labctl.optics.fused.running import aligned_zeros
from labctl_drivers.sim import grid as sampling
from labctl_drivers.sim.grid import ComplexSamples, SampleGrid
from labctl_drivers.sim.modulation import Modulation, PhaseLoss, PixelGaps, padding_to_turn
from labctl_drivers.sim.panels import PanelCells, RealSamples
from labctl_drivers.sim.printed import PrintedCells
from labctl_drivers.sim.settings import Simulation

Packer = Callable[[ComplexSamples], PackedScreen]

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
        aberration_rad: The phase that the plane adds to all light on that grid, or None.
    """

    def __init__(
        self,
        cells: PanelCells | PrintedCells,
        simulation: Simulation,
        grid: SampleGrid,
        aberration_rad: RealSamples | None,
    ) -> None:
        self._cells = cells
        self._grid = grid
        self._aberration = None if aberration_rad is None else sampling.phasor(aberration_rad)
        self._parts = 1
        if simulation.square_pixels:
            samples = max(1, round(cells.pitch_m / grid.pitch_m))
            self._parts = max(samples + 1, min(OVERSAMPLING * samples, ENOUGH_PARTS))
        self._fine_shape = cells.shape[0] * self._parts, cells.shape[1] * self._parts
        self._stroke_rad = math.tau
        absorption_per_rad = 0.0
        if isinstance(cells, PanelCells):
            self._stroke_rad = float(cells.response[-1])
            random = simulation.random(f"losses of {cells.slm}")
        else:
            perfect = {"crosstalk_px": 0, "lowest_amplitude": 1, "unmodulated": 0, "flicker_rad": 0}
            simulation = simulation.changed(**perfect, fill_factor=1)
            random = simulation.random("print")
            absorption_per_rad = cells.absorption_per_rad
        self._simulation = simulation
        dimmest_rad = self._stroke_rad * float(random.uniform(0.5, 1))
        self._loss = PhaseLoss(1 - simulation.lowest_amplitude, dimmest_rad, absorption_per_rad)
        unmodulated_rad = random.uniform(0, math.tau)
        self._unmodulated = np.complex64(simulation.unmodulated**0.5 * np.exp(1j * unmodulated_rad))
        self._blur = [self._blur_weights(axis) for axis in (0, 1)]
        # What a flicker of 1 adds to the transmission, if the plane flickers.
        self._ripple: PackedScreen | None = None
        self.wander(0)

    def wander(self, share: float) -> None:
        """Moves the plane by `share` of its drift, from -1 to 1."""
        part_m = self._cells.pitch_m / self._parts
        shift_px = self._cells.mount.rest_px(share)
        filters = []
        for axis, count in enumerate(self._fine_shape):
            seen_part_m = part_m * self._cells.mount.foreshortening[axis]
            positions = self._grid.positions_m(axis) / seen_part_m - shift_px[axis] * self._parts
            filters.append(sampling.low_pass_weights(positions, count, self._grid.pitch_m / seen_part_m))
        gaps = PixelGaps(self._simulation.fill_factor, self._parts)
        self._modulation = Modulation(filters, self._cells.mount.rotation_deg, self._loss, gaps)
        self._drawn: RealSamples | None = None

    def at(self, time_s: float, flicker: float, pack: Packer) -> PackedScreen:
        """Returns the transmission.

        Args:
            time_s: The moment, on the bench's clock.
            flicker: The ripple at that moment, from -1 to 1.
            pack: Puts a new transmission into the form in which the beam's path takes it.
        """
        values = self._cells.at(time_s)
        if values is not self._drawn:
            self._draw(values, pack)
            self._drawn = values
        if self._ripple is None:
            return self._screen
        return _plus_multiple(self._screen, self._ripple, flicker)

    def _draw(self, values: RealSamples, pack: Packer) -> None:
        simulation = self._simulation
        # Transposed twice, so that both products run along whole rows.
        fine_rad = self._blurred(0, self._blurred(1, values.T).T)
        screen, phase_rad = self._modulation.filtered(fine_rad, with_phase=simulation.flicker_rad > 0)
        aberration = 1 if self._aberration is None else self._aberration
        screen *= aberration
        if simulation.unmodulated:
            screen *= math.sqrt(1 - simulation.unmodulated)
        if phase_rad is not None:
            ripple = phase_rad * np.complex64(1j * simulation.flicker_rad / self._stroke_rad)
            ripple *= screen
            self._ripple = pack(ripple)
        if simulation.unmodulated:
            screen += self._unmodulated * aberration
        self._screen = pack(screen)

    def _blur_weights(self, axis: int) -> csr_array:
        """Returns the fine samples' weights for the pixels, then for the steps if the blur is asymmetric."""
        count = self._cells.shape[axis]
        # The outermost samples are repeated as far as the rotation reaches.
        padding = padding_to_turn(self._fine_shape, self._cells.mount.rotation_deg)
        at_px = np.pad(sampling.centred(self._fine_shape[axis]) / self._parts, padding, mode="edge")
        width = self._simulation.crosstalk_px[axis]
        form = self._simulation.crosstalk_form
        asymmetry = self._simulation.crosstalk_asymmetry
        if not (width and asymmetry):
            return sampling.crosstalk_weights(at_px, count, width, form)
        widths = width * (1 + asymmetry), width * (1 - asymmetry)
        rising, falling = (sampling.crosstalk_weights(at_px, count, each, form) for each in widths)
        of_steps = sampling.edge_difference_weights(at_px, count - 1, widths, form)
        return hstack([rising + falling, of_steps], format="csr") * np.float32(0.5)

    def _blurred(self, axis: int, values: RealSamples) -> RealSamples:
        """Returns `values` blurred along its first axis, by the crosstalk of the plane's `axis`."""
        weights = self._blur[axis]
        values = np.ascontiguousarray(values)
        if weights.shape[1] > len(values):
            steps = np.copysign(np.diff(values, axis=0), np.float32(self._stroke_rad))
            values = np.concatenate([values, steps])
        blurred: RealSamples = weights @ values
        return blurred


def _plus_multiple(screen: PackedScreen, other: PackedScreen, factor: float) -> PackedScreen:
    """Returns `screen + factor * other`. Packing only reorders numbers, so they need not be unpacked."""
    strips = aligned_zeros(screen.strips.size)
    total = strips.view(np.float32)
    # The spare lanes of the last strip may hold anything.
    with np.errstate(all="ignore"):
        np.multiply(other.strips.view(np.float32), factor, out=total)
        total += screen.strips.view(np.float32)
    return PackedScreen(screen.place, strips)
