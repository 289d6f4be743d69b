"""A first registration that assumes nothing: each modulator in turn focuses spots on the camera.

A zone plate has its focus behind its centre, whatever the panel's phase sign and however much of the plate
the beam covers. Five foci in an uneven pattern give a plane's orientation, rotation, scale and offset.
"""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from labctl.acquire.faults import darkness_fault
from labctl.acquire.imager import Imager
from labctl.acquire.patterns import even_input, zone_plate
from labctl.acquire.pictures import brightest_spot
from labctl.devices.config import BenchConfig, Region, Registration
from labctl.devices.layout import Layout, Placement, moved_region, rotation_matrix, within_panel
from labctl.devices.registration import sensor_matrix
from labctl.errors import LabctlError
from labctl.store.calibration import CameraFacts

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
MAX_SCALE_ERROR = 0.05


def locate_planes(imager: Imager, camera: CameraFacts) -> tuple[Layout, Points]:
    """Returns where the camera and each plane lie, and the (planes, foci, 2) spots on the sensor, in pixels.

    Raises:
        LabctlError: There is too little light, the spots have no regular pattern, or a plane is too far off.
    """
    config = imager.config
    regions = list(config.regions())
    axis_px, neuron_px = _footprint(imager, camera)
    foci = FOCI * config.neurons
    spots = np.array([_spots(imager, camera, index, foci, neuron_px) for index in range(len(regions))])
    maps = [_similarity(foci, seen, _called(config, index)) for index, seen in enumerate(spots)]

    last = maps[-1][0]
    mirrored = bool(np.linalg.det(last) < 0)
    sensor = Registration(
        centre_px=axis_px,
        pixels_per_neuron=float(np.mean([abs(np.linalg.det(matrix)) ** 0.5 for matrix, _ in maps])),
        rotation_deg=math.degrees(math.atan2(last[1, 0], last[0, 0])),
        flip_columns=mirrored,
    )
    from_sensor = np.linalg.inv(sensor_matrix(sensor))
    planes = [
        _placement(
            config, region, from_sensor @ matrix, from_sensor @ (centre - axis_px), _called(config, index)
        )
        for index, (region, (matrix, centre)) in enumerate(zip(regions, maps, strict=True))
    ]
    return Layout(planes=tuple(planes), camera=sensor), spots


def _called(config: BenchConfig, index: int) -> str:
    plane = f"layer {index}" if index else "the input"
    return f"{plane} ({list(config.regions())[index].slm})"


def _footprint(imager: Imager, camera: CameraFacts) -> tuple[tuple[float, float], float]:
    """The middle of all that the beam can light, which is taken as its axis; and roughly a neuron's size."""
    config = imager.config
    exposure_s = imager.within_range(camera.exposure_s)
    pictures = []
    reach_px = min(MAX_OFFSET_M / config.neuron_pitch_um * 1e6, min(config.neurons) / 6)
    reach_px *= config.pixels_per_neuron(config.input)
    for way in itertools.product((-1, 1), repeat=2):
        down, right = within_panel(config, config.input, np.rint(np.multiply(way, reach_px))).tolist()
        moved = config.model_copy(update={"input": moved_region(config, config.input, (down, right))})
        imager.dark(exposure_s)
        imager.show([])
        pictures += [counts for counts, _ in imager.pictures([even_input(moved, 1)], camera, exposure_s)]
    light = ndimage.uniform_filter(np.max(pictures, axis=0), 3)
    peak = float(np.quantile(light, 0.999))
    if peak < 10 * camera.read_noise_counts:
        raise darkness_fault(exposure_s)
    lit = light > LIT_SHARE * peak
    row, column = np.argwhere(lit).mean(axis=0).tolist()
    return (row, column), math.sqrt(lit.sum() / math.prod(config.neurons))


def _spots(imager: Imager, camera: CameraFacts, index: int, foci: Points, neuron_px: float) -> list[Points]:
    config = imager.config
    exposure_s = imager.within_range(camera.exposure_s * EXPOSURE_SHARE)
    plates = [zone_plate(config, index, focus) for focus in foci]
    imager.dark(exposure_s)
    imager.show([even_input(config, 1)])
    spots = []
    for counts, _ in imager.pictures(plates, camera, exposure_s):
        smooth = ndimage.gaussian_filter(counts, 0.7 * neuron_px)
        spots.append(brightest_spot(smooth))
    return spots


def _similarity(foci: Points, spots: Points, name: str) -> tuple[NDArray[Any], Points]:
    """The turn or reflection, times a scale, and the offset that best take foci to spots."""
    source = foci - foci.mean(axis=0)
    target = spots - spots.mean(axis=0)
    left, strengths, right = np.linalg.svd(np.nan_to_num(target.T @ source))
    scale = strengths.sum() / np.square(source).sum()
    matrix = scale * left @ right
    if not np.abs(source @ matrix.T - target).max() < MAX_MISFIT * scale:
        raise LabctlError(
            f"Zone plates on {name} gave no regular pattern of spots on the camera. Check that the beam is "
            "not partly blocked, that the camera sees all of it, and that distances_mm and the pitches are "
            "right."
        )
    return matrix, spots.mean(axis=0) - matrix @ foci.mean(axis=0)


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
    if placement.transposed and config.neurons[0] != config.neurons[1]:
        raise LabctlError(f"{name} is turned by 90°, which only a square plane can be. Turn the panel.")
    shift = (rotation_matrix(-rotation_deg) @ centre).tolist()
    placement = placement.changed(shift=shift, rotation_deg=rotation_deg, scale=scale).centred(config, region)
    left = max(map(abs, placement.shift))
    if left > MAX_SHIFT:
        raise LabctlError(
            f"Centred on the beam, {name} would reach {left * config.neuron_pitch_um / 1e3:.2f} mm beyond "
            "its panel's edge. Move the panel."
        )
    return placement
