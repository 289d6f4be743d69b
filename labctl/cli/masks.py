"""`labctl masks list` and `labctl masks show`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from labctl.cli.common import JsonOption, print_json, print_table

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
    rows = [_summary(record) for record in records if "error" not in record]
    if rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows))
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
    geometry = mask.geometry
    lines = _summary(record) | {
        "Displayed roughness": f"{record['displayed_roughness']:,.0f}",
        "Optics": f"{geometry.wavelength_m * 1e9:g} nm, {geometry.pitch_m * 1e6:g} µm pitch, "
        f"{geometry.propagation}, {geometry.classes} detectors",
        "Distances": ", ".join(f"{distance * 1e3:g}" for distance in geometry.distances_m) + " mm",
        "Seed": str(mask.origin.get("seed", "-")),
        "Content hash": mask.content_hash,
        "Versions": ", ".join(f"{package} {version}" for package, version in record["versions"].items()),
        "Picture": str(picture),
    }
    for heading, text in lines.items():
        print(f"{heading:<21}{text}")


def _summary(record: dict[str, Any]) -> dict[str, str]:
    geometry, scored = record["geometry"], record["accuracy"] is not None
    return {
        "Name": record["name"],
        "Recipe": record["origin"].get("recipe", "imported"),
        "Dataset": record["data"]["dataset"] if record["data"] else "-",
        "Layers": "x".join(map(str, (len(geometry["distances_m"]) - 1, *geometry["shape"]))),
        "Accuracy": f"{record['accuracy']:.2%}" if scored else "-",
        "Roughness": f"{record['roughness']:,.0f}",
        "Efficiency": f"{record['efficiency']:.1%}" if scored else "-",
        "Created (UTC)": record["created"][:16].replace("T", " "),
    }
