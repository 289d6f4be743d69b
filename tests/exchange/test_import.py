import json
import math

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from labctl.api.exchange import export_mask, import_mask
from labctl.api.measuring import measure
from labctl.errors import LabctlError
from labctl.learning.datasets import Dataset, load_dataset
from labctl.store.catalogue import list_masks
from labctl.store.masks import load_mask

LEVELS = np.random.default_rng(0).integers(0, 256, (11, 20, 30), np.uint8)
PHASE = LEVELS * (math.tau / 256)
TABLE = {"wavelength_m": 633e-9, "pitch_m": 8e-6, "distances_m": 0.01, "detectors": "default"}
RADIANS = {**TABLE, "units": "radians"}


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_phase(mask, expected=PHASE):
    np.testing.assert_allclose(mask.phase_rad, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        (PHASE, {"units": "Radians"}),
        (LEVELS / 256, {"units": "turns"}),
        (np.degrees(PHASE), {"units": "degrees"}),
        (LEVELS, {"two_pi_level": 256}),
        (-PHASE[:, None], {"units": "radians", "phase_sign": -1}),
        (np.moveaxis(PHASE, 0, 2), {"units": "radians"}),
    ],
)
def test_units_and_axes(values, settings):
    np.save("m.npy", values)
    assert_phase(import_mask("m.npy", "m", **TABLE, **settings))


def test_complex_transmissions_need_no_units():
    np.save("m.npy", 6 * np.exp(1j * (PHASE - 3.14)))
    assert_phase(import_mask("m.npy", "m", **TABLE), PHASE - 3.14)


@pytest.mark.parametrize(
    ("values", "settings", "cause"),
    [
        (PHASE, TABLE, "from 0 to 6.259, in ambiguous units"),
        (LEVELS, {**TABLE, "units": "levels"}, "--two-pi-level"),
        (PHASE, {"units": "radians"}, "does not give its wavelength_m, pitch_m, distances_m, detectors"),
        (PHASE, {**RADIANS, "distances_m": [0.1] * 11}, "need 12 distances, not 11"),
        (PHASE, {**RADIANS, "wavelength_m": 532}, "give metres"),
        (PHASE, {**RADIANS, "pitch_m": 36}, "in metres"),
        (PHASE, {**RADIANS, "distances_m": 279.4}, "in metres"),
        (PHASE, {**RADIANS, "two_pi_level": 255}, "goes with the units levels"),
        (PHASE, {"units": "radians", "bench": "sim"}, r"\(200, 200\) neurons"),
        (np.where(LEVELS == 7, np.nan, PHASE), RADIANS, "layer 1 has NaN"),
        (PHASE * 1e300, RADIANS, "NaN or infinite"),
        (PHASE[:, :11, :11], RADIANS, "--layer-axis"),
        (PHASE * 1e-4, RADIANS, "flat mask.*heights"),
        (PHASE, {**TABLE, "units": "degrees"}, "flat mask"),
        (LEVELS, {**TABLE, "units": "turns"}, "flat mask"),
        (LEVELS, RADIANS, "whole numbers"),
        (np.zeros((2, 5000), np.uint8), RADIANS, "4,096 a side"),
        (PHASE + 0j, TABLE, "modulates amplitude"),
        (PHASE.ravel(), RADIANS, "no array that could be"),
        (PHASE.astype(object), RADIANS, "Python objects"),
    ],
)
def test_refusals_store_nothing(values, settings, cause):
    np.save("m.npy", values)
    with pytest.raises(LabctlError, match=cause):
        import_mask("m.npy", "m", **settings)
    assert not list_masks()


def test_heights_are_imported_by_the_height_of_one_wave():
    np.save("heights_um.npy", PHASE / math.tau * 1.266)
    with pytest.raises(LabctlError, match=r"heights, not radians.*--two-pi-level"):
        import_mask("heights_um.npy", "m", **RADIANS)
    assert_phase(import_mask("heights_um.npy", "m", **TABLE, two_pi_level=1.266))


