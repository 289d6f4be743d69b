"""Free space between two sampled planes, as operators that any array library can apply.

A spectrum `H` means: pad the field with zeros to H's length, FFT, multiply, inverse FFT, keep the start.
Light that misses the next plane is lost. The constant phase exp(ikz) is left out.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

from labctl.errors import LabctlError
from labctl.optics.elements.element import Kernel
from labctl.optics.geometry import Propagation, Sampling

Complex = NDArray[np.complex128]

# Rayleigh-Sommerfeld is treated one axis at a time if the steepest ray errs by less than this.
SEPARABLE_WITHIN_RAD = 0.02


@dataclass(frozen=True)
class FreeSpaceKernel:
    """Free space over `distance_m`, on a plane of `shape` samples that lie `pitch_m` apart."""

    wavelength_m: float
    pitch_m: float
    shape: tuple[int, int]
    distance_m: float
    propagation: Propagation = "rayleigh-sommerfeld"
    sampling: Sampling = "band-limited"
    padding: int = 0

    @property
    def separable(self) -> bool:
        """Whether the hop is one operator on the rows and one on the columns."""
        if self.propagation != "rayleigh-sommerfeld" or self.distance_m == 0:
            return True
        sine = self.wavelength_m / (2 * self.pitch_m)
        widest = max(self.shape) * self.pitch_m / self.distance_m
        if self.sampling != "transfer-function":
            sine = min(sine, widest) if self.sampling == "band-limited" else widest
        cross_term_rad = math.tau * self.distance_m / self.wavelength_m * sine**4 / 4
        return sine < 0.1 and cross_term_rad < SEPARABLE_WITHIN_RAD

    @property
    def is_convolution(self) -> bool:
        """Whether it has a spectrum, as all but a Fraunhofer hop have."""
        return self.propagation != "fraunhofer" or self.distance_m == 0

    def spectrum(self, axis: int) -> Complex:
        """Returns the spectrum of one axis of a separable convolution."""
        return self._spectrum((self.shape[axis],))

    def spectrum_2d(self) -> Complex:
        """Returns the spectrum of a convolution, over both axes."""
        return self._spectrum(self.shape)

    def matrix(self, axis: int) -> Complex:
        """Returns one axis of a separable hop: the field goes to `matrix(0) @ field @ matrix(1).T`."""
        index = np.arange(self.shape[axis])
        if not self.is_convolution:
            return self._fraunhofer_matrix(len(index))
        kernel: Complex = fft.ifft(self.spectrum(axis))
        return kernel.take(index[:, None] - index)

    def _spectrum(self, sides: tuple[int, ...]) -> Complex:
        if self.distance_m == 0:
            return np.ones(sides, np.complex128)
        padded = [side + 2 * self.padding for side in sides]
        if self.sampling == "transfer-function":
            return self._transfer_function(padded)
        if self.sampling == "impulse-response":
            kernel = self._impulse_response(padded)
        elif self.sampling == "pixel-integrated":
            kernel = reduce(np.multiply.outer, map(self._pixel_integrated_kernel, sides))
        else:
            kernel = self._band_limited_kernel(sides)
        spectrum: Complex = fft.fftn(kernel)
        return spectrum

    def _spread_px(self, axes: int) -> float:
        """How far along an axis a ray moves that is as steep as the grid allows on `axes` axes."""
        sine = self.wavelength_m / (2 * self.pitch_m)
        cosine_squared = 1.0 if self.propagation == "fresnel" else 1 - axes * sine**2
        if cosine_squared <= 0:
            return math.inf
        return self.distance_m / self.pitch_m * sine / math.sqrt(cosine_squared)

    def _band_limited_kernel(self, sides: tuple[int, ...]) -> Complex:
        # Beyond the spread the kernel dies off within a few Fresnel zones, so padding need reach no further.
        spread = self._spread_px(len(sides))
        reach = spread + max(32, 8 * math.sqrt(spread))
        lengths = [fft.next_fast_len(math.ceil(side + min(side - 1, reach)), real=True) for side in sides]
        if self._spread_px(1) > 1.5 * max(sides) and self.distance_m > 4 * self.pitch_m:
            # Far: the transfer function would be undersampled, but the impulse response is not.
            return self._impulse_response(lengths)
        wide = [fft.next_fast_len(max(512, 4 * max(sides)), real=True)] * len(sides)
        kernel: Complex = fft.ifftn(self._transfer_function(wide, fade_strays=True), overwrite_x=True)
        return kernel[np.ix_(*map(_offsets, lengths))]

    def _transfer_function(self, lengths: list[int], fade_strays: bool = False) -> Complex:
        sines = np.ix_(*(self.wavelength_m * np.fft.fftfreq(length, self.pitch_m) for length in lengths))
        sine_squared = sum(sine**2 for sine in sines)
        if self.propagation == "fresnel":
            cosine = np.ones(1)
            lag = -sine_squared / 2
        else:
            cosine = np.sqrt(1 - sine_squared + 0j)
            lag = -sine_squared / (1 + cosine)
        transfer: Complex = np.exp(1j * math.tau * self.distance_m / self.wavelength_m * lag)
        if fade_strays:
            # A ray that moves most of the grid's length would come round again on the other side.
            for sine, length in zip(sines, lengths, strict=True):
                moved = self.distance_m / self.pitch_m * np.abs(sine) / (np.abs(cosine) + 1e-12) / length
                transfer *= np.cos(np.clip((moved - 0.4) / 0.3, 0, 1) * math.pi / 2) ** 2
        return transfer

    def _impulse_response(self, lengths: list[int]) -> Complex:
        wavenumber = math.tau / self.wavelength_m
        z = self.distance_m
        aside_squared = sum((offset * self.pitch_m) ** 2 for offset in np.ix_(*map(_offsets, lengths)))
        weight = (self.pitch_m / np.sqrt(1j * self.wavelength_m * z)) ** len(lengths)
        r: NDArray[np.float64] | float = z
        if self.propagation != "fresnel":
            r = np.sqrt(aside_squared + z**2)
            weight = weight * (z / r) ** 2 * (1 + 1j / (wavenumber * r))
        response: Complex = weight * np.exp(1j * wavenumber * aside_squared / (r + z))
        return response

    def _pixel_integrated_kernel(self, side: int) -> Complex:
        """The Fresnel kernel averaged over two cells, with the grid's width measured between end samples."""
        cells = side + 2 * self.padding
        scale = math.sqrt(2 / (self.wavelength_m * self.distance_m)) * self.pitch_m * cells / (cells - 1)
        edges = np.clip(_offsets(2 * side) + np.array([[-1], [1]]), -(cells // 2), cells // 2)
        sine, cosine = special.fresnel(scale * edges)
        kernel: Complex = np.diff(cosine + 1j * sine, axis=0)[0] / (2 * np.sqrt(2j))
        return kernel

    def _fraunhofer_matrix(self, side: int) -> Complex:
        shortest_m = side * self.pitch_m**2 / self.wavelength_m
        if self.distance_m < shortest_m * (1 - 1e-9):
            raise LabctlError(
                f"Fraunhofer propagation over {self.distance_m:g} m would alias: {side} pixels of "
                f"{self.pitch_m * 1e6:g} µm need at least {shortest_m:.4g} m. Use a longer distance, "
                "or fresnel or rayleigh-sommerfeld propagation."
            )
        scale = self.wavelength_m * self.distance_m
        x = (np.arange(side) - (side - 1) / 2) * self.pitch_m
        phase = math.pi * (x[:, None] ** 2 - 2 * np.outer(x, x)) / scale
        matrix: Complex = self.pitch_m / np.sqrt(1j * scale) * np.exp(1j * phase)
        return matrix


def as_convolution(kernel: Kernel) -> FreeSpaceKernel | None:
    """Returns the kernel if it has a spectrum, and None if it must be applied as matrices."""
    return kernel if isinstance(kernel, FreeSpaceKernel) and kernel.is_convolution else None


def _offsets(length: int) -> NDArray[np.int64]:
    """0, 1, 2, ..., -2, -1: each sample's signed distance from the origin of a periodic grid."""
    return np.fft.ifftshift(np.arange(length) - length // 2)
