"""The time and memory of the slow commands, each as a whole command.

    python benchmarks/command_speed.py [JOB ...] [--against CHECKOUT] [--large] [--efforts CALIBRATE ADAPT]

The jobs are `train`, `accurate`, `demo` and `close`, which calibrates and adapts on `sim-harsh`. The time
and memory of a simulator are included. With --against, another checkout of labctl runs each job first.
--large gives `close` 632 x 632 neurons, which is ten times as many. `recipes.py` and `closing_the_gap.py`
give the accuracy.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from runs import row, watch

HERE = Path(__file__).resolve().parents[1]
BENCH = 'extends = "sim-harsh"\n[simulation]\nseed = 101\n'
# `accurate` has grown since 0.1.0. These settings give it the work and the accuracy that it had then.
FIRST_ACCURATE = "--steps 680 --set basis_size=40,168 --set distortion=0.02 --set warp=0 --set input_noise=0"
# The same angles, with the distances and the sensor grown in proportion.
LARGE_BENCH = """
extends = "sim-harsh"
neurons = [632, 632]
distances_mm = [883, 883, 883, 883]
camera = { registration = { centre_px = [499.5, 539.5] } }
[simulation]
seed = 101
camera = { shape_px = [1000, 1080], placement = { centre_px = [499.5, 539.5] } }
"""


def run_labctl(checkout, home, *arguments):
    """Runs a command of `checkout` in the workspace `home`. Returns its seconds and its peak memory in GB."""
    packages = os.pathsep.join(str(checkout / folder) for folder in ("", "drivers", "calibration"))
    environment = os.environ | {"PYTHONPATH": packages, "LABCTL_HOME": str(home)}
    if "accurate" in arguments and checkout == HERE:
        arguments += tuple(FIRST_ACCURATE.split())
    command = [sys.executable, "-m", "labctl", *map(str, arguments)]
    started_s = time.perf_counter()
    with psutil.Popen(command, cwd=home.parent, env=environment, stdout=sys.stderr) as job:
        _, peak_gb = watch(job)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, command)
    return time.perf_counter() - started_s, peak_gb


def jobs(calibrate_effort, adapt_effort):
    """The commands of each job."""
    on_table = ["--bench", "table.toml"]
    return {
        "train": [["train", "--dataset", "mnist", "--name", "default"]],
        "accurate": [["train", "--dataset", "mnist", "--recipe", "accurate", "--name", "accurate"]],
        "demo": [["demo"]],
        "close": [
            ["calibrate", "--effort", calibrate_effort, *on_table],
            ["adapt", "--mask", "parent", "--effort", adapt_effort, *on_table],
        ],
    }


def main():
    """Prints one row for each checkout and command."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="all of them by default")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="the folder of another checkout")
    parser.add_argument("--large", action="store_true", help="ten times the neurons")
    parser.add_argument(
        "--efforts", type=float, nargs=2, default=(1, 1), help="the share of the steps to take"
    )
    arguments = parser.parse_args()
    checkouts = [arguments.against.resolve(), HERE] if arguments.against else [HERE]
    known_jobs = jobs(*arguments.efforts)
    commands = [command for job in arguments.jobs or known_jobs for command in known_jobs[job]]

    with tempfile.TemporaryDirectory() as temporary:
        homes = {checkout: Path(temporary, str(number), "home") for number, checkout in enumerate(checkouts)}
        # The parent's accuracy does not change the time. Training it also compiles what is needed once.
        parent = ["train", "--dataset", "mnist", "--recipe", "robust", "--steps", 10, "--name", "parent"]
        for checkout, home in homes.items():
            home.parent.mkdir()
            (home.parent / "table.toml").write_text(LARGE_BENCH if arguments.large else BENCH)
            run_labctl(checkout, home, *parent, "--bench", "table.toml")

        row("Command", "Checkout", "Time", "Peak memory")
        for command in commands:
            for checkout, home in homes.items():
                seconds, peak_gb = run_labctl(checkout, home, *command)
                row(" ".join(map(str, command)), str(checkout), f"{seconds:.1f} s", f"{peak_gb:.2f} GB")


if __name__ == "__main__":
    main()
