"""A first registration that assumes nothing: each modulator in turn focuses spots on the camera.

A zone plate has its focus behind its centre, whatever the panel's phase sign and however much of the plate
the beam covers. Five foci in an uneven pattern give a plane's orientation, rotation, scale and offset.
"""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from labctl.acquire.beam import PlainBeam
from labctl.acquire.beam_shape import focus_scale, is_imaged, lit_neurons, zone_area
from labctl.acquire.faults import darkness_fault
from labctl.acquire.imager import Imager
from labctl.acquire.patterns import MARK_RAD, even_input, marked_plane, why_no_zone_plate, zones
from labctl.acquire.pictures import brightest_spot
from labctl.acquire.spreading import last_panel, needs_spreading, spread_bench, with_lens
from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig, Registration
from labctl.devices.control import Pattern
from labctl.devices.layout import Layout, Placement, moved_region, rotation_matrix, within_panel
from labctl.devices.levels import drive_pattern, typed_response
from labctl.devices.plane_config import Region
from labctl.devices.registration import sensor_matrix
from labctl.errors import LabctlError
from labctl.optics.feasibility import require_working_geometry
from labctl.store.calibration import CameraFacts
from labctl_calibration.steps.camera import LONGEST_PROBE_S

Points = NDArray[np.float64]

# As shares of the plane's size, from its centre.
FOCI = np.array([(-0.2, -0.18), (-0.16, 0.2), (0.2, 0.15), (0.17, -0.2), (0.02, 0.05)])
EXPOSURE_SHARE = 1 / 12
MAX_OFFSET_M = 1e-3
LIT_SHARE = 0.12
# In neurons: how far a focus may lie from where the others put it, and a centred plane from the axis.
MAX_MISFIT = 3
MAX_SHIFT = 3
MAX_ROTATION_DEG = 3
# Astigmatism may spread the foci this many times as far in one direction as in the other.
MAX_ASPECT = 1.35
MAX_SCALE_ERROR = 0.05
# In square neurons.
SMALLEST_ZONE_AREA = 2
# As a share of a plate's distance from the middle.
LENS_MOVE = 0.8
# Of the radius of the disc that `PlainBeam` leaves out.
CORE_SHARE = 0.45
TYPED_START_ADVICE = (
    "On this table the fit starts from the bench file, so each plane must face the way that is typed, and "
    "[camera.registration] and each plane's position must be right to about 3 neurons."
)


def has_spots(config: BenchConfig) -> bool:
    """Returns whether zone plates can locate every plane. Otherwise the fit starts from the bench file."""
    if needs_spreading(config):
        config = spread_bench(config, last_panel(config).phase_sign)
    return not any(why_no_zone_plate(config, plane) for plane in range(1, len(config.planes)))


def require_locatable(config: BenchConfig) -> None:
    """Raises LabctlError if the planes of a bench cannot be found from its frames, or cannot be modelled."""
    last = len(config.layers)
    if is_imaged(config, last):
        raise LabctlError(
            f"Layer {last} of bench {config.name} is imaged onto the camera, where no phase can be seen, so "
            "it cannot be calibrated. Move the camera away from that image."
        )
    if any(bench_system(config).paraxial_hops()):
        require_working_geometry(config.geometry(classes=2))
    if not has_spots(config) and not config.camera.registration:
        raise LabctlError(
            f"Zone plates cannot locate a print or a layer at the beam's focus, so the calibration of bench "
            f"{config.name} starts from [camera.registration]. Type one that is right to about 3 neurons."
        )


def locate_planes(imager: Imager, camera: CameraFacts, phase_sign: int = 1) -> tuple[Layout, Points]:
    """Returns where the camera and each plane lie, and the (planes, foci, 2) spots on the sensor, in pixels.

    `phase_sign` is what the last panel's is taken to be. It matters only where the camera is at the focus.

    Raises:
        LabctlError: There is too little light, the spots have no regular pattern, or a plane is too far off.
    """
    config = imager.config
    search = _SpotSearch(imager, camera, phase_sign)
    spots = []
    maps = []
    for plane in range(len(config.planes)):
        foci = FOCI * _usable_neurons(search.optics, plane)
        spots.append(search.spots(plane, foci))
        expected = foci * focus_scale(search.optics, plane)
        maps.append(_similarity(expected, spots[-1], _called(config, plane), may_hide_one=search.has_lens))

    last, last_centre_px = maps[-1]
    mirrored = bool(np.linalg.det(last) < 0)
    sensor = Registration(
        centre_px=search.axis_px,
        pixels_per_neuron=float(np.mean([abs(np.linalg.det(matrix)) ** 0.5 for matrix, _ in maps])),
        rotation_deg=math.degrees(math.atan2(last[1, 0], last[0, 0])),
        flip_columns=mirrored,
    )
    from_sensor = np.linalg.inv(sensor_matrix(sensor))
    planes = []
    for plane, (matrix, centre_px) in enumerate(maps):
        centre = from_sensor @ (centre_px - search.axis_px) / focus_scale(search.optics, plane)
        region = config.panel_planes[plane]
        planes.append(_placement(config, region, from_sensor @ matrix, centre, _called(config, plane)))
    if search.has_lens:
        # The middle of the lens bends no light, so it points at the focus, wherever the layer lies.
        scale = search.pixels_per_neuron(spots[-1])
        sensor = sensor.changed(centre_px=last_centre_px.tolist(), pixels_per_neuron=scale)
    return Layout(planes=tuple(planes), camera=sensor), np.array(spots)


