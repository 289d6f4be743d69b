"""The things that a campaign does on one bench, and which of them comes next."""

import hashlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections, level_called
from labctl.api.adapting import adapt, twin_accuracy, twin_corrections
from labctl.api.calibrating import calibrate
from labctl.campaign.journal import Point, Step, reference_owner
from labctl.campaign.predictors import facts_of
from labctl.campaign.shift import Shift
from labctl.campaign.stability import reference_change
from labctl.campaign.status import status_of
from labctl.campaign.take import Take, run_take
from labctl.campaign.training import Trainings
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.errors import LabctlError
from labctl.measuring.images import Sample, draw_sample
from labctl.progress import duration
from labctl.store.calibration import STEPS, Calibration
from labctl.store.catalogue import mask_paths
from labctl.store.mask import Mask
from labctl.store.masks import load_mask
from labctl.store.measurement import Measurement
from labctl.store.measurements import load_measurements, save_measurement
from labctl.store.origin import AdaptedOrigin

# A mask that was adapted before a refresh needs only this share of the effort to follow it.
READAPTING_SHARE = 0.2


@dataclass(frozen=True)
class Job:
    # For messages, and for counting attempts.
    title: str
    # Whose batches to throw away, to start it afresh.
    owner: str
    do: Callable[[BenchControl], None]
    give_up: Callable[[str], None]


