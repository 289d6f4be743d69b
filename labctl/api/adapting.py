"""What a calibrated bench's twin is for: adapting a mask, predicting its accuracy, and explaining its gap."""

import hashlib
import shutil
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from labctl.acquire.corrections import Corrections, level_called, no_twin_error
from labctl.acquire.light import require_laser_on, shutter_open
from labctl.api.adaptable import adapted_geometry, print_hashes, require_something_to_adapt, table_with_prints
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
from labctl.measuring.images import draw_sample
from labctl.progress import Progress, no_progress
from labctl.store.catalogue import require_free_name
from labctl.store.mask import Mask
from labctl.store.masks import load_mask, save_mask
from labctl.store.measurement import Measurement
from labctl.store.origin import AdaptedOrigin


@dataclass(frozen=True)
class Adapted(Displayed):
    """The result of `adapt`: the new mask's name, and the bench and calibration that it was made for."""

    name: str
    parent: str
    bench: str
    simulated: bool
    calibration: str
    # Exposures taken with the bench in the loop. Through the twin alone there are none.
    frames: int
    # The twin's, on the test images, with the camera's noise.
    predicted_accuracy: float
    seconds: float
    head: str = "max"
    # How many trained numbers are applied behind the camera.
    head_size: int = 0
    # The parent's test accuracy with the same kind of head behind flat masks. None for `head=max`.
    flat_accuracy: float | None = None
    # After `next_print`, the hash of each layer that is to be printed, by its number from 1.
    new_prints: dict[int, str] = field(default_factory=dict)


def adapt(
    mask: Mask | str,
    bench: BenchLike = None,
    *,
    name: str,
    dataset: str | Path | Dataset | None = None,
    in_loop: bool = False,
    next_print: bool = False,
    effort: float = 1,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = no_progress,
) -> Adapted:
    """Retrains a mask through the bench's twin, and stores the result as a new mask.

    The layers on SLMs, in every pass, and the electronics are trained together. Mounted prints stay as they
    are. The bench is free for others while the twin trains. The same call after an interruption goes on from
    the last checkpoint.

    Args:
        mask: The mask to start from, or its name.
        bench: A bench with a whole calibration.
        name: What to call the new mask.
        dataset: Where the training images are, if not where the mask's own dataset was.
        in_loop: Whether to go on with the bench itself in the loop, which takes frames.
        next_print: Whether to train the printed layers too, which must then be printed again.
        effort: Scales the number of training steps.
        seed: Draws the batches.
        device: The torch device to train on: "auto", "cpu" or "cuda".
        progress: Is told each stage's name, the units done and the units in all.

    Raises:
        LabctlError: The name is taken, the mask does not fit the bench, the bench has no twin, nothing
            can change, or the training images cannot be found.
    """
    started_s = time.perf_counter()
    require_free_name(name)
    require_effort(effort)
    if seed < 0:
        raise LabctlError(f"The seed must be 0 or more, not {seed}.")
    parent, config = fitting_bench(mask, bench)
    require_something_to_adapt(parent, config, in_loop=in_loop, next_print=next_print)
    with opened(bench, config) as control:
        corrections = _corrections_for(parent, control, config)
        status = control.status()
    shown_rad = corrections.layers(parent)[1]
    parent, train = with_training_images(parent, dataset)

    from labctl.learning.fitting import choose_device
    from labctl_calibration.twin.adaptation import Adaptation, Weights

    calibration_id = corrections.calibration.id
    job = (name, parent.content_hash, calibration_id, effort, seed, next_print)
    checkpoints = _checkpoint_folder(job, train)
    adaptation = Adaptation(
        corrections=corrections,
        geometry=adapted_geometry(parent, config, next_print),
        train=train,
        kept=parent.origin.kept_settings(parent.geometry.passes),
        effort=effort,
        seed=seed,
        device=choose_device(device),
        progress=progress,
    )
    weights = adaptation.through_twin(Weights(shown_rad, parent.electronics), checkpoints)
    frames = 0
    if in_loop:
        with opened(bench, config) as control:
            _require_ready_for_loop(control, corrections)
            with shutter_open(control):
                weights, frames = adaptation.in_loop(weights, control)
    parent_head = {key: values.tolist() for key, values in parent.parent_head.parameters.items()}
    origin = AdaptedOrigin(
        parent=parent.name,
        parent_hash=parent.content_hash,
        bench=config.name,
        simulated=config.simulated,
        calibration=calibration_id,
        table=corrections.table,
        placements=corrections.layout.planes[1:],
        seed=seed,
        effort=effort,
        frames=frames,
        parent_head=parent_head or None,
        **adaptation.kept,
    )
    adapted = replace(
        parent,
        name=name,
        phase_rad=weights.phase_rad,
        geometry=adaptation.geometry,
        origin=origin,
        electronics=weights.electronics,
    )
    # Rounded to the panels' levels.
    adapted = replace(adapted, phase_rad=corrections.layers(adapted)[1])
    readings, predicted = _held_out_predictions(corrections, adapted, adaptation.device)
    new_prints = print_hashes(adapted) if next_print else {}
    origin = origin.changed(predicted_accuracy=predicted, table=table_with_prints(status, new_prints))
    save_mask(replace(adapted, origin=origin, twin_readings=readings))
    shutil.rmtree(checkpoints, ignore_errors=True)
    return Adapted(
        name=name,
        parent=parent.name,
        bench=config.name,
        simulated=config.simulated,
        calibration=calibration_id,
        frames=frames,
        predicted_accuracy=predicted,
        seconds=time.perf_counter() - started_s,
        head=adapted.geometry.head,
        head_size=adapted.electronics_size,
        flat_accuracy=adapted.flat_accuracy,
        new_prints=new_prints,
    )


