"""A whole training run, which a checkpoint lets survive an interruption."""

import contextlib
import io
import pickle
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from labctl.errors import LabctlError, reporting_memory
from labctl.files import write_file
from labctl.learning.datasets import Split
from labctl.learning.electronics import StoredElectronics
from labctl.learning.recipes import Recipe
from labctl.learning.trainer import Trainer
from labctl.learning.training_optics import TrainingOptics
from labctl.learning.two_pi import cut_grid
from labctl.optics.binning import load_binning_loops
from labctl.optics.fused.compilation import load_kernel
from labctl.optics.heads import Electronics
from labctl.optics.panel_bands import load_panel_loops
from labctl.optics.torch_threads import drawing_panels
from labctl.progress import Progress

SECONDS_BETWEEN_CHECKPOINTS = 5


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    """The result of `fit`.

    Attributes:
        phase_rad: The phases, (layers, rows, columns).
        electronics: The head's and the nonlinearity's parameters, by name.
        temperature: The loss's at the end.
        method: "basis" or "direct".
        resumed_at_step: The steps that a checkpoint already held, or 0.
    """

    phase_rad: NDArray[np.float32]
    electronics: StoredElectronics
    temperature: float
    method: str
    resumed_at_step: int


def choose_device(device: str) -> str:
    """Returns the torch device to train on.

    Args:
        device: "auto", "cpu", "cuda" or "cuda:N". If "auto" has to use the CPU although the PC has an
            NVIDIA GPU, it says so once on standard error.

    Raises:
        LabctlError: torch finds no such device.
    """
    if device == "auto":
        if torch.cuda.is_available():
            return "cuda"
        _say_if_a_gpu_is_unused()
        return "cpu"
    choices = ["auto", "cpu"]
    if torch.cuda.is_available():
        choices += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if device not in choices:
        raise LabctlError(
            f"torch {torch.__version__} finds no device {device!r} here. Choose from: {', '.join(choices)}."
        )
    return device


@cache
def _say_if_a_gpu_is_unused() -> None:
    # NVIDIA's driver installs this program on Windows and on Linux.
    program = shutil.which("nvidia-smi")
    if program is None:
        return
    try:
        gpus = subprocess.run([program, "--list-gpus"], capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return
    if gpus.startswith(b"GPU "):
        cause = "cannot use it with this NVIDIA driver" if torch.version.cuda else "was built without CUDA"
        print(
            f"Training on the CPU: this PC has an NVIDIA GPU, but torch {torch.__version__} {cause}."
            ' See "Training on a GPU" in docs/how-to/training.md.',
            file=sys.stderr,
        )


def load_loops(recipe: Recipe, device: str, progress: Progress) -> None:
    """Loads the machine code that `recipe` needs on a torch `device`, and tells `progress` if it compiles."""
    if device == "cpu":
        load_kernel(progress)
        load_binning_loops(progress)
        if recipe.imperfection:
            load_panel_loops(progress)
    if recipe.two_pi == "min-cut":
        cut_grid.load(progress)


@reporting_memory("Lower shape, basis_size or batch_size, or close other programs.")
def fit(
    optics: TrainingOptics,
    train: Split,
    recipe: Recipe,
    seed: int,
    checkpoint: Path,
    progress: Progress,
    electronics: Electronics | None = None,
) -> TrainedNetwork:
    """Trains the phases, going on from a checkpoint if there is one.

    Args:
        optics: The model of the optics to train through.
        train: The training images and their labels.
        recipe: The training's settings.
        seed: The seed of the first phases and of every random draw.
        checkpoint: The file to resume from and save to. The caller removes it once the result is stored.
        progress: Is told of each step.
        electronics: Those to start from. None starts afresh.

    Raises:
        LabctlError: The training diverges, memory runs out, or the checkpoint cannot be written.
    """
    trainer = Trainer(optics, train, recipe, seed, electronics)
    # Without a readable checkpoint the run starts over, and still ends with the same mask.
    with contextlib.suppress(OSError, EOFError, KeyError, RuntimeError, pickle.UnpicklingError):
        trainer.restore(torch.load(checkpoint, map_location="cpu", weights_only=True))
    resumed_at_step = trainer.steps_done
    saved_at = time.monotonic()
    with drawing_panels(optics.geometry.shape) if recipe.imperfection else contextlib.nullcontext():
        while trainer.steps_done < recipe.steps:
            trainer.step()
            if (
                trainer.steps_done == recipe.steps
                or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS
            ):
                _save(trainer, checkpoint)
                saved_at = time.monotonic()
            progress(f"Training {recipe.name}", trainer.steps_done, recipe.steps)
    return TrainedNetwork(
        phase_rad=trainer.phase_rad,
        electronics=trainer.electronics,
        temperature=trainer.temperature,
        method=trainer.batches.method,
        resumed_at_step=resumed_at_step,
    )


def _save(trainer: Trainer, checkpoint: Path) -> None:
    # Writing to a file itself, torch would report a full disk as an unexplained RuntimeError.
    state = io.BytesIO()
    torch.save(trainer.state(), state)
    write_file(checkpoint, state.getvalue())
