"""What a phase plane does to light: crosstalk, loss, unmodulated light, flicker and misalignment."""

import math

import numpy as np
from scipy.sparse import csr_array

from labctl_drivers.sim import grid as sampling
from labctl_drivers.sim.grid import Field, Grid
from labctl_drivers.sim.panels import Cells, Printed, Values
from labctl_drivers.sim.settings import Simulation

# exp(i phase) has finer detail than the phase, so it is formed on a grid this much finer, then filtered.
OVERSAMPLING = 2
# That detail is set by the pixels, not by the grid, and this many samples a pixel hold it.
ENOUGH_PARTS = 6


class PhaseScreen:
    """A plane's transmission on its grid, times a factor that never changes. Redrawn only when it must be."""

    def __init__(self, cells: Cells | Printed, simulation: Simulation, grid: Grid, factor: Field) -> None:
        self._cells, self._grid, self._factor = cells, grid, factor
        self._parts = 1
        if simulation.square_pixels:
            samples = max(1, round(cells.pitch_m / grid.pitch_m))
            self._parts = max(samples + 1, min(OVERSAMPLING * samples, ENOUGH_PARTS))
        self._stroke_rad = math.tau
        if isinstance(cells, Cells):
            self._stroke_rad = float(cells.response[-1])
            random = simulation.random(f"losses of {cells.slm}")
        else:
            perfect = {"crosstalk_px": 0, "lowest_amplitude": 1, "unmodulated": 0, "flicker_rad": 0}
            simulation, random = simulation.changed(**perfect), simulation.random("print")
        self._simulation = simulation
        self._dimmest_rad = self._stroke_rad * float(random.uniform(0.5, 1))
        self._unmodulated = np.complex64(
            simulation.unmodulated**0.5 * np.exp(1j * random.uniform(0, math.tau))
        )
        self._blur = [self._blur_weights(axis) for axis in (0, 1)]
        self._screen = np.empty(grid.shape, np.complex64)
        self._ripple: Field | None = None
        self.wander(0)

    def wander(self, share: float) -> None:
        cells, parts = self._cells, self._parts
        part_m = cells.pitch_m / parts
        self._resample = [
            sampling.low_pass_weights(
                self._grid.positions_m(axis) / part_m - cells.mount.rest_px(share)[axis] * parts,
                count * parts,
                self._grid.pitch_m / part_m,
            )
            for axis, count in enumerate(cells.shape)
        ]
        self._drawn: Values | None = None

    def at(self, time_s: float, flicker: float, by_columns: bool = False) -> Field:
        """`by_columns` asks for the layout in memory in which the caller will read it fastest."""
        if by_columns != self._screen.flags.f_contiguous:
            self._screen = np.asarray(self._screen, order="F" if by_columns else "C")
        values = self._cells.at(time_s)
        if values is not self._drawn:
            self._draw(values)
            self._drawn = values
        if self._ripple is None:
            return self._screen
        rippled: Field = self._ripple * np.float32(flicker)
        rippled += self._screen
        return rippled

    def _draw(self, values: Values) -> None:
        simulation, screen = self._simulation, self._screen
        # Transposed twice, so that both products run along whole rows.
        phase_rad = self._blurred(0, np.ascontiguousarray(self._blurred(1, values.T).T))
        phase_rad = self._cells.mount.turned(phase_rad)
        real, imaginary = np.cos(phase_rad), np.sin(phase_rad)
        if depth := 1 - simulation.lowest_amplitude:
            amplitude = 1 - depth * np.square(np.sin(phase_rad * (math.pi / 2 / self._dimmest_rad)))
            real *= amplitude
            imaginary *= amplitude
        screen.real = sampling.apply(self._resample, real)
        screen.imag = sampling.apply(self._resample, imaginary)
        screen *= math.sqrt(1 - simulation.unmodulated)
        if simulation.flicker_rad:
            ripple_rad = sampling.apply(self._resample, phase_rad) * (
                simulation.flicker_rad / self._stroke_rad
            )
            self._ripple = np.multiply(screen, 1j * ripple_rad * self._factor, out=np.empty_like(screen))
        screen += self._unmodulated
        screen *= self._factor

    def _blur_weights(self, axis: int) -> tuple[csr_array, csr_array | None]:
        """For the pixels, and for the sizes of the steps between them."""
        simulation, count = self._simulation, self._cells.shape[axis]
        at_px = sampling.centred(count * self._parts) / self._parts
        width, form = simulation.crosstalk_px[axis], simulation.crosstalk_form
        if not (width and (asymmetry := simulation.crosstalk_asymmetry)):
            return sampling.crosstalk_weights(at_px, count, width, form), None
        widths = width * (1 + asymmetry), width * (1 - asymmetry)
        rising, falling = (sampling.crosstalk_weights(at_px, count, each, form) for each in widths)
        return (rising + falling) / 2, sampling.edge_difference_weights(at_px, count - 1, widths, form) / 2

    def _blurred(self, axis: int, values: Values) -> Values:
        """Along the first axis of `values`."""
        of_pixels, of_steps = self._blur[axis]
        blurred: Values = of_pixels @ values
        if of_steps is not None:
            blurred += of_steps @ np.copysign(np.diff(values, axis=0), np.float32(self._stroke_rad))
        return blurred