def _checkpoint_folder(settings: tuple[Any, ...], train: Split) -> Path:
    job = repr(settings).encode() + train.fingerprints().tobytes() + train.labels.tobytes()
    return home() / "checkpoints" / hashlib.sha256(job).hexdigest()[:32]


def _require_ready_for_loop(bench: BenchControl, corrections: Corrections) -> None:
    status = bench.status()
    if status.calibration != corrections.calibration.id:
        raise LabctlError(f"Bench {status.config.name} has been calibrated again meanwhile. Run this again.")
    require_laser_on(bench, status.config)


def _held_out_predictions(corrections: Corrections, mask: Mask, device: str) -> tuple[dict[str, Any], float]:
    """Returns the twin's readings of each held-out split, and its test accuracy with the camera's noise."""
    from labctl_calibration.twin.prediction import TwinNetwork

    assert mask.held_out
    validation = mask.held_out.validation
    test = mask.held_out.test
    network = TwinNetwork.deployed(corrections, mask, test.images.shape[1:], device)
    # Many images cost hardly more than a few, so both splits go through together.
    readings = network.read(np.concatenate([validation.images, test.images]))
    first_test = len(validation)
    noise = network.expected_noise(corrections, validation)
    noisy = network.noisy_counts(test.images, noise, readings.intensities[first_test:])
    by_split = {"validation": readings.shares[:first_test], "test": readings.shares[first_test:]}
    return by_split, mask.head.accuracy(noisy, test.labels)


def predict(
    mask: Mask | str,
    bench: BenchLike = None,
    dataset: str | Path | Dataset | None = None,
    images: int | None = None,
    seed: int = 0,
) -> float:
    """Returns the accuracy, as a fraction, that the twin expects of `measure` with all corrections.

    It takes no frames, and allows for the camera's noise. `dataset`, `images` and `seed` choose the test
    images as they do for `measure`, except that no `images` means all.

    Raises:
        LabctlError: The mask does not fit the bench, or the bench has no twin.
    """
    if images is not None and images < 1:
        raise LabctlError(f"The number of images must be 1 or more, not {images}.")
    mask, config = fitting_bench(mask, bench)
    with opened(bench, config) as control:
        corrections = _corrections_for(mask, control, config)
    return twin_accuracy(corrections, mask, draw_sample(mask, dataset, "test", images, seed).split)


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
        _corrections_for(mask, control, config)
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
        corrections = _corrections_for(mask, control, config)
    if (measurement.corrections, measurement.calibration) != ("all", corrections.calibration.id):
        raise LabctlError("Only a measurement with all of the bench's current calibration can be explained.")
    seed = measurement.provenance["sample_seed"]
    sample = draw_sample(mask, dataset, measurement.split, measurement.images, seed)
    if sample.content_hash != measurement.provenance["images_sha256"]:
        raise LabctlError(f"Measurement {measurement.id} was of other images. Give its dataset.")
    return explain_gap(corrections, mask, sample.split, measurement, progress)


def twin_corrections(bench: BenchControl, config: BenchConfig) -> Corrections:
    """Returns all of an open bench's corrections, and raises LabctlError if it has no twin."""
    corrections = Corrections.of(bench)
    if corrections.level != "all":
        raise no_twin_error(config)
    return corrections


def _corrections_for(mask: Mask, bench: BenchControl, config: BenchConfig) -> Corrections:
    corrections = twin_corrections(bench, config)
    if mask.geometry.input_encoding == "phase" and corrections.calibration.input_phase is None:
        raise LabctlError(
            f"Mask {mask.name} has input_encoding=phase, and the calibration of bench {config.name} has not "
            f"measured the input's phase. Run: {config.command('calibrate')}"
        )
    return corrections


def twin_accuracy(corrections: Corrections, mask: Mask, split: Split) -> float:
    """Returns the accuracy that the twin expects of a mask on `split`, with the camera's noise."""
    from labctl_calibration.twin.prediction import TwinNetwork

    network = TwinNetwork.deployed(corrections, mask, split.images.shape[1:])
    noisy = network.noisy_counts(split.images, network.expected_noise(corrections, split))
    return mask.head.accuracy(noisy, split.labels)
