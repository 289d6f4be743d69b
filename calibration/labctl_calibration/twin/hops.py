"""A table's optical system on the twin's grid, and the light through it while its distances are fitted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from labctl.optics.elements.element import Kernel, chained, parts_of
from labctl.optics.elements.free_space import FreeSpace
from labctl.optics.fused.factors import frequency_order
from labctl.optics.fused.hops import hop_steps
from labctl.optics.fused.steps import ComplexArray, LineScreen, PathStep, Screen, Transform, on_quick_length
from labctl.optics.kernels import FreeSpaceKernel
from labctl.optics.panel_bands import phasor
from labctl.optics.step_light import light_along
from labctl.optics.system import Hop, InputPlane, LayerPlane, OpticalSystem, OutputPlane, Plane

# In samples, beyond the move of the steepest ray.
SPARE_PADDING = 8


@dataclass(frozen=True)
class SampledSystem(OpticalSystem):
    """A table on the twin's grid. The kernel of every hop begins with free space, which can be lengthened.

    Attributes:
        defocus_m: For each hop that is more than free space on one grid, the length of the free space that
            is put before it, which may be negative. It is None for the other hops.
    """

    defocus_m: tuple[float | None, ...] = ()

    def kernels(self) -> list[Kernel]:
        """Returns the action of each hop."""
        kernels = []
        for kernel, plane, defocus_m in zip(super().kernels(), self.planes, self.defocus_m, strict=False):
            if defocus_m is not None:
                pitch_m = plane.pitch_m * math.sqrt(math.prod(plane.foreshortening))
                defocus = FreeSpace(defocus_m, propagation="fresnel", sampling="transfer-function")
                kernel = chained([defocus.kernel(self.wavelength_m, pitch_m, plane.shape), kernel])
            kernels.append(kernel)
        return kernels


def sampled_system(
    typed: OpticalSystem, errors_m: Sequence[float], shape: tuple[int, int], samples: float
) -> SampledSystem:
    """Returns a bench's `typed` system on planes of `shape` with `samples` a neuron.

    Each hop is longer by its entry in `errors_m`. No plane has an opening, since the twin fits its stops.
    """
    planes = []
    for plane in typed.planes:
        planes.append(Plane(shape, plane.pitch_m / samples, incidence_deg=plane.incidence_deg))
    first, *layers, last = planes
    sampled = SampledSystem(
        wavelength_m=typed.wavelength_m,
        input=InputPlane(shape, first.pitch_m, incidence_deg=first.incidence_deg),
        layers=tuple(LayerPlane(shape, each.pitch_m, incidence_deg=each.incidence_deg) for each in layers),
        output=OutputPlane(shape, last.pitch_m),
        hops=typed.hops,
        is_linear=True,
    )
    hops = list(typed.hops)
    defocus_m: list[float | None] = list(errors_m)
    for index, paraxial in enumerate(sampled.paraxial_hops()):
        if paraxial is None:
            hops[index] = Hop((_free_space(typed, index, errors_m[index], planes[index]),))
            defocus_m[index] = None
    return replace(sampled, hops=tuple(hops), defocus_m=tuple(defocus_m))


def _free_space(typed: OpticalSystem, index: int, error_m: float, grid: Plane) -> FreeSpace:
    """Returns a hop of plain free space, `error_m` longer than typed, as it is quickest on a finer `grid`."""
    length_m = typed.hops[index].length_m
    source = typed.planes[index]
    kernel = FreeSpace(length_m).kernel(typed.wavelength_m, source.lines[0].pitch_m, source.shape)
    # The few rays that only a finer grid holds are not worth a kernel that is not separable.
    space = FreeSpace(length_m + error_m, "fresnel" if kernel.separable else "rayleigh-sommerfeld")
    pitch_m = grid.lines[0].pitch_m
    move = length_m * typed.wavelength_m / (2 * pitch_m**2)
    if not length_m or (move < min(grid.shape) and typed.wavelength_m < pitch_m / 2):
        # Next to no light is as steep as the grid allows, so the kernel's tails need no padding.
        padding = math.ceil((move + SPARE_PADDING) / 2)
        while fft.next_fast_len(max(grid.shape) + 2 * padding) > max(grid.shape) + 2 * padding:
            padding += 1
        space = replace(space, sampling="transfer-function", padding=padding)
    return space


class MovableHops:
    """Carries whole fields through a `sampled_system` on `device`, whose hops may be lengthened.

    If it is `differentiable`, which takes twice as long, the lengthening has a gradient.
    """

    def __init__(self, system: SampledSystem, device: torch.device, differentiable: bool) -> None:
        self._hops: list[_MovableHop] = []
        steps: list[PathStep] = []
        for kernel in system.kernels():
            space, *rest = parts_of(kernel)
            assert isinstance(space, FreeSpaceKernel)
            self._hops.append(_MovableHop(space, device, differentiable))
            steps += [Screen(), *self._hops[-1].steps]
            for part in rest:
                steps += hop_steps(part)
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
