"""The one measuring loop, which `deploy`, `measure` and campaigns share."""

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.acquire.light import require_laser_on, shutter_open
from labctl.acquire.proof import TableProof
from labctl.devices.control import BenchControl, Timing
from labctl.devices.prints import mount_prints
from labctl.measuring.between_passes import as_frames, next_images
from labctl.measuring.deploy import pass_label
from labctl.measuring.frame_recorder import FrameRecorder
from labctl.measuring.gap import paired_interval
from labctl.measuring.images import Sample
from labctl.measuring.photometer import FrameKeeper, Photometer
from labctl.measuring.preparation import (
    baseline_from,
    probe_images,
    reader,
    show_in_place_of,
    show_on_proved_table,
)
from labctl.measuring.readout import (
    ImageReadings,
    counted_from,
    dark_allowance,
    joined,
    kept_at,
    read_stretches,
)
from labctl.measuring.run import Run, packed, unpacked
from labctl.measuring.scoring import scored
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
        interval_width: Stops after the first batch at which the gap's 95 % interval is this narrow. With
            passes, only the last one can stop early.
        store: Where batches are kept.
        inspect_proof: May refuse the table before the mask goes up.
        recorder: Keeps the frames that give the readings. It needs the sample in one batch.
    """

    exposure_s: float | None = None
    acquisition_id: str = ""
    batch_images: int | None = None
    interval_width: float | None = None
    store: BatchStore | None = None
    inspect_proof: Callable[[TableProof], None] | None = None
    recorder: FrameRecorder | None = None


@dataclass(frozen=True, eq=False)
class Measured:
    """A measurement that is not yet stored, and the means to read more through its last pass, which is up.

    Attributes:
        measurement: The result.
        displayed_rad: The phases that were in the beam, for the layers of each pass in turn.
        photometer: Of the last pass.
        first_input: What that pass was shown for the sample's first image.
    """

    measurement: Measurement
    displayed_rad: NDArray[np.float32]
    photometer: Photometer
    first_input: NDArray[np.uint8]


def measure_sample(
    bench: BenchControl,
    corrections: Corrections,
    mask: Mask,
    sample: Sample,
    options: LoopOptions,
    advance: Callable[[int], None],
) -> Measured:
    """Proves the table, shows the mask, reads the sample's images and scores them. The mask stays up.

    With passes, all the images go through one and then through the next, so each layer changes once a pass.
    `advance` is told how many images are done, where each pass counts for its share.

    Raises:
        LabctlError: The laser is off, the mask does not suit the calibration, or the table fails a check.
    """
    loop = _Loop(bench, corrections, mask, sample, options, advance)
    require_laser_on(bench, corrections.config)
    mount_prints(corrections.config, loop.displayed_rad)
    images = sample.split.images
    probes = probe_images(sample.validation)
    with shutter_open(bench):
        loop.begin()
        for pass_index in range(mask.geometry.passes - 1):
            # The next pass's exposure and references come from what this one makes of the probes.
            batches = loop.read_pass(pass_index, np.concatenate([probes, images]), probes)
            made = np.concatenate([batch.next_images for batch in batches if batch.next_images is not None])
            probes, images = np.split(made, [len(probes)])
        loop.read_pass(mask.geometry.passes - 1, images, probes)
    run = _whole_run(loop.batches)
    measured = _start_of(sample, len(run.readout.exposures_s))
    measurement = scored(run, corrections, loop.status, mask, loop.displayed_rad, measured)
    return Measured(measurement, loop.displayed_rad, loop.photometer, images[0])


class _Loop:
    """One measurement: what is up on the table, and the batches so far of all its passes."""

    def __init__(
        self,
        bench: BenchControl,
        corrections: Corrections,
        mask: Mask,
        sample: Sample,
        options: LoopOptions,
        advance: Callable[[int], None],
    ) -> None:
        self._started_s = time.perf_counter()
        self._taken_at = datetime.now(UTC).isoformat(timespec="seconds")
        self._bench = bench
        self._corrections = corrections
        self._mask = mask
        self._sample = sample
        self._options = options
        self._advance = advance
        self._patterns, self.displayed_rad = corrections.passes(mask)
        self.photometer = self._new_photometer(options.acquisition_id, None)
        if options.recorder:
            options.recorder.begin(self.photometer)
        self._believed = self.photometer.imager.timing
        self.batches: list[Run] = []

    def begin(self) -> None:
        """Proves the table, and keeps the stored batches unless it no longer reads their references alike."""
        store = self._options.store
        stored = [] if store is None else store.load()
        batches = [batch for batch in map(unpacked, stored) if batch]
        self._shown_pass = batches[-1].pass_index if batches else 0
        self._shown = show_on_proved_table(
            self.photometer,
            self._patterns[self._shown_pass],
            pass_label(self._mask, self._shown_pass),
            self._options.inspect_proof,
        )
        self.status = self._bench.status()
        if store is not None and stored:
            photometer = self.photometer.for_pass(self._shown_pass)
            if len(batches) == len(stored) and _still_holds(batches[-1], photometer):
                self.batches = batches
                self.photometer = photometer
            else:
                store.clear()

    def read_pass(self, index: int, images: NDArray[np.uint8], probes: NDArray[np.uint8]) -> list[Run]:
        """Takes the batches that a pass still lacks, and returns all of them."""
        own = [batch for batch in self.batches if batch.pass_index == index]
        while not self._is_enough(own, len(images)):
            batch = self._next_batch(index, own, images, probes)
            if self._options.store is not None:
                self._options.store.add(packed(batch))
            own.append(batch)
            self.batches.append(batch)
            self._started_s = time.perf_counter()
        return own

    def _next_batch(
        self, index: int, own: list[Run], images: NDArray[np.uint8], probes: NDArray[np.uint8]
    ) -> Run:
        geometry = self._mask.geometry
        is_last = index == geometry.passes - 1
        done = _images_in(own)
        advance = counted_from(done, partial(self._report, index, len(images)))
        advance(0)
        checks_imager = self._shown.beam.imager
        checks_before = checks_imager.frames
        self._show(index)
        if self.batches:
            self.photometer = self._fresh_photometer(index, done)
        if own:
            baseline = deepcopy(own[-1].baseline)
        else:
            baseline = baseline_from(self.photometer, self._shown, probes, self._options.exposure_s)
        part = slice(done, done + (self._options.batch_images or len(images)))
        expected = self._sample.sim_readings[part] if is_last else None
        dark_allowed = dark_allowance(len(images)) - sum(batch.readout.dark for batch in own)
        readouts: list[ImageReadings] = []
        made = []
        keep = self._frame_keeper(index, len(images))
        for readout in read_stretches(
            self.photometer, baseline, images[part], expected, advance, dark_allowed, keep
        ):
            if is_last:
                self._settle_frames(sum(len(each.exposures_s) for each in readouts), readout)
                readouts.append(readout)
            else:
                made.append(
                    next_images(as_frames(readout.counts_per_s, geometry), self._mask.electronics, index)
                )
                readouts.append(_without_counts(readout))
        imager = self.photometer.imager
        frames = imager.frames
        if imager is not checks_imager:
            frames += checks_imager.frames - checks_before
        return Run(
            taken_at=self._taken_at,
            acquisition_id=self._options.acquisition_id,
            drift=self._shown.drift,
            timing=imager.timing,
            camera_lagged=imager.timing.discard_frames > self._believed.discard_frames,
            notes=(*self._shown.notes, *baseline.notes),
            baseline=baseline,
            readout=joined(readouts),
            frames=frames,
            seconds=time.perf_counter() - self._started_s,
            pass_index=index,
            next_images=np.concatenate(made) if made else None,
        )

    def _show(self, index: int) -> None:
        if index != self._shown_pass:
            self._shown = show_in_place_of(self._shown, self._patterns[index], pass_label(self._mask, index))
            self._shown_pass = index
            self.status = self._bench.status()

    def _fresh_photometer(self, index: int, done: int) -> Photometer:
        """It has its own dark frames and noise, so that a batch is the same whenever it is taken."""
        name = self._options.acquisition_id
        if name:
            name += f"/pass {index}/from {done}" if index else f"/from {done}"
        return self._new_photometer(name, self.batches[-1].timing).for_pass(index)

    def _new_photometer(self, name: str, timing: Timing | None) -> Photometer:
        saves_frames = self._options.recorder is not None
        geometry = self._mask.geometry
        return Photometer(self._bench, geometry, self._corrections, name, timing, whole_plane=saves_frames)

    def _frame_keeper(self, index: int, images_in_pass: int) -> FrameKeeper | None:
        recorder = self._options.recorder
        if recorder is None:
            return None
        images = len(self._sample.split)
        # In every pass but the last, the probes come before the sample's images.
        positions = [None] * (images_in_pass - images) + list(range(images))
        return kept_at(positions, partial(recorder.hold, index))

    def _settle_frames(self, start: int, stretch: ImageReadings) -> None:
        if self._options.recorder:
            labels = self._sample.split.labels[start : start + len(stretch.exposures_s)]
            self._options.recorder.settle(start, self._mask.head.is_right(stretch.counts_per_s, labels))

    def _report(self, index: int, images_in_pass: int, done: int) -> None:
        passes = self._mask.geometry.passes
        self._advance(len(self._sample.split) * (index * images_in_pass + done) // (passes * images_in_pass))

    def _is_enough(self, own: list[Run], images: int) -> bool:
        done = _images_in(own)
        if done == images:
            return True
        interval_width = self._options.interval_width
        if not own or own[0].next_images is not None or interval_width is None:
            return False
        readings = joined([batch.readout for batch in own]).counts_per_s
        head = self._mask.head
        labels = self._sample.split.labels[:done]
        low, high = paired_interval(
            head.is_right(self._sample.sim_readings[:done], labels), head.is_right(readings, labels)
        )
        return high - low <= interval_width


def _images_in(batches: list[Run]) -> int:
    return sum(len(batch.readout.exposures_s) for batch in batches)


def _without_counts(readout: ImageReadings) -> ImageReadings:
    return replace(readout, counts_per_s=np.empty((len(readout.exposures_s), 0), np.float32))


def _still_holds(batch: Run, photometer: Photometer) -> bool:
    proved = photometer.imager.timing
    is_patient = all(batch.timing.settle_ms[slm] >= wait_ms for slm, wait_ms in proved.settle_ms.items())
    if not is_patient or batch.timing.discard_frames < proved.discard_frames:
        return False
    # On a copy, so that the next batch is judged as it would have been with no interruption.
    references = deepcopy(batch.baseline.references)
    read = reader(photometer, batch.baseline.exposure_s)
    return references.check(lambda images, _: read(images, batch.timing))


def _whole_run(batches: list[Run]) -> Run:
    """The last pass's readings, with the retakes, the frames and the notes of all passes."""
    first_batches: dict[int, Run] = {}
    for batch in batches:
        first_batches.setdefault(batch.pass_index, batch)
    *earlier, last = first_batches.values()
    readout = replace(
        joined([batch.readout for batch in batches if batch.pass_index == last.pass_index]),
        retaken=sum(batch.readout.retaken for batch in batches),
        dark=sum(batch.readout.dark for batch in batches),
        doubted=sum(batch.readout.doubted for batch in batches),
    )
    notes = [note for batch in first_batches.values() for note in batch.notes]
    return replace(
        last,
        taken_at=batches[0].taken_at,
        drift=batches[0].drift,
        notes=tuple(dict.fromkeys(notes)),
        readout=readout,
        frames=sum(batch.frames for batch in batches),
        seconds=sum(batch.seconds for batch in batches),
        earlier_exposures_s=tuple(batch.exposure_s for batch in earlier),
    )


def _start_of(sample: Sample, count: int) -> Sample:
    part = slice(count)
    return replace(
        sample,
        indices=sample.indices[part],
        split=sample.split.take(part),
        sim_readings=sample.sim_readings[part],
    )
