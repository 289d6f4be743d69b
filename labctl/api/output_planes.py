"""A mask's whole output plane for some images, in its model or its twin. It touches no table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchStatus
from labctl.errors import LabctlError
from labctl.store.calibrations import load_calibration, load_result
from labctl.store.mask import Mask
from labctl.store.masks import load_mask
from labctl.store.origin import AdaptedOrigin


def output_planes(mask: Mask | str, images: Any, config: BenchConfig | None = None) -> NDArray[np.float32]:
    """Returns the (count, rows, columns) intensity on the output plane's neurons, in a mask's last pass.

    An adapted mask's model is the twin that it was adapted through.

    Args:
        mask: A mask or its name.
        images: The (count, height, width) grey pictures, as bytes from 0 to 255.
        config: The settings of an adapted mask's bench, as `labctl.load_bench` returns them.

    Raises:
        LabctlError: The images are not such bytes, or the mask is adapted and its bench's settings or its
            calibration are missing.
    """
    import torch

    from labctl.learning.field_model import last_intensities, with_whole_output
    from labctl.learning.network_path import NetworkPath
    from labctl.learning.scoring import absorbed, transmission_of
    from labctl.optics.system import OpticalSystem

    if isinstance(mask, str):
        mask = load_mask(mask)
    images = np.asarray(images)
    if images.dtype != np.uint8 or images.ndim != 3 or not images.size:
        raise LabctlError(f"Images must be (count, height, width) bytes, not {images.shape} {images.dtype}.")
    geometry = with_whole_output(mask.geometry)
    phase_rad = torch.tensor(mask.phase_rad)
    if not isinstance(mask.origin, AdaptedOrigin):
        path = NetworkPath(OpticalSystem.of(geometry), images.shape[1:])
        transmission = absorbed(transmission_of(phase_rad), phase_rad, geometry)
        return last_intensities(path, transmission, mask.electronics, images)

    from labctl_calibration.twin.forward_model import TwinOptics, twin_in_use
    from labctl_calibration.twin.layer_ranges import LayerRanges
    from labctl_calibration.twin.prediction import PREDICTION_SAMPLES

    if config is None:
        raise LabctlError(f"Mask {mask.name} is adapted, so its model needs the bench {mask.origin.bench}.")
    corrections = _stored_corrections(config, mask.origin.calibration)
    optics = TwinOptics(twin_in_use(corrections), geometry, images.shape[1:], PREDICTION_SAMPLES)
    transmission = optics.transmission(optics.cells(LayerRanges(corrections).drives(phase_rad)))
    return last_intensities(optics.path, transmission, mask.electronics, images)


def _stored_corrections(config: BenchConfig, calibration_id: str) -> Corrections:
    """Returns a stored calibration's corrections, with the camera as that calibration recorded it."""
    table = load_result(calibration_id).table
    for key, value in config.hardware().items():
        if not key.startswith("device ") and table.get(key) != value:
            raise LabctlError(
                f"Calibration {calibration_id} was made with another `{key}` than {config.name} has."
            )
    status = BenchStatus(
        config=config,
        identities={name: {} for name in config.devices()},
        camera_shape=table["device camera"]["shape_px"],
        saturation_level=table["device camera"]["saturation"],
        exposure_range_s=(0, 0),
        shown={},
        label=None,
    )
    return Corrections(status, load_calibration(calibration_id))
