"""A recipe is a set of training settings. The named ones differ in nothing else."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from labctl.errors import LabctlError, did_you_mean
from labctl.settings import Settings

ClassWeights = Literal["none", "balanced"]
LossName = Literal["cross-entropy", "softmax-mse"]
SparsityPattern = Literal["none", "block", "unstructured", "bank-balanced", "block-circulant"]
TwoPiMethod = Literal["min-cut", "gumbel", "none"]

MAX_READING_NOISE = 0.3


class Recipe(Settings):
    """The settings of one training, which the manual explains. `get_recipe` gives the named recipes."""

    name: str
    steps: int = Field(160, ge=1, le=10_000_000)
    learning_rate: PositiveFloat = 0.4
    start: Literal["random", "flat"] = "random"
    loss: LossName = "cross-entropy"
    # How sharply the loss tells the classes' scores apart. None lets the training find it. A low one
    # is content only if the right detector is far brighter than the others.
    temperature: PositiveFloat | None = None
    # "basis" propagates the training set's leading singular vectors; "direct" propagates the images.
    method: Literal["auto", "basis", "direct"] = "auto"
    # The basis grows from the first size to the second, since early steps need only the coarse shapes.
    basis_size: tuple[PositiveInt, PositiveInt] = (24, 80)
    batch_size: PositiveInt | None = None
    # Random shifts, turns and stretches of the training images, as a fraction of half their size.
    distortion: float = Field(0, ge=0, le=0.5)
    # Smooth random bending of the training images, in the same unit.
    warp: float = Field(0, ge=0, le=0.5)
    # Noise on each training image's field, as a multiple of that field's rms.
    input_noise: float = Field(0, ge=0, le=3)
    # Noise on every reading, as a share of one of average size.
    reading_noise: float = Field(0, ge=0, le=MAX_READING_NOISE)
    class_weights: ClassWeights = "none"
    # These layers, counted from 1 through all the passes, keep the phases that they start with.
    frozen_layers: tuple[PositiveInt, ...] = ()
    # Penalties are per pixel, so a weight means the same at any mask size.
    roughness_weight: NonNegativeFloat = 0
    # In radians a pixel. The weight rises as far as it must to end below this.
    roughness_limit: PositiveFloat | None = None
    neighbours: Literal[4, 8] = 8
    smoothness_weight: NonNegativeFloat = 0
    efficiency_weight: NonNegativeFloat = 0.02
    # Rewards the right detector's share of the detected light.
    contrast_weight: NonNegativeFloat = 0
    # Shrinks the default detectors about their middles, so that they catch less stray light.
    detector_scale: float = Field(1, gt=0, le=1)
    sparsity: SparsityPattern = "none"
    sparsity_ratio: float = Field(0.1, ge=0, lt=1)
    block_size: PositiveInt = 20
    # Scales the random faults of a table that training sees. Above zero, the phase stays inside one turn.
    imperfection: float = Field(0, ge=0, le=3)
    two_pi: TwoPiMethod = "min-cut"

    @field_validator("frozen_layers", mode="before")
    @classmethod
    def _allow_one_layer(cls, layers: Any) -> Any:
        return (layers,) if isinstance(layers, int) else layers

    @model_validator(mode="after")
    def _check_limit(self) -> Self:
        if self.roughness_limit and not self.roughness_weight:
            raise ValueError("roughness_limit needs a roughness_weight above zero to start from")
        return self

    def kept_layers(self, unchangeable: Iterable[int]) -> list[int]:
        """Returns the layers, from 0, that training leaves alone: the frozen and the `unchangeable` ones."""
        return sorted({*unchangeable, *(number - 1 for number in self.frozen_layers)})


RECIPES: dict[str, dict[str, Any]] = {
    "baseline": {},
    "roughness": {"roughness_weight": 0.3},
    "sparse": {"sparsity": "block"},
    "sparse-roughness": {"sparsity": "block", "roughness_weight": 0.3},
    "sparse-smooth": {"sparsity": "block", "roughness_weight": 0.3, "smoothness_weight": 0.1},
    "accurate": {
        "start": "flat",
        "steps": 1100,
        "learning_rate": 0.3,
        "basis_size": (60, 200),
        "distortion": 0.03,
        "warp": 0.02,
        "input_noise": 0.25,
        "efficiency_weight": 0,
    },
    "multipass": {
        "steps": 10_000,
        "learning_rate": 0.1,
        "distortion": 0.03,
        "warp": 0.02,
        "efficiency_weight": 0,
    },
    "smooth": {
        "start": "flat",
        "steps": 800,
        "learning_rate": 0.2,
        "basis_size": (32, 144),
        "efficiency_weight": 0,
        "roughness_weight": 0.1,
        "roughness_limit": 0.42,
    },
    "robust": {
        "start": "flat",
        "steps": 700,
        "learning_rate": 0.2,
        "basis_size": (24, 60),
        "efficiency_weight": 0.03,
        "roughness_weight": 0.08,
        "imperfection": 1,
    },
    "bright": {
        "start": "flat",
        "steps": 1000,
        "learning_rate": 0.3,
        "temperature": 3,
        "basis_size": (48, 128),
        "efficiency_weight": 0.05,
        "detector_scale": 0.3,
        "roughness_weight": 0.04,
        "imperfection": 1.1,
    },
    "quick": {
        "steps": 45,
        "basis_size": (24, 48),
        "batch_size": 4096,
        "efficiency_weight": 0,
        "two_pi": "none",
    },
}
PAPER_LETTERS = {"a": "roughness", "b": "sparse", "c": "sparse-roughness", "d": "sparse-smooth"}


def get_recipe(name: str, **changes: Any) -> Recipe:
    """Returns a named recipe, with any settings changed.

    Args:
        name: One of `RECIPES`, or the paper's letter A to D, in any letter case.
        changes: New values for settings of `Recipe`, such as `steps=100`.

    Raises:
        LabctlError: The name or a setting is unknown, or a value is out of range.
    """
    known = PAPER_LETTERS.get(name.lower(), name.lower())
    if known not in RECIPES:
        raise LabctlError(f"No recipe is called {name!r}.{did_you_mean(name, RECIPES)}")
    return Recipe.parse({"name": known, **RECIPES[known], **changes}, f"recipe {known}")
