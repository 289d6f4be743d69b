"""Trainings as tasks of a Dask scheduler."""

import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from labctl.campaign.context import RunContext
from labctl.campaign.plan import PlannedTraining
from labctl.campaign.training import POLL_S, GivenLayers, RemoteTrainer, SchedulerLost, train_on_worker
from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset
from labctl.store.mask import Mask
from labctl.version import __version__

MAX_TRAININGS_AT_ONCE = 256
CONNECT_S = 10


@contextmanager
def scheduler_at(address: str, context: RunContext, device: str) -> Iterator[RemoteTrainer]:
    """Yields a function that trains one mask on the `device` of a worker of the scheduler at `address`.

    Raises LabctlError if Dask is not installed or the scheduler cannot be reached. The function raises
    SchedulerLost if the scheduler goes away.
    """
    try:
        import dask.config
        import distributed
    except ImportError as error:
        raise LabctlError('--scheduler needs Dask. Install it: pip install "donn-labctl[dask]"') from error
    connect: Any = distributed.Client
    try:
        client = connect(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LabctlError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    sent: dict[str, Any] = {}
    sending = threading.Lock()

    def train_remotely(training: PlannedTraining, data: Dataset, given_rad: GivenLayers) -> Mask:
        try:
            with sending:
                if training.dataset not in sent:
                    # As a task, which the scheduler can run again. Scattered data would die with its worker.
                    sent[training.dataset] = client.submit(_itself, data, key=f"dataset-{uuid.uuid4().hex}")
                arguments = (training, sent[training.dataset], given_rad, device, __version__)
                task = client.submit(train_on_worker, *arguments, key=f"{training.mask}-{uuid.uuid4().hex}")
            while not task.done() and client.status == "running":
                context.sleep(POLL_S)
            with suppress(CancelledError):
                if task.done():
                    learned: Mask = task.result()
                    return learned
        except Exception:
            if client.status == "running":
                raise
        raise SchedulerLost(f"The Dask scheduler at {address} was lost, or cancelled the training.")

    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "100 GB"}), client:
        if not client.nthreads():
            context.log(f"The scheduler at {address} has no workers yet. Training starts when one joins.")
        yield train_remotely


def _itself(data: Dataset) -> Dataset:
    return data
