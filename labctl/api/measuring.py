"""Putting a mask on a bench, and measuring how much accuracy it loses there."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from labctl.acquire.corrections import Corrections, Level, level_called
from labctl.acquire.light import shutter_open
from labctl.api.benches import BenchLike, config_of, opened
from labctl.api.twin_model import model_sample
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset
from labctl.measuring.deploy import require_fit, show_mask
from labctl.measuring.frame_recorder import FrameRecorder, frames_called
from labctl.measuring.images import Sample, draw_sample
from labctl.measuring.loop import LoopOptions, measure_sample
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
    """Shows a mask, checks it on validation images, stores the check and leaves the mask up.

    The arguments are those of `measure`, with 100 images by default. A mask that has no images of its own is
    checked on `dataset`, or else on the demo digits. That check is not stored, and has no `id`, since the
    mask may have been trained on those digits.

    Returns:
        The measurement, with the phases that are displayed and one whole camera frame. Of a network with
        passes, the frame is the last pass's, which is the one that stays up.

    Raises:
        LabctlError: As `measure` does. A mask that fits the bench is shown even if it cannot be checked.
    """
    count = image_count(images, CHECK_IMAGES)
    level = _check_options(corrections, exposure_s, seed)
    mask, config = fitting_bench(mask, bench)
    is_stored = dataset is not None or mask.held_out is not None
    with opened(bench, config) as control:
        applied = Corrections.of(control, level)
        applied.layers(mask)
        try:
            sample = draw_sample(mask, dataset if is_stored else "demo", "validation", count, seed)
            sample = model_sample(mask, sample, applied)
            check = _checked(control, applied, mask, sample, exposure_s, progress)
        except LabctlError as error:
            # A table that is still being aligned cannot be read yet, but it needs the mask all the same.
            try:
                show_mask(control, applied, mask)
            except LabctlError:
                raise error from None
            raise LabctlError(f"Mask {mask.name} was shown, but could not be checked. {error}") from error
    return save_measurement(check) if is_stored and sample.held_out else check


def _checked(
    bench: BenchControl,
    corrections: Corrections,
    mask: Mask,
    sample: Sample,
    exposure_s: float | None,
    progress: Progress,
) -> Deployment:
    advance = _progress_of(progress, f"Checking {mask.name}", sample)
    measured = measure_sample(bench, corrections, mask, sample, LoopOptions(exposure_s=exposure_s), advance)
    with shutter_open(bench):
        frame = measured.photometer.picture(measured.first_input, float(measured.measurement.exposures_s[0]))
    example = Example(
        image=sample.split.images[0],
        label=int(sample.split.labels[0]),
        counts=frame.counts,
        saturation_level=frame.saturation_level,
        detector_corners_px=measured.photometer.detectors.corners_px,
    )
    return Deployment(
        **vars(measured.measurement), displayed_phase_rad=measured.displayed_rad, example=example
    )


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
    save_frames: str | None = None,
    progress: Progress = no_progress,
) -> Measurement:
    """Runs the same test images through the model and the bench, and stores the result.

    The table is checked before the first image, among the images and after the last. Images that no check
    vouches for are taken again.

    Args:
        mask: A mask, or the name of one in the workspace.
        bench: A preset's name, a bench file, its settings or an open bench. None is the chosen bench.
        dataset: A name, an npz file or a folder whose test images stand in for the mask's own.
        images: How many, as a sample in which each class keeps its share: 1,000 by default, or "all".
        corrections: "none", "registration", "response", or "all" that is calibrated.
        exposure_s: An exposure in seconds, to use in place of a search.
        seed: Draws the sample.
        acquisition_id: On a simulated bench, measurements with the same id get the same noise.
        save_frames: "wrong" keeps the camera's frames of the images that the bench gets wrong, and "all"
            those of every image, up to 4 GB. `labctl.load_frames` reads them.
        progress: Is called with a stage's name, the images done and the images in all.

    Returns:
        The stored measurement. Its `gap` is `sim_accuracy` minus `bench_accuracy`, all as fractions.

    Raises:
        LabctlError: The mask does not fit the bench, the laser is off, or the table fails a check. The
            message names the likely device, and nothing is stored.

    Example:
        >>> labctl.measure("run42", "sim", images=200).gap
    """
    count = image_count(images, MEASURE_IMAGES)
    level = _check_options(corrections, exposure_s, seed)
    which_frames = frames_called(save_frames)
    mask, config = fitting_bench(mask, bench)
    sample = draw_sample(mask, dataset, "test", count, seed)
    with opened(bench, config) as control:
        applied = Corrections.of(control, level)
        sample = model_sample(mask, sample, applied)
        options = LoopOptions(exposure_s=exposure_s, acquisition_id=acquisition_id)
        advance = _progress_of(progress, f"Measuring {mask.name}", sample)
        if which_frames is None:
            return save_measurement(
                measure_sample(control, applied, mask, sample, options, advance).measurement
            )
        with FrameRecorder(which_frames, sample.split.images, mask.geometry.passes) as recorder:
            options = replace(options, recorder=recorder)
            return recorder.store_with(
                measure_sample(control, applied, mask, sample, options, advance).measurement
            )


def _progress_of(progress: Progress, stage: str, sample: Sample) -> Callable[[int], None]:
    progress(stage, 0, len(sample.split))
    return lambda done: progress(stage, done, len(sample.split))


def fitting_bench(mask: Mask | str, bench: BenchLike) -> tuple[Mask, BenchConfig]:
    """Makes the refusals that need no light, before a service is started or a lease is taken."""
    mask = mask if isinstance(mask, Mask) else load_mask(mask)
    config = config_of(bench)
    require_fit(mask, config)
    require_writable()
    return mask, config


def image_count(images: ImageCount, default: int) -> int | None:
    """Returns how many images were asked for, where None is all. Raises LabctlError for fewer than 1."""
    if images is None:
        return default
    if images == "all":
        return None
    if isinstance(images, str) or images < 1:
        raise LabctlError(f'The number of images must be 1 or more, or "all", not {images!r}.')
    return images


def require_exposure(exposure_s: float | None) -> None:
    """Raises LabctlError unless an exposure is None or a positive number of seconds."""
    if exposure_s is not None and not 0 < exposure_s < math.inf:
        raise LabctlError("The exposure must be above zero.")


def _check_options(corrections: str, exposure_s: float | None, seed: int) -> Level:
    require_exposure(exposure_s)
    if seed < 0:
        raise LabctlError(f"The seed must be 0 or more, not {seed}.")
    return level_called(corrections)
