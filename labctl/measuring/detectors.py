"""A network's detectors on the camera: as boxes of pixels that the service sums, or as one sparse matrix."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from labctl.devices.config import Registration
from labctl.devices.registration import sensor_matrix, to_sensor
from labctl.errors import LabctlError
from labctl.optics.geometry import Box, Geometry
from labctl.optics.passes import BIN_NEURONS, frame_shape
from labctl.store.sensor_gain import SensorGain

# A pixel on a detector's edge counts by the share of it that is inside, rounded to one of this many steps.
# The finest that keeps within the budget is used: only long, slanted edges need the coarse ones, and along
# them the rounding averages out.
COVERAGE_STEPS = (256, 4, 2, 1)
# A shorter edge than this, in pixels, is too short for that.
LONG_EDGE_PX = 32
BOX_BUDGET = 2000


class _Patch(NamedTuple):
    """The share of each pixel that lies in a detector, in a block of pixels from (top, left) on."""

    top: int
    left: int
    coverage: NDArray[np.float64]


class DetectorMap:
    """Where a network's detectors lie on a sensor of (rows, columns) pixels.

    Args:
        geometry: The network's.
        registration: Where its output plane lies on the sensor.
        sensor_shape: The sensor's rows and columns.
        whole_frame: Takes as detectors the bins that are read between two passes, row by row.
        gain: The sensor's gain, by which each pixel's counts are divided. None takes them as they are.

    Attributes:
        corners_px: The (row, column) of each detector's corners in order around it, as (detectors, 4, 2).
        areas_px: Each detector's area.
        crop: The part of the sensor that holds them all.
        inside: Marks the pixels of `crop` that count towards a detector.
        boxes: Each reading is a weighted sum of the sums over these. It is None where that would need too
            many, or where each pixel has its own gain, so that the crop itself has to be fetched.

    Raises:
        LabctlError: A detector lies off the sensor, or is far smaller than a pixel.
    """

    def __init__(
        self,
        geometry: Geometry,
        registration: Registration,
        sensor_shape: tuple[int, int],
        *,
        whole_frame: bool = False,
        gain: SensorGain | None = None,
    ) -> None:
        detectors = _frame_bins(geometry.shape) if whole_frame else geometry.detectors
        self.corners_px = to_sensor(registration, geometry.shape, [_corners(d) for d in detectors])
        _require_on_sensor(self.corners_px, sensor_shape, whole_frame)
        self.areas_px = np.array([d.height * d.width for d in detectors], np.float64)
        self.areas_px *= registration.pixels_per_neuron**2
        patches = []
        for detector, corners in zip(detectors, self.corners_px, strict=True):
            patches.append(_coverage(detector, corners, registration, sensor_shape))
        steps = None
        self.boxes: list[Box] | None = None
        if not whole_frame and gain is None:
            shortest_px = min(min(d.height, d.width) for d in detectors) * registration.pixels_per_neuron
            steps = self._find_boxes(patches, has_long_edges=shortest_px >= LONG_EDGE_PX)
        self._make_matrix(patches, steps or COVERAGE_STEPS[0])
        self._gains = gain.at_pixels(self.crop).take(self._pixels) if gain else None

    def read(self, cropped: NDArray[Any]) -> NDArray[np.float64]:
        """Returns each detector's reading, from the `crop` of a frame.

        The dark level is divided by the gain too, so subtract it from `cropped`, or subtract its own reading.
        """
        return np.asarray(self._matrix @ self._corrected(cropped))

    def read_amplitudes(self, above_dark: NDArray[Any]) -> NDArray[np.float64]:
        """Returns the mean root of the counts in each detector, from a frame's `crop` less its dark level."""
        roots = np.sqrt(np.maximum(self._corrected(above_dark), 0))
        return np.asarray(self._matrix @ roots / self.areas_px)

    def _corrected(self, cropped: NDArray[Any]) -> NDArray[np.float64]:
        """Returns the counts of the pixels that lie in a detector, without the sensor's gain."""
        counts = cropped.take(self._pixels).astype(np.float64)
        return counts if self._gains is None else counts / self._gains

    def readings(self, box_sums: NDArray[Any]) -> NDArray[np.float64]:
        """Returns what `read` does, from the sum over each of `boxes`."""
        by_levels = np.bincount(self._labels, self._levels * box_sums)
        return np.asarray(by_levels * self._scales)

    def times_counted(self, marked: NDArray[np.bool_]) -> int:
        """Returns how many marked pixels of `crop` the detectors have. One that two share counts twice."""
        return int(self._times_counted[marked].sum())

    def _find_boxes(self, patches: Sequence[_Patch], has_long_edges: bool) -> int | None:
        """Sets `boxes` if they fit the budget, and then returns their number of coverage steps."""
        for steps in COVERAGE_STEPS if has_long_edges else COVERAGE_STEPS[:1]:
            pieces = []
            for label, patch in enumerate(patches):
                for box, level in _equal_boxes(_levels(patch, steps), patch.top, patch.left):
                    pieces.append((label, box, level))
            if len(pieces) <= BOX_BUDGET:
                self.boxes = [box for _, box, _ in pieces]
                self._labels = np.array([label for label, _, _ in pieces], np.intp)
                self._levels = np.array([level for _, _, level in pieces], np.float64)
                return steps
        return None

    def _make_matrix(self, patches: Sequence[_Patch], steps: int) -> None:
        entries = []
        for label, patch in enumerate(patches):
            levels = _levels(patch, steps)
            down, across = np.nonzero(levels)
            if not len(down):
                raise LabctlError("A detector is far smaller than a camera pixel. Check pixels_per_neuron.")
            entries.append(
                [np.full(len(down), label), patch.top + down, patch.left + across, levels[down, across]]
            )
        labels, rows, columns, levels = np.concatenate(entries, axis=1)
        top = int(rows.min())
        left = int(columns.min())
        self.crop = Box(top, left, int(rows.max()) + 1 - top, int(columns.max()) + 1 - left)
        shape = (self.crop.height, self.crop.width)
        pixels = np.ravel_multi_index((rows - top, columns - left), shape)
        # Each detector's weights add up to its true area.
        self._scales = self.areas_px / np.bincount(labels, levels)
        weights = levels * self._scales[labels]
        self._pixels, places = np.unique(pixels, return_inverse=True)
        self._matrix = csr_array((weights, (labels, places)), shape=(len(patches), len(self._pixels)))
        self._times_counted = np.bincount(pixels, minlength=shape[0] * shape[1]).reshape(shape)
        self.inside = self._times_counted > 0


