"""Detector readings that were taken without labctl."""

import csv
import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import labctl
from labctl.errors import LabctlError
from labctl.learning.datasets import Split
from labctl.optics.geometry import Geometry
from labctl.store.mask import HeldOut, Mask
from labctl.store.masks import save_mask
from tests.exchange.origins import ADAPTED

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 4, 4), np.uint8)
LABELS = np.arange(12) % 2
TRAINED_ON = 11
HEADER = "image,detector_0,detector_1\n"
# The model is right about every image. These readings are wrong about image 3.
CLEAN = HEADER + "0,2.5,1\n1,-0.1,3\n2,4,1.5\n3,2,1\n"


def make_mask(name="m", readings=None, electronics=None, **changes):
    values = {
        "shape": (8, 8),
        "pitch_m": 1e-3,
        "distances_m": (1, 1),
        "detectors": ((0, 1, 2, 2), (4, 4, 2, 4)),
    }
    geometry = Geometry(**values | changes)
    test = Split(IMAGES, LABELS)
    held_out = HeldOut("mine", ("a", "b"), test.take(slice(2)), test, test.fingerprints()[[TRAINED_ON]])
    if readings is None:
        readings = 0.1 + 0.2 * np.eye(2, dtype=np.float32)[LABELS]
    phase_rad = np.zeros(geometry.phase_shape)
    return Mask(
        name,
        phase_rad,
        geometry,
        held_out=held_out,
        readings={"test": readings},
        electronics=electronics or {},
    )


@pytest.fixture
def load(tmp_path):
    def write_and_import(text, mask=None, bench="scanner"):
        (tmp_path / "r.csv").write_bytes(text.encode())
        return labctl.import_readings(tmp_path / "r.csv", mask or make_mask(), bench)

    return write_and_import


def test_readings_become_a_marked_measurement_with_their_gap(load):
    result = load(CLEAN)
    assert (result.sim_accuracy, result.bench_accuracy, result.gap) == (1, 0.75, 0.25)
    assert result.gap_interval[0] < 0 < 0.25 < result.gap_interval[1]
    assert result.bench_confusion.tolist() == [[2, 0], [1, 1]]
    assert result.provenance["imported"]["file"] == "r.csv"
    [listed] = labctl.list_measurements(bench="scanner")
    assert (listed.corrections, listed.simulated, listed.exposure_s) == ("imported", False, None)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffScan of 3 May\r\n\r\n"
        + CLEAN.upper().replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        "Detector 1 (mV),note,Image,Detector 0 (mV)\n1,late,3,2\n1,,0,2.5\n3,,1,-0.1\n1.5,,2,4\n",
        ",image,detector_0,detector_1\n0,0,2.5,1\n1,1,-0.1,3\n2,2,4,1.5\n3,3,2,1\n",
        CLEAN + "4,,\n5\n6,,\n7,,\n8,,\n9,,\n",
    ],
)
def test_the_same_readings_are_stored_once_however_they_are_saved(load, text):
    first = load(CLEAN)
    assert load(text).uid == first.uid
    assert len(labctl.list_measurements()) == 1
    assert load(text, bench="another").uid != first.uid


def test_what_is_left_out_is_counted(load):
    result = load("image,detector_0,detector_1,dark\n0,2,1,0.1\n1,,,\n2,1,1,0.1\n11,1,2,0.1\n")
    assert result.image_indices.tolist() == [0, 2]
    assert result.excluded_images == 1
    assert result.provenance["imported"]["notes"] == [
        "These columns were not used: dark.",
        "Rows without readings were left out: 1 of 4.",
        "In 1 of the rows, classes tie for first place. The first of them was taken.",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.removeprefix(HEADER), "needs a header row"),
        (CLEAN.replace("detector_1", "detector_2"), "numbered from 0 to 1"),
        (CLEAN.replace("detector_1", "detector_0"), "two columns for detector 0"),
        (CLEAN.replace("detector_1", "power"), "no column called detector_1"),
        (CLEAN.replace("_0", "_0 (mV)").replace("_1", "_1 (V)"), "one unit"),
        (CLEAN + "4,2,5,1\n", "line 6.*no heading"),
        (CLEAN + "2,1,2\n", "line 6.*repeats image 2 of line 4"),
        (CLEAN + "12,1,2\n", "line 6.*from 0 to 11"),
        (CLEAN + "-1,1,2\n", "names no test image"),
        (CLEAN + "4.5,1,2\n", "names no test image"),
        (CLEAN + "mean,1,2\n", "names no test image"),
        (CLEAN + "4,1,\n", "line 6.*lacks a finite number for detector_1"),
        (CLEAN + "4,nan,1\n", "lacks a finite number for detector_0"),
        (CLEAN + "4,over,over\n", "text but no readings"),
        (CLEAN + "4,0,0\n", "no reading above zero"),
        (CLEAN + "4,-2,1\n", "too far below zero"),
        (CLEAN + "4,1e40,1\n", "another unit"),
        (HEADER + "0,-30,-33\n1,-35,-31\n", "not in dB"),
        (HEADER + '0,"1,023",800\n1,700,"2,047"\n2,900,300\n', "separator of thousands"),
        (HEADER + "0,,\n1,,\n", "no readings yet"),
        (HEADER + "11,1,2\n", "trained on every image"),
        ("# labctl-readings-v2-00\n" + CLEAN, "newer labctl"),
    ],
)
def test_a_wrong_file_is_refused_by_its_cause(load, text, cause):
    with pytest.raises(LabctlError, match=cause):
        load(text)
    assert labctl.list_measurements() == []


