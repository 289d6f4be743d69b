"""`labctl masks list` and `labctl masks show`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from labctl.cli.common import JsonOption, print_blocks, print_json, print_table
from labctl.views import facts

app = typer.Typer(no_args_is_help=True, help="List, look at, import and export masks.")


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
        print(f"No masks yet in {home()}: run `labctl demo` or `labctl train`.")
        return
    rows = [facts.mask_row(record) for record in records if "error" not in record]
    if rows:
        print_table(*facts.Table.of(rows))
    for record in records:
        if "error" in record:
            print(record["error"], file=sys.stderr)


@app.command()
def show(
    name: str,
    picture: Annotated[Path | None, typer.Option(help="Where to draw it: a png, pdf or svg file.")] = None,
    json: JsonOption = False,
) -> None:
    """Describe a mask, and draw its layers and their roughness maps."""
    from labctl.files import home
    from labctl.plots.masks import mask_figure
    from labctl.plots.saving import save_figure
    from labctl.store.catalogue import mask_path, read_record
    from labctl.store.masks import load_mask

    mask, record = load_mask(name), read_record(mask_path(name))
    picture = picture or home() / "pictures" / f"{mask.name}.png"
    save_figure(mask_figure(mask), picture)
    if json:
        print_json({**record, "picture": str(picture)})
        return
    versions = ", ".join(f"{package} {version}" for package, version in record["versions"].items())
    print_blocks([*facts.mask(mask), f"Made at {record['created']}, with {versions}", f"Picture: {picture}"])
