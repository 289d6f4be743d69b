"""The stages in which each kind of network is retrained through a twin."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from labctl.learning.recipes import Recipe
from labctl.learning.roughness import roughness
from labctl.optics.geometry import Geometry

# Most of the work needs only the model's own angles. The last of it sees the light beyond them too, and
# takes small steps, since it need only make up for that light.
COARSE = Recipe(
    name="through the twin",
    start="flat",
    steps=220,
    learning_rate=0.15,
    basis_size=(40, 112),
    input_noise=0.4,
    roughness_weight=0.1,
    efficiency_weight=0.01,
    reading_noise=0.015,
)
FINE = COARSE.changed(name="through the twin, finely", steps=22, learning_rate=0.04, basis_size=(100, 104))
IN_LOOP = FINE.changed(name="in the loop", steps=30, learning_rate=0.03)

# Where crosstalk is slight, a linear head gains from a rougher mask, which takes longer to find.
COARSE_SHARP = COARSE.changed(
    steps=500,
    learning_rate=0.3,
    basis_size=(40, 128),
    input_noise=0.2,
    roughness_weight=0.025,
    efficiency_weight=0,
    reading_noise=0.06,
)
FINE_SHARP = COARSE_SHARP.changed(name=FINE.name, steps=70, learning_rate=0.08, basis_size=(110, 128))
# Crosstalk is slight up to this width, in neurons.
SHARP_CROSSTALK = 0.2

# Passes propagate each image, so a step sees far fewer of them. Their masks are rough, and send much light
# beyond the model's angles.
COARSE_PASSES = COARSE.changed(
    steps=1200,
    learning_rate=0.05,
    batch_size=64,
    input_noise=0,
    roughness_weight=0.03,
    efficiency_weight=0,
    reading_noise=0.03,
)
FINE_PASSES = COARSE_PASSES.changed(name=FINE.name, steps=150, learning_rate=0.015)
IN_LOOP_PASSES = FINE_PASSES.changed(name=IN_LOOP.name, steps=100, learning_rate=0.01)

# The light's samples a neuron.
COARSE_SAMPLES = 1
COARSE_SAMPLES_OF_PASSES = 1.5
FINE_SAMPLES = 2

# On few levels, pixels need time to make up for those that are already held on one.
FINE_ONTO_LEVELS = FINE.changed(steps=100, learning_rate=0.1, basis_size=(64, 100))
FINE_PASSES_ONTO_LEVELS = FINE_PASSES.changed(steps=300, learning_rate=0.1)
# In radians a pixel. A rougher mask sends much light beyond the model's angles, and needs more fine steps.
ROUGH = 0.95
FINE_ROUGH = FINE.changed(steps=70, learning_rate=0.06, basis_size=(80, 112))
# Crosstalk leaves nothing of what a mask over this has learned, so a flat one does as well.
TOO_ROUGH = 1.3

# A table creeps, and a twin is never exact. Each step sees the layers off by this much, rms, in neurons.
JITTER = 0.08

# From this effort on, there is time to learn to use the light beyond the model's angles. The mask may then
# grow rough, which gains the last tenths of a point, and in return it bears less creep.
THOROUGH_EFFORT = 4
THOROUGH = COARSE.changed(
    name="through the twin, thoroughly",
    steps=160,
    learning_rate=0.2,
    basis_size=(110, 170),
    roughness_weight=0.015,
    efficiency_weight=0.002,
    reading_noise=0.006,
)
THOROUGH_SAMPLES = 1.5
THOROUGH_JITTER = 0.03

# At this effort, a touch-up takes as many steps as a whole second stage.
TOUCH_UP_EFFORT = 0.2


@dataclass(frozen=True, kw_only=True)
class AdaptationStage:
    """One training through a twin.

    Attributes:
        recipe: Its settings, at an effort of 1.
        samples: The light's samples a neuron.
        onto_levels: Whether it ends with every layer of few levels on those levels.
        starts_flat: Whether it starts from flat layers, and not from the parent's.
        jitter: How far each step sees the layers off, rms, in neurons.
        finds_temperature: Whether it is long enough to find its own temperature for the loss.
    """

    recipe: Recipe
    samples: float
    onto_levels: bool
    starts_flat: bool = False
    jitter: float = JITTER
    finds_temperature: bool = False


def coarse_stage(geometry: Geometry, changing_rad: NDArray[np.float32], crosstalk: float) -> AdaptationStage:
    """Returns the first stage, which does most of the work.

    Args:
        geometry: The adapted network's.
        changing_rad: The (layers, rows, columns) phases of those layers that can change, if any.
        crosstalk: The width of the table's widest blur between cells, in neurons.
    """
    if geometry.passes > 1:
        return AdaptationStage(recipe=COARSE_PASSES, samples=COARSE_SAMPLES_OF_PASSES, onto_levels=False)
    if _gains_from_sharpness(geometry, changing_rad, crosstalk):
        return AdaptationStage(recipe=COARSE_SHARP, samples=COARSE_SAMPLES, onto_levels=False)
    starts_flat = _roughness_rad(changing_rad) > TOO_ROUGH
    return AdaptationStage(recipe=COARSE, samples=COARSE_SAMPLES, onto_levels=False, starts_flat=starts_flat)


def fine_stage(
    geometry: Geometry, changing_rad: NDArray[np.float32], crosstalk: float, effort: float
) -> AdaptationStage:
    """Returns the second stage at some `effort`.

    The rest is what `coarse_stage` takes, with the phases that the first stage has left.
    """
    recipe = FINE
    if geometry.passes > 1:
        recipe = FINE_PASSES_ONTO_LEVELS if geometry.levels else FINE_PASSES
    elif _gains_from_sharpness(geometry, changing_rad, crosstalk):
        recipe = FINE_SHARP
    elif geometry.levels and len(changing_rad):
        recipe = FINE_ONTO_LEVELS
    elif effort >= THOROUGH_EFFORT and len(changing_rad):
        return AdaptationStage(
            recipe=THOROUGH,
            samples=THOROUGH_SAMPLES,
            onto_levels=True,
            jitter=THOROUGH_JITTER,
            finds_temperature=True,
        )
    elif _roughness_rad(changing_rad) > ROUGH:
        recipe = FINE_ROUGH
    return AdaptationStage(recipe=recipe, samples=FINE_SAMPLES, onto_levels=True)


def touch_up_stage(
    geometry: Geometry, changing_rad: NDArray[np.float32], crosstalk: float
) -> AdaptationStage:
    """Returns the only stage of a mask that is already adapted, and has just a small drift to follow.

    A first stage would undo what the mask has learned of the light beyond the model's angles. The arguments
    are those of `coarse_stage`.
    """
    stage = fine_stage(geometry, changing_rad, crosstalk, effort=1)
    return replace(stage, recipe=stage.recipe.changed(steps=round(stage.recipe.steps / TOUCH_UP_EFFORT)))


def in_loop_stage(geometry: Geometry) -> AdaptationStage:
    """Returns the stage that has the bench in the loop."""
    recipe = IN_LOOP_PASSES if geometry.passes > 1 else IN_LOOP
    return AdaptationStage(recipe=recipe, samples=FINE_SAMPLES, onto_levels=True)


def _gains_from_sharpness(geometry: Geometry, changing_rad: NDArray[np.float32], crosstalk: float) -> bool:
    return geometry.head == "linear" and len(changing_rad) > 0 and crosstalk < SHARP_CROSSTALK


def _roughness_rad(phase_rad: NDArray[np.float32]) -> float:
    """Returns the roughness for each pixel, or 0 if there is no layer."""
    if not len(phase_rad):
        return 0
    centred_rad = phase_rad - phase_rad.mean(axis=(1, 2), keepdims=True)
    return float(roughness(centred_rad) / phase_rad[0].size)