def test_long_hops_are_imported_with_a_warning_only_if_they_lose_the_image(capsys):
    np.save("m.npy", PHASE[:2])
    wide = import_mask("m.npy", "wide", **RADIANS | {"distances_m": 50, "pitch_m": 1e-3})
    assert wide.geometry.distances_m == (50, 50, 50)
    assert not capsys.readouterr().err
    import_mask("m.npy", "narrow", **RADIANS | {"distances_m": 50})
    assert "a hop of 50 m is too long" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("separator", "decimal", "title"),
    [(",", ".", ""), (";", ",", "\ufeffLayer 1 of 2;;\r\n\r\n"), ("\t", ",", ""), ("  ", ".", "# run 7\n")],
)
def test_a_csv_file_for_each_layer(tmp_path, separator, decimal, title):
    (tmp_path / "layers").mkdir()
    for number, layer in enumerate(PHASE, 1):
        rows = [separator.join(str(value).replace(".", decimal) for value in row) for row in layer]
        (tmp_path / "layers" / f"layer{number}.csv").write_bytes((title + "\n".join(rows)).encode())
    assert_phase(import_mask("layers", "m", **RADIANS))


def test_a_csv_s_labels_are_never_taken_for_phases(tmp_path):
    header = ",".join(map(str, range(30)))
    rows = [",".join(map(str, row)) for row in PHASE[0]]
    numbered = [f"{number},{row}" for number, row in enumerate(rows)]
    path = tmp_path / "m.csv"
    path.write_text("\n".join(["," + header, *numbered]))
    assert_phase(import_mask(path, "m", **RADIANS), PHASE[:1])
    for lines, cause in (
        ([header, *rows], "first row"),
        (numbered, "first column"),
        (["7;999;1,023", "5;3;1,001"], "separator of thousands"),
        (["7,,1", "5,,3"], "column 2"),
        ([rows[0].rpartition(",")[0], *rows[1:]], "line 1:"),
        ([*rows, "#N/A," + rows[0].partition(",")[2]], "line 21:"),
    ):
        path.write_text("\n".join(lines))
        with pytest.raises(LabctlError, match=cause):
            import_mask(path, "n", **RADIANS)


def test_hdf5_as_keras_saves_it():
    with h5py.File("m.h5", "w") as file:
        for number, layer in enumerate(PHASE, 1):
            file[f"model_weights/layer_{number}/phase:0"] = layer
    assert_phase(import_mask("m.h5", "a", **RADIANS))
    assert_phase(import_mask("m.h5", "b", **RADIANS, keys="/model_weights/layer_2/*"), PHASE[1:2])
    with h5py.File("linked.h5", "w") as file:
        file["phase"] = h5py.ExternalLink("m.h5", "model_weights/layer_1/phase:0")
    with pytest.raises(LabctlError, match="in another file"):
        import_mask("linked.h5", "c", **RADIANS)


