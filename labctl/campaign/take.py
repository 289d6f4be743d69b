"""One measurement in batches, each kept as it ends, so that it can go on after any interruption."""

import io
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.acquire.light import require_laser_on, shutter_open
from labctl.api.measuring import drift_under
from labctl.campaign.journal import Journal
from labctl.devices.control import BenchControl
from labctl.measuring.deploy import show_mask
from labctl.measuring.exposure import Exposure, set_exposure
from labctl.measuring.gap import paired_interval
from labctl.measuring.images import Sample
from labctl.measuring.photometer import Photometer, Reading
from labctl.measuring.readout import Readout, dark_allowance, joined, read_images
from labctl.measuring.run import Run, timestamp
from labctl.measuring.scoring import scored
from labctl.store.mask import Mask
from labctl.store.measurement import Measurement

READOUT_ARRAYS = ("counts_per_s", "exposures_s", "powers_w")


@dataclass(frozen=True, eq=False)
class Take:
    # Whose batches these are, and a name for them that changes with all that they depend on.
    owner: str
    name: str
    # A simulated bench seeds its noise with it, so each batch's frames are the same whenever they are taken.
    acquisition_id: str
    mask: Mask
    sample: Sample
    batch_images: int
    interval_width: float | None


def run_take(
    take: Take,
    bench: BenchControl,
    corrections: Corrections,
    journal: Journal,
    advance: Callable[[int], None],
) -> tuple[Measurement, NDArray[np.float32]]:
    """The measurement, not yet stored, and the phases that were displayed."""
    mask, images = take.mask, take.sample.split.images
    batches = list(map(_unpacked, journal.batches(take.owner, take.name)))
    first = Photometer(bench, mask.geometry, corrections, take.acquisition_id)
    require_laser_on(bench, corrections.config)
    displayed = show_mask(bench, corrections, mask)
    status = bench.status()
    with shutter_open(bench):
        while not _is_enough(take, batches):
            started_s, done = time.perf_counter(), sum(len(each.readout.exposures_s) for each in batches)
            advance(done)
            if batches:
                name = f"{take.acquisition_id}/from {done}"
                photometer = Photometer(bench, mask.geometry, corrections, name)
                taken_at, drift, exposure = batches[0].taken_at, batches[0].drift, batches[0].exposure
                if batches[0].camera_lagged:
                    photometer.flush_from_now()
            else:
                photometer, taken_at, drift = first, timestamp(), drift_under(mask, first)
                exposure = set_exposure(first, take.sample.validation)

            def advance_in_batch(count: int, before: int = done) -> None:
                advance(before + count)

            dark_allowed = dark_allowance(len(images)) - sum(each.readout.dark for each in batches)
            batch = images[done : done + take.batch_images]
            readout = read_images(photometer, exposure, batch, advance_in_batch, dark_allowed)
            lagged, seconds = photometer.flushing is not None, time.perf_counter() - started_s
            content = _packed(Run(taken_at, drift, exposure, lagged, readout, photometer.frames, seconds))
            journal.add_batch(take.owner, take.name, content)
            # As a resumed run would have it, to the last bit.
            batches.append(_unpacked(content))
    run = replace(
        batches[0],
        acquisition_id=take.acquisition_id,
        readout=joined([each.readout for each in batches]),
        frames=sum(each.frames for each in batches),
        seconds=sum(each.seconds for each in batches),
    )
    sample = _start_of(take.sample, len(run.readout.exposures_s))
    return scored(run, corrections, status, mask, displayed, sample), displayed


def _is_enough(take: Take, batches: list[Run]) -> bool:
    if not batches:
        return False
    predictions = np.concatenate([each.readout.counts_per_s.argmax(axis=1) for each in batches])
    if (done := len(predictions)) == len(take.sample.split):
        return True
    if take.interval_width is None:
        return False
    labels = take.sample.split.labels[:done]
    low, high = paired_interval(
        take.sample.sim_readings[:done].argmax(axis=1) == labels, predictions == labels
    )
    return high - low <= take.interval_width


def _start_of(sample: Sample, count: int) -> Sample:
    part = slice(count)
    return replace(
        sample,
        indices=sample.indices[part],
        split=sample.split.take(part),
        sim_readings=sample.sim_readings[part],
    )


def _packed(run: Run) -> bytes:
    readout, exposure = run.readout, run.exposure
    facts = {
        "run": {key: value for key, value in vars(run).items() if key not in ("exposure", "readout")},
        "exposure_s": exposure.exposure_s,
        "reference": {key: value for key, value in vars(exposure.reference).items() if key != "counts"},
        "counted": [readout.retaken, readout.dark],
    }
    np.savez(
        content := io.BytesIO(),
        facts=json.dumps(facts, default=float),
        reference_image=exposure.reference_image,
        reference_counts=exposure.reference.counts,
        **{name: getattr(readout, name) for name in READOUT_ARRAYS},
    )
    return content.getvalue()


def _unpacked(content: bytes) -> Run:
    with np.load(io.BytesIO(content)) as arrays:
        facts = json.loads(str(arrays["facts"]))
        reference = Reading(arrays["reference_counts"], **facts["reference"])
        exposure = Exposure(facts["exposure_s"], arrays["reference_image"], reference)
        counts, exposures, powers = (arrays[name] for name in READOUT_ARRAYS)
    return Run(
        exposure=exposure, readout=Readout(counts, exposures, powers, *facts["counted"]), **facts["run"]
    )
