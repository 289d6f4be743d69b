"""A table's optical system on the twin's grid, and the light through it while its distances are fitted."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from labctl.optics.elements.free_space import FreeSpace
from labctl.optics.fused.factors import frequency_order
from labctl.optics.fused.steps import ComplexArray, LineScreen, PathStep, Screen, Transform, on_quick_length
from labctl.optics.kernels import FreeSpaceKernel
from labctl.optics.panel_bands import phasor
from labctl.optics.step_light import light_along
from labctl.optics.system import Hop, InputPlane, LayerPlane, OpticalSystem, OutputPlane

# In samples, beyond the move of the steepest ray.
SPARE_PADDING = 8


def sampled_system(
    typed: OpticalSystem, distances_m: Sequence[float], shape: tuple[int, int], samples: float
) -> OpticalSystem:
    """Returns a bench's `typed` system at other distances, on planes of `shape` with `samples` a neuron."""
    pitch_m = typed.input.pitch_m / samples
    hops = []
    for distance_m, hop, kernel in zip(distances_m, typed.hops, typed.kernels(), strict=True):
        # The few rays that only a finer grid holds are not worth a kernel that is not separable.
        space = FreeSpace(distance_m, propagation="fresnel" if kernel.separable else "rayleigh-sommerfeld")
        move = hop.length_m * typed.wavelength_m / (2 * pitch_m**2)
        if move < min(shape) and typed.wavelength_m < pitch_m / 2:
            # Next to no light is as steep as the grid allows, so the kernel's tails need no padding.
            padding = math.ceil((move + SPARE_PADDING) / 2)
            while fft.next_fast_len(max(shape) + 2 * padding) > max(shape) + 2 * padding:
                padding += 1
            space = replace(space, sampling="transfer-function", padding=padding)
        hops.append(Hop((space,)))
    return replace(
        typed,
        input=InputPlane(shape, pitch_m),
        layers=(LayerPlane(shape, pitch_m),) * len(typed.layers),
        output=OutputPlane(shape, pitch_m),
        hops=tuple(hops),
    )


class MovableHops:
    """Carries whole fields through a `sampled_system` on `device`, whose hops may be lengthened.

    If it is `differentiable`, which takes twice as long, the lengthening has a gradient.
    """

    def __init__(self, system: OpticalSystem, device: torch.device, differentiable: bool) -> None:
        self._hops: list[_MovableHop] = []
        steps: list[PathStep] = []
        for kernel in system.kernels():
            assert isinstance(kernel, FreeSpaceKernel)
            self._hops.append(_MovableHop(kernel, device, differentiable))
            steps += [Screen(), *self._hops[-1].steps]
        self._light = light_along(system.input.shape, steps, device)

    def __call__(self, fields: Tensor, screens: Sequence[Tensor], lengthening_m: Tensor) -> Tensor:
        """Returns the (count, rows, columns) fields on the output plane.

        Args:
            fields: Those that arrive at the input plane.
            screens: The complex (rows, columns) transmission of the input plane and of each layer.
            lengthening_m: How much longer each hop is than the system's.
        """
        factors = []
        for screen, hop, extra_m in zip(screens, self._hops, lengthening_m, strict=True):
            factors += [screen, *hop.filters(extra_m)]
        return self._light(fields, factors)


class _MovableHop:
    """One hop as `steps`. A change of its length is a defocus, which is one factor for each axis."""

    def __init__(self, kernel: FreeSpaceKernel, device: torch.device, differentiable: bool) -> None:
        fixed: list[PathStep] = []
        if kernel.separable:
            spectra = [on_quick_length(kernel.spectrum(axis), 0, kernel.shape[axis]) for axis in (0, 1)]
        else:
            whole: ComplexArray = kernel.spectrum_2d()
            for axis in (0, 1):
                whole = on_quick_length(whole, axis, kernel.shape[axis])
            fixed.append(Screen(whole[np.ix_(*map(frequency_order, whole.shape))]))
            spectra = [np.ones(length, complex) for length in whole.shape]
        self._spectra = []
        self._rad_per_m = []
        for spectrum in spectra:
            order = frequency_order(len(spectrum))
            defocus = -math.pi * kernel.wavelength_m * np.fft.fftfreq(len(order), kernel.pitch_m)[order] ** 2
            self._spectra.append(
                torch.tensor(spectrum[order] / len(order), dtype=torch.complex64, device=device)
            )
            self._rad_per_m.append(torch.tensor(defocus, dtype=torch.float32, device=device))
        down, across = (Transform(axis, kernel.shape[axis], len(spectra[axis])) for axis in (0, 1))
        # Only a whole screen has a gradient.
        self._by_lines = kernel.separable and not differentiable
        self.steps: list[PathStep] = [down, across, Screen(), *fixed, down.adjoint(), across.adjoint()]
        if self._by_lines:
            self.steps = [down, LineScreen(0), down.adjoint(), across, LineScreen(1), across.adjoint()]

    def filters(self, extra_m: Tensor) -> list[Tensor]:
        """Returns the values of the steps' screens for a hop that is `extra_m` longer."""
        down = self._spectra[0] * phasor(extra_m * self._rad_per_m[0])
        across = self._spectra[1] * phasor(extra_m * self._rad_per_m[1])
        return [down, across] if self._by_lines else [down[:, None] @ across[None]]
