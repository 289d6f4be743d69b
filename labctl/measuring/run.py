"""One sample of images through a mask that is up, scored against the model."""

import platform
import time
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from labctl.devices.control import BenchStatus
from labctl.learning.roughness import roughness
from labctl.measuring.exposure import Exposure, set_exposure
from labctl.measuring.gap import paired_interval
from labctl.measuring.images import Sample
from labctl.measuring.photometer import Photometer
from labctl.measuring.readout import Readout, dark_allowance, read_images
from labctl.progress import Progress
from labctl.store.mask import Mask
from labctl.store.measurement import Measurement
from labctl.version import __version__


@dataclass(frozen=True, eq=False)
class Run:
    """What a bench gave for a sample, in one go or over several."""

    taken_at: str
    drift: float | None
    exposure: Exposure
    camera_lagged: bool
    readout: Readout
    frames: int
    seconds: float


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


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
    run = Run(taken_at, drift, exposure, lagged, readout, photometer.frames, seconds)
    return scored(run, photometer, status, mask, displayed_rad, sample)


def scored(
    run: Run,
    photometer: Photometer,
    status: BenchStatus,
    mask: Mask,
    displayed_rad: NDArray[np.float32],
    sample: Sample,
) -> Measurement:
    """`status` is the bench's once the mask was up."""
    labels, readout, exposure = sample.split.labels, run.readout, run.exposure
    sim_right = sample.sim_readings.argmax(axis=1) == labels
    bench_right = readout.counts_per_s.argmax(axis=1) == labels
    sim_accuracy, bench_accuracy = float(sim_right.mean()), float(bench_right.mean())
    efficiency, sim_contrast = _light_on_right_detector(sample.sim_readings, labels)
    signal, bench_contrast = _light_on_right_detector(readout.counts_per_s, labels)
    return Measurement(
        taken_at=run.taken_at,
        mask=mask.name,
        mask_hash=mask.content_hash,
        bench=status.config.name,
        simulated=status.config.simulated,
        corrections=photometer.corrections.level,
        calibration=status.calibration,
        drift=run.drift,
        adapted=mask.adapted,
        dataset=sample.dataset,
        split=sample.split_name,
        images=len(labels),
        sim_accuracy=sim_accuracy,
        bench_accuracy=bench_accuracy,
        gap=sim_accuracy - bench_accuracy,
        gap_interval=paired_interval(sim_right, bench_right),
        roughness=float(roughness(mask.phase_rad)),
        displayed_roughness=float(roughness(displayed_rad)),
        efficiency=efficiency,
        sim_contrast=sim_contrast,
        bench_contrast=bench_contrast,
        bench_signal_counts_per_s=signal,
        exposure_s=exposure.reference.exposure_s,
        retaken_images=readout.retaken,
        dark_images=readout.dark,
        excluded_images=sample.excluded,
        frames=run.frames,
        seconds=run.seconds,
        class_names=sample.class_names,
        provenance={
            "bench": status.config.portable(),
            **status.model_dump(mode="json", include={"identities", "shown", "saturation_level"}),
            "geometry": mask.geometry.model_dump(mode="json"),
            "origin": mask.origin.document(),
            "images_sha256": sample.content_hash,
            "dataset_notes": list(sample.notes),
            "sample_seed": sample.seed,
            "acquisition_id": photometer.acquisition_id,
            "camera_lagged": run.camera_lagged,
            "dark": "shutter" if status.config.shutter else "dark input",
            "reference_power_w": exposure.reference.power_w,
            "versions": {"labctl": __version__, "python": platform.python_version(), "numpy": np.__version__},
        },
        image_indices=sample.indices,
        labels=labels,
        sim_readings=sample.sim_readings,
        bench_readings=readout.counts_per_s,
        exposures_s=readout.exposures_s,
        powers_w=readout.powers_w,
    )


def _light_on_right_detector(readings: NDArray[np.float32], labels: NDArray[np.int64]) -> tuple[float, float]:
    """Its mean reading, and its mean share of the light on all detectors."""
    right = np.arange(len(labels)), labels
    # Noise can take a reading below the dark level, and a blank image has no light to share.
    lit = np.maximum(readings, np.finfo(np.float32).tiny)
    return float(readings[right].mean()), float((lit[right] / lit.sum(axis=1)).mean())
