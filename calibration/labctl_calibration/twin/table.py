"""A fitted twin as a table to train on and to predict with, at the speed of the model's own light path."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft
from torch import Tensor

from labctl.acquire.corrections import Corrections
from labctl.learning.datasets import Split
from labctl.learning.scoring import read_along
from labctl.optics.geometry import Geometry
from labctl.optics.light_path import LightPath
from labctl.optics.system import OpticalSystem
from labctl_calibration.twin.model import Detail, Twin
from labctl_calibration.twin.sampling import centres, looked_up

# Three give the same accuracy to within 0.1 point, in over twice the time.
PREDICTION_SAMPLES = 2
INVERSE_POINTS = 1024
# A table creeps, and a twin is never exact. Each step sees the layers off by this much, rms, in neurons.
JITTER = 0.08


class LitPath(LightPath):
    """The beam varies so slowly that it can light the image's own pixels, before they are enlarged."""

    def __init__(self, twin: Twin, geometry: Geometry, image_shape: tuple[int, ...], samples: int) -> None:
        lit_shape = geometry.input_shape or geometry.shape
        top, left = ((window - side) // 2 for window, side in zip(twin.window, geometry.shape, strict=True))
        finer = geometry.changed(
            pitch_m=geometry.pitch_m / samples,
            shape=twin.shape(samples),
            distances_m=twin.distances_m,
            detectors=((np.array(geometry.detectors) + np.array([top, left, 0, 0])) * samples).tolist(),
            input_shape=[side * samples for side in lit_shape],
            # The few rays that only the finer grid holds are not worth a kernel that is not separable.
            propagation="fresnel"
            if all(hop.separable for hop in OpticalSystem.of(geometry).kernels())
            else "rayleigh-sommerfeld",
            sampling="band-limited",
        )
        move = max(twin.distances_m) * finer.wavelength_m / (2 * finer.pitch_m**2)
        if samples > 1 and finer.propagation == "fresnel" and move < min(finer.shape):
            # Next to no light is as steep as the finer grid allows, so the kernel's tails need no padding.
            side = max(finer.shape)
            padding = (fft.next_fast_len(math.ceil(side + move)) - side + 1) // 2
            finer = finer.changed(sampling="transfer-function", padding=padding)
        super().__init__(OpticalSystem.of(finer), image_shape)
        axes = (centres(count, count / side) for count, side in zip(image_shape, lit_shape, strict=True))
        self._beam = twin.fixed_optics(0, list(axes), stop=False)

    def detector_fields(self, transmission: Tensor, images: Tensor) -> Tensor:
        return super().detector_fields(transmission, images * self._beam)


class Drives:
    """From phases to drives, as a deploy would convert them, but with a gradient."""

    def __init__(self, corrections: Corrections) -> None:
        responses = [
            np.asarray(corrections.response(index)) for index in range(len(corrections.config.layers))
        ]
        self.strokes_rad = torch.tensor([response[-1] for response in responses])[:, None, None]
        self._top_levels = torch.tensor([len(response) - 1 for response in responses])[:, None, None]
        shares = np.linspace(0, 1, INVERSE_POINTS)
        self._inverses = [
            torch.tensor(np.interp(shares, each / each[-1], np.linspace(0, 1, len(each)))).float()
            for each in responses
        ]

    def __call__(self, phase_rad: Tensor) -> Tensor:
        drives = torch.stack(list(map(looked_up, self._inverses, phase_rad / self.strokes_rad)))
        return drives + ((drives * self._top_levels).round() / self._top_levels - drives).detach()


class TwinTable:
    """Its phases are those of the layers' cells, as the calibrated responses give them."""

    def __init__(
        self,
        corrections: Corrections,
        geometry: Geometry,
        image_shape: tuple[int, ...],
        phase_rad: NDArray[np.float32],
        samples: int,
    ) -> None:
        self.twin = twin = twin_of(corrections)
        self.path: LightPath = LitPath(twin, geometry, image_shape, samples)
        self._detail, self._first_phase, self._shift = Detail(samples), phase_rad, twin.shift.clone()
        self._drives = Drives(corrections)

    def first_phase(self, rng: np.random.Generator) -> Tensor:
        return torch.tensor(self._first_phase)

    def transmission(
        self, phase_rad: Tensor, progress: float = 1, rng: np.random.Generator | None = None
    ) -> Tensor:
        """With no `rng`, the layers are exactly where the calibration found them."""
        off = rng.normal(0, JITTER, self._shift.shape) if rng else 0
        self.twin.shift.copy_(self._shift + self._shift.new_tensor(off))
        return self.twin.screens(*self.twin.responses.of_layers(self._drives(phase_rad)), self._detail)

    def constrain(self, phase_rad: Tensor) -> None:
        phase_rad.clamp_(self._drives.strokes_rad.clamp_max(0), self._drives.strokes_rad.clamp_min(0))


def twin_of(corrections: Corrections) -> Twin:
    return Twin(corrections.config, corrections.layout, corrections.calibration.model).requires_grad_(False)


def as_shown(split: Split, twin: Twin) -> Split:
    """Images with the light that leaks through the input's dark pixels."""
    leak = max(0.0, float(twin.responses.input_leak))
    levels = np.rint(255 * leak + (1 - leak) * np.arange(256)).astype(np.uint8)
    return Split(levels[split.images], split.labels)


def predicted_shares(
    corrections: Corrections, geometry: Geometry, shown_rad: NDArray[np.float32], split: Split
) -> NDArray[np.float32]:
    """Returns (images, classes): the share of the input light that the twin expects on each detector.

    `shown_rad` has the (layers, rows, columns) phases in the beam, as `Corrections.layers` gives them.
    """
    path, transmission, shown = _lit(corrections, geometry, shown_rad, split)
    return read_along(path, transmission, shown.images)


def predicted_readings(
    corrections: Corrections, geometry: Geometry, shown_rad: NDArray[np.float32], split: Split
) -> NDArray[np.float32]:
    """Like `predicted_shares`, but returns the intensity on each detector, summed over its neurons."""
    path, transmission, shown = _lit(corrections, geometry, shown_rad, split)
    return summed_intensities(path, transmission, shown, PREDICTION_SAMPLES)


def _lit(
    corrections: Corrections, geometry: Geometry, shown_rad: NDArray[np.float32], split: Split
) -> tuple[LightPath, Tensor, Split]:
    table = TwinTable(corrections, geometry, split.images.shape[1:], shown_rad, PREDICTION_SAMPLES)
    return table.path, table.transmission(torch.tensor(shown_rad)), as_shown(split, table.twin)


def summed_intensities(
    path: LightPath, transmission: Tensor, split: Split, samples: int
) -> NDArray[np.float32]:
    power = path.input_power(torch.tensor(split.images) / 255).numpy() / samples**2
    return np.asarray(read_along(path, transmission, split.images) * power[:, None])


def with_noise(
    intensities: NDArray[np.float32],
    corrections: Corrections,
    geometry: Geometry,
    exposure_s: float | None = None,
) -> NDArray[np.float32]:
    """As counts, with one seeded draw of the camera's noise."""
    camera, area_px = corrections.calibration.camera, corrections.layout.camera.pixels_per_neuron**2
    model = corrections.calibration.model
    assert camera
    assert model
    assert model.counts is not None
    gain = model.counts * (exposure_s or camera.exposure_s) / camera.exposure_s
    pixels = np.array([box.height * box.width for box in geometry.detectors]) * area_px
    counts = intensities * gain * area_px
    deviation = np.sqrt(camera.variance_per_count * counts + camera.read_noise_counts**2 * pixels)
    return np.asarray(counts + deviation * np.random.default_rng(0).standard_normal(counts.shape), np.float32)