class BenchSteps:
    """All that must outlast a crash is in the journal, so the next job follows from it alone."""

    def __init__(self, shift: Shift, config: BenchConfig, trainings: Trainings) -> None:
        self._shift, self._journal, self._options = shift, shift.journal, shift.options
        self._config, self._name, self._trainings = config, config.name, trainings
        self.title = config.name + " (simulated)" * config.simulated
        self._candidates = self._journal.candidates(config.name)
        self._may_need_calibrating = self._options.calibrate

    def next_job(self) -> Job | None:
        """Waits for the mask that it needs to be trained."""
        journal, name = self._journal, self._name
        while True:
            step, unconfirmed = journal.next_step(name), journal.unconfirmed(name)
            if step is None and not unconfirmed:
                return None
            if self._may_need_calibrating:
                return Job("Calibrating", "", self._calibrate, _stop_bench)
            if journal.bench(name)["recalibration"] == "due":
                return Job("Recalibrating", "", self._recalibrate, lambda _: journal.end_recalibration(name))
            due = step is None or any(unconfirmed) or len(unconfirmed) >= self._options.reference.every
            reference = self._reference()
            if reference and (due or len(journal.baseline(name, reference.mask)) < 2):
                title = f"Reference {journal.checks_made(name) + 1} ({reference.mask})"
                return Job(
                    title, reference_owner(name), partial(self._check, reference), self._drop_reference
                )
            if due:
                journal.end_unchecked(name)
            elif step and (failure := self._trainings.wait_for(step.point.mask)):
                journal.fail_step(step, failure)
            elif step:
                title = f"Step {step.id} ({step.point.mask})"
                return Job(title, step.owner, partial(self._measure, step), partial(journal.fail_step, step))

    def _reference(self) -> Point | None:
        while self._candidates and (failure := self._trainings.wait_for(self._candidates[0].mask)):
            self._drop_reference(failure)
        return self._candidates[0] if self._candidates else None

    def _drop_reference(self, failure: str) -> None:
        dropped = self._candidates.pop(0)
        then = f"{self._candidates[0].mask} takes its place" if self._candidates else "drift goes unchecked"
        self._shift.note(f"{self.title}: {dropped.mask} cannot be the reference, so {then}.")

    def _calibrate(self, bench: BenchControl) -> None:
        known = Calibration.from_document(bench.calibration()).results
        if missing := [step for step in STEPS if step not in known]:
            self._shift.note(f"{self.title}: calibrating.")
            name = self._acquisition_id("calibration")
            calibrate(
                bench, missing, effort=self._options.effort, acquisition_id=name, progress=self._shift.go_on
            )
        self._may_need_calibrating = False

    def _recalibrate(self, bench: BenchControl) -> None:
        known = Calibration.from_document(bench.calibration()).results
        # The twin follows in a few frames. Without one, the optical steps that the bench has are done again.
        steps = [] if "twin" in known else [step for step in ("registration", "response") if step in known]
        name = self._acquisition_id(f"recalibration {self._journal.checks_made(self._name)}")
        if steps or "twin" in known:
            done = calibrate(bench, steps, refresh=not steps, acquisition_id=name, progress=self._shift.go_on)
            self._shift.note(f"{self.title}: recalibrated, and now has calibration {done.calibration.id}.")
        self._journal.end_recalibration(self._name)

    def _check(self, point: Point, bench: BenchControl) -> None:
        journal, options, started_s = self._journal, self._options, time.perf_counter()
        mask, corrections = load_mask(point.mask), Corrections.of(bench, level_called(point.corrections))
        sample = draw_sample(mask, point.dataset, "validation", options.reference.images, options.sample_seed)
        label = f"reference {journal.checks_made(self._name)}"
        now, _ = self._take(
            bench, corrections, reference_owner(self._name), label, mask, sample, self._shift.go_on
        )
        baseline = list(load_measurements(journal.baseline(self._name, point.mask)))
        change, recalibrate = None, corrections.level != "none"
        if baseline and baseline[0].calibration != now.calibration:
            cause, recalibrate = "its calibration was changed from outside", False
        elif len(baseline) < 2:
            # What a recalibration has just left is as good as it gets.
            stale = now.drifted and journal.bench(self._name)["recalibration"] != "done"
            cause = "it has drifted since its calibration" * stale
        else:
            change, noise = reference_change(now, *baseline)
            cause = "it has drifted since its calibration" * (
                now.drifted or any(journal.unconfirmed(self._name))
            )
            if change > max(options.reference.limit, noise):
                cause = f"it has drifted, and the reference's readings have changed by {change:.0%}"
        retakes = journal.end_check(
            point,
            now.id,
            time.perf_counter() - started_s,
            change,
            drifted=bool(cause),
            recalibrate=recalibrate,
            max_retakes=max(1, options.retries),
        )
        if cause:
            unmended = " No calibration is in use that could follow it." * (corrections.level == "none")
            self._shift.note(f"{self.title}: {cause}. Measurements to retake: {retakes}.{unmended}")

    def _measure(self, step: Step, bench: BenchControl) -> None:
        shift, options, point, started_s = self._shift, self._options, step.point, time.perf_counter()
        mask = self._adapted(step, bench) if point.adapt else load_mask(point.mask)
        corrections = Corrections.of(bench, level_called(point.corrections))
        count = None if options.images == "all" else options.images
        sample = draw_sample(mask, point.dataset, "test", count, options.sample_seed)
        first = self._journal.first_sample(sample.dataset, sample.content_hash, mask.name)
        if first["images_sha256"] != sample.content_hash:
            raise LabctlError(
                f"Its test images of {sample.dataset} are not those of mask {first['mask']}, so the two "
                "cannot be compared. Give both the same dataset, or a campaign each."
            )
        (tally,) = (each.steps for each in status_of(self._journal).benches if each.name == self._name)
        ended, images = tally.done + tally.failed, len(sample.split)

        def advance(done: int) -> None:
            shift.progress(f"Images on {self.title}", ended * images + done, tally.total * images)

        # The twin reckons while the bench measures.
        with ThreadPoolExecutor(1) as background:
            has_twin = corrections.level == "all"
            predicted = (
                background.submit(twin_accuracy, corrections, mask, sample.split) if has_twin else None
            )
            label = f"step {step.id}.{step.retakes}"
            result, displayed = self._take(bench, corrections, step.owner, label, mask, sample, advance, step)
            facts = facts_of(mask, displayed, sample, predicted.result() if predicted else None)
        self._journal.end_step(step, result.id, facts, result.drifted, time.perf_counter() - started_s)
        advance(images)
        status, (low, high) = status_of(self._journal), result.gap_interval
        shift.say(
            f"[{status.done + status.failed}/{status.measurements}] {mask.name} on {self.title}: gap "
            f"{100 * result.gap:.1f} points ({100 * low:.1f} to {100 * high:.1f}), "
            f"about {duration(status.seconds_left)} left"
        )

    def _take(
        self,
        bench: BenchControl,
        corrections: Corrections,
        owner: str,
        label: str,
        mask: Mask,
        sample: Sample,
        advance: Callable[[int], None],
        step: Step | None = None,
    ) -> tuple[Measurement, NDArray[np.float32]]:
        """Stores it once, however often it is interrupted."""
        options, about = self._options, self._shift.about
        name = f"{self._name}/{label}/{mask.content_hash}/{corrections.calibration.id}"
        width = options.interval_width if step else None
        take = Take(owner, name, self._acquisition_id(label), mask, sample, options.batch_images, width)
        result, displayed = run_take(take, bench, corrections, self._journal, advance)
        campaign: dict[str, Any] = {
            "name": about["name"],
            "take": label,
            **options.model_dump(include={"order_seed", "batch_images", "interval_width"}),
        }
        result = replace(result, provenance=result.provenance | {"campaign": campaign})
        return save_measurement(result, key=f"{about['id']}/{name}"), displayed

    def _adapted(self, step: Step, bench: BenchControl) -> Mask:
        calibration = twin_corrections(bench, self._config).calibration.id
        source, effort = load_mask(step.adapted_mask or step.point.mask), self._options.effort
        if step.adapted_mask:
            if isinstance(source.origin, AdaptedOrigin) and source.origin.calibration == calibration:
                return source
            effort *= READAPTING_SHARE
        job = repr((source.content_hash, step.point.training_data, calibration, effort))
        name = f"{step.point.mask[:80]}-adapted-{hashlib.sha256(job.encode()).hexdigest()[:8]}"
        if name.casefold() not in mask_paths():
            self._shift.say(f"{self.title}: adapting {step.point.mask}.")
            dataset = step.point.training_data
            adapt(source, bench, name=name, dataset=dataset, effort=effort, progress=self._shift.go_on)
        self._journal.set_adapted_mask(step, name)
        return load_mask(name)

    def _acquisition_id(self, label: str) -> str:
        """The same in any workspace, so that a rerun on a simulated bench agrees to the count."""
        campaign = hashlib.sha256(f"{self._shift.about['name']}/{self._name}".encode()).hexdigest()[:16]
        return f"{campaign}/{label}"


def _stop_bench(failure: str) -> None:
    raise LabctlError(f"It could not be calibrated. {failure}")
