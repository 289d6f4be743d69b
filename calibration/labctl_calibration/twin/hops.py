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
from labctl.optics.fused.steps import PathStep, Screen, Transform, convolution_2d
from labctl.optics.kernels import as_convolution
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
    """Carries whole fields through a `sampled_system` on `device`, with a gradient to each hop's length."""

    def __init__(self, system: OpticalSystem, device: torch.device) -> None:
        steps: list[PathStep] = []
        # For each hop and axis, the phase that one more metre adds to each frequency.
        self._rad_per_m: list[list[Tensor]] = []
        for kernel in system.kernels():
            convolution = as_convolution(kernel)
            assert convolution
            down, across, *filtering = convolution_2d(kernel.shape, convolution.spectrum_2d())
            steps += [Screen(), down, across, Screen(), *filtering]
            self._rad_per_m.append([_defocus_rad_per_m(system, each, device) for each in (down, across)])
        self._light = light_along(system.input.shape, steps, device)

    def __call__(self, fields: Tensor, screens: Sequence[Tensor], lengthening_m: Tensor) -> Tensor:
        """Returns the (count, rows, columns) fields on the output plane.

        Args:
            fields: Those that arrive at the input plane.
            screens: The complex (rows, columns) transmission of the input plane and of each layer.
            lengthening_m: How much longer each hop is than the system's.
        """
        factors = []
        for screen, extra_m, (down, across) in zip(screens, lengthening_m, self._rad_per_m, strict=True):
            factors += [screen, phasor(extra_m * down)[:, None] @ phasor(extra_m * across)[None]]
        return self._light(fields, factors)


def _defocus_rad_per_m(system: OpticalSystem, transform: PathStep, device: torch.device) -> Tensor:
    assert isinstance(transform, Transform)
    frequencies = np.fft.fftfreq(transform.length, system.input.pitch_m)[frequency_order(transform.length)]
    return torch.tensor(-math.pi * system.wavelength_m * frequencies**2, dtype=torch.float32, device=device)
