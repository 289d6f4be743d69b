"""How a camera's readings of one network differ from its twin's, learned from a few hundred images.

Every image says something of that difference, while only the few that are nearly misread say anything of the
loss. So the difference is learned from the camera, and the network from all the training images through it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.learning.batches import Batches
from labctl.learning.electronics import StoredElectronics
from labctl.learning.network_path import NetworkPath
from labctl.optics.heads import Electronics
from labctl.optics.heads.head import relative_amplitudes

# For each image. Mixtures of detectors whose relative amplitudes vary by less than its root are not fitted.
RIDGE = 1e-3
# A gain is drawn towards 1 where the light is below this share of the mean, since noise rules there.
FAINT_SHARE = 0.02
# What `relative_amplitudes` gives a dark detector.
DARK_AMPLITUDE = float(relative_amplitudes(np.zeros((1, 1)))[0, 0])


def gains_between(source: NDArray[np.floating], target: NDArray[np.floating]) -> NDArray[np.float64]:
    """Returns the factor that takes each detector or bin from `source` to `target`, brightness aside.

    Both are (images, ...) intensities of the same images, and the result has the shape of one image's.
    """
    means = []
    for values in (source, target):
        rows = values.reshape(len(values), -1).astype(np.float64)
        relative = rows / rows.mean(axis=1, keepdims=True).clip(min=1e-30)
        means.append(relative.mean(axis=0).clip(min=0) + FAINT_SHARE)
    return np.asarray(means[1] / means[0]).reshape(source.shape[1:])


@dataclass(frozen=True, eq=False)
class ReadingMap:
    """Takes (images, detectors) relative amplitudes to `amplitudes @ matrix + offset`."""

    matrix: NDArray[np.float64]
    offset: NDArray[np.float64]

    @classmethod
    def fitted(cls, source: NDArray[np.floating], target: NDArray[np.floating]) -> Self:
        """Returns the map between two (images, detectors) readings of the same images.

        It is a gain for each detector, and as much mixing of the detectors as the images bear out.
        """
        given = relative_amplitudes(source.astype(np.float64))
        wanted = relative_amplitudes(target.astype(np.float64))
        mean = given.mean(axis=0)
        gains = wanted.mean(axis=0) / mean
        centred = given - mean
        covariance = centred.T @ centred + RIDGE * len(given) * np.eye(len(mean))
        mixing = np.linalg.solve(covariance, centred.T @ (wanted - gains * given))
        return cls(matrix=np.diag(gains) + mixing, offset=-mean @ mixing)

    def __call__(self, readings: Tensor) -> Tensor:
        """Returns the mapped (images, detectors) readings, about as bright as those given."""
        amplitudes = relative_amplitudes(readings) @ readings.new_tensor(self.matrix)
        amplitudes = (amplitudes + readings.new_tensor(self.offset)).clamp_min(DARK_AMPLITUDE)
        relative: Tensor = (amplitudes.square() - DARK_AMPLITUDE**2).clamp_min(0)
        return relative * readings.mean(dim=1, keepdim=True)

    def before_head(self, electronics: StoredElectronics) -> StoredElectronics:
        """Returns the electronics with a linear head that does what this map and then their own head do."""
        weights = electronics["head_weights"]
        # The head weighs how far each amplitude lies from 1.
        at_one = self.matrix.sum(axis=0) + self.offset - 1
        return electronics | {
            "head_weights": (weights @ self.matrix.T).astype(np.float32),
            "head_bias": (electronics["head_bias"] + weights @ at_one).astype(np.float32),
        }


class MappedBatches:
    """Gives the readings of `batches` as `to_camera` says that the camera would read them."""

    def __init__(self, batches: Batches, to_camera: ReadingMap) -> None:
        self.method = batches.method
        self._batches = batches
        self._to_camera = to_camera

    def read(
        self, transmission: Tensor, electronics: Electronics, progress: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Returns the readings and the labels of a random batch, as `Batches.read` says."""
        readings, labels = self._batches.read(transmission, electronics, progress, rng)
        return self._to_camera(readings), labels


class PathWithGains(NetworkPath):
    """A network's `path`, in which the frame of each pass but the last is multiplied by its `gains`."""

    def __init__(self, path: NetworkPath, gains: Sequence[Tensor]) -> None:
        vars(self).update(vars(path))
        self._gains = gains

    def pixels_of_passes(
        self,
        transmission: Tensor,
        pixels: Tensor,
        electronics: Electronics,
        through_camera: Callable[[Tensor], Tensor] | None = None,
    ) -> list[Tensor]:
        """Returns the encoded images that each pass is shown, as `NetworkPath.pixels_of_passes` says."""
        gains = iter(self._gains)

        def with_gains(frames: Tensor) -> Tensor:
            frames = frames * next(gains)
            return through_camera(frames) if through_camera else frames

        return super().pixels_of_passes(transmission, pixels, electronics, with_gains)


@torch.no_grad()
def gains_of_passes(
    path: NetworkPath,
    transmission: Tensor,
    electronics: StoredElectronics,
    images: NDArray[np.uint8],
    frames: Sequence[NDArray[np.float64]],
) -> list[Tensor]:
    """Returns, for each pass but the last, the (rows, columns) gains from the twin's frames to the camera's.

    `frames` has the camera's (images, rows, columns) counts of each such pass. The twin's next pass is shown
    what the camera's was, so that no pass is blamed for the error of the one before.
    """
    like = transmission.real
    gains: list[Tensor] = []

    def as_measured(expected: Tensor) -> Tensor:
        measured = frames[len(gains)]
        gains.append(like.new_tensor(gains_between(expected.numpy(force=True), measured)))
        return like.new_tensor(measured)

    tensors = {name: like.new_tensor(values) for name, values in electronics.items()}
    path.last_pixels(
        transmission, path.first.source.encode(like.new_tensor(images) / 255), tensors, as_measured
    )
    return gains