@pytest.mark.parametrize(
    ("bench", "cause"), [("SIM", "simulated"), ("", "a name is"), ("no.toml", "no.toml")]
)
def test_the_bench_is_a_real_one(load, bench, cause):
    with pytest.raises(LabctlError, match=cause):
        load(CLEAN, bench=bench)


def test_a_head_classifies_the_readings(load):
    # It names the class of the darker bin.
    electronics = {"head_weights": -np.eye(2), "head_bias": np.zeros(2)}
    result = load(CLEAN, make_mask(electronics=electronics, head="linear", class_count=2))
    assert result.bench_predictions.tolist() == [1, 0, 1, 1]
    assert (result.bench_accuracy, result.head_size, result.bench_contrast) == (0.25, 6, None)

    pairs = make_mask(
        readings=np.ones((12, 4), np.float32), head="differential", detectors=[(0, i, 1, 1) for i in range(4)]
    )
    result = load("image,detector_0,detector_1,detector_2,detector_3\n0,5,2,9,1\n1,5,2,9,1\n", pairs)
    assert result.bench_predictions.tolist() == [1, 1]


def test_masks_that_only_labctl_can_measure(load, tmp_path):
    masks = {
        "passes=2": make_mask(electronics={"pass_gain": np.ones(1), "pass_threshold": np.ones(1)}, passes=2),
        "is adapted": dataclasses.replace(make_mask(), origin=ADAPTED),
        "--dataset": dataclasses.replace(make_mask(), held_out=None),
    }
    for cause, mask in masks.items():
        with pytest.raises(LabctlError, match=cause):
            load(CLEAN, mask)
        with pytest.raises(LabctlError, match=cause):
            labctl.readings_template(mask, tmp_path / "scan")


def test_a_template_has_the_images_as_they_lie_and_the_detectors_places(tmp_path):
    mask = make_mask(input_shape=(4, 4), input_offset=(-1, 2), input_exponent=2)
    file = labctl.readings_template(mask, tmp_path / "scan", "all")
    indices = [int(row[0]) for row in list(csv.reader(file.read_text().splitlines()))[2:]]
    assert sorted(indices) == list(range(TRAINED_ON))
    expected = np.zeros((8, 8))
    expected[1:5, 4:8] = np.rint(255 * (IMAGES[5] / 255) ** 2)
    with Image.open(file.parent / "image-00005.png") as picture:
        np.testing.assert_array_equal(picture, expected)
    places = (file.parent / "detectors.csv").read_text().splitlines()
    assert places[1:] == ["detector_0,-3,-2,2,2", "detector_1,1,2,2,4"]

    with pytest.raises(LabctlError, match="not an empty folder"):
        labctl.readings_template(mask, file.parent)
    with pytest.raises(LabctlError, match="template for another mask"):
        labctl.import_readings(file, make_mask(), "scanner")


def test_the_commands_work_without_torch(tmp_path):
    def run(*arguments):
        code = "import sys; sys.modules['torch'] = None; from labctl.cli.main import main; main()"
        command = [sys.executable, "-c", code, "measurements", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True)

    save_mask(make_mask())
    run("template", "--mask", "m", "--images", 6, tmp_path / "scan")
    file = tmp_path / "scan" / "readings.csv"
    file.write_text(file.read_text().replace(",,", ",2,1", 4))
    first = run("import", file, "--mask", "m", "--bench", "scanner", "--json")
    assert json.loads(first.stdout)["bench_accuracy"] == 0.5
    assert "left out: 2 of 6" in first.stderr
    second = run("import", file, "--mask", "m", "--bench", "scanner")
    assert "stored already, as measurement 1" in second.stderr
    assert "imported from readings.csv" in second.stdout
