"""Putting a mask on a bench, and measuring how much accuracy it loses there."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Literal

from labctl.acquire.corrections import Corrections, Level, level_called
from labctl.acquire.light import require_laser_on, shutter_open
from labctl.api.benches import BenchLike, config_of, opened
from labctl.devices.config import BenchConfig
from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset, load_dataset
from labctl.measuring.deploy import require_fit, show_mask
from labctl.measuring.images import draw_sample
from labctl.measuring.loop import run_sample
from labctl.measuring.photometer import Photometer
from labctl.progress import Progress, no_progress
from labctl.store.mask import Mask
from labctl.store.masks import load_mask
from labctl.store.measurement import Deployment, Example, Measurement
from labctl.store.measurements import require_writable, save_measurement

CHECK_IMAGES = 100
MEASURE_IMAGES = 1000

ImageCount = int | Literal["all"] | None


def deploy(
    mask: Mask | str,
    bench: BenchLike = None,
    dataset: str | Path | Dataset | None = None,
    images: ImageCount = None,
    *,
    corrections: str = "all",
    exposure_s: float | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Deployment:
    """Shows the mask, checks it on validation images, stores the check and leaves the mask up.

    A mask that has no images of its own is checked on `dataset`, or else on the demo digits.
    """
    count = _image_count(images, CHECK_IMAGES)
    level = _check_options(corrections, exposure_s, seed)
    mask, config = fitting_bench(mask, bench)
    if dataset is None and mask.held_out is None:
        note = f"Mask {mask.name} came without images, so it is checked on the demo digits. See --dataset."
        dataset = replace(load_dataset("demo"), notes=(note,))
    with opened(bench, config) as control:
        applied = Corrections.of(control, level)
        displayed = show_mask(control, applied, mask)
        # A table that is still being aligned cannot be read yet, but it needs the mask all the same.
        try:
            photometer = Photometer(control, mask.geometry, applied)
            require_laser_on(control, config)
            sample = draw_sample(mask, dataset, "validation", count, seed)
            with shutter_open(control):
                drift = drift_under(mask, photometer)
                check = run_sample(photometer, mask, displayed, sample, drift, exposure_s, progress)
                image, label = sample.split.images[0], int(sample.split.labels[0])
                frame = photometer.picture(image, float(check.exposures_s[0]))
        except LabctlError as error:
            raise LabctlError(f"Mask {mask.name} was shown, but could not be checked. {error}") from error
        example = Example(image, label, frame.counts, frame.saturation_level, photometer.detectors.corners_px)
        return save_measurement(Deployment(**vars(check), displayed_phase_rad=displayed, example=example))


def measure(
    mask: Mask | str,
    bench: BenchLike = None,
    dataset: str | Path | Dataset | None = None,
    images: ImageCount = None,
    *,
    corrections: str = "all",
    exposure_s: float | None = None,
    seed: int = 0,
    acquisition_id: str = "",
    progress: Progress = no_progress,
) -> Measurement:
    """Runs the same test images through the model and the bench, and stores the result.

    `images` is a stratified sample drawn by `seed`: 1,000 by default. On a simulated bench, measurements
    with the same `acquisition_id` get the same noise.
    """
    count = _image_count(images, MEASURE_IMAGES)
    level = _check_options(corrections, exposure_s, seed)
    mask, config = fitting_bench(mask, bench)
    sample = draw_sample(mask, dataset, "test", count, seed)
    with opened(bench, config) as control:
        applied = Corrections.of(control, level)
        photometer = Photometer(control, mask.geometry, applied, acquisition_id)
        require_laser_on(control, config)
        displayed = show_mask(control, applied, mask)
        with shutter_open(control):
            drift = drift_under(mask, photometer)
            return save_measurement(
                run_sample(photometer, mask, displayed, sample, drift, exposure_s, progress)
            )


def drift_under(mask: Mask, photometer: Photometer) -> float | None:
    """Takes the reference frames, if a calibration is in use, and puts the mask back."""
    bench, corrections = photometer.bench, photometer.corrections
    if corrections.level == "none" or not corrections.calibration.reference:
        return None
    from labctl.acquire.drift import measure_drift

    name = photometer.acquisition_id and f"{photometer.acquisition_id}/drift"
    try:
        return measure_drift(bench, corrections.calibration, name)
    finally:
        show_mask(bench, corrections, mask)


def fitting_bench(mask: Mask | str, bench: BenchLike) -> tuple[Mask, BenchConfig]:
    """Makes the refusals that need no light, before a service is started or a lease is taken."""
    mask = mask if isinstance(mask, Mask) else load_mask(mask)
    config = config_of(bench)
    require_fit(mask, config)
    require_writable()
    return mask, config


def _image_count(images: ImageCount, default: int) -> int | None:
    if images is None:
        return default
    if images == "all":
        return None
    if isinstance(images, str) or images < 1:
        raise LabctlError(f'The number of images must be 1 or more, or "all", not {images!r}.')
    return images


def require_exposure(exposure_s: float | None) -> None:
    if exposure_s is not None and not 0 < exposure_s < math.inf:
        raise LabctlError("The exposure must be above zero.")


def _check_options(corrections: str, exposure_s: float | None, seed: int) -> Level:
    require_exposure(exposure_s)
    if seed < 0:
        raise LabctlError(f"The seed must be 0 or more, not {seed}.")
    return level_called(corrections)
