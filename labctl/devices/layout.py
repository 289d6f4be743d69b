"""Where each plane of a table truly lies.

Positions are (row, column) in neurons from the beam's axis. The axes are those of the last layer as the
bench file has it, since a table and its mirror image cannot be told apart. A plane's cells are its neurons
as the panel shows them, in whole pixels; flips aside, they are never resampled on their way to the panel.
"""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig, Registration
from labctl.devices.control import BenchStatus
from labctl.devices.plane_config import Region
from labctl.devices.registration import sensor_matrix
from labctl.settings import GrownSettings, Settings

# A plane on which the axis moves by less than this share of its move on the input is at the beam's focus.
SMALLEST_GAIN = 1e-3


class Placement(GrownSettings):
    """Where one plane lies: the whole pixels and flips that its panel can make up, and what is left."""

    LATER_KEYS = ("stretch",)

    # How far the plane's region is moved on its panel, from where the bench file has it.
    offset_px: tuple[int, int] = (0, 0)
    flip_rows: bool = False
    flip_columns: bool = False
    transposed: bool = False
    # What is left: the cell at u lies at rotation(scales * u + shift).
    shift: tuple[float, float] = (0, 0)
    rotation_deg: float = 0
    scale: float = 1
    # The plane is taller by this share, and narrower by as much, as when it is met obliquely.
    stretch: float = 0

    @property
    def scales(self) -> NDArray[np.float64]:
        """The size of a cell in neurons, down the plane and across it."""
        return np.array([self.scale * (1 + self.stretch), self.scale * (1 - self.stretch)])

    def oriented(self, cells: NDArray[Any]) -> NDArray[Any]:
        """Returns (rows, columns) values along the panel's axes, given them along the table's."""
        cells = cells.T if self.transposed else cells
        return cells[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]

    def from_panel(self, cells: NDArray[Any]) -> NDArray[Any]:
        """Returns (rows, columns) values along the table's axes, given them along the panel's."""
        cells = cells[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]
        return cells.T if self.transposed else cells

    @property
    def orientation(self) -> NDArray[np.float64]:
        """The 2 x 2 matrix that takes a step on the panel to a step along the table's axes."""
        flips = np.diag(np.where([self.flip_rows, self.flip_columns], -1.0, 1.0))
        return flips[::-1] if self.transposed else flips

    @property
    def residual(self) -> NDArray[np.float64]:
        """The homogeneous 3 x 3 matrix that takes a cell to its position."""
        matrix = np.eye(3)
        matrix[:2] = rotation_matrix(self.rotation_deg) @ np.c_[np.diag(self.scales), self.shift]
        return matrix

    @property
    def position(self) -> NDArray[np.float64]:
        """Where the plane's middle lies, in (rows, columns) of its neurons from the axis."""
        return self.residual[:2, 2]

    def position_px(self, config: BenchConfig, region: Region) -> NDArray[np.float64]:
        """Returns where the beam's axis meets the panel, in pixels from the middle of the typed region."""
        steps = -self.orientation.T @ (self.shift / self.scales) * config.pixels_per_neuron(region)
        return np.asarray(self.offset_px + np.where([region.flip_rows, region.flip_columns], -steps, steps))

    def centred(self, config: BenchConfig, region: Region) -> Self:
        """Returns the same plane, with as much of its shift as possible turned into a move on the panel."""
        whole_px = np.rint(self.position_px(config, region))
        return self.at_offset(config, region, within_panel(config, region, whole_px))

    def at_offset(self, config: BenchConfig, region: Region, offset: NDArray[np.int64]) -> Self:
        """Returns the same plane, with its region moved by `offset` pixels from the bench file's place."""
        signs = np.where([region.flip_rows, region.flip_columns], -1, 1)
        steps = (offset - self.position_px(config, region)) * signs
        shift = self.orientation @ steps * self.scales / config.pixels_per_neuron(region)
        return self.changed(offset_px=offset.tolist(), shift=shift.tolist())


