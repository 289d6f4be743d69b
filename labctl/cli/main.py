"""The `labctl` command."""

import sys
from typing import Annotated

import typer

from labctl.cli import calibrate, campaign, demo, deploy, exchange, live, masks, serve, table, train
from labctl.errors import LabctlError
from labctl.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
masks.app.add_typer(exchange.app)
for commands in (demo, train, deploy, calibrate, serve, table, live):
    app.add_typer(commands.app)
app.add_typer(masks.app, name="masks")
app.add_typer(campaign.app, name="campaign")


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
    # A redirected stream on Windows has a code page with no π or µ.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="labctl")
    except (LabctlError, OSError) as error:
        sys.exit(f"Error: {error}")
