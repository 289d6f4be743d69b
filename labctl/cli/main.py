"""The `labctl` command."""

import atexit
import errno
import gc
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from labctl.cli import (
    bundle,
    calibrate,
    campaign,
    demo,
    deploy,
    exchange,
    housekeeping,
    live,
    masks,
    serve,
    table,
    train,
)
from labctl.errors import LabctlError, reporting_memory
from labctl.version import __version__

# The commands as --help lists them, by task and in the order in which they are needed.
GROUPS = {
    "Get started": ("demo",),
    "Set up a table": ("init", "bench", "doctor", "align", "focus", "keys"),
    "Run a table": ("serve", "laser", "clear-interlock", "status", "watch", "ui"),
    "Train and keep masks": ("train", "recipes", "masks"),
    "Calibrate and adapt": ("calibrate", "calibrations", "adapt"),
    "Measure": ("deploy", "measure", "measurements"),
    "Run studies": ("campaign",),
    "Tidy up and hand over": ("disk", "prune", "bundle"),
}


class _TopCommand(TyperGroup):
    """The top command. Its --help groups the commands, and shows flags with no <bool> after them."""

    def list_commands(self, ctx: Any) -> list[str]:
        """Returns the commands' names in the order of `GROUPS`, and gives each its group's heading."""
        grouped = []
        for heading, names in GROUPS.items():
            for name in names:
                command: Any = self.commands.get(name)
                if command:
                    command.rich_help_panel = heading
                    grouped.append(name)
        return grouped + [name for name in self.commands if name not in grouped]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parses as typer does, once the flags of this command and all below it have lost their type."""
        _clear_flag_types(self, ctx)
        return super().parse_args(ctx, args)


def _clear_flag_types(command: Any, context: Any) -> None:
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _clear_flag_types(subcommand, context)


app = typer.Typer(cls=_TopCommand, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
masks.app.add_typer(housekeeping.masks)
masks.app.add_typer(exchange.app)
deploy.measurements.add_typer(housekeeping.measurements)
calibrate.calibrations.add_typer(housekeeping.calibrations)
campaign.app.add_typer(housekeeping.campaigns)
for commands in (demo, train, deploy, calibrate, serve, table, live, housekeeping):
    app.add_typer(commands.app)
app.add_typer(masks.app, name="masks")
app.add_typer(campaign.app, name="campaign")
app.add_typer(bundle.app, name="bundle")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"labctl {__version__}")
        raise typer.Exit


@app.callback()
def _labctl(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train diffractive optical neural networks, run them on an optical table, and measure the gap.

    Start with `labctl demo`.
    """


def main() -> None:
    """Runs the command line. An error that the user can mend ends it with one line and the status 1."""
    # Importing torch makes many objects and no garbage. Searching them, as Python would often and again at
    # exit, costs a short command a tenth of its time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for name in ("stdout", "stderr"):
        # A program started with this output closed has None for it.
        stream: Any = getattr(sys, name) or Path(os.devnull).open("w")  # noqa: SIM115
        # A redirected stream on Windows would otherwise get a code page that has no π.
        stream.reconfigure(encoding="utf-8", errors="replace")
        setattr(sys, name, stream)
    try:
        _run()
    except LabctlError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        # An error that names a file is not about standard output.
        output_failed = error.filename is None and _drop_failed_output()
        # A reader such as `head` has left. Windows reports that as EINVAL.
        if output_failed and error.errno in (errno.EPIPE, errno.EINVAL):
            sys.exit(1)
        sys.exit(f"Error: {error}")


def _run() -> None:
    try:
        with reporting_memory("Close other programs, or use fewer images or a smaller network."):
            app(prog_name="labctl")
    finally:
        # Left until Python exits, a failure to write would be printed as an ignored exception.
        sys.stdout.flush()


def _drop_failed_output() -> bool:
    """Returns whether standard output can no longer be written, and if so discards what is left for it."""
    try:
        print(flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False
