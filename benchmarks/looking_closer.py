"""The processor time and the memory of saving frames and of drawing wrong answers, at two sizes.

    python benchmarks/looking_closer.py

It measures a briefly trained MNIST mask on `sim-ideal`, which has 200 x 200 neurons.
The simulator's own time and memory are included.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from runs import row, watch

# How many images are measured, and how many wrong answers are drawn.
SIZES = ((1000, 12), (10_000, 120))


def run_labctl(folder, command):
    """Runs a command in `folder`. Returns its processor seconds and its peak memory in GB."""
    environment = os.environ | {"LABCTL_HOME": str(Path(folder, "home")), "LABCTL_BENCH": "sim-ideal"}
    words = [sys.executable, "-m", "labctl", *command.split()]
    with psutil.Popen(words, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as job:
        seconds, peak_gb = watch(job)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, words)
    return seconds, peak_gb


def main():
    """Prints one row for each command."""
    with tempfile.TemporaryDirectory() as folder:
        run_labctl(folder, "train --name quick --dataset mnist --recipe baseline --steps 30")
        row("Command", "Processor time", "Peak memory")
        for number, (images, wrong) in enumerate(SIZES):
            measure = f"measure --mask quick --images {images}"
            show = f"measurements show {2 * number + 2} --wrong {wrong}"
            for command in (measure, f"{measure} --save-frames all", show, f"{show} --out figures"):
                seconds, peak_gb = run_labctl(folder, command)
                row(command, f"{seconds:.1f} s", f"{peak_gb:.2f} GB")


if __name__ == "__main__":
    main()
