"""Long runs of the command, whose results are kept in the workspace so that a benchmark can be resumed."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil


def remembered(key, compute):
    path = Path(os.environ["LABCTL_HOME"], "results", f"{key}.json")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def watch(job):
    """Waits for a job. Returns the processor seconds and the peak memory in GB of all its processes."""
    peak_bytes = 0
    busy_s = {}
    while job.poll() is None:
        with contextlib.suppress(psutil.Error):
            processes = [job, *job.children()]
            peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
            busy_s |= {process.pid: sum(process.cpu_times()[:2]) for process in processes}
        time.sleep(0.1)
    return sum(busy_s.values()), peak_bytes / 1e9


def timed_command(*arguments):
    """Its JSON, with the processor time and the peak memory of all its processes, on one thread."""
    command = [sys.executable, "-m", "labctl", *map(str, arguments), "--json"]
    with psutil.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"OMP_NUM_THREADS": "1"}) as job:
        cpu_s, peak_gb = watch(job)
        return json.load(job.stdout) | {"cpu_s": cpu_s, "peak_gb": peak_gb}


def trained(dataset, recipe, seed=0, options=(), suffix=""):
    name = f"{dataset}-{recipe}-{seed}{suffix}"
    arguments = ["--dataset", dataset, "--recipe", recipe, "--seed", seed, "--name", name, *options]
    return remembered(name, lambda: timed_command("train", *arguments))


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def bench_file(preset, seed):
    """Returns a file in the workspace that extends a preset or another bench file with a seed."""
    path = Path(os.environ["LABCTL_HOME"], f"{Path(preset).stem}-{seed}.toml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"extends = {preset!r}\n[simulation]\nseed = {seed}\n")
    return path
