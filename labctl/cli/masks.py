"""`labctl masks list` and `labctl masks show`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from labctl.cli.common import JsonOption, print_blocks, print_json, print_table
from labctl.views import facts

app = typer.Typer(no_args_is_help=True, help="List, compare, rename, delete, import and export masks.")

NOTE_COLUMN = 40

OverwritePictureOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace the picture even if labctl did not draw it.")
]


@app.command("list")
def list_(json: JsonOption = False) -> None:
    """List the workspace's masks, oldest first."""
    from labctl.files import home
    from labctl.store.catalogue import list_masks

    records = list_masks()
    if json:
        print_json({"masks": records})
        return
    if not records:
        print(f"No masks yet in {home()}: run `labctl demo`, or see `labctl train --help`.")
        return
    readable = [record for record in records if "error" not in record]
    rows = [facts.mask_row(record) for record in readable]
    if any(record["note"] for record in readable):
        for row, record in zip(rows, readable, strict=True):
            row["Note"] = _shortened(record["note"]) or "-"
    if rows:
        print_table(*facts.listing(rows))
    for record in records:
        if "error" in record:
            print(record["error"], file=sys.stderr)


@app.command()
def show(
    name: Annotated[str, typer.Argument(help="The mask's name.")],
    picture: Annotated[Path | None, typer.Option(help="Where to draw it: a png, pdf or svg file.")] = None,
    overwrite: OverwritePictureOption = False,
    json: JsonOption = False,
) -> None:
    """Describe a mask, and draw its layers and their roughness maps."""
    from labctl.files import WriteError, home
    from labctl.plots.masks import mask_figure
    from labctl.plots.saving import save_figure
    from labctl.store.catalogue import mask_path, read_record
    from labctl.store.masks import load_mask

    mask = load_mask(name)
    record = read_record(mask_path(name))
    if picture is not None:
        save_figure(mask_figure(mask), picture, overwrite=overwrite)
    else:
        picture = home() / "pictures" / f"{mask.name}.png"
        try:
            save_figure(mask_figure(mask), picture, overwrite=True)
        except WriteError as error:
            # A read-only workspace can still be looked at.
            print(f"{error} Add --picture FILE to draw it elsewhere.", file=sys.stderr)
            picture = None
    if json:
        layer_hashes = [mask.layer_hash(layer) for layer in range(len(mask.phase_rad))]
        drawn_at = str(picture) if picture else None
        print_json({**record, **mask.figures, "layer_hashes": layer_hashes, "picture": drawn_at})
        return
    versions = ", ".join(f"{package} {version}" for package, version in record["versions"].items())
    print_blocks([*facts.mask(mask), f"Made at {record['created']}, with {versions}"])
    if record["note"]:
        print(f"Note: {record['note']}")
    if picture:
        print(f"Picture: {picture}")


def _shortened(note: str) -> str:
    line = " ".join(note.split())
    return line if len(line) <= NOTE_COLUMN else f"{line[: NOTE_COLUMN - 3]}..."
