"""Heads, passes, levels, lenses and prints, into labctl and out of it."""

import dataclasses
import json
import math

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from labctl.api.exchange import export_mask, import_mask
from labctl.api.geometries import geometry_for
from labctl.api.scoring import scored_mask
from labctl.devices.bench_file import load_bench
from labctl.errors import LabctlError
from labctl.learning.datasets import load_dataset
from labctl.store.catalogue import list_masks
from labctl.store.mask import HeldOut, Mask
from labctl.store.masks import load_mask
from labctl.store.origin import Origin
from tests.exchange.origins import ADAPTED

TABLE = {
    "wavelength_m": 532e-9,
    "pitch_m": 36e-6,
    "distances_m": 0.03,
    "detectors": "default",
    "units": "radians",
}
LENS = {"after_layer": 2, "distance_m": 0.01, "focal_length_m": 0.2}
PRINTED = {"wavelength_m": 750e-6, "pitch_m": 4e-4}


@pytest.fixture(scope="module")
def demo():
    demo = load_dataset("demo")
    few = {name: getattr(demo, name).take(slice(40)) for name in ("train", "validation", "test")}
    return dataclasses.replace(demo, **few)


def small_geometry(**changes):
    return geometry_for(10, **({"shape": (24, 24), "distances_m": (0.03,) * 3} | changes))


def random_mask(geometry):
    random = np.random.default_rng(0)
    electronics = {name: random.normal(size=shape) for name, shape in geometry.electronics_shapes.items()}
    return Mask("m", random.uniform(-9, 9, geometry.phase_shape), geometry, electronics=electronics)


@pytest.mark.parametrize(
    "changes",
    [
        {"head": "differential", "input_encoding": "phase", "input_phase_rad": 2, "input_exponent": 0.5},
        {"head": "linear", "passes": 2, "input_shape": (12, 20), "input_offset": (3, -1)},
        {"lenses": [LENS], "irises": [{"after_layer": 0, "distance_m": 0, "diameter_m": 6e-4}]},
        {"plane_pitches_m": (36e-6, 36e-6, 30e-6, 24e-6), "plane_shapes": ((24, 24), (20, 22), (24, 24))},
        {"incidence_deg": ((0, 0), (0, 8), (5, 0)), "carrier_periods_m": ((0, 1e-4), (0, 0))},
        {"prints": (None, "new"), "absorption_per_rad": 0.02},
    ],
)
def test_every_kind_of_mask_comes_back_from_an_npz(tmp_path, demo, changes):
    mask = random_mask(small_geometry(**changes))
    mask = scored_mask(
        "m", mask.phase_rad, mask.geometry, Origin(), HeldOut.of(demo), electronics=mask.electronics
    )
    mask = dataclasses.replace(mask, flat_accuracy=0.25)
    export_mask(mask, tmp_path / "m.npz")
    import_mask(tmp_path / "m.npz", "again")
    again = load_mask("again")
    assert again.content_hash == mask.content_hash
    assert again.figures == mask.figures
    np.testing.assert_equal(again.arrays(), mask.arrays())


def test_only_a_mask_that_needs_it_gets_the_newer_format(tmp_path):
    for name, changes, version in (("plain", {}, 1), ("lens", {"lenses": [LENS]}, 2)):
        export_mask(random_mask(small_geometry(**changes)), tmp_path / f"{name}.npz")
        with np.load(tmp_path / f"{name}.npz") as arrays:
            record = json.loads(arrays["labctl_record"].item())
        assert record["format_version"] == version
        assert ("lenses" in record["geometry"]) == (version == 2)


def test_edited_electronics_are_scored_afresh(tmp_path, demo):
    mask = random_mask(small_geometry(head="linear"))
    np.savez(tmp_path / "parts.npz", phases=mask.phase_rad, **mask.electronics)
    first = import_mask(tmp_path / "parts.npz", "first", dataset=demo, head="linear", **TABLE)
    assert first.flat_accuracy is not None
    export_mask(first, tmp_path / "m.npz")
    with np.load(tmp_path / "m.npz") as file:
        arrays = dict(file)
    arrays["head_bias"][3] = 1e6
    np.savez(tmp_path / "m.npz", **arrays)
    edited = import_mask(tmp_path / "m.npz", "edited")
    assert edited.scores["accuracy"] == np.mean(demo.test.labels == 3)
    assert edited.flat_accuracy is None


