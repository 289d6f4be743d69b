"""What a bench's twin expects its detectors to read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.acquire.corrections import Corrections
from labctl.learning.datasets import Split
from labctl.learning.scoring import read_along
from labctl.optics.geometry import Geometry
from labctl_calibration.twin.forward_model import InverseResponses, TwinOptics, twin_in_use

# Three give the same accuracy to within 0.1 point, in over twice the time.
PREDICTION_SAMPLES = 2
POWER_BATCH = 1000


@dataclass(frozen=True, eq=False)
class TwinReadings:
    """A twin's noiseless readings of some images, each (images, classes).

    Attributes:
        shares: The share of each image's light that falls on each detector.
        intensities: The intensity on each detector, summed over its neurons.
    """

    shares: NDArray[np.float32]
    intensities: NDArray[np.float32]


def predicted_readings(
    corrections: Corrections,
    geometry: Geometry,
    shown_rad: NDArray[np.float32],
    split: Split,
    device: str = "cpu",
) -> TwinReadings:
    """Returns what the twin of `corrections` expects of the images of `split`, computed on a torch `device`.

    `shown_rad` has the (layers, rows, columns) phases in the beam, as `Corrections.layers` gives them.
    """
    optics = TwinOptics(
        twin_in_use(corrections), geometry, split.images.shape[1:], PREDICTION_SAMPLES, device
    )
    drives = InverseResponses(corrections, device)(torch.tensor(shown_rad, device=device))
    return readings_through(optics, optics.cells(drives), split)


def readings_through(optics: TwinOptics, cells: Sequence[Tensor], split: Split) -> TwinReadings:
    """Returns the readings of the images of `split`, while the layers show `cells`."""
    images = split.images
    light = optics.path.first
    shares = read_along(optics.path, optics.transmission(cells), images, {})
    powers = []
    for batch in torch.split(torch.tensor(images), POWER_BATCH):
        powers.append(light.input_power(light.source.encode(batch.to(optics.twin.device) / 255)))
    power = torch.cat(powers).numpy(force=True) / optics.samples**2
    return TwinReadings(shares, shares * power[:, None])


def with_noise(
    intensities: NDArray[np.float32],
    corrections: Corrections,
    geometry: Geometry,
    exposure_s: float | None = None,
) -> NDArray[np.float32]:
    """Returns (images, classes) `intensities` as counts, with one seeded draw of the camera's noise.

    No `exposure_s` means that of the calibration's probes.
    """
    camera = corrections.calibration.camera
    model = corrections.calibration.model
    assert camera
    assert model
    assert model.counts is not None
    area_px = corrections.layout.camera.pixels_per_neuron**2
    gain = model.counts * (exposure_s or camera.exposure_s) / camera.exposure_s
    pixels = np.array([box.height * box.width for box in geometry.detectors]) * area_px
    counts = intensities * gain * area_px
    deviation = np.sqrt(camera.variance_per_count * counts + camera.read_noise_counts**2 * pixels)
    return np.asarray(counts + deviation * np.random.default_rng(0).standard_normal(counts.shape), np.float32)
