"""Training a campaign's masks, in this process or on Dask's workers, while the benches measure."""

import json
import platform
import threading
import time
from collections.abc import Callable
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from labctl.api.training import trained_mask
from labctl.campaign.plan import Training
from labctl.campaign.shift import Shift, one_line, raise_if_fatal
from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset, load_dataset
from labctl.progress import no_progress
from labctl.store.catalogue import mask_paths, read_record
from labctl.store.identity import training_key
from labctl.store.mask import HeldOut, Mask
from labctl.store.masks import save_mask
from labctl.store.origin import Origin
from labctl.version import __version__

# Phases, origin and readings: all of a mask that the runner does not have already.
Learned = tuple[NDArray[np.float32], Origin, dict[str, NDArray[np.float32]]]
Remote = Callable[[Training, Dataset], Learned]

POLL_S = 0.1


class SchedulerLost(LabctlError):
    pass


class Trainings:
    def __init__(self, shift: Shift, device: str, remote: Remote | None) -> None:
        self._shift, self._device, self._remote = shift, device, remote
        rows = shift.journal.rows("SELECT training FROM trainings WHERE state = 'pending' ORDER BY rowid")
        self.pending = [Training.parse(json.loads(row[0]), "the campaign's journal") for row in rows]
        if self.pending and not remote:
            from labctl.learning.fitting import choose_device

            # A mistyped device is refused once, and not recorded against every mask.
            choose_device(device)
        self._ended = {training.mask: threading.Event() for training in self.pending}
        self._errors: dict[str, str] = {}
        self._datasets: dict[str, tuple[Dataset, str]] = {}
        self._loading = threading.Lock()

    def wait_for(self, mask: str) -> str | None:
        """Returns why it could not be trained, if it could not."""
        while mask in self._ended and not self._ended[mask].wait(POLL_S):
            self._shift.go_on()
        return self._errors.get(mask)

    def train(self, training: Training) -> None:
        shift, started_s, failure = self._shift, time.perf_counter(), None
        for _ in range(1 + shift.options.retries):
            shift.go_on()
            try:
                self._attempt(training)
            except SchedulerLost:
                raise
            except Exception as error:
                raise_if_fatal(error)
                failure = self._errors[training.mask] = f"Its training failed. {one_line(error)}"
                shift.note(f"Training {training.mask} failed. {one_line(error)}")
            else:
                self._errors.pop(training.mask, None)
                failure = None
                break
        shift.journal.end_training(
            training.mask, None if failure else time.perf_counter() - started_s, failure
        )
        self._ended[training.mask].set()
        shift.progress("Training", sum(event.is_set() for event in self._ended.values()), len(self._ended))

    def _attempt(self, training: Training) -> None:
        # Stored just before a crash, or by another campaign.
        if path := mask_paths().get(training.mask.casefold()):
            if read_record(path)["origin"].get("training_key") != training.key:
                raise LabctlError(f"Another mask has been given the name {training.mask}.")
            return
        data, key = self._dataset(training.dataset)
        if training_key(key, training.recipe, training.geometry, training.seed) != training.key:
            raise LabctlError(f"Dataset {training.dataset} has changed since the campaign started.")
        if self._remote:
            phase_rad, origin, readings = self._remote(training, data)
            save_mask(Mask(training.mask, phase_rad, training.geometry, origin, HeldOut.of(data), readings))
            return
        job = (training.mask, data, training.recipe, training.geometry, training.seed)
        with trained_mask(*job, self._device, self._shift.go_on) as mask:
            save_mask(mask)

    def _dataset(self, source: str) -> tuple[Dataset, str]:
        with self._loading:
            if source not in self._datasets:
                data = load_dataset(source)
                self._datasets[source] = data, data.content_hash()
            return self._datasets[source]


def train_on_worker(training: Training, data: Dataset, device: str, runner_version: str) -> Learned:
    """All comes and goes with the task. Only a checkpoint touches the worker's disk."""
    if runner_version != __version__:
        raise LabctlError(f"A worker has labctl {__version__}, but the runner has {runner_version}.")
    job = (training.mask, data, training.recipe, training.geometry, training.seed)
    with trained_mask(*job, device, no_progress) as mask:
        origin = mask.origin.changed(worker={"host": platform.node(), "torch": version("torch")})
    return mask.phase_rad, origin, mask.readings