def _called(config: BenchConfig, plane: int) -> str:
    name = f"layer {plane}" if plane else "the input"
    return f"{name} ({config.panel_planes[plane].slm})"


def _usable_neurons(config: BenchConfig, plane: int) -> Points:
    """Returns the rows and columns of a plane that the beam lights, and whose foci fall on the output."""
    own = np.array(config.neurons_of(config.planes[plane]))
    lit = own * min(1, lit_neurons(config, plane) / own.min())
    return np.asarray(np.minimum(lit, config.neurons / np.abs(focus_scale(config, plane))))


class _SpotSearch:
    """Takes the pictures of zone plates, through the spreading lens on a table that needs it.

    Attributes:
        has_lens: Whether it does.
        optics: The bench with that lens in it.
        axis_px: The middle of all that the beam can light, which is taken as its axis.
    """

    def __init__(self, imager: Imager, camera: CameraFacts, phase_sign: int) -> None:
        self._imager = imager
        self._camera = camera
        self._config = config = imager.config
        self.has_lens = needs_spreading(config)
        self.optics = spread_bench(config, phase_sign) if self.has_lens else config
        # The zero order's spot with its rings, and its core, which alone could outshine a focus.
        self._zero_order = np.zeros(imager.status.camera_shape, bool)
        self._core = self._zero_order
        self._under: list[Pattern] = []
        if self.has_lens:
            self._zero_order = PlainBeam(imager, LONGEST_PROBE_S).spot
            depths_px = ndimage.distance_transform_edt(self._zero_order)
            self._core = depths_px > (1 - CORE_SHARE) * depths_px.max()
            self._under = [self._lens(np.zeros(config.neurons))]
        lit = self._footprint()
        row, column = np.argwhere(lit).mean(axis=0).tolist()
        self.axis_px = (row, column)
        lit_on_output = _usable_neurons(self.optics, 0) * focus_scale(self.optics, 0)
        self._neuron_px = math.sqrt(lit.sum() / abs(lit_on_output.prod()))

    def spots(self, plane: int, foci: Points) -> Points:
        """Returns the (foci, 2) spots on the sensor of a plane's zone plates with these centres."""
        return self._spots_of([self._plate(plane, focus) for focus in foci])

    def pixels_per_neuron(self, spots: Points) -> float:
        """Returns the camera's scale, from how the last layer's `spots` follow a move of the lens.

        The spots' own spacing is no measure of it, since a panel that is not flat adds to the lens's power.
        """
        plane = len(self._config.layers)
        foci = FOCI[:4] * _usable_neurons(self.optics, plane)
        # Each spot moves away from the zero order.
        moves = -LENS_MOVE * foci
        moved = self._spots_of([self._plate(plane, *each) for each in zip(foci, moves, strict=True)])
        by_lens = focus_scale(self.optics, plane) - focus_scale(self._config, plane)
        scales = np.linalg.norm(moved - spots[:4], axis=1) / np.linalg.norm(moves * by_lens, axis=1)
        return float(np.median(scales))

    def _lens(self, drive: NDArray[np.floating], centre: ArrayLike = 0) -> Pattern:
        config = self._config
        return drive_pattern(config, len(config.layers) - 1, with_lens(config, drive, centre))

    def _plate(self, plane: int, centre: Points, lens_centre: ArrayLike = 0) -> Pattern:
        config = self._config
        # An input that is imaged onto the camera shows a dot.
        area = max(zone_area(self.optics, plane), 0 if plane else SMALLEST_ZONE_AREA)
        rings = zones(config, area, centre)
        if self.has_lens and plane == len(config.layers):
            stroke_rad = abs(float(typed_response(last_panel(config))[-1]))
            return self._lens(rings * min(1, MARK_RAD / stroke_rad), lens_centre)
        return marked_plane(config, plane, rings)

    def _spots_of(self, plates: list[Pattern]) -> Points:
        imager = self._imager
        exposure_s = imager.within_range(self._camera.exposure_s * EXPOSURE_SHARE)
        imager.dark(exposure_s)
        imager.show([even_input(self._config, 1), *self._under])
        spots = []
        for counts, _ in imager.pictures(plates, self._camera, exposure_s):
            smooth = ndimage.gaussian_filter(counts * ~self._core, 0.7 * self._neuron_px)
            spots.append(brightest_spot(smooth))
        return np.array(spots)

    def _footprint(self) -> NDArray[np.bool_]:
        """Returns the pixels that the beam lights with the input moved towards any corner."""
        imager = self._imager
        config = self._config
        exposure_s = imager.within_range(self._camera.exposure_s)
        pictures = []
        pitch_m = config.pitch_um_of(config.input) / 1e6
        reach_px = min(MAX_OFFSET_M / pitch_m, min(config.neurons_of(config.input)) / 6)
        reach_px *= config.pixels_per_neuron(config.input)
        for way in itertools.product((-1, 1), repeat=2):
            down, right = within_panel(config, config.input, np.rint(np.multiply(way, reach_px))).tolist()
            moved = config.model_copy(update={"input": moved_region(config, config.input, (down, right))})
            imager.dark(exposure_s)
            imager.show(self._under)
            ((counts, _),) = imager.pictures([even_input(moved, 1)], self._camera, exposure_s)
            pictures.append(counts)
        light = ndimage.uniform_filter(np.max(pictures, axis=0) * ~self._zero_order, 3)
        peak = float(np.quantile(light, 0.999))
        if peak < 10 * self._camera.read_noise_counts:
            raise darkness_fault(exposure_s)
        return np.asarray((light > LIT_SHARE * peak) | self._zero_order)


