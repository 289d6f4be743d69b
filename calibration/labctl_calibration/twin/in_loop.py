"""Going on with an adaptation on the bench itself."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from labctl.acquire.corrections import Corrections
from labctl.acquire.light import require_laser_on, shutter_open
from labctl.devices.control import BenchControl
from labctl.errors import LabctlError
from labctl.learning.datasets import Split
from labctl.learning.network_path import NetworkPath
from labctl.learning.trainer import Trainer
from labctl.measuring.pass_reader import PassReader
from labctl_calibration.twin.adaptation import Adaptation, Weights
from labctl_calibration.twin.adaptation_stages import in_loop_stage

IN_LOOP_IMAGES = 40
STEPS_BETWEEN_CHECKS = 4


@dataclass(frozen=True, kw_only=True)
class InLoop:
    """What came of training in the loop: the weights to keep, and the number of frames that it took."""

    weights: Weights
    frames: int


def train_in_loop(adaptation: Adaptation, weights: Weights, bench: BenchControl) -> InLoop:
    """Returns the weights after more training with an open `bench` in the loop."""
    _require_ready_for_loop(bench, adaptation.corrections)
    with shutter_open(bench):
        weights, frames = _train(adaptation, weights, bench)
    return InLoop(weights=weights, frames=frames)


def _require_ready_for_loop(bench: BenchControl, corrections: Corrections) -> None:
    status = bench.status()
    if status.calibration != corrections.calibration.id:
        raise LabctlError(f"Bench {status.config.name} has been calibrated again meanwhile. Run this again.")
    require_laser_on(bench, status.config)


def _train(adaptation: Adaptation, weights: Weights, bench: BenchControl) -> tuple[Weights, int]:
    """Returns the weights after more training with an open `bench` in the loop, and the frames it took.

    Each step adds to the twin's loss on many images what the bench makes of a few. That term is the loss
    of the measured readings less the twin's own on the same images, and its gradient goes back through
    the twin. So the few images correct the twin without adding their own noise. The shutter must be open.

    Raises:
        LabctlError: The table has a fault, or every frame of a batch is dark or saturated.
    """
    stage = in_loop_stage(adaptation.geometry)
    model = adaptation.model(weights, stage)
    trainer = Trainer(
        model, adaptation.train, adaptation.recipe(stage, weights), adaptation.seed, weights.electronics
    )
    rng = np.random.default_rng(adaptation.seed)
    reader = PassReader(
        bench,
        adaptation.corrections,
        adaptation.geometry,
        weights.phase_rad,
        weights.electronics,
        adaptation.train,
    )

    def correction(phase: Tensor, transmission: Tensor) -> Tensor:
        count = min(len(adaptation.train), IN_LOOP_IMAGES)
        batch = adaptation.train.take(rng.choice(len(adaptation.train), count, replace=False))
        taken = reader.read(phase.numpy(force=True), trainer.electronics, batch.images)
        if not taken.sound.any():
            raise LabctlError("Every frame of a batch was dark or saturated. Check the laser and the beam.")
        measured = [phase.new_tensor(counts[taken.sound]) for counts in (*taken.frames, taken.counts)]
        return _loss_on_bench_less_twin(trainer, model.path, transmission, batch.where(taken.sound), measured)

    while trainer.steps_done < trainer.recipe.steps:
        trainer.step(correction)
        if trainer.steps_done % STEPS_BETWEEN_CHECKS == 0 or trainer.steps_done == trainer.recipe.steps:
            reader.require_sound()
        adaptation.progress("Training in the loop", trainer.steps_done, trainer.recipe.steps)
    return Weights(trainer.phase_rad, trainer.electronics, trainer.temperature), reader.frames_used


def _loss_on_bench_less_twin(
    trainer: Trainer, path: NetworkPath, transmission: Tensor, batch: Split, measured: list[Tensor]
) -> Tensor:
    """`measured` has the counts of each pass: its frames, and at last the detectors' readings."""
    of_passes = iter(measured)

    def as_measured(expected: Tensor) -> Tensor:
        """Returns the next pass's counts, at the twin's brightness and with the twin's gradient."""
        counts = next(of_passes).clamp_min(0).flatten(1)
        scale = expected.flatten(1).sum(1, keepdim=True) / counts.sum(1, keepdim=True)
        return expected + ((scale * counts).view_as(expected) - expected).detach()

    device = transmission.device
    pixels = path.first.source.encode(torch.tensor(batch.images, device=device) / 255)
    labels = torch.tensor(batch.labels, device=device)
    in_twin = path.readings(transmission, pixels, trainer.live_electronics)
    on_bench = in_twin
    if path.system.passes > 1:
        on_bench = path.readings(transmission, pixels, trainer.live_electronics, as_measured)
    return trainer.task_loss(as_measured(on_bench), labels) - trainer.task_loss(in_twin, labels)
