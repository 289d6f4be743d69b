"""The measuring loop."""

import time

import numpy as np
from numpy.typing import NDArray

from labctl.measuring.exposure import set_exposure
from labctl.measuring.images import Sample
from labctl.measuring.photometer import Photometer
from labctl.measuring.readout import dark_allowance, read_images
from labctl.measuring.run import Run, timestamp
from labctl.measuring.scoring import scored
from labctl.progress import Progress
from labctl.store.mask import Mask
from labctl.store.measurement import Measurement


def run_sample(
    photometer: Photometer,
    mask: Mask,
    displayed_rad: NDArray[np.float32],
    sample: Sample,
    drift: float | None,
    exposure_s: float | None,
    progress: Progress,
) -> Measurement:
    started_s, taken_at = time.perf_counter(), timestamp()
    status, labels = photometer.bench.status(), sample.split.labels

    def advance(done: int) -> None:
        progress(
            f"{'Measuring' if sample.split_name == 'test' else 'Checking'} {mask.name}", done, len(labels)
        )

    advance(0)
    exposure = set_exposure(photometer, sample.validation, exposure_s)
    readout = read_images(photometer, exposure, sample.split.images, advance, dark_allowance(len(labels)))
    lagged, seconds = photometer.flushing is not None, time.perf_counter() - started_s
    run = Run(
        taken_at, drift, exposure, lagged, readout, photometer.frames, seconds, photometer.acquisition_id
    )
    return scored(run, photometer.corrections, status, mask, displayed_rad, sample)
