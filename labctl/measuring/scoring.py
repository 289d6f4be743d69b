"""What a bench read for a sample, scored against the model."""

import platform
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.devices.control import BenchStatus
from labctl.learning.roughness import roughness
from labctl.measuring.gap import paired_interval
from labctl.measuring.images import Sample
from labctl.measuring.run import Run
from labctl.measuring.twin_sample import TwinSample
from labctl.optics.heads import Head
from labctl.store.mask import Mask
from labctl.store.measurement import Measurement
from labctl.version import __version__


def scored(
    run: Run,
    corrections: Corrections,
    status: BenchStatus,
    mask: Mask,
    displayed_rad: NDArray[np.float32],
    sample: Sample,
) -> Measurement:
    """Returns the measurement of a run, not yet stored.

    Args:
        run: What the bench read for the sample's images.
        corrections: Those that were applied.
        status: The bench's, once the mask was up.
        mask: The mask that was shown.
        displayed_rad: The (layers, rows, columns) phases that the panels were given for it.
        sample: The images and the model's readings of them. An adapted mask's comes from `model_sample`.

    Raises:
        ValueError: The mask is adapted, but the sample's readings are not its twin's.
    """
    readout = run.readout
    signals = mask.head.signal(readout.counts_per_s, sample.split.labels)
    return Measurement(
        **compared(mask, sample, readout.counts_per_s),
        taken_at=run.taken_at,
        bench=status.config.name,
        simulated=status.config.simulated,
        corrections=corrections.level,
        calibration=status.calibration,
        drift=run.drift,
        displayed_roughness=float(roughness(displayed_rad)),
        bench_signal_counts_per_s=float(signals.mean()),
        exposure_s=run.exposure_s,
        retaken_images=readout.retaken,
        dark_images=readout.dark,
        frames=run.frames,
        seconds=run.seconds,
        provenance={
            "bench": status.config.portable(),
            **status.model_dump(mode="json", include={"identities", "shown", "saturation_level"}),
            **network_provenance(mask, sample),
            "acquisition_id": run.acquisition_id,
            "camera_lagged": run.camera_lagged,
            "checks": run.checks,
            "dark": "shutter" if status.config.shutter else "dark input",
            "reference_power_w": run.reference_power_w,
        },
        exposures_s=readout.exposures_s,
        powers_w=readout.powers_w,
    )


def compared(mask: Mask, sample: Sample, bench_readings: NDArray[np.float32]) -> dict[str, Any]:
    """Returns, by name, every field of a `Measurement` that follows from the readings alone.

    Args:
        mask: The mask that was measured.
        sample: The images and the model's readings of them. An adapted mask's comes from `model_sample`.
        bench_readings: The (images, detectors) readings of the table, in any unit.

    Raises:
        ValueError: The mask is adapted, but the sample's readings are not its twin's.
    """
    if mask.adapted and not isinstance(sample, TwinSample):
        raise ValueError(f"Mask {mask.name} is adapted, so its sample must come from model_sample.")
    labels = sample.split.labels
    head = mask.head
    sim_right = head.is_right(sample.sim_readings, labels)
    bench_right = head.is_right(bench_readings, labels)
    sim_accuracy = float(sim_right.mean())
    bench_accuracy = float(bench_right.mean())
    return {
        "mask": mask.name,
        "mask_hash": mask.content_hash,
        "adapted": mask.adapted,
        "compared_with": "twin" if mask.adapted else "model",
        "dataset": sample.dataset,
        "split": sample.split_name,
        "images": len(labels),
        "sim_accuracy": sim_accuracy,
        "bench_accuracy": bench_accuracy,
        "gap": sim_accuracy - bench_accuracy,
        "gap_interval": paired_interval(sim_right, bench_right),
        "parent_accuracy": _parent_accuracy(mask.parent_head, sample),
        "sim_balanced_accuracy": head.balanced_accuracy(sample.sim_readings, labels),
        "bench_balanced_accuracy": head.balanced_accuracy(bench_readings, labels),
        "roughness": float(roughness(mask.phase_rad)),
        "efficiency": float(head.signal(sample.sim_readings, labels).mean()),
        "sim_contrast": head.contrast(sample.sim_readings, labels),
        "bench_contrast": head.contrast(bench_readings, labels),
        "excluded_images": sample.excluded,
        "class_names": sample.class_names,
        "image_indices": sample.indices,
        "labels": labels,
        "sim_readings": sample.sim_readings,
        "bench_readings": bench_readings,
    }


def network_provenance(mask: Mask, sample: Sample) -> dict[str, Any]:
    """Returns the part of a measurement's provenance that tells of the network, the images and labctl."""
    head = mask.head
    return {
        "geometry": mask.geometry.model_dump(mode="json"),
        "head": head.name,
        "head_parameters": {name: values.tolist() for name, values in head.parameters.items()},
        "head_size": mask.electronics_size,
        "flat_accuracy": mask.flat_accuracy,
        "origin": mask.origin.document(),
        "twin_calibration": sample.twin_calibration if isinstance(sample, TwinSample) else None,
        "images_sha256": sample.content_hash,
        "dataset_notes": list(sample.notes),
        **_image_sources(sample),
        "sample_seed": sample.seed,
        "versions": {"labctl": __version__, "python": platform.python_version(), "numpy": np.__version__},
    }


def _image_sources(sample: Sample) -> dict[str, Any]:
    """Returns what traces a user's own images back to their files."""
    sources: dict[str, Any] = {}
    if sample.split.files is not None:
        sources["image_files"] = sample.split.files.tolist()
    if sample.dataset_path is not None:
        sources["dataset_path"] = sample.dataset_path
    return sources


def _parent_accuracy(head: Head, sample: Sample) -> float | None:
    if not isinstance(sample, TwinSample) or sample.parent_readings is None:
        return None
    labels = sample.split.labels
    # A run that stops early is scored on its first images.
    return head.accuracy(sample.parent_readings[: len(labels)], labels)
