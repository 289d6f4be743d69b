"""What the API takes as a bench: a preset's name, a file, its settings, or one that is already open."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from labctl.devices.choice import chosen_bench
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.service.connection import connect

BenchLike = str | Path | BenchConfig | BenchControl | None


def config_of(bench: BenchLike) -> BenchConfig:
    if isinstance(bench, str | Path | BenchConfig | None):
        return chosen_bench(bench)
    return bench.status().config


def is_open(bench: BenchLike) -> bool:
    """Whether the caller has opened this bench already, and so holds its lease."""
    return not isinstance(bench, str | Path | BenchConfig | None)


def opened(bench: BenchLike, config: BenchConfig) -> AbstractContextManager[BenchControl]:
    return connect(config) if isinstance(bench, str | Path | BenchConfig | None) else nullcontext(bench)
