"""A wrong answer can be traced to its file, to the model's light and to the camera's frame."""

import csv
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image
from typer.testing import CliRunner

import labctl
from labctl.api.scoring import scored_mask
from labctl.cli.deploy import app
from labctl.devices.bench import Bench
from labctl.plots.wrong_answers import wrong_answers_figure
from labctl.store.mask import HeldOut
from labctl.store.masks import save_mask
from labctl.store.measurements import save_measurement
from labctl.store.origin import Origin
from tests.measuring.kinds import network_for, table
from tests.measuring.records import record
from tests.measuring.tables import mask_for, small_bench
from tests.released.archive import unpack_released

CLASSES = ("=1+1", "$x_1$ & co", "猫")


@pytest.fixture(autouse=True)
def coarse_figures(monkeypatch):
    monkeypatch.setattr("labctl.analysis.measurement_report.PRINT_DPI", 20)


def write_pictures(folder, first=0):
    digits = labctl.load_dataset("demo").train.images[first:]
    for number in range(60):
        path = folder / CLASSES[number % 3] / f"@{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits[number]).save(path)
    return folder


def stored_mask(config, folder):
    """Its phases are random, so it gets most images wrong."""
    held_out = HeldOut.of(labctl.load_dataset(folder))
    phase_rad = mask_for(config.geometry()).phase_rad
    save_mask(scored_mask("pets", phase_rad, config.geometry(3), Origin(), held_out))
    return "pets"


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_each_wrong_answer_has_its_file_and_the_light_that_gave_both_answers(tmp_path, home):
    config = small_bench(tmp_path)
    folder = write_pictures(tmp_path / "pets")
    with Bench(config) as bench:
        result = labctl.measure(stored_mask(config, folder), bench, save_frames="wrong")
    moved = folder.rename(tmp_path / "moved")
    answers = list(labctl.wrong_answers(result.id))
    assert len(answers) == round(result.images * (1 - result.bench_accuracy)) > 2
    for answer in answers:
        np.testing.assert_array_equal(answer.image, Image.open(moved / answer.name))
        assert answer.name.startswith(result.class_names[answer.label] + "/")
        sums = np.array([answer.model_plane[box.slices].sum() for box in config.geometry(3).detectors])
        in_model = result.sim_readings[answer.position]
        assert sums / sums.sum() == pytest.approx(in_model / in_model.sum(), abs=1e-4)
        assert answer.bench_prediction != answer.label
        assert answer.frame is not None

    out = tmp_path / "out"
    shown = CliRunner().invoke(
        app, ["measurements", "show", str(result.id), "--out", str(out), "--wrong", "2"]
    )
    assert answers[0].name in shown.stdout
    assert answers[2].name not in shown.stdout
    assert (out / "wrong-answers.pdf").read_bytes().startswith(b"%PDF")
    assert ElementTree.parse(out / "confusion.svg").getroot().tag.endswith("svg")
    wrong = rows_of(out / "wrong-answers.csv")
    # A spreadsheet would run a cell that begins with "=".
    as_text = {name: name.replace("=", "'=") for name in CLASSES}
    assert [row["file"] for row in wrong] == [answer.name.replace("=", "'=") for answer in answers]
    images = rows_of(out / "images.csv")
    assert [float(row["bench_counts_per_s_2"]) for row in images] == pytest.approx(
        result.bench_readings[:, 2]
    )
    for row in rows_of(out / "confusion.csv")[3:]:
        for name in as_text.values():
            pair = (row["true_class"], name)
            assert int(row[name]) == sum(
                (each["true_class"], each["bench_prediction"]) == pair for each in images
            )

    # The saved frames hold the inputs, so only the model's light needs the mask.
    (home / "masks" / "pets.npz").unlink()
    (answer,) = labctl.wrong_answers(result, 1)
    assert answer.model_plane is None
    np.testing.assert_array_equal(answer.image, answers[0].image)
    assert answer.notes == ("The model's light cannot be drawn. Mask pets is not in this workspace.",)


