"""What the API takes as a bench: a preset's name, a file, its settings, or one that is already open."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from labctl.devices.bench_file import load_bench
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.service.connection import connect

BenchLike = str | Path | BenchConfig | BenchControl


def config_of(bench: BenchLike) -> BenchConfig:
    if isinstance(bench, str | Path):
        return load_bench(bench)
    return bench if isinstance(bench, BenchConfig) else bench.status().config


def opened(bench: BenchLike, config: BenchConfig) -> AbstractContextManager[BenchControl]:
    return connect(config) if isinstance(bench, str | Path | BenchConfig) else nullcontext(bench)
