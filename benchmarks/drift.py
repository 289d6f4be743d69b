"""What an adapted mask loses while a campaign runs for 24 simulated hours, with the default drift policy.

    python benchmarks/drift.py PRESET [--seed 111] [--home FOLDER] [--adapt]

The table is calibrated, and a mask is adapted to it. A campaign then measures that mask again and again on
the same test images. Each measurement, and each retake, is made to last half an hour, so a day takes minutes.
The campaign is given the adapted mask. With --adapt it is given the parent, and adapts that by itself.
"""

import argparse
import contextlib
import os
import shutil
import time
from pathlib import Path
from statistics import fmean

from runs import bench_file, remembered, row, timed_command, trained

import labctl
from labctl.analysis.results import results_of
from labctl.campaign.journal import Journal
from labctl.devices import device_set
from labctl.devices.clock import VirtualClock
from labctl.service.hosting import serve_bench

HOURS = 24
POINT_S = 1800
IMAGES = 1000
MEASUREMENTS_AT_HOUR_0 = 3


class DayIsOver(BaseException):
    """Ends the campaign, as Ctrl-C would."""


class WatchedClock(VirtualClock):
    """A simulated table's clock, which this script can reach."""

    newest = None

    def __init__(self, file):
        super().__init__(file)
        WatchedClock.newest = self


def prepare(preset, seed):
    """Returns a calibrated bench's file, a mask, and that mask adapted to the bench."""
    bench = bench_file(preset, seed)
    parent = trained("mnist", "robust", seed=2)["name"]
    remembered(f"calibrate-{bench.stem}", lambda: timed_command("calibrate", "--bench", bench))
    adapted = f"adapted-default-{bench.stem}"
    remembered(adapted, lambda: timed_command("adapt", "--mask", parent, "--name", adapted, "--bench", bench))
    return bench, parent, adapted


def run_for_a_day(file):
    """Returns the hour at which each step of the campaign was last measured."""
    clock = WatchedClock.newest
    start_s = clock.now_s()
    hours = {}

    def log(line):
        hour = (clock.now_s() - start_s) / 3600
        print(f"{hour:5.1f} h  {line}", flush=True)
        # Only the line of a result starts with its count.
        if not line.startswith("["):
            return
        hours[labctl.list_measurements(last=1)[0].id] = hour
        if hour >= HOURS:
            raise DayIsOver
        clock.sleep(start_s + len(hours) * POINT_S - clock.now_s())

    with contextlib.suppress(DayIsOver):
        labctl.run_campaign(file, log=log)
    return hours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("--seed", type=int, default=111)
    parser.add_argument("--home", type=Path, default=Path("drift-workspace"))
    parser.add_argument("--adapt", action="store_true")
    arguments = parser.parse_args()
    os.environ["LABCTL_HOME"] = str(arguments.home.absolute())
    bench, parent, adapted = prepare(arguments.preset, arguments.seed)

    # The day is spent in a copy, so that every run starts from the same hour and the same calibration.
    day = arguments.home.absolute().with_name(f"{arguments.home.name}-day-{os.getpid()}")
    shutil.copytree(arguments.home, day)
    os.environ["LABCTL_HOME"] = str(day)
    masks = f"mask = {parent!r}\nadapt = true" if arguments.adapt else f"mask = {adapted!r}"
    file = day / "day.toml"
    file.write_text(f"bench = {bench.as_posix()!r}\n{masks}\nimages = {IMAGES}\nrepeats = 100\n")

    started_s = time.process_time()
    device_set.VirtualClock = WatchedClock
    config = labctl.load_bench(bench)
    with serve_bench(config):
        first = [labctl.measure(adapted, config, images=IMAGES) for _ in range(MEASUREMENTS_AT_HOUR_0)]
        hours = run_for_a_day(file)

    at_hour_0 = fmean(measurement.bench_accuracy for measurement in first)
    losses = []
    row("Hour", "Accuracy", "Loss (points)", "Table")
    for result in sorted(results_of(Journal.existing("day")), key=lambda result: result.measurement.id):
        measurement = result.measurement
        if measurement.adapted and result.point.steadiness != "unconfirmed":
            losses.append(100 * (at_hour_0 - measurement.bench_accuracy))
            figures = (
                f"{hours[measurement.id]:.1f}",
                f"{measurement.bench_accuracy:.1%}",
                f"{losses[-1]:.1f}",
            )
            row(*figures, result.point.steadiness)
    row("Bench", "At hour 0", "Mean loss", "Worst loss", "Kept", "Taken", "Drifts", "Processor time")
    row(
        bench.stem,
        ", ".join(f"{measurement.bench_accuracy:.1%}" for measurement in first),
        f"{fmean(losses):.2f}",
        f"{max(losses):.2f}",
        str(len(losses)),
        str(len(hours)),
        str(labctl.campaign_status("day").benches[0].drifts),
        f"{time.process_time() - started_s:.0f} s",
    )
    shutil.rmtree(day)


if __name__ == "__main__":
    main()