def test_another_datasets_images_are_found_again_and_never_mistaken(tmp_path):
    config = small_bench(tmp_path)
    mask = stored_mask(config, write_pictures(tmp_path / "pets"))
    other = write_pictures(tmp_path / "other", first=100)
    with Bench(config) as bench:
        result = labctl.measure(mask, bench, dataset=other)
    (answer,) = labctl.wrong_answers(result, 1)
    np.testing.assert_array_equal(answer.image, Image.open(other / answer.name))
    assert answer.frame is None
    assert "--save-frames" in answer.notes[0]

    moved = shutil.move(other, tmp_path / "moved")
    write_pictures(other, first=200)
    (lost,) = labctl.wrong_answers(result, 1)
    assert lost.image is None
    assert "--dataset" in lost.notes[0]
    with pytest.raises(labctl.LabctlError, match="no longer holds"):
        next(labctl.wrong_answers(result, dataset=other))
    np.testing.assert_array_equal(next(labctl.wrong_answers(result, dataset=moved)).image, answer.image)


def test_a_turned_and_mirrored_frame_is_drawn_as_the_model_s_last_pass_lies(tmp_path):
    turned = {"centre_px": [23.5, 23.5], "rotation_deg": 90, "flip_rows": True}
    config = table(tmp_path, "single", camera={"registration": turned})
    mask = network_for(labctl.geometry_for(10, config, head="differential", passes=2))
    test = replace(mask.held_out.test, labels=(mask.held_out.test.labels + 1) % 10)
    save_mask(replace(mask, held_out=replace(mask.held_out, test=test)))
    with Bench(config) as bench:
        result = labctl.measure(mask.name, bench, images=5, save_frames="wrong")
    with labctl.load_frames(result) as frames:
        figure = wrong_answers_figure(result, list(labctl.wrong_answers(result, 1)), frames.record)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    greys = np.asarray(canvas.buffer_rgba())[::-1, :, 0]
    neurons = np.indices(mask.geometry.shape).reshape(2, -1).T
    pictures = []
    for axes in figure.axes[1:]:
        across, up = axes.transData.transform(neurons).astype(int).T
        pictures.append(greys[up, across])
    assert np.corrcoef(pictures)[0, 1] > 0.8


def test_a_report_keeps_a_users_file_and_drops_its_own_stale_sheet(tmp_path, monkeypatch):
    monkeypatch.setattr("labctl.analysis.measurement_report.figure_bytes", lambda *arguments: b"figure")
    provenance = {"geometry": labctl.geometry_for(10).model_dump(mode="json")}
    stored = save_measurement(record(provenance=provenance, images=4))
    (tmp_path / "images.csv").write_text("mine")
    with pytest.raises(labctl.LabctlError, match=r"images\.csv exists.*--overwrite"):
        labctl.report_measurement(stored.id, tmp_path, wrong=0)
    assert (tmp_path / "images.csv").read_text() == "mine"
    report = labctl.report_measurement(stored.id, tmp_path, overwrite=True)
    assert tmp_path / "wrong-answers.svg" in report.files
    assert any("is not in this workspace" in note for note in report.notes)
    labctl.report_measurement(stored.id, tmp_path, wrong=0)
    assert [path.name for path in tmp_path.glob("wrong-answers.*")] == ["wrong-answers.csv"]
    with pytest.raises(labctl.LabctlError, match="0 to 240"):
        labctl.report_measurement(stored.id, tmp_path, wrong=241)


def test_every_measurement_of_the_first_release_can_be_traced(tmp_path, monkeypatch):
    unpack_released(tmp_path, monkeypatch)
    for summary in labctl.list_measurements():
        for answer in labctl.wrong_answers(summary.id, 1):
            assert answer.image is not None
            assert (answer.model_plane is None) == summary.adapted
