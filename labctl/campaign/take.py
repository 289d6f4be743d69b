"""One measurement of a campaign, whose batches the journal keeps as they end."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.campaign.journal import Journal
from labctl.campaign.stability import BeamWatch
from labctl.devices.control import BenchControl
from labctl.measuring.images import Sample
from labctl.measuring.loop import LoopOptions, measure_sample
from labctl.store.mask import Mask
from labctl.store.measurement import Measurement


@dataclass(frozen=True, eq=False)
class Take:
    """One sample through one mask."""

    # Whose batches these are, and a name for them that changes with all that they depend on.
    owner: str
    name: str
    acquisition_id: str
    mask: Mask
    sample: Sample
    batch_images: int
    interval_width: float | None
    beam_watch: BeamWatch | None = None


@dataclass(frozen=True)
class _JournalBatches:
    journal: Journal
    take: Take

    def load(self) -> list[bytes]:
        return self.journal.batches(self.take.owner, self.take.name)

    def add(self, batch: bytes) -> None:
        self.journal.add_batch(self.take.owner, self.take.name, batch)

    def clear(self) -> None:
        self.journal.drop_batches(self.take.owner)


def run_take(
    take: Take,
    bench: BenchControl,
    corrections: Corrections,
    journal: Journal,
    advance: Callable[[int], None],
) -> tuple[Measurement, NDArray[np.float32]]:
    """Returns the measurement, not yet stored, and the phases that were displayed."""
    options = LoopOptions(
        acquisition_id=take.acquisition_id,
        batch_images=take.batch_images,
        interval_width=take.interval_width,
        store=_JournalBatches(journal, take),
        inspect_beam=take.beam_watch.require_unshaded if take.beam_watch else None,
    )
    measured = measure_sample(bench, corrections, take.mask, take.sample, options, advance)
    return measured.measurement, measured.displayed_rad
