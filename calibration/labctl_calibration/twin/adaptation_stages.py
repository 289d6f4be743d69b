"""The stages in which each kind of network is retrained through a twin."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.learning.recipes import Recipe
from labctl.learning.roughness import roughness
from labctl.optics.geometry import Geometry

# Most of the work needs only the model's own angles. The last of it sees the light beyond them too.
COARSE = Recipe(
    name="through the twin",
    start="flat",
    steps=190,
    learning_rate=0.15,
    basis_size=(32, 96),
    roughness_weight=0.08,
)
FINE = COARSE.changed(name="through the twin, finely", steps=45, learning_rate=0.06, basis_size=(72, 90))
FINE_SAMPLES = 2
IN_LOOP = FINE.changed(name="in the loop", steps=20, learning_rate=0.015, basis_size=(90, 90))

# Where crosstalk is slight, a linear head gains from a rougher mask, which takes longer to find.
COARSE_SHARP = COARSE.changed(
    steps=500,
    learning_rate=0.3,
    basis_size=(40, 128),
    roughness_weight=0.025,
    efficiency_weight=0,
    reading_noise=0.06,
)
FINE_SHARP = COARSE_SHARP.changed(name=FINE.name, steps=150, learning_rate=0.12, basis_size=(110, 128))
# Crosstalk is slight up to this width, in neurons.
SHARP_CROSSTALK = 0.2

# Passes propagate each image, so a step sees far fewer of them.
COARSE_PASSES = COARSE.changed(
    steps=1500,
    learning_rate=0.1,
    batch_size=64,
    roughness_weight=0.06,
    efficiency_weight=0,
    reading_noise=0.02,
)
FINE_PASSES = COARSE_PASSES.changed(name=FINE.name, steps=300, learning_rate=0.025)
IN_LOOP_PASSES = FINE_PASSES.changed(name=IN_LOOP.name, steps=20, learning_rate=0.004, batch_size=256)

# On few levels, pixels need time to make up for those that are already held on one.
FINE_ONTO_LEVELS = FINE.changed(steps=140, learning_rate=0.1, basis_size=(56, 90))
# Without it, a head would learn to rely on differences between readings that the twin has slightly wrong.
READING_NOISE = 0.03
# In radians a pixel. A rougher mask has to be smoothed before crosstalk lets it learn anything.
TOO_ROUGH = 1.3


@dataclass(frozen=True, kw_only=True)
class AdaptationStage:
    """One training through a twin.

    Attributes:
        recipe: Its settings, at an effort of 1.
        samples: The light's samples a neuron.
        onto_levels: Whether it ends with every layer of few levels on those levels.
    """

    recipe: Recipe
    samples: int
    onto_levels: bool


def twin_stages(
    geometry: Geometry, changing_rad: NDArray[np.float32], crosstalk: float
) -> list[AdaptationStage]:
    """Returns the stages that need no frames.

    Args:
        geometry: The adapted network's.
        changing_rad: The (layers, rows, columns) phases of those layers that can change, if any.
        crosstalk: The width of the table's widest blur between cells, in neurons.
    """
    coarse = COARSE
    fine = FINE
    if geometry.levels and len(changing_rad):
        fine = FINE_ONTO_LEVELS
    if geometry.passes > 1:
        coarse = COARSE_PASSES
        fine = FINE_PASSES
        if geometry.levels:
            fine = fine.changed(learning_rate=FINE_ONTO_LEVELS.learning_rate)
    elif geometry.head == "linear" and len(changing_rad) and crosstalk < SHARP_CROSSTALK:
        coarse = COARSE_SHARP
        fine = FINE_SHARP
    elif _is_too_rough(changing_rad):
        coarse = COARSE.changed(start="random", learning_rate=0.3)
    return [
        AdaptationStage(recipe=_for_head(coarse, geometry), samples=1, onto_levels=False),
        AdaptationStage(recipe=_for_head(fine, geometry), samples=FINE_SAMPLES, onto_levels=True),
    ]


def in_loop_stage(geometry: Geometry) -> AdaptationStage:
    """Returns the stage that has the bench in the loop."""
    recipe = IN_LOOP_PASSES if geometry.passes > 1 else IN_LOOP
    return AdaptationStage(recipe=_for_head(recipe, geometry), samples=FINE_SAMPLES, onto_levels=True)


def _for_head(recipe: Recipe, geometry: Geometry) -> Recipe:
    if geometry.head == "max" or recipe.reading_noise:
        return recipe
    return recipe.changed(reading_noise=READING_NOISE)


def _is_too_rough(phase_rad: NDArray[np.float32]) -> bool:
    if not len(phase_rad):
        return False
    centred_rad = phase_rad - phase_rad.mean(axis=(1, 2), keepdims=True)
    return bool(roughness(centred_rad) > TOO_ROUGH * phase_rad[0].size)
