"""How a mask came to be: by training, by adaptation to one table, or from outside labctl."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import PositiveFloat

from labctl.devices.layout import Placement
from labctl.errors import LabctlError
from labctl.settings import Settings

# Settings of a recipe, by name.
KeptSettings = dict[str, Any]
# Adapting keeps these of its parent's recipe, unless they were left off there.
KEPT_SETTINGS = (
    "loss",
    "class_weights",
    "temperature",
    "contrast_weight",
    "distortion",
    "warp",
    "input_noise",
)


class ImportedFrom(Settings):
    """The files that a mask was imported from, the simulator that wrote them, and the settings given."""

    files: tuple[str, ...]
    simulator: str | None = None
    settings: dict[str, Any]


class Origin(Settings):
    """The origin of a mask that labctl neither trained nor adapted. Any mask may also have been imported."""

    version: Literal[1] = 1
    # "own" for a network from a user's own training loop.
    recipe: str | None = None
    imported: ImportedFrom | None = None

    def kept_settings(self) -> KeptSettings:
        """Returns the settings of the mask's training that adapting keeps."""
        known = self._training_settings()
        return {name: known[name] for name in KEPT_SETTINGS if known.get(name)}

    def _training_settings(self) -> Mapping[str, Any]:
        return {}

    def document(self) -> dict[str, Any]:
        """Returns the origin as it is stored, in JSON's types."""
        values = self.model_dump(mode="json")
        return {key: value for key, value in values.items() if value is not None}


class TrainedOrigin(Origin):
    """The origin of a mask that was trained by a recipe."""

    recipe: str
    settings: dict[str, Any]
    seed: int
    training_key: str
    method: str
    device: str
    resumed_at_step: int
    roughness_before_two_pi: float
    # The mask whose phases it started from.
    started_from: str | None = None
    # The host and the torch version of the cluster's worker that trained it.
    worker: dict[str, str] | None = None

    def _training_settings(self) -> Mapping[str, Any]:
        return self.settings


class AdaptedOrigin(Origin):
    """The origin of a mask that was retrained through the twin of one table."""

    recipe: Literal["adapted"] = "adapted"
    parent: str
    parent_hash: str
    bench: str
    simulated: bool
    calibration: str
    # A hash of the table's optics and devices.
    table: str
    # Where each layer lay when the mask was adapted.
    placements: tuple[Placement, ...]
    seed: int
    effort: float
    frames: int = 0
    # What each detector read on the camera over what it reads in the twin, if the bench was in the loop.
    detector_gains: tuple[PositiveFloat, ...] | None = None
    predicted_accuracy: float | None = None
    # The parent's, which any further adaptation keeps too. None is the default.
    loss: str | None = None
    class_weights: str | None = None
    contrast_weight: float | None = None
    distortion: float | None = None
    warp: float | None = None
    input_noise: float | None = None
    # The loss's at the end, from which any further adaptation goes on.
    temperature: float | None = None
    # The head's parameters before any adaptation, if it has some.
    parent_head: dict[str, list[Any]] | None = None

    def _training_settings(self) -> Mapping[str, Any]:
        return self.model_dump(include=set(KEPT_SETTINGS))


def parse_origin(values: Mapping[str, Any], source: str) -> Origin:
    """Reads a stored origin, and raises LabctlError, naming `source`, for an unknown or a missing key."""
    if values.get("version", 1) != 1:
        raise LabctlError(f"{source} was written by a newer labctl. Upgrade labctl to open it.")
    if values.get("recipe") == "adapted":
        return AdaptedOrigin.parse(values, source)
    if "training_key" in values:
        return TrainedOrigin.parse(values, source)
    return Origin.parse(values, source)
