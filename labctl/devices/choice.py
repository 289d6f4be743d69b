"""Which bench a command acts on."""

import os
from pathlib import Path

from labctl.devices.bench_file import load_bench
from labctl.devices.config import BenchConfig


def chosen_bench(bench: str | Path | BenchConfig | None) -> BenchConfig:
    """Returns the bench that was given, or else the one that LABCTL_BENCH names, or else `sim`."""
    if isinstance(bench, BenchConfig):
        return bench
    return load_bench(bench or os.environ.get("LABCTL_BENCH") or "sim")
