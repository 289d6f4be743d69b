"""The network written the obvious way, with 2-D FFTs and generous padding, sharing no code with labctl."""

import math

import torch
from torch.nn.functional import interpolate, pad


def plain_hop(field, geometry, distance_m, padding=4):
    rows, columns = field.shape[-2:]
    size = (padding * rows, padding * columns)
    down, across = (torch.fft.fftfreq(n, geometry.pitch_m, dtype=torch.float64) for n in size)
    sine_squared = geometry.wavelength_m**2 * (down[:, None] ** 2 + across**2)
    cosine = 1 - sine_squared / 2 if geometry.propagation == "fresnel" else torch.sqrt(1 - sine_squared + 0j)
    transfer = torch.exp(1j * math.tau * distance_m / geometry.wavelength_m * (cosine - 1))
    return torch.fft.ifft2(torch.fft.fft2(field, size) * transfer)[..., :rows, :columns]


def plain_readings(phase, geometry, images, padding=4):
    target = geometry.input_shape or geometry.shape
    field = interpolate(images[:, None].double(), target, mode=geometry.resize)[:, 0]
    down, across = (side - own for side, own in zip(geometry.shape, target, strict=True))
    field = pad(field, (across // 2, across - across // 2, down // 2, down - down // 2))
    power = field.square().sum((1, 2))
    for layer, distance in enumerate(geometry.distances_m):
        field = plain_hop(field, geometry, distance, padding)
        if layer < len(phase):
            field = field * torch.exp(1j * phase[layer])
    intensity = field.abs().square()
    sums = [
        intensity[:, top : top + h, left : left + w].sum((1, 2)) for top, left, h, w in geometry.detectors
    ]
    return torch.stack(sums, 1) / power[:, None]
