"""`labctl bundle`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from labctl.cli.common import JsonOption, print_blocks, print_json
from labctl.views import housekeeping as words

app = typer.Typer(no_args_is_help=True, help="Hand a mask, with all that it rests on, to another PC.")


@app.command()
def export(
    mask: Annotated[str, typer.Argument(help="The mask's name.")],
    file: Annotated[Path, typer.Argument(help="The zip file to write.")],
    bench: Annotated[str | None, typer.Option(help="Its bench file, if that has moved.")] = None,
    without_frames: Annotated[
        bool, typer.Option("--without-frames", help="Leave out the frames that its measurements saved.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    json: JsonOption = False,
) -> None:
    """Write a mask, its parent, its calibration, its bench file and its measurements into one file."""
    from labctl.exchange.bundles.exporting import export_bundle

    done = export_bundle(mask, file, bench=bench, frames=not without_frames, overwrite=overwrite)
    if json:
        print_json(asdict(done))
    else:
        print_blocks(words.exported_bundle(done))


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="A zip file from `labctl bundle export`.")],
    bench: Annotated[
        str | None, typer.Option(help="This PC's own file for the bundle's table, if it has another name.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Merge a bundle into this workspace, without replacing or repeating anything."""
    from labctl.exchange.bundles.importing import import_bundle

    done = import_bundle(file, bench=bench)
    if json:
        print_json(asdict(done))
    else:
        print_blocks(words.imported_bundle(done))