def _similarity(foci: Points, spots: Points, name: str, may_hide_one: bool) -> tuple[NDArray[Any], Points]:
    """The turn or reflection, times a scale, and the offset that best take foci to spots.

    If the zero order `may_hide_one`, the spot that fits worst is left out.
    """
    subsets = itertools.combinations(range(len(foci)), len(foci) - 1 if may_hide_one else len(foci))
    fits = [_fitted_similarity(foci[list(kept)], spots[list(kept)]) for kept in subsets]
    misfit, matrix, centre_px = min(fits, key=lambda fit: fit[0])
    if not misfit < MAX_MISFIT:
        raise LabctlError(
            f"Zone plates on {name} gave no regular pattern of spots on the camera. Check that the beam is "
            "not partly blocked, that the camera sees all of it, and that distances_mm and the pitches are "
            "right."
        )
    return matrix, centre_px


def _fitted_similarity(foci: Points, spots: Points) -> tuple[float, NDArray[Any], Points]:
    """Returns the largest misfit in neurons, the matrix and the offset.

    A stretch along one direction, which an astigmatic panel gives the spots, does not count as misfit.
    """
    source = foci - foci.mean(axis=0)
    target = spots - spots.mean(axis=0)
    left, strengths, right = np.linalg.svd(np.nan_to_num(target.T @ source))
    scale = strengths.sum() / np.square(source).sum()
    matrix = scale * left @ right
    stretched = np.linalg.lstsq(source, np.nan_to_num(target))[0]
    longer, shorter = np.linalg.svd(stretched, compute_uv=False)
    best = stretched if longer < MAX_ASPECT * shorter else matrix.T
    misfit = np.abs(source @ best - target).max() / scale if scale else math.inf
    return float(misfit), matrix, spots.mean(axis=0) - matrix @ foci.mean(axis=0)


def _placement(
    config: BenchConfig, region: Region, matrix: NDArray[Any], centre: Points, name: str
) -> Placement:
    choices = (
        Placement(flip_rows=rows, flip_columns=columns, transposed=transposed)
        for rows, columns, transposed in itertools.product((False, True), repeat=3)
    )
    placement = max(choices, key=lambda choice: float((matrix * choice.orientation).sum()))
    rest = matrix @ placement.orientation.T
    rotation_deg = math.degrees(math.atan2(rest[1, 0], rest[0, 0]))
    scale = math.hypot(*rest[:, 0])
    if abs(rotation_deg) > MAX_ROTATION_DEG:
        raise LabctlError(
            f"{name} is turned by {rotation_deg:.1f}° against the last layer. Mount it within 3°."
        )
    if abs(scale - 1) > MAX_SCALE_ERROR:
        raise LabctlError(
            f"{name} appears {scale:.2f} times as large as the other planes. Correct its pitch_um or "
            "magnification, and check that the beam is collimated."
        )
    shapes = (config.neurons, config.neurons_of(region))
    if placement.transposed and any(rows != columns for rows, columns in shapes):
        raise LabctlError(f"{name} is turned by 90°, which only a square plane can be. Turn the panel.")
    shift = (rotation_matrix(-rotation_deg) @ centre).tolist()
    placement = placement.changed(shift=shift, rotation_deg=rotation_deg, scale=scale).centred(config, region)
    left = max(map(abs, placement.shift))
    if left > MAX_SHIFT:
        raise LabctlError(
            f"Centred on the beam, {name} would reach {left * config.pitch_um_of(region) / 1e3:.2f} mm "
            "beyond its panel's edge. Move the panel."
        )
    return placement