class Layout(Settings):
    """Where every plane of a table lies, and where its output lies on the camera."""

    # The input, then the layers.
    planes: tuple[Placement, ...]
    camera: Registration

    @classmethod
    def typed(cls, status: BenchStatus) -> Self:
        """Returns the layout that the bench file states.

        With no registration typed, the camera is taken to be centred, at one pixel a neuron.
        """
        rows, columns = status.camera_shape
        centred = Registration(centre_px=((rows - 1) / 2, (columns - 1) / 2), pixels_per_neuron=1)
        planes = (Placement(),) * (len(status.config.layers) + 1)
        return cls(planes=planes, camera=status.config.camera.registration or centred)

    def centred(self, config: BenchConfig) -> Self:
        """Returns the same table, with every region moved as near to the beam's axis as its panel allows."""
        planes = list(self.planes)
        for number, region in config.panel_planes.items():
            planes[number] = planes[number].centred(config, region)
        return self.changed(planes=planes)

    def with_layers_near(self, other: "Layout", config: BenchConfig) -> Self:
        """Returns the same table with its axis moved, so that the layers' cells lie where `other` has them.

        No frame shows where the axis is to within a pixel, and the detectors and the image follow it at no
        cost. A mask loses by being interpolated, so the axis is put where the layers need the least of that.
        A print cannot be moved on a panel, so with prints the axis is put at their mean instead.
        """
        if config.has_print:
            return self.with_axis_on_prints(config)
        gains = _axis_gains(config)
        last = max(number for number in config.panel_planes if gains[number].all())
        # By how many of its panel's pixels the axis moves on each plane.
        pixels = np.array([config.pixels_per_neuron(each) for each in config.regions()])[:, None] * gains[:-1]
        apart_px = []
        for number, region in config.panel_planes.items():
            if number and np.allclose(pixels[number], pixels[last], rtol=0.1):
                apart = np.subtract(self.planes[number].shift, other.planes[number].shift)
                apart_px.append(apart * config.pixels_per_neuron(region))
        if not apart_px:
            return self.centred(config)
        # The mean is taken around a circle, since whole pixels are made up by moving a region.
        mean_px = np.angle(np.exp(1j * math.tau * np.array(apart_px)).mean(axis=0)) / math.tau
        return self._with_axis_moved(config, mean_px / pixels[last])

    def with_axis_on_prints(self, config: BenchConfig) -> Self:
        """Returns the same table, `centred` on the axis that passes nearest to the middles of its prints."""
        prints = [number for number in range(len(self.planes)) if number not in config.panel_planes]
        gains = _axis_gains(config)[prints]
        if not gains.any():
            return self.centred(config)
        positions = np.array([self.planes[number].position for number in prints])
        return self._with_axis_moved(config, (gains * positions).sum(axis=0) / np.square(gains).sum(axis=0))

    def _with_axis_moved(self, config: BenchConfig, move: NDArray[np.float64]) -> Self:
        """Moves the axis parallel to itself on the input, by (rows, columns) of its neurons."""
        *on_planes, on_camera = _axis_gains(config) * move
        planes = []
        for plane, on_plane in zip(self.planes, on_planes, strict=True):
            shift = plane.shift - rotation_matrix(-plane.rotation_deg) @ on_plane
            planes.append(plane.changed(shift=shift.tolist()))
        centre_px = self.camera.centre_px + sensor_matrix(self.camera) @ on_camera
        camera = self.camera.changed(centre_px=centre_px.tolist())
        return self.changed(planes=planes, camera=camera).centred(config)

    def at_offsets_of(self, other: "Layout", config: BenchConfig) -> Self:
        """Returns the same table, with every region where `other` has it on its panel."""
        planes = list(self.planes)
        for number, region in config.panel_planes.items():
            offset_px = np.array(other.planes[number].offset_px)
            planes[number] = planes[number].at_offset(config, region, offset_px)
        return self.changed(planes=planes)

    def applied_to(self, config: BenchConfig) -> BenchConfig:
        """Returns the bench's settings with its regions moved to where this layout has them."""
        moved = [
            moved_region(config, plane, placement.offset_px) if isinstance(plane, Region) else plane
            for plane, placement in zip((config.input, *config.layers), self.planes, strict=True)
        ]
        return config.model_copy(update={"input": moved[0], "layers": tuple(moved[1:])})


def _axis_gains(config: BenchConfig) -> NDArray[np.float64]:
    """Returns (planes + 1, 2): how far a ray lies from the axis on each plane and on the output, in their
    neurons, if it leaves the input one neuron from the axis and parallel to it.
    """
    system = bench_system(config)
    pitches_m = np.array([[line.pitch_m for line in plane.lines] for plane in system.planes])
    scales = np.array([system.ray_matrix(0, number)[0, 0] for number in range(len(pitches_m))])
    gains = scales[:, None] * pitches_m[0] / pitches_m
    return np.where(np.abs(gains) < SMALLEST_GAIN, 0, gains)


def rotation_matrix(angle_deg: float) -> NDArray[np.float64]:
    """Returns the 2 x 2 matrix that turns a (row, column) position by an angle in degrees."""
    cosine = math.cos(math.radians(angle_deg))
    sine = math.sin(math.radians(angle_deg))
    return np.array([[cosine, -sine], [sine, cosine]])


def within_panel(config: BenchConfig, region: Region, offset_px: NDArray[Any]) -> NDArray[np.int64]:
    """Returns as much of a (rows, columns) move, in pixels, as keeps the region on its panel."""
    box = config.box(region)
    corner = np.array([box.top, box.left])
    room = np.subtract(config.slms[region.slm].shape_px, (box.height, box.width))
    return np.asarray(np.clip(corner + offset_px, 0, room) - corner, np.int64)


def moved_region(config: BenchConfig, region: Region, offset_px: tuple[int, int]) -> Region:
    """Returns a region that is moved on its panel by (rows, columns) pixels."""
    box = config.box(region)
    return region.model_copy(update={"top_px": box.top + offset_px[0], "left_px": box.left + offset_px[1]})


def resampled(values: NDArray[Any], source: Placement, target: Placement, order: int) -> NDArray[Any]:
    """Returns (rows, columns) values for the cells of `source`, taken where the cells of `target` lie.

    `order` is that of the interpolating spline. If the cells coincide, `values` itself is returned.
    """
    # Every frame's input comes this way, so the usual case does without the matrices.
    names = ("shift", "rotation_deg", "scale", "stretch")
    if all(getattr(source, name) == getattr(target, name) for name in names):
        return values
    matrix = np.linalg.inv(source.residual) @ target.residual
    if np.allclose(matrix, np.eye(3), atol=1e-9):
        return values
    centre = (np.array(values.shape) - 1) / 2
    offset = centre - matrix[:2, :2] @ centre + matrix[:2, 2]
    return np.asarray(ndimage.affine_transform(values, matrix[:2, :2], offset, order=order, mode="nearest"))
