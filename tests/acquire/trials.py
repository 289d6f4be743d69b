"""Measurements and campaign points with a fault injected, judged against the healthy table."""

from dataclasses import dataclass

import numpy as np

import labctl
from labctl.devices.bench import Bench
from labctl.service.hosting import serve_bench
from labctl.store.measurements import list_measurements
from tests.acquire.silent_faults import fresh_schedule
from tests.campaign.rig import campaign_file

HEALTHY_RUNS = 6


@dataclass(frozen=True)
class Healthy:
    """The accuracy of a sound table, and how far from it noise can take one measurement."""

    accuracy: float
    allowance: float

    @classmethod
    def measured(cls, mask, config, images):
        fresh_schedule()
        with Bench(config) as bench:
            runs = [
                labctl.measure(mask, bench, images=images, acquisition_id=f"h{n}")
                for n in range(HEALTHY_RUNS)
            ]
        right = np.array([run.bench_predictions == run.labels for run in runs])
        # Each image that noise can tip adds its own variance. Some were not seen to tip, hence the one image.
        deviation = np.sqrt(right.var(axis=0, ddof=1).sum() * (1 + 1 / HEALTHY_RUNS))
        return cls(float(right.mean()), float(4 * deviation + 1.01) / images)

    def explains(self, accuracy):
        return abs(accuracy - self.accuracy) <= self.allowance


def starting_at(schedule, image, fault):
    """A progress callback that sets a fault off, once, when that many images are done."""

    def progress(stage, done, total):
        if done >= image and schedule.fault is None:
            schedule.begin(*fault)

    return progress


def measure_with_fault(mask, config, images, image, fault, name=""):
    """The stored measurement, or the refusal's message."""
    schedule = fresh_schedule()
    before = len(list_measurements())
    with Bench(config) as bench:
        # The bench works ahead of the progress that it reports, so the start is counted in captures.
        def arm(stage, done, total):
            if done >= 1 and schedule.fault is None:
                schedule.begin(*fault)
                object.__setattr__(schedule.fault, "start", schedule.captures + image - 1)

        try:
            return labctl.measure(mask, bench, images=images, acquisition_id=name, progress=arm)
        except labctl.LabctlError as error:
            assert len(list_measurements()) == before
            return str(error)


def campaign_with_fault(folder, name, masks, config, images, image, fault):
    """Every test measurement that a campaign stored, even one that it later took again."""
    schedule = fresh_schedule()
    before = len(list_measurements())
    options = {"images": images, "batch_images": 100, "retries": 1, "max_pause_hours": 2e-4}
    file = campaign_file(folder, name, mask=masks, bench=config.file, **options)
    with serve_bench(config):
        labctl.run_campaign(file, progress=starting_at(schedule, image, fault))
    assert schedule.fault
    return [each for each in list_measurements()[before:] if each.split == "test"]
