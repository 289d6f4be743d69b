"""Looking at what labctl has: its recipes, a mask's picture, the chosen bench and past calibrations."""

import warnings
from pathlib import Path

from labctl.devices import choice
from labctl.devices.config import BenchConfig
from labctl.learning.recipes import RECIPES, Recipe, get_recipe
from labctl.store.calibrations import StepResult, list_results, read_results
from labctl.store.mask import Mask
from labctl.store.masks import load_mask


def list_recipes() -> dict[str, Recipe]:
    """Returns the settings of every recipe, by its name. `labctl.Geometry` has those of the geometry."""
    return {name: get_recipe(name) for name in RECIPES}


def draw_mask(mask: Mask | str, picture: str | Path, *, overwrite: bool = False) -> Path:
    """Draws a mask's layers and their roughness maps, and returns the picture's path.

    Args:
        mask: A mask or its name.
        picture: A png, pdf or svg file.
        overwrite: Whether to replace a file that labctl did not draw.

    Raises:
        LabctlError: There is no such mask, or the file cannot be written.
    """
    from labctl.plots.masks import mask_figure
    from labctl.plots.saving import save_figure

    if isinstance(mask, str):
        mask = load_mask(mask)
    path = Path(picture).expanduser()
    save_figure(mask_figure(mask), path, overwrite=overwrite)
    return path


def chosen_bench() -> BenchConfig:
    """Returns the settings of the bench that calls act on when they are given none.

    Raises:
        LabctlError: Its file cannot be read, or no bench is chosen while a real one is being served.
    """
    return choice.chosen_bench(None)


def list_calibrations(bench: str | None = None) -> list[StepResult]:
    """Returns the stored result of every calibration step, oldest first, of the bench of that name or of all.

    A result's `id` is what `load_calibration` and `use_calibration` take. A damaged file gives a warning.
    """
    for error in read_results()[1]:
        warnings.warn(error, stacklevel=2)
    return list_results(bench)
