"""What the API takes as a bench: a preset's name, a file, its settings, or one that is already open."""

from contextlib import AbstractContextManager, nullcontext

from labctl.devices.choice import BenchName, chosen_bench
from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl
from labctl.service.connection import connect

BenchLike = BenchName | BenchControl


def config_of(bench: BenchLike) -> BenchConfig:
    """Returns a bench's settings. For None it raises `LabctlError` wherever `chosen_bench` does."""
    if isinstance(bench, BenchName):
        return chosen_bench(bench)
    return bench.status().config


def is_open(bench: BenchLike) -> bool:
    """Whether the caller has opened this bench already, and so holds its lease."""
    return not isinstance(bench, BenchName)


def opened(bench: BenchLike, config: BenchConfig) -> AbstractContextManager[BenchControl]:
    """Returns a context manager that connects to `config`, unless `bench` is open already."""
    return connect(config) if isinstance(bench, BenchName) else nullcontext(bench)
