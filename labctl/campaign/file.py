"""The campaign file: its settings, and the points that its sweeps stand for."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, StrictBool

from labctl.api.calibrating import MAX_EFFORT
from labctl.errors import LabctlError, did_you_mean
from labctl.learning.recipes import Recipe
from labctl.optics.geometry import Geometry
from labctl.settings import Settings, read_toml

MAX_POINTS = 20_000
RECIPE_SETTINGS = tuple(key for key in Recipe.model_fields if key != "name")
GEOMETRY_SETTINGS = tuple(Geometry.model_fields)
TRAINING_KEYS = ("recipe", "seed", *RECIPE_SETTINGS, *GEOMETRY_SETTINGS)
AXES = ("bench", "corrections", "dataset", "mask", "adapt", *TRAINING_KEYS)
# One value of each of these axes is itself a list, nested this deeply.
LIST_DEPTHS = {
    **dict.fromkeys(("basis_size", "frozen_layers", "shape", "input_shape", "input_offset"), 1),
    **dict.fromkeys(("distances_m", "plane_pitches_m", "prints", "lenses", "irises"), 1),
    **dict.fromkeys(("detectors", "plane_shapes", "incidence_deg", "carrier_periods_m"), 2),
}
# TOML has no None, so a sweep of `levels` says this for a layer that may take any phase.
ANY_LEVEL = "any"

# The values on each axis. A sweep is every combination of them.
SweepAxes = dict[str, list[Any]]


class ReferenceOptions(Settings):
    """The `[reference]` table: the mask that is measured between points, to notice drift."""

    # None is the first mask of the file that the bench can read.
    mask: str | None = None
    every: PositiveInt = 5
    images: int = Field(100, ge=10)
    # The relative change of its readings, beyond their noise, that counts as drift.
    limit: PositiveFloat = 0.05


class CampaignOptions(Settings):
    """The settings that hold for the whole campaign. The manual gives the meaning of each."""

    version: Literal[1] = 1
    name: str | None = None
    images: PositiveInt | Literal["all"] = 1000
    interval_width: float | None = Field(None, gt=0, lt=1)
    batch_images: PositiveInt = 100
    repeats: PositiveInt = 1
    sample_seed: NonNegativeInt = 0
    order_seed: NonNegativeInt = 0
    retries: int = Field(2, ge=0, le=100)
    max_pause_hours: PositiveFloat = 24
    calibrate: StrictBool = False
    effort: float = Field(1, gt=0, le=MAX_EFFORT)
    reference: ReferenceOptions = ReferenceOptions()


class AxisValues(Settings):
    """One value on each axis of a sweep, apart from the settings of the recipe and the geometry."""

    # None is the bench that the user has chosen, as for any other command.
    bench: str | None = None
    corrections: str = "all"
    dataset: str | None = None
    mask: str | None = None
    adapt: StrictBool = False
    recipe: str = "robust"
    seed: NonNegativeInt = 0


@dataclass(frozen=True)
class Combination:
    """One value on every axis of a sweep."""

    # The place in the file, for a message.
    where: str
    values: AxisValues
    recipe_settings: dict[str, Any]
    # Changes to the bench's geometry, as `geometry_for` takes them.
    geometry_settings: dict[str, Any]


@dataclass(frozen=True)
class CampaignFile:
    """A campaign file whose keys have been checked. Its benches, datasets and masks have not been opened."""

    path: Path
    options: CampaignOptions
    sweeps: list[SweepAxes]

    @property
    def name(self) -> str:
        """The name that the file gives its campaign, or else the file's own."""
        return self.path.stem if self.options.name is None else self.options.name

    def beside(self, typed: str) -> Path:
        """Returns the path that was `typed` in the file. A relative one starts at the file's folder."""
        return self.path.absolute().parent / Path(typed).expanduser()

    def combinations(self) -> Iterator[Combination]:
        """Yields each combination of each sweep. Raises LabctlError for a value of the wrong type."""
        for number, sweep in enumerate(self.sweeps, 1):
            where = f"{self.path}: sweep {number}" if len(self.sweeps) > 1 else str(self.path)
            for values in product(*sweep.values()):
                point = dict(zip(sweep, values, strict=True))
                settings = {key: _lowered(point.pop(key)) for key in RECIPE_SETTINGS if key in point}
                geometry = {key: _lowered(point.pop(key)) for key in GEOMETRY_SETTINGS if key in point}
                if geometry.get("levels") == ANY_LEVEL:
                    geometry["levels"] = None
                yield Combination(where, AxisValues.parse(point, where), settings, geometry)


