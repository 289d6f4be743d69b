"""`labctl train` and `labctl recipes`."""

import sys
from dataclasses import asdict, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer

from labctl.cli.common import JsonOption, print_blocks, print_json, print_table
from labctl.errors import LabctlError
from labctl.progress import progress_bar
from labctl.views import facts

app = typer.Typer()

# The meaning of each geometry setting, as `labctl recipes` lists them.
GEOMETRY_SETTINGS = {
    "wavelength_m": "The wavelength, in metres",
    "pitch_m": "The size of a neuron, in metres",
    "shape": "Rows and columns of neurons",
    "distances_m": "Each hop from the input to the detectors, in metres; one more than there are layers",
    "detectors": "[top, left, height, width] for each class; by default they follow the size and classes",
    "propagation": "rayleigh-sommerfeld, fresnel or fraunhofer",
    "input_shape": "Rows and columns of an input that is smaller than the mask",
    "resize": "bilinear or nearest",
    "readout": "intensity or amplitude",
    "sampling": "band-limited is free space; the others reproduce other simulators",
    "padding": "Zeros on each side, for those other samplings",
    "lenses": "Each as {after_layer=1, distance_m=0.1, focal_length_m=0.1}; layer 0 is the input",
    "irises": "Each as {after_layer=1, distance_m=0.1, diameter_m=0.002}, or with sides_m",
    "plane_pitches_m": "The pitch of the input, each layer and the output, where they differ",
    "plane_shapes": "Rows and columns of the input and each layer, where they differ",
    "incidence_deg": "The tilt of the input and each layer, along its rows and its columns",
    "carrier_periods_m": "Each layer's carrier grating, along its rows and its columns",
    "head": "max, differential or linear",
    "class_count": "The classes of a linear head; by default the dataset's",
    "passes": "How many times the table is used, with the camera's frame as the next input",
    "input_encoding": "Whether pixels set the light's amplitude or its phase",
    "input_phase_rad": "The phase of a white pixel",
    "input_exponent": "Pixel values are raised to this power",
    "input_offset": "Rows and columns from the centre to the image",
    "levels": "Train for this many phases; --bench takes it from a panel of up to 4 bits",
    "prints": 'For each layer: "slm", "new" to train a print, or the hash of one that is mounted',
    "absorption_per_rad": "A print's extinction coefficient over its refractive index less 1",
}


@app.command()
def train(
    name: Annotated[str, typer.Option(help="What to call the mask.")],
    dataset: Annotated[str, typer.Option(help="A dataset's name, an npz file or a folder.")] = "mnist",
    recipe: Annotated[str, typer.Option(help="See `labctl recipes`.")] = "robust",
    seed: Annotated[int, typer.Option(help="Fixes every random choice, so a training repeats.")] = 0,
    bench: Annotated[str | None, typer.Option(help="Take the geometry from a preset or bench file.")] = None,
    steps: Annotated[int | None, typer.Option(help="Train for this many steps, not the recipe's.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change a setting that `labctl recipes` lists. Repeatable."
        ),
    ] = None,
    settings: Annotated[Path | None, typer.Option(help="A TOML file of such settings.")] = None,
    start_from: Annotated[str | None, typer.Option(help="A mask whose phases to start from.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    json: JsonOption = False,
) -> None:
    """Train a network and store it as a mask. After an interruption, the same command resumes."""
    from labctl.api import training
    from labctl.api.geometries import geometry_for
    from labctl.devices.choice import named_bench
    from labctl.learning.datasets import load_dataset
    from labctl.learning.recipes import get_recipe
    from labctl.optics.geometry import Geometry
    from labctl.settings import read_toml
    from labctl.store.catalogue import require_free_name

    require_free_name(name)
    values = read_toml(settings) if settings else {}
    for change in changes or ():
        key, value = _key_and_value(change)
        values[key] = value
    if steps is not None:
        values["steps"] = steps
    _require_known(values)
    of_geometry = {key: values.pop(key) for key in Geometry.model_fields if key in values}
    chosen = get_recipe(recipe, **values)
    data = load_dataset(dataset)
    config = named_bench(bench)
    geometry = geometry_for(len(data.class_names), config, **of_geometry)
    for note in data.notes:
        print(note, file=sys.stderr)
    with progress_bar() as progress:
        result = training.train(
            data,
            chosen,
            name=name,
            seed=seed,
            geometry=geometry,
            start_from=start_from,
            device=device,
            progress=progress,
        )
    if config is not None:
        result = replace(result, bench=config.name)
    if json:
        print_json(asdict(result))
        return
    print_blocks(facts.trained(result))


@app.command()
def recipes(json: JsonOption = False) -> None:
    """List the recipes and their settings, and the geometry's settings. `train --set` changes any of them."""
    from labctl.learning.recipes import RECIPES, get_recipe
    from labctl.optics.geometry import Geometry

    settings = {name: get_recipe(name).model_dump(mode="json", exclude={"name"}) for name in RECIPES}
    if json:
        print_json(settings)
        return
    recipe_rows = []
    for name, own in settings.items():
        shown = []
        for key, value in own.items():
            if name == "baseline" or value != settings["baseline"][key]:
                shown.append(f"{key}={value}")
        recipe_rows.append((name, "  ".join(shown)))
    print_table(("Recipe", "Settings, where they differ from the baseline's"), recipe_rows, numbers=False)

    defaults = Geometry().model_dump(mode="json", exclude={"detectors"}, exclude_none=True)
    geometry_rows = []
    for key in Geometry.model_fields:
        geometry_rows.append((key, str(defaults.get(key, "")), GEOMETRY_SETTINGS[key]))
    print()
    print_table(("Geometry setting", "Default", "Meaning"), geometry_rows, numbers=False)


def _require_known(values: dict[str, Any]) -> None:
    from labctl.learning.recipes import Recipe
    from labctl.optics.geometry import Geometry

    of_recipe = [key for key in Recipe.model_fields if key != "name"]
    known = [*of_recipe, *Geometry.model_fields]
    for key in values:
        if key in known:
            continue
        message = f"No setting is called {key!r}."
        near = get_close_matches(key.lower(), known, n=4)
        if near:
            message += f" Did you mean {' or '.join(near)}?"
        raise LabctlError(
            f"{message} The geometry's settings are {', '.join(Geometry.model_fields)}. "
            f"A recipe's are {', '.join(of_recipe)}. For their values, run: labctl recipes"
        )


def _key_and_value(change: str) -> tuple[str, Any]:
    """Splits KEY=VALUE. The value is TOML, or else plain words, and a list may leave out its brackets."""
    from labctl.settings import parse_toml

    key, equals, text = (part.strip() for part in change.partition("="))
    if not equals:
        raise LabctlError(f"--set takes KEY=VALUE, such as steps=100, not {change!r}.")
    key = key.lower().replace("-", "_")
    try:
        items = parse_toml(f"value = [{text}]", "--set")["value"]
    except LabctlError:
        return key, text.lower()
    return key, items[0] if len(items) == 1 else items
