"""Hashes that users' files hold survive new fields and changed defaults."""

import numpy as np
import pytest

from labctl import LabctlError
from labctl.learning.recipes import Recipe
from labctl.optics.geometry import Geometry
from labctl.settings import Settings
from labctl.store import identity
from labctl.store.identity import Counted, identity_json, mask_hash, stored_geometry, training_key
from labctl.store.origin import AdaptedOrigin, Origin, TrainedOrigin, parse_origin

PHASE = np.zeros((3, 200, 200), np.float32)
# labctl 0.1.0 gave these for PHASE, the default geometry and the default recipe.
MASK_HASH = "de96f61ccd56449a47ae40bc232f7bbd2cee327691297800be1cb127bd172212"
TRAINING_KEY = "8e70322c139fe1749153b3505944fddd36e16b0b02323c87c7c2d3e08d306944"

IMPORTED = {"files": ["a.npy"], "simulator": None, "settings": {"units": "radians"}}
TRAINED = {
    "recipe": "robust",
    "settings": {"steps": 700},
    "seed": 0,
    "training_key": "ab",
    "method": "basis",
    "device": "cpu",
    "resumed_at_step": 0,
    "roughness_before_two_pi": 1.5,
}
ADAPTED = {
    "recipe": "adapted",
    "parent": "m",
    "parent_hash": "cd",
    "bench": "table",
    "simulated": False,
    "calibration": "ef",
    "table": "01",
    "placements": [],
    "seed": 0,
    "effort": 1,
    "frames": 0,
    "predicted_accuracy": 0.9,
}


class GeometryWithTilt(Geometry):
    tilt_deg: float = 0


class GeometryForRedLight(Geometry):
    wavelength_m: float = 633e-9


class GeometryTiltedByDefault(Geometry):
    tilt_deg: float = 8


class RecipeWithMomentum(Recipe):
    momentum: float = 0.9


class LongerRecipe(Recipe):
    steps: int = 500


def key(recipe, geometry):
    return training_key("data", recipe, geometry, 0)


def test_the_defaults_have_the_released_hashes():
    assert mask_hash(PHASE, Geometry()) == MASK_HASH
    assert key(Recipe(name="r"), Geometry()) == TRAINING_KEY


def test_a_new_field_counts_only_when_it_is_used():
    assert mask_hash(PHASE, GeometryWithTilt()) == MASK_HASH
    assert mask_hash(PHASE, GeometryWithTilt(tilt_deg=8)) != MASK_HASH
    assert key(RecipeWithMomentum(name="r"), GeometryWithTilt()) == TRAINING_KEY
    assert key(RecipeWithMomentum(name="r", momentum=0), Geometry()) != TRAINING_KEY
    assert key(Recipe(name="r"), GeometryWithTilt(tilt_deg=8)) != TRAINING_KEY


def test_a_hash_follows_the_values_whatever_the_defaults_become():
    green = GeometryForRedLight(wavelength_m=532e-9)
    assert mask_hash(PHASE, green) == MASK_HASH
    assert mask_hash(PHASE, GeometryForRedLight()) == mask_hash(PHASE, Geometry(wavelength_m=633e-9))
    assert mask_hash(PHASE, GeometryForRedLight()) != MASK_HASH
    assert key(LongerRecipe(name="r", steps=160), green) == TRAINING_KEY
    assert key(LongerRecipe(name="r"), green) != TRAINING_KEY


def test_an_old_mask_gets_a_new_fields_neutral_value_and_not_its_default(monkeypatch):
    stored = Geometry().model_dump()
    monkeypatch.setattr(identity, "Geometry", GeometryTiltedByDefault)
    monkeypatch.setitem(identity.LATER_GEOMETRY, "tilt_deg", 0)
    loaded = stored_geometry(stored, "an old mask")
    assert loaded.tilt_deg == 0
    assert mask_hash(PHASE, loaded) == MASK_HASH
    assert mask_hash(PHASE, GeometryTiltedByDefault()) != MASK_HASH


def test_every_later_field_has_a_stated_neutral_value():
    assert {*Geometry.model_fields} == {*identity.FIRST_GEOMETRY, *identity.LATER_GEOMETRY}
    assert {*Recipe.model_fields} == {*identity.FIRST_RECIPE_FIELDS, *identity.LATER_RECIPE}


def test_neutral_fields_are_left_out_at_any_depth():
    class Plane(Settings):
        shift: int = 0
        tilt: int = 0

    class Table(Settings):
        planes: dict[str, tuple[Plane, ...]]

    table = Table(planes={"a": (Plane(), Plane(tilt=2))})
    text = identity_json(table, {Plane: Counted(always=("shift",))})
    assert text == '{"planes":{"a":[{"shift":0},{"shift":0,"tilt":2}]}}'


@pytest.mark.parametrize("imported", [{}, {"imported": IMPORTED}])
@pytest.mark.parametrize(
    ("stored", "kind"),
    [
        ({}, Origin),
        ({"recipe": "own"}, Origin),
        (TRAINED, TrainedOrigin),
        (TRAINED | {"worker": {"host": "node7", "torch": "2.5"}}, TrainedOrigin),
        (ADAPTED, AdaptedOrigin),
    ],
)
def test_every_origin_that_the_release_wrote_loads_whole(stored, kind, imported):
    origin = parse_origin(stored | imported, "m.npz")
    assert type(origin) is kind
    assert origin.document() == stored | imported | {"version": 1}


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (TRAINED | {"sead": 1}, "unknown key 'sead'"),
        ({key: value for key, value in ADAPTED.items() if key != "placements"}, "placements"),
        ({key: value for key, value in ADAPTED.items() if key != "recipe"}, "unknown key 'parent'"),
        (ADAPTED | {"placements": [{"shear": 1}]}, "unknown key 'shear'"),
        (ADAPTED | {"version": 2, "lens": 1}, "newer labctl"),
    ],
)
def test_an_origin_that_is_not_understood_is_refused(stored, cause):
    with pytest.raises(LabctlError, match=rf"m\.npz.*{cause}"):
        parse_origin(stored, "m.npz")
