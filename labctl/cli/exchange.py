"""`labctl masks import` and `labctl masks export`."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from labctl.cli.common import BenchOption, JsonOption, print_json
from labctl.cli.deploy import CorrectionsOption
from labctl.views import facts

if TYPE_CHECKING:
    from labctl.store.mask import Mask

app = typer.Typer()


def _option(panel: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False)


def _split(text: str | None, separators: str = r"[\s,;]+") -> list[str] | None:
    return None if text is None else re.split(separators, text.strip(" []()"))


@app.command("import")
def import_(
    files: Annotated[
        list[Path],
        typer.Argument(help="npz, npy, mat, h5, pt or pth; or pictures or CSV files, one a layer."),
    ],
    name: Annotated[str, typer.Option(help="What to call the mask.")],
    dataset: Annotated[str | None, typer.Option(help="Attach its held-out images, and score them.")] = None,
    geometry: Annotated[
        Path | None, typer.Option(help="A TOML file with any of the settings below, lenses, irises and more.")
    ] = None,
    bench: Annotated[str | None, typer.Option(help="Take what the geometry lacks from this bench.")] = None,
    units: Annotated[str | None, _option("Values", "radians, turns, degrees, levels or panel.")] = None,
    two_pi_level: Annotated[float | None, _option("Values", "The grey level that means 2π.")] = None,
    phase_sign: Annotated[int | None, _option("Values", "-1 if a mask multiplies by exp(-iφ).")] = None,
    keys: Annotated[
        list[str] | None, _option("Values", "An array that holds layers. Repeatable.", "--key")
    ] = None,
    layer_axis: Annotated[str | None, _option("Values", "first or last, in a 3-D array.")] = None,
    corrections: Annotated[
        str | None, _option("Values", "none, if pictures of panels were made without the calibration.")
    ] = None,
    wavelength_m: Annotated[float | None, _option("Geometry", "Such as 532e-9.")] = None,
    pitch_m: Annotated[float | None, _option("Geometry", "Of a neuron, such as 36e-6.")] = None,
    distances_m: Annotated[str | None, _option("Geometry", "One for all hops, or each: 0,0.1,0.1.")] = None,
    detectors: Annotated[str | None, _option("Geometry", "default, or top,left,height,width;...")] = None,
    input_shape: Annotated[str | None, _option("Geometry", "Of a smaller input, such as 100x100.")] = None,
    resize: Annotated[str | None, _option("Geometry", "bilinear or nearest.")] = None,
    readout: Annotated[str | None, _option("Geometry", "intensity or amplitude.")] = None,
    input_encoding: Annotated[str | None, _option("Input", "amplitude or phase.")] = None,
    input_phase_rad: Annotated[float | None, _option("Input", "A white pixel's phase (default: π).")] = None,
    input_exponent: Annotated[float | None, _option("Input", "Pixel values are raised to it.")] = None,
    input_offset: Annotated[str | None, _option("Input", "Rows and columns from the centre: 4,-2.")] = None,
    head: Annotated[str | None, _option("Network", "max, differential or linear.")] = None,
    passes: Annotated[int | None, _option("Network", "How many times the table is used.")] = None,
    levels: Annotated[int | None, _option("Network", "How many phases a layer takes.")] = None,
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

    images = None
    if dataset is not None:
        images = load_dataset(dataset)
        for note in images.notes:
            typer.echo(note, err=True)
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
        corrections=corrections,
        wavelength_m=wavelength_m,
        pitch_m=pitch_m,
        distances_m=_split(distances_m),
        detectors=_detector_boxes(detectors),
        input_shape=_split(input_shape, r"[\s,xX×]+"),
        resize=resize,
        readout=readout,
        input_encoding=input_encoding,
        input_phase_rad=input_phase_rad,
        input_exponent=input_exponent,
        input_offset=_split(input_offset),
        head=head,
        passes=passes,
        levels=levels,
        method=method,
        propagation=propagation,
        sampling=sampling,
        padding=padding,
    )
    if json:
        print_json({"name": mask.name, **mask.figures, "geometry": mask.geometry.model_dump()})
    else:
        _print_imported(mask)


def _detector_boxes(text: str | None) -> list[list[str] | None] | str | None:
    """Splits "1,2,3,4; 9,9,3,4" into boxes, and leaves a word such as "default" as it is."""
    if text is None or "," not in text:
        return text
    return [_split(box) for box in text.strip("; ").split(";")]


def _print_imported(mask: "Mask") -> None:
    from labctl.store.identity import LATER_GEOMETRY

    geometry = mask.geometry
    rows, columns = geometry.shape
    neurons = f"{len(mask.phase_rad)} x {rows} x {columns} neurons"
    print(f"Imported {mask.name}: {neurons}, {len(geometry.detectors)} detectors.")
    hops = ", ".join(f"{distance * 1e3:g}" for distance in geometry.distances_m)
    print(f"{geometry.wavelength_m * 1e9:g} nm, pitch {geometry.pitch_m * 1e6:g} µm, hops of {hops} mm.")
    sampling: str = geometry.sampling
    if sampling != "band-limited":
        sampling += f" with padding {geometry.padding}"
    print(
        f"Model: {geometry.propagation}, {sampling}, {geometry.resize} resizing, {geometry.readout} readout."
    )
    for key, value in geometry.model_dump(
        mode="json", include=set(LATER_GEOMETRY), exclude_defaults=True
    ).items():
        print(f"  {key}: {value}")
    if mask.held_out is None:
        print("It has no held-out images, so `labctl measure` will need --dataset.")
        return
    print(f"On {len(mask.held_out.test):,} test images of {mask.held_out.dataset}:")
    for label, figure in facts.mask_figures(mask).items():
        print(f"  {label}: {figure}")


@app.command()
def export(
    name: Annotated[str, typer.Argument(help="The mask.")],
    file: Annotated[Path, typer.Argument(help="npz; png or bmp for panels; stl, tif or png for printing.")],
    bench: BenchOption = None,
    corrections: CorrectionsOption = "all",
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
        corrections=corrections,
        overwrite=overwrite,
        refractive_index=refractive_index,
        surrounding_index=surrounding_index,
        base_mm=base_mm,
        max_waves=max_waves,
    )
    if json:
        files = [asdict(each) | {"path": str(each.path)} for each in written]
        print_json({"mask": name, "files": files})
        return
    for each in written:
        print(f"Wrote {each.path}: {each.description}.")
        if each.layer_hash:
            print(f'  In a bench file, this layer is: fixed = "{each.layer_hash}"')
    if written[0].left_out:
        print(written[0].left_out)
