"""Choosing the geometry that a network is trained for."""

from typing import Any

from labctl.acquire.beam_shape import has_focus_on
from labctl.api.benches import BenchLike, config_of
from labctl.devices.choice import named_bench
from labctl.devices.config import BenchConfig, overlap
from labctl.errors import LabctlError, did_you_mean
from labctl.optics.geometry import Box, Geometry, default_detectors
from labctl.optics.heads import HEADS
from labctl.optics.system import OpticalSystem

# In neurons. A smaller detector would lose its spot on a table that is a neuron out of line.
SMALLEST_DETECTOR = 4


def geometry_for(
    classes: int, bench: BenchLike = None, *, image_shape: tuple[int, ...] | None = None, **changes: Any
) -> Geometry:
    """Returns a geometry whose detectors suit its head and the number of classes.

    Args:
        classes: The number of classes.
        bench: The bench whose optics are used: a preset's name, a file, its settings or an open bench. None
            is the bench chosen by LABCTL_BENCH or `labctl bench use`, or else the default `Geometry()`.
        image_shape: The (height, width) of the images in pixels. If it is given and `input_shape` is not,
            the images are shown as large as fits without distortion.
        **changes: Fields of `Geometry` to change, such as `shape=(64, 64)` or `distances_m=(0.09, 0.09)`.
            The detectors are scaled to the shape unless they are given. A phase-encoded image is resized
            to the nearest pixel unless `resize` is given, which trains far sooner.

    Raises:
        LabctlError: The bench cannot be read, or a field is unknown or out of range.
    """
    config = training_bench(bench)
    base = config.geometry() if config else Geometry()
    # Two detectors that fit almost any plane stand in, until the plane's shape has been checked.
    placeholders = {"detectors": ((0, 0, 1, 1), (0, 1, 1, 1)), "head": "max", "class_count": None}
    shape = base.changed("geometry", **(changes | placeholders)).shape
    head = changes.get("head", base.head)
    if head not in HEADS:
        raise LabctlError(f"No head is called {head!r}.{did_you_mean(str(head), HEADS)}")
    defaults: dict[str, Any] = {"detectors": default_detectors(shape, classes, head)}
    if HEADS[head].detectors_a_class is None:
        defaults["class_count"] = classes
    if changes.get("input_encoding") == "phase":
        defaults["resize"] = "nearest"
    geometry = base.changed("geometry", **(defaults | changes))
    if "class_count" in defaults and "detectors" not in changes:
        geometry = _without_bins_on_zero_order(geometry)
    if image_shape is None:
        return geometry
    return without_distortion(geometry, image_shape)


def _without_bins_on_zero_order(geometry: Geometry) -> Geometry:
    """A focused zero order on a bin would set the exposure, and leave the other bins in the read noise."""
    system = OpticalSystem.of(geometry)
    if geometry.carrier_periods_m or not has_focus_on(system, geometry.layers + 1):
        return geometry
    rows, columns = geometry.shape
    middle = Box((rows - 1) // 2, (columns - 1) // 2, 2, 2)
    return geometry.changed(detectors=[box for box in geometry.detectors if not overlap(box, middle)])


def with_smaller_detectors(geometry: Geometry, scale: float) -> Geometry:
    """Returns the geometry with its detectors' sides times `scale`, down to `SMALLEST_DETECTOR` neurons.

    Detectors that the user has placed stay as they are, and so do the bins of a linear head.
    """
    has_bins = HEADS[geometry.head].detectors_a_class is None
    if has_bins or geometry.detectors != default_detectors(geometry.shape, geometry.classes, geometry.head):
        return geometry
    smaller = []
    for box in geometry.detectors:
        height = min(box.height, max(SMALLEST_DETECTOR, round(scale * box.height)))
        width = min(box.width, max(SMALLEST_DETECTOR, round(scale * box.width)))
        top = box.top + (box.height - height) // 2
        left = box.left + (box.width - width) // 2
        smaller.append(Box(top, left, height, width))
    return geometry.changed(detectors=smaller)


def training_bench(bench: BenchLike) -> BenchConfig | None:
    """Returns the settings of a bench that is given or chosen, or None if there is neither."""
    if bench is None:
        return named_bench(None)
    return config_of(bench)


def without_distortion(geometry: Geometry, image_shape: tuple[int, ...]) -> Geometry:
    """Returns the geometry with an `input_shape` in the images' proportions, unless it states one."""
    if geometry.input_shape is not None:
        return geometry
    height, width = image_shape
    plane = OpticalSystem.of(geometry).input.own_shape
    scale = min(plane[0] / height, plane[1] / width)
    input_shape = (max(1, round(height * scale)), max(1, round(width * scale)))
    if input_shape == plane:
        return geometry
    return geometry.changed(input_shape=input_shape)
