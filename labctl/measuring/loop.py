"""The one measuring loop, which `deploy`, `measure` and campaigns share."""

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.acquire.light import require_laser_on, shutter_open
from labctl.acquire.proof import TableProof
from labctl.devices.control import BenchControl
from labctl.devices.prints import mount_prints
from labctl.measuring.gap import paired_interval
from labctl.measuring.images import Sample
from labctl.measuring.photometer import Photometer
from labctl.measuring.preparation import reader, show_on_proved_table, take_baseline
from labctl.measuring.readout import counted_from, dark_allowance, joined, read_images
from labctl.measuring.run import Run, packed, unpacked
from labctl.measuring.scoring import scored
from labctl.optics.heads import Head
from labctl.store.mask import Mask
from labctl.store.measurement import Measurement


class BatchStore(Protocol):
    """Keeps a measurement's batches as they end, so that it can go on after any interruption."""

    def load(self) -> list[bytes]:
        """Returns the batches so far, in order."""

    def add(self, batch: bytes) -> None:
        """Keeps one more."""

    def clear(self) -> None:
        """Forgets them all."""


@dataclass(frozen=True, kw_only=True)
class LoopOptions:
    """How a sample is to be measured.

    Attributes:
        exposure_s: Is used in place of a search.
        acquisition_id: Seeds a simulated bench's noise, so that a batch is the same whenever it is taken.
        batch_images: How many images share their dark frames and are kept together. None means all.
        interval_width: Stops after the first batch at which the gap's 95 % interval is this narrow.
        store: Where batches are kept.
        inspect_proof: May refuse the table before the mask goes up.
    """

    exposure_s: float | None = None
    acquisition_id: str = ""
    batch_images: int | None = None
    interval_width: float | None = None
    store: BatchStore | None = None
    inspect_proof: Callable[[TableProof], None] | None = None


@dataclass(frozen=True, eq=False)
class Measured:
    """A measurement that is not yet stored, the phases that were in the beam, and the means to read more."""

    measurement: Measurement
    displayed_rad: NDArray[np.float32]
    photometer: Photometer


def measure_sample(
    bench: BenchControl,
    corrections: Corrections,
    mask: Mask,
    sample: Sample,
    options: LoopOptions,
    advance: Callable[[int], None],
) -> Measured:
    """Proves the table, shows the mask, reads the sample's images and scores them. The mask stays up.

    `advance` is told how many images are done.

    Raises:
        LabctlError: The laser is off, the mask does not suit the calibration, or the table fails a check.
    """
    started_s = time.perf_counter()
    taken_at = datetime.now(UTC).isoformat(timespec="seconds")
    layers, displayed_rad = corrections.layers(mask)
    photometer = Photometer(bench, mask.geometry, corrections, options.acquisition_id)
    believed = photometer.imager.timing
    require_laser_on(bench, corrections.config)
    mount_prints(corrections.config, displayed_rad)
    with shutter_open(bench):
        shown = show_on_proved_table(photometer, layers, mask.name, options.inspect_proof)
        status = bench.status()
        batches = _batches_to_go_on_from(options.store, photometer)
        while not _is_enough(batches, mask.head, sample, options.interval_width):
            done = sum(len(batch.readout.exposures_s) for batch in batches)
            advance(done)
            if batches:
                name = options.acquisition_id and f"{options.acquisition_id}/from {done}"
                photometer = Photometer(bench, mask.geometry, corrections, name, batches[-1].timing)
                baseline = deepcopy(batches[-1].baseline)
            else:
                baseline = take_baseline(photometer, shown, sample.validation, options.exposure_s)
            part = slice(done, done + (options.batch_images or len(sample.split)))
            readout = read_images(
                photometer,
                baseline,
                sample.split.images[part],
                sample.sim_readings[part],
                counted_from(done, advance),
                dark_allowance(len(sample.split)) - sum(batch.readout.dark for batch in batches),
            )
            batch = Run(
                taken_at=taken_at,
                acquisition_id=options.acquisition_id,
                drift=shown.drift,
                timing=photometer.imager.timing,
                camera_lagged=photometer.imager.timing.discard_frames > believed.discard_frames,
                notes=(*shown.notes, *baseline.notes),
                baseline=baseline,
                readout=readout,
                frames=photometer.frames,
                seconds=time.perf_counter() - started_s,
            )
            if options.store:
                options.store.add(packed(batch))
            batches.append(batch)
            started_s = time.perf_counter()
    run = _whole_run(batches)
    measured = _start_of(sample, len(run.readout.exposures_s))
    return Measured(
        scored(run, corrections, status, mask, displayed_rad, measured), displayed_rad, photometer
    )


def _batches_to_go_on_from(store: BatchStore | None, photometer: Photometer) -> list[Run]:
    """The stored batches, unless the table no longer reads their references as it did."""
    if store is None or not (stored := store.load()):
        return []
    batches = [batch for batch in map(unpacked, stored) if batch]
    if len(batches) == len(stored) and _still_holds(batches[-1], photometer):
        return batches
    store.clear()
    return []


def _still_holds(batch: Run, photometer: Photometer) -> bool:
    proved = photometer.imager.timing
    is_patient = all(batch.timing.settle_ms[slm] >= wait_ms for slm, wait_ms in proved.settle_ms.items())
    if not is_patient or batch.timing.discard_frames < proved.discard_frames:
        return False
    # On a copy, so that the next batch is judged as it would have been with no interruption.
    references = deepcopy(batch.baseline.references)
    read = reader(photometer, batch.baseline.exposure_s)
    return references.check(lambda images, _: read(images, batch.timing))


def _is_enough(batches: list[Run], head: Head, sample: Sample, interval_width: float | None) -> bool:
    if not batches:
        return False
    readings = _whole_run(batches).readout.counts_per_s
    done = len(readings)
    if done == len(sample.split):
        return True
    if interval_width is None:
        return False
    labels = sample.split.labels[:done]
    low, high = paired_interval(
        head.is_right(sample.sim_readings[:done], labels), head.is_right(readings, labels)
    )
    return high - low <= interval_width


def _whole_run(batches: list[Run]) -> Run:
    return replace(
        batches[0],
        readout=joined([batch.readout for batch in batches]),
        frames=sum(batch.frames for batch in batches),
        seconds=sum(batch.seconds for batch in batches),
    )


def _start_of(sample: Sample, count: int) -> Sample:
    part = slice(count)
    return replace(
        sample,
        indices=sample.indices[part],
        split=sample.split.take(part),
        sim_readings=sample.sim_readings[part],
    )
