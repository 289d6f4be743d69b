"""What a campaign does on a bench: it calibrates, checks the reference, and adapts and measures masks."""

import hashlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections, level_called
from labctl.acquire.watch import TableWatch
from labctl.api.adapting import adapt, twin_accuracy, twin_corrections
from labctl.api.calibrating import calibrate
from labctl.api.twin_model import model_sample
from labctl.bench_labels import bench_label
from labctl.campaign.context import RunContext
from labctl.campaign.drift import DriftEvidence, DriftReason, find_drift
from labctl.campaign.entries import (
    CampaignPoint,
    PendingPoint,
    key_prefix,
    point_label,
    reference_batch_key,
    reference_label,
)
from labctl.campaign.journal import Journal
from labctl.campaign.links import linked_measurements
from labctl.campaign.predictors import mask_facts, mask_scores
from labctl.campaign.stability import reference_change
from labctl.campaign.status import status_of
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.devices.prints import mount_prints
from labctl.errors import LabctlError
from labctl.measuring.images import Sample, draw_sample
from labctl.measuring.loop import LoopOptions, measure_sample
from labctl.progress import duration
from labctl.store.calibration import STEPS, Calibration
from labctl.store.catalogue import mask_paths, read_record
from labctl.store.mask import Mask
from labctl.store.masks import load_mask
from labctl.store.measurement import Measurement
from labctl.store.measurements import load_measurements, save_measurement

# A mask that was adapted before a refresh needs only this share of the effort to follow it.
READAPTING_SHARE = 0.2


@dataclass(frozen=True)
class _JournalBatches:
    """Keeps the measuring loop's batches in the journal. See `Journal.add_batch`."""

    journal: Journal
    batch_key: str
    conditions: str

    def load(self) -> list[bytes]:
        return self.journal.batches(self.batch_key, self.conditions)

    def add(self, batch: bytes) -> None:
        self.journal.add_batch(self.batch_key, self.conditions, batch)

    def clear(self) -> None:
        self.journal.drop_batches(self.batch_key)


