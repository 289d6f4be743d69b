"""The network's detectors as boxes of camera pixels, which the service can sum."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.devices.config import Registration
from labctl.devices.registration import sensor_matrix, to_sensor
from labctl.errors import LabctlError
from labctl.optics.geometry import Box, Geometry

# A pixel on a detector's edge counts by the share of it that is inside, rounded to one of this many steps.
# The finest that keeps within the budget is used: only long, slanted edges need the coarse ones, and along
# them the rounding averages out.
COVERAGE_STEPS = (256, 4, 2, 1)
BOX_BUDGET = 2000


class DetectorMap:
    """Where a network's detectors lie on a sensor of (rows, columns) pixels.

    Each detector's reading is a weighted sum of the sums over `boxes`, which all lie within `crop`.

    Raises:
        LabctlError: A detector lies off the sensor, or is far smaller than a pixel.
    """

    def __init__(self, geometry: Geometry, registration: Registration, sensor_shape: tuple[int, int]) -> None:
        # (classes, 4, 2): the (row, column) of each detector's corners, in order around it.
        self.corners_px = to_sensor(registration, geometry.shape, [_corners(d) for d in geometry.detectors])
        _require_on_sensor(self.corners_px, sensor_shape)
        patches = [
            _coverage(detector, corners, registration, sensor_shape)
            for detector, corners in zip(geometry.detectors, self.corners_px, strict=True)
        ]
        for steps in COVERAGE_STEPS:
            pieces = [
                (label, box, level)
                for label, (top, left, coverage) in enumerate(patches)
                for box, level in _equal_boxes(np.rint(coverage * steps).astype(np.int64), top, left)
            ]
            if len(pieces) <= BOX_BUDGET:
                break
        self.boxes = [box for _, box, _ in pieces]
        self._labels = np.array([label for label, _, _ in pieces], np.intp)
        if len(set(self._labels)) < geometry.classes:
            raise LabctlError("A detector is far smaller than a camera pixel. Check pixels_per_neuron.")

        tops, lefts, heights, widths = np.array(self.boxes).T
        self.box_pixels = heights * widths
        self._weights = np.array([level for _, _, level in pieces], np.float64)
        self.areas_px = np.array([d.height * d.width for d in geometry.detectors], np.float64)
        self.areas_px *= registration.pixels_per_neuron**2
        self._weights *= (self.areas_px / self.readings(self.box_pixels))[self._labels]

        top = int(tops.min())
        left = int(lefts.min())
        self.crop = Box(top, left, int((tops + heights).max()) - top, int((lefts + widths).max()) - left)
        self._in_crop = [box._replace(top=box.top - top, left=box.left - left).slices for box in self.boxes]
        self.inside = np.zeros((self.crop.height, self.crop.width), bool)
        for slices in self._in_crop:
            self.inside[slices] = True

    def box_sums(self, cropped: NDArray[Any]) -> NDArray[np.float64]:
        """Returns what the service would answer for `boxes`, from the `crop` of a frame."""
        return np.array([cropped[slices].sum(dtype=np.float64) for slices in self._in_crop])

    def readings(self, box_sums: NDArray[Any]) -> NDArray[np.float64]:
        """Returns each detector's reading, from the sum over each of `boxes`."""
        return np.bincount(self._labels, self._weights * box_sums).astype(np.float64, copy=False)


def _corners(detector: Box) -> list[tuple[float, float]]:
    top = detector.top - 0.5
    left = detector.left - 0.5
    bottom = top + detector.height
    right = left + detector.width
    return [(top, left), (top, right), (bottom, right), (bottom, left)]


def _require_on_sensor(corners_px: NDArray[np.float64], sensor_shape: tuple[int, int]) -> None:
    half = np.array(sensor_shape) / 2
    beyond = (np.abs(corners_px + 0.5 - half) > half + 1e-6).any(axis=(1, 2))
    if beyond.any():
        label = int(beyond.argmax())
        top, left = corners_px[label].min(axis=0)
        bottom, right = corners_px[label].max(axis=0)
        raise LabctlError(
            f"Detector {label} lies off the {sensor_shape[0]} x {sensor_shape[1]} sensor, at rows {top:.0f} "
            f"to {bottom:.0f} and columns {left:.0f} to {right:.0f}. Move the camera, or correct "
            "[camera.registration] in the bench file."
        )


def _coverage(
    detector: Box, corners_px: NDArray[np.float64], registration: Registration, sensor_shape: tuple[int, int]
) -> tuple[int, int, NDArray[np.float64]]:
    """A patch's top and left, and the share of each of its pixels that lies in the detector."""
    top, left = np.maximum(np.floor(corners_px.min(axis=0)), 0).astype(int).tolist()
    bottom, right = np.minimum(np.ceil(corners_px.max(axis=0)) + 1, sensor_shape).astype(int).tolist()
    offsets = np.moveaxis(np.mgrid[top:bottom, left:right], 0, -1) - corners_px.mean(axis=0)
    along_sides = np.abs(offsets @ sensor_matrix(registration)) / registration.pixels_per_neuron
    sides_px = np.array([detector.height, detector.width]) * registration.pixels_per_neuron
    return top, left, np.clip(sides_px / 2 - along_sides + 0.5, 0, np.minimum(sides_px, 1)).prod(axis=-1)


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
