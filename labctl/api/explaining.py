"""Splitting a measured gap among its causes."""

from pathlib import Path
from typing import Any

from labctl.acquire.corrections import level_called
from labctl.api.adapting import corrections_for
from labctl.api.benches import BenchLike, opened
from labctl.api.measuring import fitting_bench, measure
from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset
from labctl.measuring.images import draw_sample
from labctl.progress import Progress, no_progress
from labctl.store.mask import Mask
from labctl.store.masks import load_mask
from labctl.store.measurement import Measurement


def measure_and_explain(
    mask: Mask | str,
    bench: BenchLike,
    dataset: str | Path | Dataset | None,
    progress: Progress,
    **options: Any,
) -> tuple[Measurement, dict[str, float]]:
    """Returns what `measure` does with `options`, and what `explain` does for that measurement.

    It refuses before the measurement, if that could not be explained afterwards.
    """
    mask, config = fitting_bench(mask, bench)
    if level_called(options["corrections"]) != "all":
        raise LabctlError("Only a measurement with all corrections can be explained.")
    with opened(bench, config) as control:
        corrections_for(mask, control, config)
        measurement = measure(mask, control, dataset, progress=progress, **options)
        return measurement, explain(measurement, control, dataset, progress)


def explain(
    measurement: Measurement,
    bench: BenchLike = None,
    dataset: str | Path | Dataset | None = None,
    progress: Progress = no_progress,
) -> dict[str, float]:
    """Returns the part of a measurement's gap that is due to each cause, and last the unexplained part.

    The parts are fractions that add up to the gap. `bench` and `dataset` are those of the measurement.

    Raises:
        LabctlError: It was not measured with all of the bench's present calibration, or was of another mask
            or of other images.
    """
    from labctl_calibration.twin.explanation import explain_gap

    mask, config = fitting_bench(load_mask(measurement.mask), bench)
    if mask.content_hash != measurement.mask_hash:
        raise LabctlError(f"Measurement {measurement.id} was of another mask that was called {mask.name}.")
    with opened(bench, config) as control:
        corrections = corrections_for(mask, control, config)
    if (measurement.corrections, measurement.calibration) != ("all", corrections.calibration.id):
        raise LabctlError("Only a measurement with all of the bench's current calibration can be explained.")
    seed = measurement.provenance["sample_seed"]
    sample = draw_sample(mask, dataset, measurement.split, measurement.images, seed)
    if sample.content_hash != measurement.provenance["images_sha256"]:
        raise LabctlError(f"Measurement {measurement.id} was of other images. Give its dataset.")
    return explain_gap(corrections, mask, sample.split, measurement, progress)
