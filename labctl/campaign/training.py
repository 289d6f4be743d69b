"""Training a campaign's masks, in this process or on Dask's workers, while the benches measure."""

import platform
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from labctl.api.trained_layers import given_layers
from labctl.api.training import trained_mask
from labctl.campaign.context import JOURNAL, RunContext, raise_if_storage_failed
from labctl.campaign.plan import PlannedTraining
from labctl.errors import LabctlError, one_line
from labctl.learning.datasets import Dataset, load_dataset
from labctl.learning.datasets.loading import load_with_former_split
from labctl.progress import no_progress
from labctl.store.catalogue import mask_paths, read_record
from labctl.store.identity import training_key
from labctl.store.mask import HeldOut, Mask
from labctl.store.masks import save_mask
from labctl.version import __version__

# The phases of each mounted print, by its layer. A worker has no workspace to find them in.
GivenLayers = dict[int, NDArray[np.float32]]
# It returns the mask without its held-out images, which the runner has already.
RemoteTrainer = Callable[[PlannedTraining, Dataset, GivenLayers], Mask]

POLL_S = 0.1


class SchedulerLost(LabctlError):
    """The Dask scheduler has gone away, which ends the run but counts against no training."""


class TrainingQueue:
    """The trainings that a campaign still needs, which its benches can wait for.

    They run on `device` ("auto", "cpu" or "cuda") in this process, or through `remote` if it is given.
    Raises LabctlError for a device that this PC lacks.
    """

    def __init__(self, context: RunContext, device: str, remote: RemoteTrainer | None) -> None:
        self._context = context
        self._device = device
        self._remote = remote
        self.pending = [PlannedTraining.parse(each, JOURNAL) for each in context.journal.pending_trainings()]
        if self.pending and remote is None:
            from labctl.learning.fitting import choose_device

            # A mistyped device is refused once, and not recorded against every mask.
            choose_device(device)
        self._ended = {training.mask: threading.Event() for training in self.pending}
        self._failures: dict[str, str] = {}
        self._load = cache(_with_hash)
        self._loading = threading.Lock()

    def wait_for(self, mask: str) -> str | None:
        """Waits for the mask of this name. Returns None once it exists, or why it could not be trained."""
        while mask in self._ended and not self._ended[mask].wait(POLL_S):
            self._context.raise_if_stopping()
        return self._failures.get(mask)

    def train(self, training: PlannedTraining) -> None:
        """Trains and stores one of `pending`, with retries, and notes in the journal how that ended.

        Raises StorageError or SchedulerLost, after which no other training could succeed either.
        """
        context = self._context
        started_s = time.perf_counter()
        for _ in range(1 + context.options.retries):
            failure = self._attempt(training)
            if failure is None:
                break
        if failure is None:
            context.journal.end_training(training.mask, time.perf_counter() - started_s)
        else:
            self._failures[training.mask] = failure
            context.journal.fail_training(training.mask, failure)
        self._ended[training.mask].set()
        ended = sum(event.is_set() for event in self._ended.values())
        context.progress("Training", ended, len(self._ended))

    def _attempt(self, training: PlannedTraining) -> str | None:
        """Returns why it failed, if it did."""
        self._context.raise_if_stopping()
        try:
            self._train_and_store(training)
        except SchedulerLost:
            raise
        except Exception as error:
            raise_if_storage_failed(error)
            self._context.log_event(f"Training {training.mask} failed. {one_line(error)}")
            return f"Its training failed. {one_line(error)}"
        return None

    def _train_and_store(self, training: PlannedTraining) -> None:
        # It may have been stored just before a crash, or by another campaign.
        if path := mask_paths().get(training.mask.casefold()):
            if read_record(path)["origin"].get("training_key") != training.key:
                raise LabctlError(f"Another mask has been given the name {training.mask}.")
            return
        data = self._dataset_of(training)
        if self._remote:
            learned = self._remote(training, data, given_layers(training.geometry, training.recipe))
            save_mask(replace(learned, held_out=HeldOut.of(data)))
            return
        arguments = (training.mask, data, training.recipe, training.geometry, training.seed)
        with trained_mask(*arguments, self._device, self._context.raise_if_stopping) as mask:
            save_mask(mask)

    def _dataset_of(self, training: PlannedTraining) -> Dataset:
        # A campaign that labctl 0.1.0 started goes on with that version's split of a user's own images.
        for loader in (load_dataset, load_with_former_split):
            with self._loading:
                data, data_hash = self._load(loader, training.dataset)
            if training_key(data_hash, training.recipe, training.geometry, training.seed) == training.key:
                return data
        raise LabctlError(f"Dataset {training.dataset} has changed since the campaign started.")


def _with_hash(loader: Callable[[str], Dataset], source: str) -> tuple[Dataset, str]:
    data = loader(source)
    return data, data.content_hash()


def train_on_worker(
    training: PlannedTraining, data: Dataset, given_rad: GivenLayers, device: str, runner_version: str
) -> Mask:
    """Runs `training` on `data`, on the `device` of a Dask worker. Only a checkpoint touches its disk.

    Returns the mask without its held-out images. Raises LabctlError if the worker's labctl is not of the
    `runner_version`.
    """
    if runner_version != __version__:
        raise LabctlError(f"A worker has labctl {__version__}, but the runner has {runner_version}.")
    arguments = (training.mask, data, training.recipe, training.geometry, training.seed)
    with trained_mask(*arguments, device, no_progress, given_rad=given_rad) as mask:
        origin = mask.origin.changed(worker={"host": platform.node(), "torch": version("torch")})
    return replace(mask, origin=origin, held_out=None)
