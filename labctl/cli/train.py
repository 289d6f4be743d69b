"""`labctl train` and `labctl recipes`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from labctl.cli.common import JsonOption, print_blocks, print_json, print_table
from labctl.errors import LabctlError, did_you_mean
from labctl.progress import progress_bar
from labctl.views import facts

app = typer.Typer()


@app.command()
def train(
    name: Annotated[str, typer.Option(help="What to call the mask.")],
    dataset: Annotated[str, typer.Option(help="A dataset's name, an npz file or a folder.")] = "mnist",
    recipe: Annotated[str, typer.Option(help="See `labctl recipes`.")] = "robust",
    seed: int = 0,
    bench: Annotated[str | None, typer.Option(help="Take the geometry from a preset or bench file.")] = None,
    steps: Annotated[int | None, typer.Option(help="Train for this many steps, not the recipe's.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe or geometry setting. Repeatable."),
    ] = None,
    settings: Annotated[Path | None, typer.Option(help="A TOML file of such settings.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    json: JsonOption = False,
) -> None:
    """Train a network and store it as a mask. After an interruption, the same command resumes."""
    from labctl.api import training
    from labctl.learning.datasets import load_dataset
    from labctl.learning.recipes import Recipe, get_recipe
    from labctl.optics.geometry import Geometry
    from labctl.settings import read_toml
    from labctl.store.catalogue import require_free_name

    require_free_name(name)
    values = (read_toml(settings) if settings else {}) | dict(map(_key_and_value, changes or ()))
    if steps is not None:
        values["steps"] = steps
    known = {*Recipe.model_fields, *Geometry.model_fields} - {"name"}
    for key in values.keys() - known:
        raise LabctlError(f"No setting is called {key!r}.{did_you_mean(key, known)}")
    of_geometry = {key: values.pop(key) for key in Geometry.model_fields if key in values}
    chosen = get_recipe(recipe, **values)
    data = load_dataset(dataset)
    geometry = training.geometry_for(len(data.class_names), bench, **of_geometry)
    for note in data.notes:
        print(note, file=sys.stderr)
    with progress_bar() as progress:
        result = training.train(
            data, chosen, name=name, seed=seed, geometry=geometry, device=device, progress=progress
        )
    if json:
        print_json(asdict(result))
        return
    print_blocks(facts.trained(result))


@app.command()
def recipes(json: JsonOption = False) -> None:
    """List the recipes and their settings."""
    from labctl.learning.recipes import RECIPES, get_recipe

    settings = {name: get_recipe(name).model_dump(mode="json", exclude={"name"}) for name in RECIPES}
    if json:
        print_json(settings)
        return
    base = settings["baseline"]
    rows = [
        (name, "  ".join(f"{key}={value}" for key, value in own.items() if own is base or value != base[key]))
        for name, own in settings.items()
    ]
    print_table(("Recipe", "Settings, where they differ from the baseline's"), rows, numbers=False)


def _key_and_value(change: str) -> tuple[str, Any]:
    """A value is TOML, or else plain words; a list may leave out its brackets."""
    import tomllib

    key, equals, text = (part.strip() for part in change.partition("="))
    if not equals:
        raise LabctlError(f"--set takes KEY=VALUE, such as steps=100, not {change!r}.")
    key = key.lower().replace("-", "_")
    try:
        items = tomllib.loads(f"value = [{text}]")["value"]
    except tomllib.TOMLDecodeError:
        return key, text.lower()
    return key, items[0] if len(items) == 1 else items
