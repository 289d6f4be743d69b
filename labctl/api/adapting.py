"""What a calibrated bench's twin is for: adapting a mask, predicting its accuracy, and explaining its gap."""

import hashlib
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from labctl.acquire.corrections import Corrections, calibrate_command, level_called
from labctl.acquire.light import require_laser_on, shutter_open
from labctl.api.adaptation_images import with_training_images
from labctl.api.benches import BenchLike, opened
from labctl.api.calibrating import require_effort
from labctl.api.measuring import fitting_bench, measure
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.displayed import Displayed
from labctl.errors import LabctlError
from labctl.files import home
from labctl.learning.datasets import Dataset, Split
from labctl.measuring.deploy import show_mask
from labctl.measuring.images import draw_sample
from labctl.measuring.photometer import Photometer
from labctl.progress import Progress, no_progress
from labctl.store.catalogue import require_free_name
from labctl.store.mask import Mask
from labctl.store.masks import load_mask, save_mask
from labctl.store.measurement import Measurement
from labctl.store.origin import AdaptedOrigin


@dataclass(frozen=True)
class Adapted(Displayed):
    name: str
    parent: str
    bench: str
    simulated: bool
    calibration: str
    # Exposures taken with the bench in the loop. Through the twin alone there are none.
    frames: int
    # The twin's, on the test images.
    predicted_accuracy: float
    seconds: float


def adapt(
    mask: Mask | str,
    bench: BenchLike = None,
    *,
    name: str,
    dataset: str | Path | Dataset | None = None,
    in_loop: bool = False,
    effort: float = 1,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Adapted:
    """Retrains a mask through the bench's twin, and stores the result as `name`.

    It needs the training images: those of the mask's own dataset, or of `dataset`. The bench is free for
    others while the twin trains. The same call after an interruption goes on from the last checkpoint.
    """
    started_s = time.perf_counter()
    require_free_name(name)
    require_effort(effort)
    if seed < 0:
        raise LabctlError(f"The seed must be 0 or more, not {seed}.")
    parent, config = fitting_bench(mask, bench)
    with opened(bench, config) as control:
        corrections = twin_corrections(control, config)
    shown_rad = corrections.layers(parent)[1]
    parent, train = with_training_images(parent, dataset)
    assert parent.held_out

    from labctl_calibration.twin import adaptation

    calibration, frames = corrections.calibration, 0
    job = repr((name, parent.content_hash, calibration.id, effort, seed)).encode() + train.labels.tobytes()
    checkpoints = home() / "checkpoints" / hashlib.sha256(job).hexdigest()[:32]
    phase_rad = adaptation.through_twin(
        corrections, parent.geometry, shown_rad, train, effort, seed, checkpoints, progress
    )
    origin = AdaptedOrigin(
        parent=parent.name,
        parent_hash=parent.content_hash,
        bench=config.name,
        simulated=config.simulated,
        calibration=calibration.id,
        table=corrections.table,
        placements=corrections.layout.planes[1:],
        seed=seed,
        effort=effort,
    )
    held_out = parent.held_out
    adapted = Mask(name, phase_rad, parent.geometry, origin, held_out, parent.readings)
    if in_loop:
        with opened(bench, config) as control:
            if control.status().calibration != calibration.id:
                raise LabctlError(f"Bench {config.name} has been calibrated again meanwhile. Run this again.")
            require_laser_on(control, config)
            photometer = Photometer(control, parent.geometry, corrections)
            show_mask(control, corrections, adapted)
            with shutter_open(control):
                phase_rad = adaptation.in_loop(
                    photometer, parent.geometry, phase_rad, train, effort, seed, progress
                )
        frames = photometer.frames
    # Rounded to the panels' levels.
    adapted = replace(adapted, phase_rad=corrections.layers(replace(adapted, phase_rad=phase_rad))[1])
    predicted = twin_accuracy(corrections, adapted, held_out.test)
    save_mask(replace(adapted, origin=origin.changed(frames=frames, predicted_accuracy=predicted)))
    shutil.rmtree(checkpoints, ignore_errors=True)
    seconds = time.perf_counter() - started_s
    return Adapted(
        name, parent.name, config.name, config.simulated, calibration.id, frames, predicted, seconds
    )


def predict(
    mask: Mask | str,
    bench: BenchLike = None,
    dataset: str | Path | Dataset | None = None,
    images: int | None = None,
    seed: int = 0,
) -> float:
    """The accuracy that the twin expects of `measure` with all corrections. No `images` means all."""
    mask, config = fitting_bench(mask, bench)
    with opened(bench, config) as control:
        corrections = twin_corrections(control, config)
    return twin_accuracy(corrections, mask, draw_sample(mask, dataset, "test", images, seed).split)


def measure_and_explain(
    mask: Mask | str,
    bench: BenchLike,
    dataset: str | Path | Dataset | None,
    progress: Progress,
    **options: Any,
) -> tuple[Measurement, dict[str, float]]:
    """Refuses before the measurement, if it could not be explained afterwards."""
    mask, config = fitting_bench(mask, bench)
    if level_called(options["corrections"]) != "all":
        raise LabctlError("Only a measurement with all corrections can be explained.")
    with opened(bench, config) as control:
        twin_corrections(control, config)
        measurement = measure(mask, control, dataset, progress=progress, **options)
        return measurement, explain(measurement, control, dataset, progress)


def explain(
    measurement: Measurement,
    bench: BenchLike = None,
    dataset: str | Path | Dataset | None = None,
    progress: Progress = no_progress,
) -> dict[str, float]:
    """The part of a measurement's gap that is due to each cause, and last the part that is unexplained."""
    from labctl_calibration.twin.explanation import explain_gap

    mask, config = fitting_bench(load_mask(measurement.mask), bench)
    with opened(bench, config) as control:
        corrections = twin_corrections(control, config)
    if (measurement.corrections, measurement.calibration) != ("all", corrections.calibration.id):
        raise LabctlError("Only a measurement with all of the bench's current calibration can be explained.")
    seed = measurement.provenance["sample_seed"]
    sample = draw_sample(mask, dataset, measurement.split, measurement.images, seed)
    if sample.content_hash != measurement.provenance["images_sha256"]:
        raise LabctlError(f"Measurement {measurement.id} was of other images. Give its dataset.")
    return explain_gap(corrections, mask, sample.split, measurement, progress)


def twin_corrections(bench: BenchControl, config: BenchConfig) -> Corrections:
    corrections = Corrections.of(bench)
    if corrections.level != "all":
        raise LabctlError(f"Bench {config.name} has no twin yet. Run: {calibrate_command(config)}")
    return corrections


def twin_accuracy(corrections: Corrections, mask: Mask, split: Split) -> float:
    from labctl_calibration.twin.table import predicted_readings, with_noise

    readings = predicted_readings(corrections, mask.geometry, corrections.layers(mask)[1], split)
    return float(np.mean(with_noise(readings, corrections, mask.geometry).argmax(axis=1) == split.labels))