@pytest.mark.parametrize("form", ["mat", "folder"])
def test_other_files_bring_the_electronics_by_name(tmp_path, form):
    mask = random_mask(small_geometry(head="linear", passes=2))
    folder = tmp_path / "files"
    folder.mkdir()
    if form == "mat":
        savemat(folder / "net.mat", {"net": {"masks": mask.phase_rad, **mask.electronics}})
    else:
        for name, values in {f"layer{i}": layer for i, layer in enumerate(mask.phase_rad)}.items():
            np.save(folder / name, values)
        for name, values in mask.electronics.items():
            np.savetxt(folder / f"{name}.csv", values, delimiter=",")
    files = folder / "net.mat" if form == "mat" else folder
    assert import_mask(files, "m", head="Linear", passes=2, **TABLE).content_hash == mask.content_hash


@pytest.mark.parametrize(
    ("edit", "settings", "cause"),
    [
        ({}, {}, "has head_weights, which the network would not use. Add --head linear"),
        ({}, {"head": "linear", "passes": 2}, "lacks pass_gain"),
        ({}, {"head": "linear", "passes": 3}, "3 passes cannot share"),
        ({"head_weights": np.ones((64, 10))}, {"head": "linear"}, r"shape \(10, 64\)"),
        ({"head_bias": np.full(10, np.nan)}, {"head": "linear"}, "NaN or infinite values in head_bias"),
        ({}, {"head": "linear", "prints": ["slm", "0123"]}, "layer 2 is the print 0123"),
        ({}, {"head": "linear", "levels": 4}, "layer 1 does not keep to levels=4"),
        ({}, {"head": "linear", "lenses": LENS | {"distance_m": 1}}, "hop of only"),
        ({}, {"head": "linear", "plane_pitches_m": [36, 36, 36, 36]}, "in metres"),
    ],
)
def test_contradictions_are_refused_and_nothing_is_stored(tmp_path, edit, settings, cause):
    mask = random_mask(small_geometry(head="linear"))
    np.savez(tmp_path / "m.npz", phases=mask.phase_rad, **mask.electronics | edit)
    with pytest.raises(LabctlError, match=cause):
        import_mask(tmp_path / "m.npz", "m", **TABLE | settings)
    assert list_masks() == []


def test_levels_may_start_anywhere(tmp_path):
    steps = np.random.default_rng(0).integers(0, 4, (2, 24, 24))
    np.save(tmp_path / "m.npy", 64 * steps)
    mask = import_mask(tmp_path / "m.npy", "m", levels=4, two_pi_level=255, **TABLE | {"units": None})
    np.testing.assert_allclose(np.cos(4 * mask.phase_rad), -1, atol=1e-6)
    shifts = (mask.phase_rad - steps * math.pi / 2).reshape(2, -1)
    assert np.ptp(shifts, axis=1).max() < 1e-5


def test_a_geometry_file_and_a_bench_give_lenses(tmp_path):
    np.save(tmp_path / "m.npy", random_mask(small_geometry()).phase_rad)
    (tmp_path / "g.toml").write_text("[[lenses]]\nafter_layer = 2\ndistance_m = 0.01\nfocal_length_m = 0.2\n")
    from_file = import_mask(tmp_path / "m.npy", "a", geometry=tmp_path / "g.toml", **TABLE)
    assert from_file.geometry == small_geometry(lenses=[LENS])

    sim = load_bench("sim")
    lenses = [{"after_layer": 2, "distance_mm": 10, "focal_length_mm": 200}]
    bench = sim.changed(neurons=(24, 24), layers=sim.layers[:2], distances_mm=(30,) * 3, lenses=lenses)
    assert import_mask(tmp_path / "m.npy", "b", bench=bench, units="radians").geometry == from_file.geometry


def test_a_pitch_that_would_have_no_effect_is_refused(tmp_path):
    export_mask(random_mask(small_geometry(plane_pitches_m=(36e-6, 36e-6, 36e-6, 24e-6))), tmp_path / "m.npz")
    with pytest.raises(LabctlError, match="Give plane_pitches_m"):
        import_mask(tmp_path / "m.npz", "m", pitch_m=40e-6)


