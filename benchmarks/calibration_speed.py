"""The time and memory of `labctl calibrate` and `labctl adapt` on `sim-harsh`, as whole commands.

    python benchmarks/calibration_speed.py [--against CHECKOUT] [--large] [--efforts CALIBRATE ADAPT]

The simulator's time and memory are included. With --against, another checkout of labctl is timed first, with
the same mask. --large has 632 x 632 neurons, which is ten times as many. `closing_the_gap.py` gives accuracy.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from runs import row

HERE = Path(__file__).resolve().parents[1]
BENCH = 'extends = "sim-harsh"\n[simulation]\nseed = 101\n'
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
    command = [sys.executable, "-m", "labctl", *map(str, arguments), "--bench", "table.toml"]
    peak_bytes = 0
    started_s = time.perf_counter()
    with psutil.Popen(command, cwd=home.parent, env=environment, stdout=sys.stderr) as job:
        while job.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in (job, *job.children())))
            time.sleep(0.1)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, command)
    return time.perf_counter() - started_s, peak_bytes / 1e9


def main():
    """Prints one row for each checkout and command."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="the folder of another checkout")
    parser.add_argument("--large", action="store_true", help="ten times the neurons")
    parser.add_argument(
        "--efforts", type=float, nargs=2, default=(1, 1), help="the share of the steps to take"
    )
    arguments = parser.parse_args()
    checkouts = [arguments.against.resolve(), HERE] if arguments.against else [HERE]
    commands = (["calibrate"], ["adapt", "--mask", "parent"])
    results = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "table.toml").write_text(LARGE_BENCH if arguments.large else BENCH)
        # The parent's accuracy does not change the time. Training it also compiles what is needed once.
        training = ["train", "--dataset", "mnist", "--recipe", "robust", "--steps", 10, "--name", "parent"]
        run_labctl(HERE, folder / "trained", *training)
        for number, checkout in enumerate(checkouts):
            home = shutil.copytree(folder / "trained", folder / f"home{number}")
            for command, effort in zip(commands, arguments.efforts, strict=True):
                seconds, peak_gb = run_labctl(checkout, home, *command, "--effort", effort)
                results.append(
                    (str(checkout), command[0], f"{effort:g}", f"{seconds:.1f} s", f"{peak_gb:.2f} GB")
                )
    row("Checkout", "Command", "Effort", "Time", "Peak memory")
    for cells in results:
        row(*cells)


if __name__ == "__main__":
    main()
