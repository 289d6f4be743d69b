"""Random scenes for the twin to be fitted to, and their frames on the twin's grid. No dataset's images."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from labctl.acquire.faults import TableFault, darkness_fault, saturation_fault
from labctl.acquire.imager import Imager
from labctl.acquire.pictures import unexplained_share
from labctl.acquire.probe_scenes import Texture, random_amplitudes, random_drives, random_input_drives
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Layout
from labctl.devices.levels import (
    InputEncoder,
    drive_pattern,
    input_encoder,
    input_phase_pattern,
    typed_response,
)
from labctl.devices.registration import sensor_matrix, to_sensor
from labctl.errors import LabctlError
from labctl.optics.geometry import Box
from labctl.store.calibration import CameraFacts

# The twin follows the light this many neurons beyond each edge of a plane, at the least.
MARGIN = 4
MAX_SATURATED_SHARE = 0.2
MIN_SCENES_TO_CHECK = 4
# Two frames are alike if they differ by less than this share of what frames in a row usually do.
LIKENESS = 0.4
# A frozen frame differs from the one before by at most this many times what a repeat does, as a share.
FROZEN_FACTOR = 4
LEAST_NOISE = 0.005


@dataclass(frozen=True, eq=False)
class Probes:
    """Random scenes and their frames, along the table's axes. Drives and amplitudes run from 0 to 255."""

    drives: NDArray[np.uint8]  # (scenes, layers, rows, columns)
    amplitudes: NDArray[np.uint8]  # (scenes, inputs, rows, columns)
    # (scenes, inputs, rows, columns) counts above dark, NaN where saturated or off the sensor.
    frames: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.drives)

    def __getitem__(self, scenes: slice) -> "Probes":
        return Probes(self.drives[scenes], self.amplitudes[scenes], self.frames[scenes])

    def then(self, later: "Probes") -> "Probes":
        """Returns these scenes, followed by `later` ones that were taken under the same layout."""
        return Probes(
            drives=np.concatenate([self.drives, later.drives]),
            amplitudes=np.concatenate([self.amplitudes, later.amplitudes]),
            frames=np.concatenate([self.frames, later.frames]),
        )


def window_of(neurons: tuple[int, int]) -> tuple[int, int]:
    """Returns the twin's grid, which is quick to transform and has an even margin around the plane."""

    def widened(side: int) -> int:
        length = side + 2 * MARGIN
        while (length - side) % 2 or fft.next_fast_len(length) != length:
            length += 1
        return length

    return widened(neurons[0]), widened(neurons[1])


def take_probes(
    imager: Imager,
    camera: CameraFacts,
    layout: Layout,
    textures: Sequence[Texture],
    inputs: int,
    seed: int,
    advance: Callable[[int], None] = lambda done: None,
    *,
    prints: Mapping[int, NDArray[np.uint8]] | None = None,
    shows_phase: bool = False,
) -> Probes:
    """Takes one scene for each texture, under `inputs` different inputs, and tells `advance` of each.

    `prints` has what `print_drives` returns, to be kept with the panels' drives. If the input `shows_phase`,
    it gets random drives of the scene's texture, which are kept in place of the amplitudes.

    Raises:
        TableFault: The frames are dark or saturated, two in a row are the same, or the first scene gives
            another frame when it is shown again at the end.
    """
    config = layout.applied_to(imager.config)
    rng = np.random.default_rng(seed)
    drives = random_drives(config, rng, textures)
    for index, drive in (prints or {}).items():
        drives[:, index] = drive
    if shows_phase:
        amplitudes = random_input_drives(config, rng, textures, inputs)
        encode = _phase_encoder(config)
    else:
        amplitudes = random_amplitudes(config, rng, len(textures), inputs)
        encode = input_encoder(config)
    view = PlaneView(imager, layout)
    exposure_s = imager.within_range(camera.exposure_s)
    imager.dark(exposure_s, view.crop)

    def take_scene(scene: int, count: int) -> list[NDArray[np.float32]]:
        layers = []
        for index, drive in enumerate(drives[scene] / 255):
            if index + 1 in config.panel_planes:
                layers.append(drive_pattern(config, index, layout.planes[index + 1].oriented(drive)))
        imager.show(layers)
        patterns = [encode(layout.planes[0].oriented(each)) for each in amplitudes[scene, :count] / 255]
        taken = list(imager.pictures(patterns, camera, exposure_s, crop=view.crop))
        if min(np.quantile(counts, 0.999) for counts, _ in taken) < 6 * camera.read_noise_counts:
            raise darkness_fault(exposure_s)
        if max(saturated.mean() for _, saturated in taken) > MAX_SATURATED_SHARE:
            raise saturation_fault(exposure_s)
        return [view.on_plane(*each) for each in taken]

    frames = []
    for scene in range(len(textures)):
        frames.append(take_scene(scene, inputs))
        advance(scene + 1)
    probes = Probes(drives, amplitudes, np.array(frames))
    if len(textures) >= MIN_SCENES_TO_CHECK:
        (again,) = take_scene(0, 1)
        _require_live(probes, again)
    return probes


def _require_live(probes: Probes, first_again: NDArray[np.float32]) -> None:
    """Every frame must differ from the one before by far more than the first does from its repeat."""
    frames = probes.frames.reshape(-1, *first_again.shape)
    changes = [_change(before, after) for before, after in pairwise(frames)]
    usual = float(np.median(changes))
    repeated = _change(frames[0], first_again)
    if not repeated < LIKENESS * usual:
        raise TableFault(
            "A probe gave another frame when it was shown again, so the table changed during the "
            "calibration. Check that every SLM and the camera follow their patterns, and that the beam is "
            "not partly blocked."
        )
    # On a small plane two random inputs can be much alike, but never as alike as a frame and its repeat.
    if min(changes) < min(LIKENESS * usual, FROZEN_FACTOR * max(repeated, LEAST_NOISE)):
        raise TableFault(
            "Two different probes gave the same frame, so the input SLM or the camera froze during the "
            "calibration. Check both, and calibrate again."
        )


def _change(before: NDArray[np.float32], after: NDArray[np.float32]) -> float:
    unknown = np.isnan(before) | np.isnan(after)
    before, after = (ndimage.uniform_filter(np.where(unknown, 0, frame), 3) for frame in (before, after))
    return unexplained_share(after, before)


def _phase_encoder(config: BenchConfig) -> InputEncoder:
    """Returns what shows drives from 0 to 1 on an input that shows a phase."""
    rising = np.abs(typed_response(config.slms[config.input.slm]))
    return lambda drive: input_phase_pattern(config, drive * rising[-1], rising)


class PlaneView:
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
        """Returns the `counts` of `crop` on the neurons, with NaN where `saturated` or off the sensor."""

        def warped(values: NDArray[Any], method: int, outside: float) -> NDArray[np.float32]:
            if self._size_px > 1.2:
                values = cv2.GaussianBlur(values, (0, 0), math.sqrt((self._size_px**2 - 1) / 12))
            flags = method | cv2.WARP_INVERSE_MAP
            size = self._neurons[::-1]
            return np.asarray(cv2.warpAffine(values, self._matrix, size, flags=flags, borderValue=(outside,)))

        unknown = warped(saturated.astype(np.float32), cv2.INTER_LINEAR, 1) > 0.02
        return np.where(unknown, np.float32(np.nan), warped(counts, cv2.INTER_LANCZOS4, 0))