class BenchWork:
    """A campaign's work on the bench of `config`, whose light `watch` watches.

    Each method takes that bench, open, and notes its result in the journal. It raises LabctlError if the
    bench or the mask cannot be used, and may then be called again.
    """

    def __init__(self, context: RunContext, config: BenchConfig, watch: TableWatch) -> None:
        self.config = config
        self.title = bench_label(config.name, config.simulated)
        self._context = context
        self._journal = context.journal
        self._options = context.options
        self._watch = watch
        # By the mask's hash and the dataset, since a mask may have many points.
        self._scores: dict[tuple[str, str], dict[str, float | None]] = {}

    def complete_calibration(self, bench: BenchControl, printed_mask: str | None = None) -> None:
        """Runs the calibration steps that the bench lacks, with prints of `printed_mask` in its holders."""
        known = Calibration.from_document(bench.calibration()).results
        missing = [step for step in STEPS if step not in known]
        if not missing:
            return
        self._context.log_event(f"{self.title}: calibrating.")
        if printed_mask is not None:
            mount_prints(self.config, load_mask(printed_mask).phase_rad)
        calibrate(
            bench,
            missing,
            effort=self._options.effort,
            acquisition_id=self._acquisition_id("calibration"),
            progress=self._context.raise_if_stopping,
        )

    def recalibrate(self, bench: BenchControl) -> None:
        """Follows a drift by refreshing the twin, or else by repeating the optical steps that were done."""
        known = Calibration.from_document(bench.calibration()).results
        has_twin = "twin" in known
        steps = [] if has_twin else [step for step in ("registration", "response") if step in known]
        if has_twin or steps:
            label = f"recalibration {self._journal.checks_made(self.config.name)}"
            done = calibrate(
                bench,
                steps,
                refresh=has_twin,
                acquisition_id=self._acquisition_id(label),
                progress=self._context.raise_if_stopping,
            )
            self._context.log_event(
                f"{self.title}: recalibrated, and now has calibration {done.calibration.id}."
            )
        self._journal.end_recalibration(self.config.name)

    def check_reference(self, reference: CampaignPoint, bench: BenchControl) -> None:
        """Measures the `reference`, which confirms the points since the last one or has them retaken."""
        started_s = time.perf_counter()
        options = self._options
        mask = load_mask(reference.mask)
        corrections = Corrections.of(bench, level_called(reference.corrections))
        count = options.reference.images
        sample = draw_sample(mask, reference.dataset, "validation", count, options.sample_seed)
        sample = model_sample(mask, sample, corrections)
        measurement, _ = self._measure_once(
            bench,
            corrections,
            mask,
            sample,
            label=reference_label(self._journal.checks_made(reference.bench)),
            batch_key=reference_batch_key(reference.bench),
            interval_width=None,
            advance=self._context.raise_if_stopping,
        )
        evidence = self._drift_evidence(reference, measurement)
        reason = find_drift(evidence, options.reference.limit)
        seconds = time.perf_counter() - started_s
        if reason is None:
            self._journal.end_steady_check(reference, measurement, seconds, evidence.change)
            return

        calibrated = corrections.level != "none"
        retakes = self._journal.end_drifted_check(
            reference,
            measurement,
            seconds,
            evidence.change,
            recalibrate=calibrated and reason is not DriftReason.CALIBRATION_REPLACED,
            max_retakes=max(1, options.retries),
            # The reference reads as it did, and only the calibration's frames have passed their limit.
            crept=reason is DriftReason.CALIBRATION_STALE and evidence.change is not None,
        )
        event = f"{self.title}: {reason.value}"
        if reason is DriftReason.READINGS_CHANGED:
            event += f" by {evidence.change:.0%}"
        event += f". Measurements to retake: {retakes}."
        if not calibrated:
            event += " No calibration is in use that could follow it."
        self._context.log_event(event)

    def measure_point(self, pending: PendingPoint, bench: BenchControl) -> None:
        """Measures the `pending` point, after adapting its mask if the point asks for that."""
        started_s = time.perf_counter()
        point = pending.point
        mask = self._adapted_mask(pending, bench) if point.adapt else load_mask(point.mask)
        corrections = Corrections.of(bench, level_called(point.corrections))
        sample = model_sample(mask, self._test_sample(mask, point.dataset), corrections)
        images = len(sample.split)
        work = self._journal.bench_work(point.bench)

        def advance(done: int) -> None:
            earlier = (work.total - work.pending) * images
            self._context.progress(f"Images on {self.title}", earlier + done, work.total * images)

        # The twin predicts while the bench measures.
        with ThreadPoolExecutor(1) as background:
            prediction = None
            if corrections.level == "all":
                prediction = background.submit(twin_accuracy, corrections, mask, sample)
            measurement, displayed_rad = self._measure_once(
                bench,
                corrections,
                mask,
                sample,
                label=point_label(pending.number, pending.retakes),
                batch_key=pending.batch_key,
                interval_width=self._options.interval_width,
                advance=advance,
            )
            facts = mask_facts(mask, displayed_rad, sample, prediction.result() if prediction else None)
        facts |= self._scores_of(mask, sample)
        self._journal.end_point(pending, measurement, facts, time.perf_counter() - started_s)
        advance(images)
        self._log_result(measurement)

    def _scores_of(self, mask: Mask, sample: Sample) -> dict[str, float | None]:
        key = (mask.content_hash, sample.dataset)
        if key not in self._scores:
            self._scores[key] = mask_scores(mask, sample.validation)
        return self._scores[key]

    def _drift_evidence(self, reference: CampaignPoint, now: Measurement) -> DriftEvidence:
        journal = self._journal
        summaries = linked_measurements(journal, journal.baseline(reference.bench, reference.mask))
        baseline = list(load_measurements(str(each.uid) for each in summaries))
        evidence = DriftEvidence(
            calibration_replaced=bool(baseline) and baseline[0].calibration != now.calibration,
            frames_drifted_now=now.drifted,
            frames_drifted_earlier=journal.unconfirmed_point_drifted(reference.bench),
            recalibrated=journal.bench(reference.bench).recalibration == "done",
        )
        if len(baseline) < 2 or evidence.calibration_replaced:
            return evidence
        change, noise = reference_change(now, baseline[0], baseline[1])
        return replace(evidence, change=change, noise=noise)

    def _test_sample(self, mask: Mask, dataset: str | None) -> Sample:
        count = None if self._options.images == "all" else self._options.images
        sample = draw_sample(mask, dataset, "test", count, self._options.sample_seed)
        first_hash, first_mask = self._journal.first_sample(sample.dataset, sample.content_hash, mask.name)
        if first_hash != sample.content_hash:
            raise LabctlError(
                f"Its test images of {sample.dataset} are not those of mask {first_mask}, so the two "
                "cannot be compared. Give both the same dataset, or a campaign each."
            )
        return sample

    def _measure_once(
        self,
        bench: BenchControl,
        corrections: Corrections,
        mask: Mask,
        sample: Sample,
        *,
        label: str,
        batch_key: str,
        interval_width: float | None,
        advance: Callable[[int], None],
    ) -> tuple[Measurement, NDArray[np.float32]]:
        """Returns the measurement and the displayed phases. It is stored once, even if interrupted."""
        campaign = self._context.campaign
        conditions = f"{mask.content_hash}/{corrections.calibration.id}"
        loop = LoopOptions(
            acquisition_id=self._acquisition_id(label),
            batch_images=self._options.batch_images,
            interval_width=interval_width,
            store=_JournalBatches(self._journal, batch_key, f"{self.config.name}/{label}/{conditions}"),
            inspect_proof=self._watch.require_same_table,
        )
        measured = measure_sample(bench, corrections, mask, sample, loop, advance)
        measurement = measured.measurement
        settings = self._options.model_dump(include={"order_seed", "batch_images", "interval_width"})
        provenance = measurement.provenance | {"campaign": {"name": campaign.name, "take": label, **settings}}
        key = key_prefix(campaign.id, self.config.name, label) + conditions
        return save_measurement(replace(measurement, provenance=provenance), key=key), measured.displayed_rad

    def _log_result(self, measurement: Measurement) -> None:
        status = status_of(self._journal)
        low, high = measurement.gap_interval
        self._context.log(
            f"[{status.done + status.failed}/{status.measurements}] {measurement.mask} on {self.title}: gap "
            f"{100 * measurement.gap:.1f} points ({100 * low:.1f} to {100 * high:.1f}), "
            f"about {duration(status.seconds_left)} left"
        )

    def _adapted_mask(self, pending: PendingPoint, bench: BenchControl) -> Mask:
        point = pending.point
        calibration = twin_corrections(bench, self.config).calibration.id
        earlier = self._adapted_earlier(point, calibration)
        if earlier is not None and earlier.origin.document().get("calibration") == calibration:
            self._journal.set_adapted_mask(pending, earlier.name)
            return earlier
        source = earlier or load_mask(point.mask)
        effort = self._options.effort
        if earlier is not None:
            effort *= READAPTING_SHARE
        inputs = repr((source.content_hash, point.training_data, calibration, effort))
        name = f"{point.mask[:80]}-adapted-{hashlib.sha256(inputs.encode()).hexdigest()[:8]}"
        if name.casefold() not in mask_paths():
            self._context.log(f"{self.title}: adapting {point.mask}.")
            progress = self._context.raise_if_stopping
            adapt(source, bench, name=name, dataset=point.training_data, effort=effort, progress=progress)
        self._journal.set_adapted_mask(pending, name)
        return load_mask(name)

    def _adapted_earlier(self, point: CampaignPoint, calibration: str) -> Mask | None:
        """Returns the mask that a repeat of `point` has for this calibration, or else the latest."""
        latest = None
        stored = mask_paths()
        for name in self._journal.adapted_masks(point):
            # The mask of a finished point may have been deleted.
            if name.casefold() not in stored:
                continue
            if read_record(stored[name.casefold()])["origin"].get("calibration") == calibration:
                return load_mask(name)
            latest = latest or name
        return load_mask(latest) if latest else None

    def _acquisition_id(self, label: str) -> str:
        """It is the same in any workspace, so that a rerun on a simulated bench agrees to the count."""
        names = f"{self._context.campaign.name}/{self.config.name}"
        return f"{hashlib.sha256(names.encode()).hexdigest()[:16]}/{label}"