def test_each_pass_gets_a_picture_with_the_carrier(tmp_path):
    sim = load_bench("sim")
    slm = sim.layers[0].slm
    slms = sim.slms | {slm: sim.slms[slm].changed(carrier_period_px=(0, 4))}
    bench = sim.changed(neurons=(24, 24), layers=sim.layers[:1], distances_mm=(30, 30), slms=slms)
    mask = random_mask(geometry_for(10, bench, passes=2))
    written = export_mask(mask, tmp_path / "m.png", bench=bench)
    assert [each.path.name for each in written] == [f"m-simulated-pass{n}-layer1.png" for n in (1, 2)]
    assert "pass_gain, pass_threshold" in written[0].left_out
    for each, phase_rad in zip(written, mask.phase_rad, strict=True):
        with Image.open(each.path) as picture:
            field = np.exp(1j * np.asarray(picture) * (math.tau / 256))
        # The panel's corner shows the carrier alone, which turns by a quarter from pixel to pixel.
        step = field[0, 1] / field[0, 0]
        assert abs(np.angle(step)) == pytest.approx(math.pi / 2, abs=0.03)
        shown = field[372:396, 500:524] / step ** np.arange(24)
        assert abs(np.mean(shown * np.exp(-1j * phase_rad))) > 0.99

    for name, values in mask.electronics.items():
        np.save(tmp_path / name, values)
    files = [each.path for each in written] + [tmp_path / "pass_*.npy"]
    again = import_mask(files, "again", bench=bench, units="panel", passes=2)
    assert again.geometry == mask.geometry
    assert np.abs(np.exp(1j * (again.phase_rad - mask.phase_rad)).mean(axis=(1, 2))).min() > 0.999


def test_a_trained_print_has_the_model_s_relief_and_its_own_pitch_and_size(tmp_path):
    planes = {"plane_shapes": ((24, 24), (24, 24), (20, 16)), "plane_pitches_m": (4e-4, 4e-4, 5e-4, 4e-4)}
    mask = random_mask(small_geometry(prints=(None, "new"), head="linear", **PRINTED, **planes))
    [tif] = export_mask(mask, tmp_path / "m.tif", refractive_index=1.75)
    assert tif.path.name == "m-layer2.tif"
    assert tif.layer_hash == mask.layer_hash(1)
    assert "layer 1 and the electronics (head_weights, head_bias)" in tif.left_out
    # One wave is 1,000 µm of this material, and a phase of -π has no height.
    waves = mask.phase_rad[1, 2:22, 4:20] / math.tau + 0.5
    with Image.open(tif.path) as heights_um:
        np.testing.assert_allclose(heights_um, 1000 * (waves - np.floor(waves)), atol=1e-2)

    [stl] = export_mask(mask, tmp_path / "m.stl", refractive_index=1.75)
    records = np.frombuffer(stl.path.read_bytes(), np.uint8, offset=84).reshape(-1, 50)
    corners_mm = records[:, 12:48].copy().view("<f4").reshape(-1, 3)
    np.testing.assert_allclose(corners_mm.max(axis=0)[:2], (8, 10))


def test_a_tilted_print_is_thinner_for_the_same_delay(tmp_path):
    mask = random_mask(
        small_geometry(prints=("new", "new"), incidence_deg=((0, 0), (0, 30), (0, 0)), **PRINTED)
    )
    mask = dataclasses.replace(mask, phase_rad=np.zeros_like(mask.phase_rad))
    with Image.open(export_mask(mask, tmp_path / "m.tif", refractive_index=1.5)[0].path) as picture:
        height_um = float(np.max(picture))
    # The refracted ray's path, less that of a ray in air to the same wavefront.
    outside = math.radians(30)
    inside = math.asin(math.sin(outside) / 1.5)
    delay_um = height_um / math.cos(inside) * (1.5 - math.cos(outside - inside))
    assert delay_um == pytest.approx(750 / 2, rel=1e-5)


def test_an_adapted_mask_gives_its_next_print(tmp_path):
    mask = dataclasses.replace(random_mask(small_geometry(prints=("new", None))), origin=ADAPTED)
    assert len(export_mask(mask, tmp_path / "m.tif", refractive_index=1.5)) == 1
    with pytest.raises(LabctlError, match="Export its parent"):
        export_mask(
            dataclasses.replace(mask, geometry=small_geometry()), tmp_path / "n.tif", refractive_index=1.5
        )


@pytest.mark.parametrize(
    ("changes", "material", "cause"),
    [
        ({"passes": 2}, {}, "passes=2"),
        ({"carrier_periods_m": ((0, 1e-4), (0, 0))}, {}, "carrier"),
        ({"incidence_deg": ((0, 0), (0, 8), (0, 0))}, {}, "incidence_deg"),
        ({"prints": ("new", "new")}, {"max_waves": 2}, "one wave deep"),
        ({"prints": ("new", "new")}, {"surrounding_index": 1.6}, "must be above"),
    ],
)
def test_what_cannot_be_printed(tmp_path, changes, material, cause):
    with pytest.raises(LabctlError, match=cause):
        export_mask(
            random_mask(small_geometry(**changes)), tmp_path / "m.stl", refractive_index=1.5, **material
        )
    assert not list(tmp_path.glob("*.stl"))
