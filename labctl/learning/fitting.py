"""A whole training run, which a checkpoint lets survive an interruption."""

import contextlib
import pickle
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.files import write_atomically
from labctl.learning.datasets import Split
from labctl.learning.recipes import Recipe
from labctl.learning.tables import Table
from labctl.learning.trainer import Trainer
from labctl.progress import Progress

SECONDS_BETWEEN_CHECKPOINTS = 5


@dataclass(frozen=True, eq=False)
class Fitted:
    phase_rad: NDArray[np.float32]
    method: str
    resumed_at_step: int


def choose_device(device: str) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device not in ("cpu", *(["cuda"] * torch.cuda.is_available()), *_numbered_gpus()):
        found = ", ".join(["auto", "cpu", *_numbered_gpus()])
        raise LabctlError(f"torch {torch.__version__} finds no device {device!r} here. Choose from: {found}.")
    return device


def _numbered_gpus() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def fit(
    table: Table, train: Split, recipe: Recipe, seed: int, checkpoint: Path, progress: Progress
) -> Fitted:
    """Leaves the checkpoint at the last step. The caller removes it once the result is safe."""
    trainer = Trainer(table, train, recipe, seed)
    # Without a readable checkpoint the run starts over, and still ends with the same mask.
    with contextlib.suppress(OSError, EOFError, RuntimeError, pickle.UnpicklingError):
        trainer.restore(torch.load(checkpoint, map_location="cpu", weights_only=True))
    resumed_at_step, saved_at = trainer.steps_done, time.monotonic()
    while trainer.steps_done < recipe.steps:
        trainer.step()
        if trainer.steps_done == recipe.steps or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS:
            with write_atomically(checkpoint) as file:
                torch.save(trainer.state(), file)
            saved_at = time.monotonic()
        progress(f"Training {recipe.name}", trainer.steps_done, recipe.steps)
    return Fitted(trainer.phase_rad, trainer.batches.method, resumed_at_step)