@lru_cache(maxsize=2)
def detector_map(
    geometry: Geometry,
    registration: Registration,
    sensor_shape: tuple[int, int],
    whole_frame: bool,
    gain: SensorGain | None = None,
) -> DetectorMap:
    """Returns a `DetectorMap` that is shared, since one of thousands of bins takes a while to make."""
    return DetectorMap(geometry, registration, sensor_shape, whole_frame=whole_frame, gain=gain)


def plane_on_sensor(shape: tuple[int, int], registration: Registration, sensor_shape: tuple[int, int]) -> Box:
    """Returns the sensor's pixels that hold an output plane of `shape` neurons, with its detectors."""
    corners_px = to_sensor(registration, shape, _corners(Box(0, 0, *shape)))
    top, left, bottom, right = _pixel_bounds(corners_px, sensor_shape)
    return Box(top, left, bottom - top, right - left)


def _pixel_bounds(corners_px: NDArray[np.float64], sensor_shape: tuple[int, int]) -> tuple[int, ...]:
    top, left = np.maximum(np.floor(corners_px.min(axis=0)), 0).astype(int).tolist()
    bottom, right = np.minimum(np.ceil(corners_px.max(axis=0)) + 1, sensor_shape).astype(int).tolist()
    return top, left, bottom, right


def _frame_bins(shape: tuple[int, int]) -> tuple[Box, ...]:
    bins = []
    for row, column in product(*map(range, frame_shape(shape))):
        bins.append(Box(BIN_NEURONS * row, BIN_NEURONS * column, BIN_NEURONS, BIN_NEURONS))
    return tuple(bins)


def _levels(patch: _Patch, steps: int) -> NDArray[np.int64]:
    return np.asarray(np.rint(patch.coverage * steps), np.int64)


def _corners(detector: Box) -> list[tuple[float, float]]:
    top = detector.top - 0.5
    left = detector.left - 0.5
    bottom = top + detector.height
    right = left + detector.width
    return [(top, left), (top, right), (bottom, right), (bottom, left)]


def _require_on_sensor(
    corners_px: NDArray[np.float64], sensor_shape: tuple[int, int], whole_frame: bool
) -> None:
    half = np.array(sensor_shape) / 2
    beyond = (np.abs(corners_px + 0.5 - half) > half + 1e-6).any(axis=(1, 2))
    if beyond.any():
        label = int(beyond.argmax())
        culprit = "The output plane, all of which passes need," if whole_frame else f"Detector {label}"
        corners = corners_px.reshape(-1, 2) if whole_frame else corners_px[label]
        top, left = corners.min(axis=0)
        bottom, right = corners.max(axis=0)
        raise LabctlError(
            f"{culprit} lies off the {sensor_shape[0]} x {sensor_shape[1]} sensor, at rows {top:.0f} "
            f"to {bottom:.0f} and columns {left:.0f} to {right:.0f}. Move the camera, or correct "
            "[camera.registration] in the bench file."
        )


def _coverage(
    detector: Box, corners_px: NDArray[np.float64], registration: Registration, sensor_shape: tuple[int, int]
) -> _Patch:
    top, left, bottom, right = _pixel_bounds(corners_px, sensor_shape)
    offsets = np.moveaxis(np.mgrid[top:bottom, left:right], 0, -1) - corners_px.mean(axis=0)
    along_sides = np.abs(offsets @ sensor_matrix(registration)) / registration.pixels_per_neuron
    sides_px = np.array([detector.height, detector.width]) * registration.pixels_per_neuron
    shares = np.clip(sides_px / 2 - along_sides + 0.5, 0, np.minimum(sides_px, 1))
    return _Patch(top, left, shares.prod(axis=-1))


def _equal_boxes(levels: NDArray[np.int64], top: int, left: int) -> Iterator[tuple[Box, int]]:
    """Tiles the nonzero part of a patch with boxes of one level each: runs along rows, joined downwards."""
    first_rows: dict[tuple[int, int, int], int] = {}
    for row, line in enumerate(np.pad(levels, ((0, 1), (1, 1)))):
        edges = np.flatnonzero(np.diff(line)).tolist()
        runs = [(start, end - start, int(line[end])) for start, end in pairwise(edges) if line[end]]
        continued = {run: first_rows.pop(run, row) for run in runs}
        for (start, width, level), first in first_rows.items():
            yield Box(top + first, left + start, row - first, width), level
        first_rows = continued
