"""Which bench a command acts on: --bench, else LABCTL_BENCH, else the workspace's choice, else `sim`."""

import os
from pathlib import Path
from typing import Literal

from labctl.devices.bench_file import load_bench
from labctl.devices.config import BenchConfig
from labctl.devices.names import benches_folder
from labctl.devices.served import running_services
from labctl.errors import LabctlError
from labctl.files import write_file
from labctl.settings import Settings
from labctl.shell import labctl_command, quoted

DEFAULT_BENCH = "sim"
VARIABLE = "LABCTL_BENCH"

BenchName = str | Path | BenchConfig | None


class _StoredChoice(Settings):
    version: Literal[1] = 1
    bench: str


def chosen_bench(bench: BenchName) -> BenchConfig:
    """Returns the bench for a command that touches a table, under its name in this workspace.

    Args:
        bench: A preset's name, a bench file or its settings. None stands for the user's standing choice.

    Raises:
        LabctlError: The bench file is faulty, or nothing is chosen while a real bench is being served.
    """
    if config := named_bench(bench):
        return config
    if served := real_benches_served():
        choices = [
            f"For {name}, add --bench {quoted(argument)} or choose it once: "
            f"`{labctl_command('bench', 'use', argument)}`."
            for name, argument in served.items()
        ]
        raise LabctlError(
            f"No bench is chosen, and a real one is being served. {' '.join(choices)} "
            f"For the simulator, add --bench {DEFAULT_BENCH} or run `labctl bench use {DEFAULT_BENCH}`."
        )
    return load_bench(DEFAULT_BENCH)


def watched_bench(bench: BenchName) -> BenchConfig:
    """Like `chosen_bench`, for a command that only looks: with no choice, the one real bench being served."""
    if config := named_bench(bench):
        return config
    served = list(real_benches_served().values())
    return chosen_bench(served[0] if len(served) == 1 else None)


def named_bench(bench: BenchName) -> BenchConfig | None:
    """Returns the bench that was given or chosen, or None. It is for commands that need no bench at all."""
    if isinstance(bench, BenchConfig):
        return bench.in_workspace()
    if bench:
        return load_bench(bench).in_workspace()
    choice = standing_choice()
    if choice is None:
        return None
    try:
        return load_bench(choice).in_workspace()
    except LabctlError as error:
        chooser = VARIABLE if os.environ.get(VARIABLE) else "`labctl bench use`"
        raise LabctlError(f"The bench that {chooser} chose cannot be read. {error}") from error


def standing_choice() -> str | None:
    """Returns what LABCTL_BENCH names, or else what `labctl bench use` chose, or else None."""
    if named := os.environ.get(VARIABLE):
        return named
    try:
        return _StoredChoice.model_validate_json(_choice_file().read_bytes()).bench
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise LabctlError(f"{_choice_file()} is damaged. Choose again: labctl bench use FILE") from error


def use_bench(bench: str | Path) -> BenchConfig:
    """Makes a preset or a bench file the workspace's choice, and returns its settings."""
    config = load_bench(bench).in_workspace()
    write_file(_choice_file(), _StoredChoice(bench=config.argument).model_dump_json())
    return config


def forget_bench() -> None:
    """Ends the workspace's choice, if it has one."""
    _choice_file().unlink(missing_ok=True)


def real_benches_served() -> dict[str, str]:
    """Returns what follows --bench for each real bench being served from this workspace, by its name."""
    return {record.name: record.argument for record in running_services() if not record.simulated}


def _choice_file() -> Path:
    return benches_folder() / "choice.json"
