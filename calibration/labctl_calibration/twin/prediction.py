"""What a bench's twin expects its detectors to read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.acquire.corrections import Corrections
from labctl.learning.datasets import Split
from labctl.learning.scoring import BATCH_BYTES, read_along
from labctl.measuring.photometer import TARGET_FILL
from labctl.measuring.preparation import probe_images
from labctl.optics.geometry import Geometry
from labctl.optics.light_path import LightPath
from labctl.optics.passes import BIN_NEURONS
from labctl.store.mask import Mask
from labctl.store.origin import AdaptedOrigin
from labctl_calibration.twin.forward_model import TwinOptics, twin_in_use
from labctl_calibration.twin.layer_ranges import LayerRanges

# Three give the same accuracy to within 0.1 point, in over twice the time.
PREDICTION_SAMPLES = 2
POWER_BATCH = 1000


@dataclass(frozen=True, eq=False)
class TwinReadings:
    """A twin's readings of some images, each (images, detectors).

    Attributes:
        shares: The share of the last pass's input light that falls on each detector.
        intensities: The intensity on each detector, summed over its neurons.
    """

    shares: NDArray[np.float32]
    intensities: NDArray[np.float32]


def detector_areas(geometry: Geometry) -> NDArray[np.int64]:
    """Returns how many neurons each detector has."""
    return np.array([box.height * box.width for box in geometry.detectors])


class CameraNoise:
    """Seeded draws of the noise that a calibration has measured, in an exposure of `exposure_s`.

    No `exposure_s` means that of the calibration's probes.
    """

    def __init__(self, corrections: Corrections, exposure_s: float | None = None) -> None:
        camera = corrections.calibration.camera
        model = corrections.calibration.model
        assert camera
        assert model
        assert model.counts is not None
        self._camera = camera
        self._area_px = corrections.layout.camera.pixels_per_neuron**2
        longer = (exposure_s or camera.exposure_s) / camera.exposure_s
        self._gain = model.counts * longer
        room_counts = (camera.room_light_counts or 0) * longer
        self._dark_variance = camera.read_noise_counts**2 + camera.variance_per_count * room_counts
        self._rng = np.random.default_rng(0)

    def counts(
        self, intensities: NDArray[np.float32], neurons: NDArray[np.integer] | int
    ) -> NDArray[np.float32]:
        """Returns the noisy counts of `intensities`, each of which is a sum over so many `neurons`."""
        camera = self._camera
        counts = intensities * self._gain * self._area_px
        variance = camera.variance_per_count * counts + self._dark_variance * neurons * self._area_px
        return np.asarray(counts + np.sqrt(variance) * self._rng.standard_normal(counts.shape), np.float32)


class TwinNetwork:
    """A mask on a twin, whose layers show `cells` as `TwinOptics.cells` returns them.

    Each detector's reading is multiplied by its entry in `detector_gains`, if they are given.
    """

    def __init__(
        self,
        optics: TwinOptics,
        cells: Sequence[Tensor],
        mask: Mask,
        detector_gains: Sequence[float] | None = None,
    ) -> None:
        self._gains = np.array(detector_gains or 1, np.float32)
        self._optics = optics
        self._transmission = optics.transmission(cells)
        self.mask = mask
        self._electronics = {}
        for name, values in mask.electronics.items():
            self._electronics[name] = torch.tensor(values, device=self._transmission.device)

    @classmethod
    def deployed(
        cls, corrections: Corrections, mask: Mask, image_shape: tuple[int, ...], device: str = "cpu"
    ) -> Self:
        """Returns the mask as `corrections` show it, for images of a (height, width), on a torch `device`.

        Raises:
            LabctlError: The mask was adapted to another table.
        """
        shown_rad = torch.tensor(corrections.layers(mask)[1], device=device)
        optics = TwinOptics(twin_in_use(corrections), mask.geometry, image_shape, PREDICTION_SAMPLES, device)
        cells = optics.cells(LayerRanges(corrections, device).drives(shown_rad))
        return cls(optics, cells, mask, _measured_gains(corrections, mask))

    def read(self, images: NDArray[np.uint8]) -> TwinReadings:
        """Returns the noiseless readings of (count, height, width) grey images."""
        path = self._optics.path
        if path.system.passes > 1:
            return self._through_passes(images, through_camera=None)
        shares = read_along(path, self._transmission, images, self.mask.electronics)
        powers = []
        for start in range(0, len(images), POWER_BATCH):
            powers.append(self._powers(path.first, self._pixels(images[start : start + POWER_BATCH])))
        return self._readings(shares, powers)

    @torch.no_grad()
    def expected_noises(self, corrections: Corrections, split: Split) -> list[CameraNoise]:
        """Returns the camera's noise in each pass of a measurement of images like those of `split`.

        The brightest spot on a pass's detectors, such as a focus, sets that pass's exposure.
        """
        camera = corrections.calibration.camera
        model = corrections.calibration.model
        assert camera
        assert model
        assert model.counts is not None
        path = self._optics.path
        shown = path.pixels_of_passes(
            self._transmission, self._pixels(probe_images(split)), self._electronics
        )
        transmissions = torch.split(self._transmission, len(path.system.layers))
        noises = []
        for light, transmission, pixels in zip(path.paths, transmissions, shown, strict=True):
            peak_counts = model.counts * float(light.detector_fields(transmission, pixels).abs().max()) ** 2
            wanted_s = camera.exposure_s * TARGET_FILL * corrections.saturation_level / max(peak_counts, 1e-6)
            noises.append(
                CameraNoise(corrections, min(wanted_s, camera.longest_exposure_s or camera.exposure_s))
            )
        return noises

    def noisy_counts(
        self,
        images: NDArray[np.uint8],
        noises: Sequence[CameraNoise],
        intensities: NDArray[np.float32] | None = None,
    ) -> NDArray[np.float32]:
        """Returns the (images, detectors) counts of some images, with one of `noises` in each pass.

        Their noiseless `intensities`, if they are known, save a network of one pass from computing again.
        """
        between_passes = [partial(noise.counts, neurons=BIN_NEURONS**2) for noise in noises[:-1]]
        last = self.last_intensities(images, between_passes, intensities)
        return noises[-1].counts(last, detector_areas(self.mask.geometry))

    def last_intensities(
        self,
        images: NDArray[np.uint8],
        between_passes: Sequence[Callable[[NDArray[np.float32]], NDArray[np.float32]]],
        intensities: NDArray[np.float32] | None = None,
    ) -> NDArray[np.float32]:
        """Returns the (images, detectors) intensities of the last pass, without any noise of its own.

        For each earlier pass, `between_passes` has what makes counts of the (images, rows, columns)
        intensities in its bins. The other arguments are those of `noisy_counts`.
        """
        # Every batch of images meets the passes in the same order.
        cameras = cycle(between_passes)

        def through_camera(frames: Tensor) -> Tensor:
            return frames.new_tensor(next(cameras)(frames.numpy(force=True) / self._optics.samples**2))

        if self.mask.geometry.passes > 1:
            return self._through_passes(images, through_camera).intensities
        return self.read(images).intensities if intensities is None else intensities

    @torch.no_grad()
    def _through_passes(
        self, images: NDArray[np.uint8], through_camera: Callable[[Tensor], Tensor] | None
    ) -> TwinReadings:
        path = self._optics.path
        last_layers = self._transmission[-len(path.system.layers) :]
        size = max(1, BATCH_BYTES // path.first.bytes_per_field)
        shares = []
        powers = []
        for start in range(0, len(images), size):
            pixels = self._pixels(images[start : start + size])
            pixels = path.last_pixels(self._transmission, pixels, self._electronics, through_camera)
            shares.append(path.last.readings(last_layers, pixels))
            powers.append(self._powers(path.last, pixels))
        return self._readings(torch.cat(shares).numpy(force=True), powers)

    def _pixels(self, images: NDArray[np.uint8]) -> Tensor:
        values = torch.tensor(images, device=self._transmission.device) / 255
        return self._optics.path.first.source.encode(values)

    def _powers(self, path: LightPath, pixels: Tensor) -> Tensor:
        """Returns (2, images): each input's power under an even beam, and under the table's own."""
        lit = pixels * self._optics.beam_on_pixels(path.source)
        return torch.stack([path.input_power(pixels), path.input_power(lit)])

    def _readings(self, of_even_power: NDArray[np.float32], powers: list[Tensor]) -> TwinReadings:
        even, lit = torch.cat(powers, dim=1).numpy(force=True)[..., None]
        power = self._gains * of_even_power * even
        return TwinReadings(power / lit, power / self._optics.samples**2)


def _measured_gains(corrections: Corrections, mask: Mask) -> tuple[float, ...] | None:
    """Returns what the loop found of this twin's error for a mask. It says nothing of another twin's."""
    calibration = corrections.calibration
    origin = mask.origin
    if isinstance(origin, AdaptedOrigin) and origin.calibration in (calibration.id, *calibration.follows):
        return origin.detector_gains
    return None
