"""The main job from end to end, on the demo digits and the simulated bench."""

from dataclasses import dataclass, replace
from pathlib import Path

from labctl.api.measuring import deploy, measure
from labctl.api.training import trained_mask
from labctl.learning.datasets import load_dataset
from labctl.learning.recipes import get_recipe
from labctl.optics.geometry import Geometry
from labctl.plots.deployments import comparison_figure
from labctl.plots.saving import require_picture_path, save_figure
from labctl.progress import Progress, no_progress
from labctl.service.connection import connect
from labctl.store.catalogue import free_name, list_masks
from labctl.store.mask import Mask
from labctl.store.masks import save_mask
from labctl.store.measurement import Measurement

BASIS_SIZE = (24, 56)
# At full effort. The smooth mask has enough contrast for its answer to be seen in a frame.
RECIPES = {
    "demo-rough": get_recipe("baseline", steps=60, basis_size=BASIS_SIZE),
    "demo-smooth": get_recipe(
        "bright", steps=250, basis_size=BASIS_SIZE, learning_rate=0.2, roughness_weight=0.3
    ),
}
CHECK_IMAGES = 200
TEST_IMAGES = 1000


@dataclass(frozen=True)
class Demo:
    """What the demo measured, which mask did better on the validation digits, and where all was put."""

    measurements: list[Measurement]
    better: str
    # "run42", unless the workspace has another mask of that name.
    stored_as: str
    picture: Path


def demo(
    picture: str | Path = "labctl-demo.png",
    effort: float = 1,
    progress: Progress = no_progress,
    *,
    overwrite: bool = False,
) -> Demo:
    """Trains a rough and a smooth network on the demo digits, and measures both on the bench `sim`.

    Args:
        picture: Where to draw the masks and their camera frames.
        effort: Scales the training steps and the number of images.
        progress: Is called with a stage's name, the units done and the units in all.
        overwrite: Whether to replace a file at `picture` that labctl did not draw.

    Returns:
        Both measurements, and the name under which the better mask is stored.
    """
    picture = Path(picture)
    require_picture_path(picture, overwrite=overwrite)
    digits = load_dataset("demo")
    masks = []
    for name, whole in RECIPES.items():
        recipe = whole.changed(steps=max(1, round(effort * whole.steps)))
        with trained_mask(name, digits, recipe, Geometry(), 0, "auto", progress) as mask:
            masks.append(_store_beside_others(mask))

    checked = max(10, round(effort * CHECK_IMAGES))
    tested = max(10, round(effort * TEST_IMAGES))
    rows = []
    validation_accuracy = {}
    with connect("sim") as bench:
        for mask in masks:
            check = deploy(mask, bench, images=min(checked, len(digits.validation)), progress=progress)
            result = measure(mask, bench, images=min(tested, len(digits.test)), progress=progress)
            validation_accuracy[mask] = check.bench_accuracy
            rows.append((check, result))

    better = max(masks, key=validation_accuracy.__getitem__)
    stored = _store_beside_others(replace(better, name="run42"))
    save_figure(comparison_figure(rows), picture, overwrite=overwrite)
    return Demo([result for _, result in rows], better.name, stored.name, picture)


def _store_beside_others(mask: Mask) -> Mask:
    """Stores a mask under its name or the next free one, unless an earlier demo stored the very same mask."""
    for record in list_masks():
        if record["name"].startswith(mask.name) and record.get("content_hash") == mask.content_hash:
            return replace(mask, name=record["name"])
    mask = replace(mask, name=free_name(mask.name))
    save_mask(mask)
    return mask