def read_campaign(path: Path) -> CampaignFile:
    """Reads the TOML file at `path`. Raises LabctlError, naming the file and the key, for any mistake."""
    values = read_toml(path)
    if isinstance(values.get("version"), int) and values["version"] > 1:
        raise LabctlError(f"{path} is a version {values['version']} campaign file. It needs a newer labctl.")
    _require_known(values, (*AXES, *CampaignOptions.model_fields, "sweep"), str(path))
    tables = values.pop("sweep", None) or [{}]
    if isinstance(tables, dict):
        tables = [tables]
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise LabctlError(f"{path}: each sweep is a table that starts with [[sweep]].")
    shared = {key: values.pop(key) for key in AXES if key in values}
    options = CampaignOptions.parse(values, str(path))
    sweeps = []
    combinations = 0
    for number, table in enumerate(tables, 1):
        sweep = _sweep(shared, table, f"{path}: sweep {number}" if table else str(path))
        sweeps.append(sweep)
        combinations += math.prod(len(axis) for axis in sweep.values())
    require_few_enough(options.repeats * combinations, path)
    return CampaignFile(path, options, sweeps)


def require_few_enough(points: int, path: Path) -> None:
    """Raises LabctlError, naming the file at `path`, if a campaign may not have this many `points`."""
    if points > MAX_POINTS:
        raise LabctlError(f"{path} has {points:,} points, and a campaign may have {MAX_POINTS:,}. Split it.")


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Puts `where`, a place in a campaign file, before the message of any LabctlError in the block."""
    try:
        yield
    except LabctlError as error:
        raise LabctlError(f"{where}: {error}") from error


def _sweep(shared: dict[str, Any], own: dict[str, Any], where: str) -> SweepAxes:
    for key in own:
        if key in CampaignOptions.model_fields:
            raise LabctlError(f"{where}: {key} holds for the whole campaign. Move it above the first table.")
    _require_known(own, AXES, where)
    if "mask" in own:
        shared = {key: value for key, value in shared.items() if key not in TRAINING_KEYS}
    axes = shared | own
    for key in TRAINING_KEYS:
        if "mask" in axes and key in axes:
            raise LabctlError(f"{where}: a mask is trained already, so {key} needs a [[sweep]] of its own.")
    if not axes.keys() & {"mask", "dataset", *TRAINING_KEYS}:
        raise LabctlError(f'{where} names nothing to measure. Give a recipe or a mask: recipe = "robust"')
    # In a fixed order, so that moving a line of the file changes nothing.
    return {key: _values(key, axes[key], where) for key in AXES if key in axes}


def _values(key: str, value: Any, where: str) -> list[Any]:
    if value in ([], ""):
        raise LabctlError(f"{where}: {key} is empty. Give it a value, or leave it out.")
    if not isinstance(value, list):
        return [value]
    return [value] if _depth(value) <= LIST_DEPTHS.get(key, 0) else value


def _depth(value: Any) -> int:
    """Returns how deeply lists are nested in `value`."""
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _require_known(table: dict[str, Any], known: tuple[str, ...], where: str) -> None:
    for key in table:
        if key not in known:
            raise LabctlError(f"{where}: unknown key {key!r}.{did_you_mean(key, known)}")


def _lowered(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value
