"""Trainings as tasks of a Dask scheduler."""

import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from labctl.campaign.plan import Training
from labctl.campaign.shift import Shift
from labctl.campaign.training import POLL_S, Learned, Remote, SchedulerLost, train_on_worker
from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset
from labctl.version import __version__

MAX_TRAININGS_AT_ONCE = 256
CONNECT_S = 10


@contextmanager
def scheduler_at(address: str, shift: Shift, device: str) -> Iterator[Remote]:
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

    def remote(training: Training, data: Dataset) -> Learned:
        try:
            with sending:
                if training.dataset not in sent:
                    # As a task, which the scheduler can run again. Scattered data would die with its worker.
                    sent[training.dataset] = client.submit(_itself, data, key=f"dataset-{uuid.uuid4().hex}")
                arguments = (training, sent[training.dataset], device, __version__)
                task = client.submit(train_on_worker, *arguments, key=f"{training.mask}-{uuid.uuid4().hex}")
            while not task.done() and client.status == "running":
                shift.sleep(POLL_S)
            with suppress(CancelledError):
                if task.done():
                    learned: Learned = task.result()
                    return learned
        except Exception:
            if client.status == "running":
                raise
        raise SchedulerLost(f"The Dask scheduler at {address} was lost, or cancelled the training.")

    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "100 GB"}), client:
        if not client.nthreads():
            shift.say(f"The scheduler at {address} has no workers yet. Training starts when one joins.")
        yield remote


def _itself(data: Dataset) -> Dataset:
    return data
