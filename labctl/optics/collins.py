"""The field that any chain of free space and thin lenses carries from one sampled line to another.

This is Collins' integral (J. Opt. Soc. Am. 60, 1168, 1970), for a field that holds no finer detail than its
samples can. A sample's square is the power that it stands for, so a change of pitch conserves their sum.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from labctl.optics.kernels import Complex
from labctl.optics.rays import RayMatrix, SampledLine

# A sum of plane waves repeats. Its period is this many times what the rays span, and these samples more.
PERIOD_FACTOR = 2
SPARE_SAMPLES = 64
# An interpolated field rings beyond its last sample. This many samples' worth of that is kept.
RINGING_SAMPLES = 16


@dataclass(frozen=True, eq=False)
class ChirpTransform:
    """Takes a line x to y[j] = after[j] Σ exp(-2πi rate target[j] source[i]) before[i] x[i].

    `source` and `target` are evenly spaced, which lets a convolution do the sum.
    """

    source: NDArray[np.float64]
    target: NDArray[np.float64]
    rate: float
    before: Complex
    after: Complex

    def matrix(self) -> Complex:
        """Returns the (target, source) matrix."""
        waves = _turns(-self.rate * np.outer(self.target, self.source))
        return np.asarray(self.after[:, None] * waves * self.before)


@dataclass(frozen=True, eq=False)
class CollinsKernel:
    """A separable map between two planes. Each axis has its own transforms, which are applied in order."""

    transforms: tuple[list[ChirpTransform], list[ChirpTransform]]
    separable: bool = True

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of the plane that the light leaves."""
        rows, columns = self.transforms
        return len(rows[0].source), len(columns[0].source)

    def matrix(self, axis: int) -> Complex:
        """Returns one axis: the field goes to `matrix(0) @ field @ matrix(1).T`."""
        return reduce(np.matmul, [each.matrix() for each in reversed(self.transforms[axis])])


def line_transforms(
    matrix: RayMatrix, wavelength_m: float, source: SampledLine, target: SampledLine
) -> list[ChirpTransform]:
    """Returns the cheapest transforms that carry a field through a ray `matrix` without aliasing."""
    (a, b), _ = matrix
    band_per_m = 1 / (2 * source.pitch_m)
    if b == 0:
        return _by_plane_waves(matrix, wavelength_m, source, target)
    # The highest spatial frequency, over the source, of the wave that converges on any sample of the target.
    needed_per_m = (abs(a) * source.reach_m + target.reach_m) / abs(wavelength_m * b)
    if needed_per_m <= band_per_m * (1 + 1e-9):
        return [_by_spherical_waves(matrix, wavelength_m, source, target)]
    fine_m = 0.9 / (needed_per_m + band_per_m)
    fine_count = math.ceil((source.count + 2 * RINGING_SAMPLES) * source.pitch_m / fine_m)
    fine = SampledLine(fine_count, fine_m, source.centre_m)
    interpolating_waves = _wave_count(np.eye(2), wavelength_m, source, fine)
    if _wave_count(matrix, wavelength_m, source, target) <= interpolating_waves + fine_count:
        return _by_plane_waves(matrix, wavelength_m, source, target)
    interpolation = _by_plane_waves(np.eye(2), wavelength_m, source, fine)
    return [*interpolation, _by_spherical_waves(matrix, wavelength_m, fine, target)]


def _by_spherical_waves(
    matrix: RayMatrix, wavelength_m: float, source: SampledLine, target: SampledLine
) -> ChirpTransform:
    """Sums a wave from each sample. It fails near an image, where B is zero."""
    (a, b), (_, d) = matrix
    rate = 1 / (wavelength_m * b)
    start_m = source.positions_m
    end_m = target.positions_m
    weight = math.sqrt(source.pitch_m * target.pitch_m * abs(rate))
    before = weight * _turns(rate * a * start_m**2 / 2)
    return ChirpTransform(start_m, end_m, rate, before, after=_turns(rate * d * end_m**2 / 2))


def _by_plane_waves(
    matrix: RayMatrix, wavelength_m: float, source: SampledLine, target: SampledLine
) -> list[ChirpTransform]:
    """Carries each of the field's plane waves. It fails near a focus, where A is zero."""
    (a, b), (c, _) = matrix
    count = math.ceil(_wave_count(matrix, wavelength_m, source, target))
    frequencies_per_m = SampledLine(count, 1 / (source.pitch_m * count)).positions_m
    end_m = target.positions_m
    weight = math.sqrt(target.pitch_m / source.pitch_m / abs(a)) / count
    delays = _turns(-wavelength_m * b / a * frequencies_per_m**2 / 2)
    curving = _turns(c / a * end_m**2 / (2 * wavelength_m))
    return [
        ChirpTransform(source.positions_m, frequencies_per_m, 1, np.ones(source.count, complex), delays),
        ChirpTransform(frequencies_per_m, end_m, -1 / a, np.full(count, weight, complex), curving),
    ]


def _wave_count(matrix: RayMatrix, wavelength_m: float, source: SampledLine, target: SampledLine) -> float:
    (a, b), _ = matrix
    if a == 0:
        return math.inf
    span_m = source.reach_m + (target.reach_m + abs(b) * source.steepest_rad(wavelength_m)) / abs(a)
    return float(PERIOD_FACTOR * span_m / source.pitch_m + SPARE_SAMPLES)


def _turns(turns: NDArray[np.float64]) -> Complex:
    return np.asarray(np.exp(1j * math.tau * turns))