def test_a_huge_layer_is_refused_from_its_header(tmp_path):
    with h5py.File("m.h5", "w") as file:
        file.create_dataset("phase", (20_000, 20_000), np.uint8)
    with (tmp_path / "m.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (20_000, 20_000)}
        np.lib.format.write_array_header_1_0(file, header)
    Image.new("1", (8000, 8000)).save("m.png")
    (tmp_path / "m.png").write_bytes((tmp_path / "m.png").read_bytes()[:100])
    for name in ("m.h5", "m.npy", "m.png"):
        with pytest.raises(LabctlError, match="4,096 a side"):
            import_mask(name, "m", **RADIANS)


def test_numbered_arrays_are_layers_and_other_names_need_a_key():
    layers = {f"layer{number}": layer for number, layer in reversed(list(enumerate(PHASE, 1)))}
    np.savez("m.npz", **layers, loss=np.arange(9))
    assert_phase(import_mask("m.npz", "a", **RADIANS))
    np.savez("m.npz", **layers, confusion=np.eye(10))
    with pytest.raises(LabctlError, match="--key"):
        import_mask("m.npz", "b", **RADIANS)
    assert_phase(import_mask("m.npz", "b", **RADIANS, keys=["layer3", "layer1?"]), PHASE[[2, 9, 10]])


def cell(layers):
    cells = np.empty(len(layers), object)
    cells[:] = list(layers)
    return cells


@pytest.mark.parametrize(
    "value", [np.moveaxis(PHASE, 0, 2), cell(PHASE), {"masks": cell(PHASE), "epochs": 3}]
)
def test_matlab(value):
    savemat("m.mat", {"net": value, "note": "text"}, do_compression=True)
    assert_phase(import_mask("m.mat", "m", **RADIANS))


def test_matlab_version_7_3():
    with h5py.File("m.mat", "w", userblock_size=512) as file:
        file["stack"] = np.moveaxis(PHASE, 0, 2).T
        references = [file.create_dataset(f"#refs#/{i}", data=layer.T).ref for i, layer in enumerate(PHASE)]
        file["cells"] = np.array([references], h5py.ref_dtype).T
    assert_phase(import_mask("m.mat", "a", **RADIANS, keys="stack"))
    assert_phase(import_mask("m.mat", "b", **RADIANS, keys="cells.*"))


@pytest.mark.parametrize(("suffix", "mode"), [(".png", "L"), (".BMP", "RGB"), (".bmp", "P"), (".tif", "F")])
def test_a_picture_for_each_layer(tmp_path, suffix, mode):
    folder = tmp_path / "mes masques é"
    folder.mkdir()
    (folder / "Thumbs.db").touch()
    for number, levels in enumerate(LEVELS, 1):
        Image.fromarray(levels).convert(mode).save(folder / f"L{number}{suffix}")
    as_a_shell_lists = sorted(folder.glob("L*"))
    for name, files in enumerate((folder, folder / f"L*{suffix}", as_a_shell_lists)):
        assert_phase(import_mask(files, str(name), **TABLE, two_pi_level=256))
    assert_phase(import_mask(as_a_shell_lists[3::-3], "typed", **TABLE, two_pi_level=256), PHASE[[1, 0]])


def test_a_16_bit_tiff_with_a_page_for_each_layer():
    first, *rest = (Image.fromarray(levels.astype(np.uint16) * 256) for levels in LEVELS)
    first.save("m.tiff", save_all=True, append_images=rest)
    assert_phase(import_mask("m.tiff", "m", **TABLE, two_pi_level=65536))


def test_a_colour_mapped_picture_is_refused():
    Image.fromarray(np.dstack(LEVELS[:3])).save("m.png")
    with pytest.raises(LabctlError, match="plain grey"):
        import_mask("m.png", "m", **TABLE, two_pi_level=256)


@pytest.mark.parametrize("kept", [0, 0.05, 0.6])
@pytest.mark.parametrize("name", ["m.npy", "m.npz", "m.mat", "m.png", "m.bmp", "m.tif"])
def test_a_truncated_file_gives_one_line(tmp_path, name, kept):
    writers = {"m.npy": np.save, "m.npz": np.savez, "m.mat": lambda path, a: savemat(path, {"a": a})}
    writers.get(name, lambda path, a: Image.fromarray(a).save(path))(name, LEVELS[0])
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(LabctlError, match=f"^{name} is cut short[^\n]*$"):
        import_mask(name, "m", **RADIANS)


def test_options_win_over_the_geometry_file_which_wins_over_the_bench(tmp_path):
    np.save("m.npy", np.zeros((3, 200, 200)))
    (tmp_path / "g.toml").write_bytes(
        b'\xef\xbb\xbfunits = "turns"\r\npitch_m = 1e-5\r\nwavelength_m = 1e-6\r\n'
    )
    geometry = import_mask("m.npy", "m", geometry="g.toml", bench="sim", pitch_m=2e-5).geometry
    assert (geometry.pitch_m, geometry.wavelength_m) == (2e-5, 1e-6)
    assert geometry.distances_m == pytest.approx([0.2794] * 4)
    (tmp_path / "g.toml").write_text("wavelenght_m = 1e-6")
    with pytest.raises(LabctlError, match=r"g\.toml.*Did you mean wavelength_m"):
        import_mask("m.npy", "n", geometry="g.toml")


@pytest.fixture
def exported():
    np.save("m.npy", PHASE[:2])
    mask = import_mask("m.npy", "first", **RADIANS, dataset="demo", resize="nearest", input_shape=(10, 14))
    export_mask("first", "first.npz")
    with np.load("first.npz") as arrays:
        return mask, dict(arrays)


def test_a_round_trip_loses_nothing(exported, tmp_path, monkeypatch):
    first, _ = exported
    monkeypatch.setenv("LABCTL_HOME", str(tmp_path / "lab PC"))
    import_mask("first.npz", "again")
    again = load_mask("again")
    assert (again.content_hash, again.geometry, again.scores) == (
        first.content_hash,
        first.geometry,
        first.scores,
    )
    assert (again.origin, again.held_out.class_names) == (first.origin, first.held_out.class_names)
    assert (again.held_out.trained_on == first.held_out.trained_on).all()
    assert (again.held_out.validation.images == first.held_out.validation.images).all()


def test_a_mask_that_came_back_can_be_measured():
    np.save("m.npy", np.random.default_rng(0).random((3, 200, 200)))
    demo = load_dataset("demo")
    few = Dataset(
        "few", demo.class_names, demo.train, demo.validation.take(slice(20)), demo.test.take(slice(20))
    )
    first = import_mask("m.npy", "first", units="radians", bench="sim-ideal", dataset=few)
    export_mask(first, "first.npz")
    import_mask("first.npz", "again")
    measured = measure("again", "sim-ideal")
    assert measured.sim_accuracy == measured.bench_accuracy == first.scores["accuracy"]


def test_the_five_public_arrays_are_enough(exported):
    first, arrays = exported
    public = {key: arrays[key] for key in ("phase", "wavelength_m", "pitch_m", "distances_m", "detectors")}
    assert [array.shape for array in public.values()] == [(2, 20, 30), (), (), (3,), (10, 4)]
    np.savez("bare.npz", **public)
    savemat("bare.mat", public)
    for name in ("bare.npz", "bare.mat"):
        bare = import_mask(name, name)
        assert bare.geometry == first.geometry.changed(resize="bilinear", input_shape=None)
        assert (bare.phase_rad == first.phase_rad).all()


def test_an_edited_export_is_scored_afresh(exported):
    first, arrays = exported
    np.savez("edited.npz", **arrays | {"phase": 0 * arrays["phase"]})
    assert not np.allclose(import_mask("edited.npz", "edited").readings["test"], first.readings["test"])


def test_a_newer_or_inconsistent_export_is_refused(exported):
    _, arrays = exported
    np.savez("m.npz", **arrays | {"labctl_record": json.dumps({"format_version": 3})})
    with pytest.raises(LabctlError, match="newer labctl"):
        import_mask("m.npz", "m")
    np.savez("m.npz", **arrays | {"test_labels": arrays["test_labels"] + 1})
    with pytest.raises(LabctlError, match="damaged"):
        import_mask("m.npz", "m")


def test_another_dataset_brings_no_training_image_and_must_have_the_classes(exported):
    demo = load_dataset("demo")
    with pytest.raises(LabctlError, match="was trained on"):
        import_mask(
            "first.npz",
            "m",
            dataset=Dataset("swapped", demo.class_names, demo.test, demo.validation, demo.train),
        )
    with pytest.raises(LabctlError, match="10 classes, but the mask has 2 detectors"):
        import_mask("first.npz", "m", detectors=[(0, 0, 2, 2), (5, 5, 2, 2)])


def test_the_commands(run_labctl):
    np.save("m.npy", PHASE[:2])
    options = (
        "--units radians --wavelength-m 633e-9 --pitch-m 8e-6 --distances-m 0,0.01,0.02 --input-shape 10x12"
    )
    result = run_labctl(
        "masks",
        "import",
        "m.npy",
        "--name",
        "m",
        *options.split(),
        "--detectors",
        "1,2,3,4; 9,9,3,4",
        "--json",
    )
    geometry = json.loads(result.stdout)["geometry"]
    assert (geometry["detectors"], geometry["input_shape"]) == ([[1, 2, 3, 4], [9, 9, 3, 4]], [10, 12])
    printed = run_labctl("masks", "export", "m", "m.stl", "--refractive-index", 1.5).stdout
    assert f'fixed = "{load_mask("m").layer_hash(1)}"' in printed
    refusal = run_labctl("masks", "export", "m", "m.stl", "--refractive-index", 1.6, check=False).stderr
    assert refusal == "Error: m-layer1.stl exists. Choose another name, or add --overwrite.\n"
