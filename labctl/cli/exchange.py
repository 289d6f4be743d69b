"""`labctl masks import` and `labctl masks export`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from labctl.cli.common import JsonOption, print_json

app = typer.Typer()


def _option(panel: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False)


def _split(text: str | None, separators: str = r"[\s,;]+") -> list[str] | None:
    return None if text is None else re.split(separators, text.strip(" []()"))


@app.command("import")
def import_(
    files: Annotated[list[Path], typer.Argument(help="npz, npy, mat, pt or pth; or pictures, one a layer.")],
    name: Annotated[str, typer.Option(help="What to call the mask.")],
    dataset: Annotated[str | None, typer.Option(help="Attach its held-out images, and score them.")] = None,
    geometry: Annotated[Path | None, typer.Option(help="A TOML file with any of the settings below.")] = None,
    bench: Annotated[str | None, typer.Option(help="Take what the geometry lacks from this bench.")] = None,
    units: Annotated[str | None, _option("Values", "radians, turns, degrees, levels or panel.")] = None,
    two_pi_level: Annotated[float | None, _option("Values", "The grey level that means 2π.")] = None,
    phase_sign: Annotated[int | None, _option("Values", "-1 if a mask multiplies by exp(-iφ).")] = None,
    keys: Annotated[
        list[str] | None, _option("Values", "An array that holds layers. Repeatable.", "--key")
    ] = None,
    layer_axis: Annotated[str | None, _option("Values", "first or last, in a 3-D array.")] = None,
    wavelength_m: Annotated[float | None, _option("Geometry", "Such as 532e-9.")] = None,
    pitch_m: Annotated[float | None, _option("Geometry", "Of a neuron, such as 36e-6.")] = None,
    distances_m: Annotated[str | None, _option("Geometry", "One for all hops, or each: 0,0.1,0.1.")] = None,
    detectors: Annotated[str | None, _option("Geometry", "default, or top,left,height,width;...")] = None,
    input_shape: Annotated[str | None, _option("Geometry", "Of a smaller input, such as 100x100.")] = None,
    resize: Annotated[str | None, _option("Geometry", "bilinear or nearest.")] = None,
    readout: Annotated[str | None, _option("Geometry", "intensity or amplitude.")] = None,
    method: Annotated[str | None, _option("Propagation", "The other simulator's, such as zpASM.")] = None,
    propagation: Annotated[
        str | None, _option("Propagation", "rayleigh-sommerfeld, fresnel or fraunhofer.")
    ] = None,
    sampling: Annotated[str | None, _option("Propagation", "band-limited is true free space.")] = None,
    padding: Annotated[int | None, _option("Propagation", "Zeros on each side, in neurons.")] = None,
    json: JsonOption = False,
) -> None:
    """Bring in a mask from a file or another simulator."""
    from labctl.api.exchange import import_mask
    from labctl.learning.datasets import load_dataset

    images = None if dataset is None else load_dataset(dataset)
    for note in images.notes if images else ():
        typer.echo(note, err=True)
    boxes = (
        [_split(box) for box in detectors.strip("; ").split(";")]
        if detectors and "," in detectors
        else detectors
    )
    mask = import_mask(
        files,
        name,
        geometry=geometry,
        bench=bench,
        dataset=images,
        units=units,
        two_pi_level=two_pi_level,
        phase_sign=phase_sign,
        keys=keys or None,
        layer_axis=layer_axis,
        wavelength_m=wavelength_m,
        pitch_m=pitch_m,
        distances_m=_split(distances_m),
        detectors=boxes,
        input_shape=_split(input_shape, r"[\s,xX×]+"),
        resize=resize,
        readout=readout,
        method=method,
        propagation=propagation,
        sampling=sampling,
        padding=padding,
    )
    g = mask.geometry
    if json:
        print_json({"name": mask.name, **mask.scores, "geometry": g.model_dump()})
        return
    print(f"Imported {mask.name}: {g.layers} x {g.shape[0]} x {g.shape[1]} neurons, {g.classes} detectors.")
    hops = ", ".join(f"{distance * 1e3:g}" for distance in g.distances_m)
    print(f"{g.wavelength_m * 1e9:g} nm, pitch {g.pitch_m * 1e6:g} µm, hops of {hops} mm.")
    padded = f" with padding {g.padding}" * (g.sampling != "band-limited")
    print(f"Model: {g.propagation}, {g.sampling}{padded}, {g.resize} resizing, {g.readout} readout.")
    if mask.held_out:
        scored = f"{len(mask.held_out.test):,} test images of {mask.held_out.dataset}"
        print(f"Accuracy in the model: {mask.scores['accuracy']:.2%} on {scored}.")
    else:
        print("It has no held-out images, so `labctl measure` will need --dataset.")


@app.command()
def export(
    name: Annotated[str, typer.Argument(help="The mask.")],
    file: Annotated[Path, typer.Argument(help="npz; png or bmp for panels; stl, tif or png for printing.")],
    bench: Annotated[
        str | None, typer.Option(help="Whose panels the pictures are for (default: sim).")
    ] = None,
    refractive_index: Annotated[
        float | None, _option("Printing", "The material's, at the wavelength.")
    ] = None,
    surrounding_index: Annotated[float | None, _option("Printing", "Of the medium (default: 1).")] = None,
    base_mm: Annotated[float | None, _option("Printing", "The STL's plate (default: 1).")] = None,
    max_waves: Annotated[int | None, _option("Printing", "The deepest relief (default: 2).")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
    json: JsonOption = False,
) -> None:
    """Write a mask as arrays, as pictures for a bench's panels, or for printing."""
    from labctl.api.exchange import export_mask

    written = export_mask(
        name,
        file,
        bench=bench,
        overwrite=overwrite,
        refractive_index=refractive_index,
        surrounding_index=surrounding_index,
        base_mm=base_mm,
        max_waves=max_waves,
    )
    if json:
        print_json({"mask": name, "files": [vars(each) | {"path": str(each.path)} for each in written]})
        return
    for each in written:
        print(f"Wrote {each.path}: {each.description}.")
        if each.layer_hash:
            print(f'  In a bench file, this layer is: fixed = "{each.layer_hash}"')
