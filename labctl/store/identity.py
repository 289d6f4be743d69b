"""The hashes by which stored things are recognised. A new field or a changed default changes none of them.

To add a field to `Geometry` or `Recipe`, enter its neutral value below: the value at which labctl behaves as
it did without the field. Never change an entry, since users' files hold hashes that were made with it.
"""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.learning.recipes import Recipe
from labctl.optics.geometry import Geometry
from labctl.optics.heads import Electronics
from labctl.settings import Settings


@dataclass(frozen=True)
class Counted:
    """Which fields of one kind of settings enter an identity.

    Attributes:
        always: The fields that count whatever their value.
        neutral: For other fields, the value at which each is left out. A field that is in neither is left
            out at its default.
    """

    always: tuple[str, ...] = ()
    neutral: Mapping[str, Any] = field(default_factory=dict)


# The defaults of version 1, which a mask's hash leaves out.
FIRST_GEOMETRY: Mapping[str, Any] = {
    "wavelength_m": 532e-9,
    "pitch_m": 36e-6,
    "shape": (200, 200),
    "distances_m": (0.2794, 0.2794, 0.2794, 0.2794),
    "detectors": (
        *((40, left, 20, 20) for left in (40, 90, 140)),
        *((90, left, 20, 20) for left in (30, 70, 110, 150)),
        *((140, left, 20, 20) for left in (40, 90, 140)),
    ),
    "propagation": "rayleigh-sommerfeld",
    "input_shape": None,
    "resize": "bilinear",
    "readout": "intensity",
    "sampling": "band-limited",
    "padding": 0,
}
FIRST_RECIPE_FIELDS = (
    "name",
    "steps",
    "learning_rate",
    "start",
    "loss",
    "method",
    "basis_size",
    "batch_size",
    "distortion",
    "roughness_weight",
    "roughness_limit",
    "neighbours",
    "smoothness_weight",
    "efficiency_weight",
    "sparsity",
    "sparsity_ratio",
    "block_size",
    "imperfection",
    "two_pi",
)
# The neutral value of each field that came after version 1.
LATER_GEOMETRY: Mapping[str, Any] = {
    "lenses": (),
    "irises": (),
    "plane_pitches_m": None,
    "plane_shapes": None,
    "incidence_deg": None,
    "carrier_periods_m": None,
    "head": "max",
    "class_count": None,
    "passes": 1,
    "input_encoding": "amplitude",
    "input_phase_rad": math.pi,
    "input_exponent": 1,
    "input_offset": (0, 0),
    "levels": None,
    "prints": None,
    "absorption_per_rad": 0,
}
LATER_RECIPE: Mapping[str, Any] = {
    "warp": 0,
    "input_noise": 0,
    "reading_noise": 0,
    "contrast_weight": 0,
    "temperature": None,
    "detector_scale": 1,
    "class_weights": "none",
    "frozen_layers": (),
}


def identity_json(settings: Settings, counted: Mapping[type[Settings], Counted]) -> str:
    """Returns `settings` as JSON for a hash, without the fields that have their neutral value.

    `counted` gives the rule for the class of `settings`, and for classes nested in it at any depth. Every
    field of a class that has no rule counts.
    """
    return settings.model_dump_json(exclude=_left_out(settings, counted))


def mask_hash(
    phase_rad: NDArray[np.float32], geometry: Geometry, electronics: Electronics | None = None
) -> str:
    """Returns the SHA-256, in hexadecimal, of a geometry, its float32 phases and its float32 electronics."""
    counted = Counted(neutral={**FIRST_GEOMETRY, **LATER_GEOMETRY})
    digest = hashlib.sha256(identity_json(geometry, {Geometry: counted}).encode() + phase_rad.tobytes())
    for name, values in sorted((electronics or {}).items()):
        digest.update(name.encode() + values.tobytes())
    return digest.hexdigest()


def training_key(of_data: str, recipe: Recipe, geometry: Geometry, seed: int) -> str:
    """Returns a hash that two trainings share just when one can stand for the other.

    `of_data` is the dataset's content hash.
    """
    counted: dict[type[Settings], Counted] = {
        Recipe: Counted(always=FIRST_RECIPE_FIELDS, neutral=LATER_RECIPE),
        Geometry: Counted(always=tuple(FIRST_GEOMETRY), neutral=LATER_GEOMETRY),
    }
    # `changed` checks the defaults too, so that a default of 0 and a typed 0.0 are one setting.
    settings = (identity_json(recipe.changed(), counted), identity_json(geometry.changed(), counted))
    return hashlib.sha256(repr((of_data, settings, seed)).encode()).hexdigest()


def stored_geometry(values: Mapping[str, Any], source: str) -> Geometry:
    """Reads a stored geometry. A field that it is too old to have gets its neutral value, not the default.

    Raises:
        LabctlError: A key is unknown or a value is invalid. The message names `source`.
    """
    return Geometry.parse({**FIRST_GEOMETRY, **LATER_GEOMETRY, **values}, source)


def _left_out(value: Any, counted: Mapping[type[Settings], Counted]) -> dict[Any, Any]:
    """Returns the neutral fields inside `value`, in the nested form of pydantic's `exclude`."""
    children: dict[Any, Any] = {}
    if isinstance(value, Settings | Mapping):
        children = dict(value)
    elif isinstance(value, tuple | list):
        children = dict(enumerate(value))

    left_out: dict[Any, Any] = {}
    for key, child in children.items():
        if isinstance(value, Settings) and _is_neutral(value, key, counted):
            left_out[key] = True
        elif inside := _left_out(child, counted):
            left_out[key] = inside
    return left_out


def _is_neutral(settings: Settings, name: str, counted: Mapping[type[Settings], Counted]) -> bool:
    for kind, rule in counted.items():
        if isinstance(settings, kind) and name not in rule.always:
            default = type(settings).model_fields[name].get_default(call_default_factory=True)
            return bool(getattr(settings, name) == rule.neutral.get(name, default))
    return False
