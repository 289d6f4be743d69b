"""One network, built in each of labctl's peers. Each maps images to detector readings."""

import contextlib
import io
import math

import torch
from torch import nn
from torch.nn import functional

from labctl.optics.system import OpticalSystem


def least_padding(geometry):
    """Returns the zeros a side that labctl needs. Peers run fastest, and still right, with just these."""
    hop = OpticalSystem.of(geometry).kernels()[0]
    length = len(hop.spectrum(0) if hop.separable else hop.spectrum_2d())
    return math.ceil((length - geometry.shape[0]) / 2)


class Peer(nn.Module):
    """A network with the (layers, rows, columns) phases `phase`. Subclasses add `propagate`."""

    def __init__(self, geometry, phase):
        super().__init__()
        self.geometry = geometry
        self.phases = nn.ParameterList(map(torch.tensor, phase))

    @property
    def phase_rad(self):
        """The (layers, rows, columns) phases in radians."""
        return torch.stack(list(self.phases))

    def forward(self, images):
        """Returns the (count, classes) power on each detector, for (count, height, width) images."""
        field = functional.interpolate(images[:, None], self.geometry.shape, mode="bilinear")[:, 0]
        output = self.propagate(field.to(torch.complex64))
        # One product reads every detector, and its backward pass is one product too.
        return (output.real.square() + output.imag.square()).flatten(1) @ self.detectors

    def prepare_detectors(self):
        """Makes the (pixels, classes) matrix that sums each detector."""
        maps = torch.zeros(self.geometry.classes, *self.geometry.shape)
        for plane, box in zip(maps, self.geometry.detectors, strict=True):
            plane[box.slices] = 1
        self.register_buffer("detectors", maps.flatten(1).T)


class PlainFft(Peer):
    """What one writes in an afternoon: complex64 fft2 on a padded grid, with autograd."""

    def __init__(self, geometry, phase, padding):
        super().__init__(geometry, phase)
        self.prepare_detectors()
        frequency = torch.fft.fftfreq(geometry.shape[0] + 2 * padding, geometry.pitch_m, dtype=torch.float64)
        axial = torch.sqrt(geometry.wavelength_m**-2 - frequency[:, None] ** 2 - frequency**2 + 0j)
        transfer = torch.exp(1j * math.tau * geometry.distances_m[0] * axial)
        self.register_buffer("transfer", transfer.to(torch.complex64))

    def hop(self, field):
        """Returns the (count, rows, columns) fields at the next plane."""
        side = field.shape[-1]
        return torch.fft.ifft2(torch.fft.fft2(field, self.transfer.shape) * self.transfer)[:, :side, :side]

    def propagate(self, field):
        """Returns the (count, rows, columns) fields on the output plane, for those on the input plane."""
        for phase in self.phases:
            field = self.hop(field) * torch.exp(1j * phase)
        return self.hop(field)


class LightRidge(Peer):
    """Its fastest kernel for the geometry, in single precision. Its default, Fresnel3, is slower."""

    def __init__(self, geometry, phase, padding):
        from lightridge.layers import DiffractLayer_Raw

        super().__init__(geometry, phase)
        self.prepare_detectors()
        optics = (
            geometry.wavelength_m,
            geometry.pitch_m,
            geometry.shape[0],
            padding,
            geometry.distances_m[0],
        )
        kernel = "Fresnel" if OpticalSystem.of(geometry).kernels()[0].separable else "Sommerfeld"
        with contextlib.redirect_stdout(io.StringIO()):
            layers = [
                DiffractLayer_Raw(
                    *optics, amplitude_factor=1, approx=kernel, phase_mod=index < geometry.layers
                )
                for index in range(geometry.layers + 1)
            ]
        for layer, own in zip(layers, self.phases, strict=False):
            layer.phase = own
        for layer in layers:
            layer.h.data = layer.h.data.to(torch.complex64)
        self.propagate = nn.Sequential(*layers)


class TorchOptics(Peer):
    """In single precision, which is faster than its default and good enough for timing."""

    def __init__(self, geometry, phase, padding):
        import torchoptics
        from torchoptics.elements import PhaseModulator

        super().__init__(geometry, phase)
        self.prepare_detectors()
        torchoptics.set_default_dtype(torch.float32)
        self.padding = padding
        step = geometry.distances_m[0]
        masks = [PhaseModulator(own, (i + 1) * step, geometry.pitch_m) for i, own in enumerate(self.phases)]
        self.system = torchoptics.System(*masks)
        self.phases = nn.ParameterList(mask.phase for mask in masks)

    def propagate(self, field):
        """Returns the (count, rows, columns) fields on the output plane, for those on the input plane."""
        from torchoptics import Field

        g = self.geometry
        method = "ASM_FRESNEL" if g.pitch_m > 10 * g.wavelength_m else "ASM"
        field = Field(field, wavelength=g.wavelength_m, spacing=g.pitch_m).to(field.device)
        end = sum(g.distances_m)
        return self.system.measure_at_z(field, end, propagation_method=method, asm_pad=self.padding).data


PEERS = {"LightRidge": LightRidge, "TorchOptics": TorchOptics}
