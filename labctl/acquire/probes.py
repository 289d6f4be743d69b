"""Random scenes for the twin to be fitted to, and their frames on the twin's grid. No dataset's images."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, special

from labctl.acquire.imager import Imager, no_light_error, saturated_error
from labctl.devices.layout import Layout
from labctl.devices.levels import drive_pattern, input_encoder
from labctl.devices.registration import sensor_matrix, to_sensor
from labctl.errors import LabctlError
from labctl.optics.geometry import Box
from labctl.store.calibration import CameraFacts

# The twin follows the light this many neurons beyond each edge of a plane, at the least.
MARGIN = 4
MAX_SATURATED_SHARE = 0.2


@dataclass(frozen=True)
class Texture:
    """Of a layer's drive: its correlation length in neurons, and the share of the levels that it spans."""

    width: float
    span: float
    # Above 1 the drive wraps around, which leaves the jumps that a real mask has.
    turns: float = 1


@dataclass(frozen=True, eq=False)
class Probes:
    """Along the table's axes. Drives and amplitudes run from 0 to 255."""

    drives: NDArray[np.uint8]  # (scenes, layers, rows, columns)
    amplitudes: NDArray[np.uint8]  # (scenes, inputs, rows, columns)
    # (scenes, inputs, rows, columns) counts above dark, NaN where saturated or off the sensor.
    frames: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.drives)

    def __getitem__(self, scenes: slice) -> "Probes":
        return Probes(self.drives[scenes], self.amplitudes[scenes], self.frames[scenes])


def window_of(neurons: tuple[int, int]) -> tuple[int, int]:
    """The twin's grid: quick to transform, with as many neurons beyond one edge as beyond the other."""

    def widened(side: int) -> int:
        length = side + 2 * MARGIN
        while (length - side) % 2 or fft.next_fast_len(length) != length:
            length += 1
        return length

    return widened(neurons[0]), widened(neurons[1])


def smooth_noise(rng: np.random.Generator, shape: tuple[int, int], width: float) -> NDArray[np.float32]:
    noise = ndimage.gaussian_filter(rng.random(shape) - 0.5, width, mode="wrap")
    return np.asarray(noise / noise.std(), np.float32)


def take_probes(
    imager: Imager,
    camera: CameraFacts,
    layout: Layout,
    textures: Sequence[Texture],
    inputs: int,
    seed: int,
    advance: Callable[[int], None] = lambda done: None,
) -> Probes:
    """One scene for each texture, under `inputs` different inputs."""
    config, rng = layout.applied_to(imager.config), np.random.default_rng(seed)
    drives = _quantised([[_drive(rng, config.neurons, each) for _ in config.layers] for each in textures])
    amplitudes = _quantised([[_amplitude(rng, config.neurons, i) for i in range(inputs)] for _ in textures])
    encode, view = input_encoder(config), _View(imager, layout)
    imager.dark(camera.exposure_s, view.crop)
    frames = []
    for scene, (layers, lit) in enumerate(zip(drives / 255, amplitudes / 255, strict=True)):
        imager.show(
            [drive_pattern(config, i, layout.planes[i + 1].oriented(each)) for i, each in enumerate(layers)]
        )
        patterns = [encode(layout.planes[0].oriented(each)) for each in lit]
        taken = list(imager.pictures(patterns, camera, camera.exposure_s, crop=view.crop))
        if min(np.quantile(counts, 0.999) for counts, _ in taken) < 6 * camera.read_noise_counts:
            raise no_light_error()
        if max(saturated.mean() for _, saturated in taken) > MAX_SATURATED_SHARE:
            raise saturated_error()
        frames.append([view.on_plane(*each) for each in taken])
        advance(scene + 1)
    return Probes(drives, amplitudes, np.array(frames))


def _drive(rng: np.random.Generator, shape: tuple[int, int], texture: Texture) -> NDArray[Any]:
    even = special.ndtr(smooth_noise(rng, shape, texture.width))
    lowest = (1 - texture.span) * (0.5 if texture.span < 0.3 else rng.random())
    return np.asarray(lowest + texture.span * (even * texture.turns % 1))


def _amplitude(rng: np.random.Generator, shape: tuple[int, int], index: int) -> NDArray[Any]:
    """Bright ones show the layers best. Darker ones show the input itself, and its leak."""
    mean, depth, width = ((0.85, 0.2, 3), (0.5, 0.6, 4))[index % 2]
    return mean + depth * smooth_noise(rng, shape, width)


def _quantised(values: Any) -> NDArray[np.uint8]:
    return np.asarray(np.rint(np.clip(values, 0, 1) * 255), np.uint8)


class _View:
    """The output plane as the sensor sees it."""

    def __init__(self, imager: Imager, layout: Layout) -> None:
        self._neurons = rows, columns = imager.config.neurons
        corners = to_sensor(layout.camera, self._neurons, [(0, 0), (0, columns), (rows, 0), (rows, columns)])
        self._size_px = size_px = layout.camera.pixels_per_neuron
        first = np.maximum(corners.min(axis=0) - 3 * size_px - 3, 0).astype(int)
        last = np.minimum(corners.max(axis=0) + 3 * size_px + 3, imager.status.camera_shape).astype(int)
        if (last <= first).any():
            raise LabctlError(
                "The output plane lies off the sensor. Correct or remove [camera.registration]."
            )
        self.crop = Box(*first.tolist(), *(last - first).tolist())
        # OpenCV counts columns first.
        self._matrix = np.c_[sensor_matrix(layout.camera)[::-1, ::-1], (corners[0] - first)[::-1]]

    def on_plane(self, counts: NDArray[np.float32], saturated: NDArray[np.bool_]) -> NDArray[np.float32]:
        def warped(values: NDArray[Any], method: int, outside: float) -> NDArray[np.float32]:
            if self._size_px > 1.2:
                values = cv2.GaussianBlur(values, (0, 0), math.sqrt((self._size_px**2 - 1) / 12))
            flags, size = method | cv2.WARP_INVERSE_MAP, self._neurons[::-1]
            return np.asarray(cv2.warpAffine(values, self._matrix, size, flags=flags, borderValue=(outside,)))

        unknown = warped(saturated.astype(np.float32), cv2.INTER_LINEAR, 1) > 0.02
        return np.where(unknown, np.float32(np.nan), warped(counts, cv2.INTER_LANCZOS4, 0))
