"""An adapted mask is compared with its own twin, and no figure of its parent's goes unmarked."""

import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import labctl
from labctl.cli.main import app
from labctl.learning.scoring import read_detectors
from labctl.optics.heads import DEFAULT_HEAD
from tests.released.archive import unpack_released

BENCH = "table.toml"
# Of the mask `imported`, which has its layers upside down, so that adapting changes its accuracy a lot.
PARENT_ACCURACY = 0.575


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return unpack_released(tmp_path, monkeypatch)


def printed(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_an_adapted_mask_is_measured_against_its_twin(lab):
    done = labctl.adapt("imported", BENCH, name="mended", dataset="shapes.npz", effort=0.1)
    script = "import sys, labctl; labctl.measure('mended', sys.argv[1], images='all'); print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", script, BENCH], text=True).split()

    result = labctl.load_measurement(labctl.list_measurements(last=1)[0].id)
    assert (result.compared_with, result.parent_accuracy) == ("twin", PARENT_ACCURACY)
    assert result.sim_accuracy > 0.85
    assert abs(result.gap) <= 0.05
    assert result.sim_contrast == pytest.approx(result.bench_contrast, abs=0.03)
    assert result.sim_accuracy == pytest.approx(done.predicted_accuracy, abs=0.03)
    assert labctl.predict("mended", BENCH) == done.predicted_accuracy
    causes = labctl.explain(result, BENCH)
    assert sum(causes.values()) == pytest.approx(result.gap)
    assert max(map(abs, causes.values())) <= 0.05

    mask = json.loads(printed("masks", "show", "mended", "--json"))
    assert (mask["accuracy"], mask["parent_accuracy"]) == (result.sim_accuracy, PARENT_ACCURACY)
    assert mask["efficiency"] == pytest.approx(result.efficiency)
    assert f"{result.sim_accuracy:.2%} (twin)" in printed("masks", "list").splitlines()[-1]
    assert f"{result.sim_accuracy:.1%} (twin)" in printed("measurements", "list").splitlines()[-1]
    assert "Parent's accuracy  57.5% in the model" in printed("measurements", "show", result.id)

    labctl.export_mask("mended", "mended.npz")
    assert labctl.import_mask("mended.npz", "copy").figures == labctl.load_mask("mended").figures
    assert labctl.import_mask("mended.npz", "rescored", dataset="shapes.npz").scores["accuracy"] is None


def test_a_released_adapted_mask_is_read_through_the_benchs_twin(lab):
    earlier = labctl.load_measurement(4)
    result = labctl.measure("adapted", BENCH, images=earlier.images)
    assert (result.compared_with, result.parent_accuracy) == ("twin", earlier.sim_accuracy)
    assert result.sim_contrast == pytest.approx(result.bench_contrast, abs=0.03)
    # A twin's readings are shares of the input light, as the parent's are.
    assert result.efficiency == pytest.approx(earlier.efficiency, rel=0.7)


def test_other_images_are_read_through_the_benchs_twin_and_the_parent(lab):
    with np.load("shapes.npz") as shapes:
        np.savez("dimmer.npz", images=shapes["images"] // 2, labels=shapes["labels"])
    labctl.train("shapes.npz", "baseline", name="parent", bench=BENCH, steps=5, basis_size=(12, 12))
    parent = labctl.load_mask("parent")
    with labctl.connect(BENCH) as bench:
        labctl.adapt("parent", bench, name="child", effort=0.02)
        result = labctl.measure("child", bench, "dimmer.npz", images=40)
        (lab / "workspace" / "masks" / "parent.npz").unlink()
        orphan = labctl.measure("child", bench, "dimmer.npz", images=10)
    assert result.compared_with == orphan.compared_with == "twin"
    assert result.sim_contrast == pytest.approx(result.bench_contrast, abs=0.03)
    images = labctl.load_dataset("dimmer.npz").test.images[result.image_indices]
    nominal = read_detectors(parent.phase_rad, parent.geometry, images)
    assert result.parent_accuracy == np.mean(nominal.argmax(axis=1) == result.labels)
    assert orphan.parent_accuracy is None


def test_what_the_release_stored_of_a_parent_is_marked(lab):
    (record,) = (record for record in labctl.list_masks() if record["name"] == "adapted")
    assert (record["accuracy"], record["parent_accuracy"], record["efficiency"]) == (1, 0.975, None)
    shown = printed("masks", "show", "adapted")
    assert "100.00% in its twin" in shown
    assert "Parent's accuracy  97.50% in the model" in shown
    assert "97.5% (parent)" in printed("measurements", "list", "--mask", "adapted")
    assert "compared with its parent" in printed("measurements", "show", 4)
    assert "Parent's accuracy" in printed("masks", "import", "adapted.npz", "--name", "copy")
    earlier = labctl.load_measurement(4)
    assert sum(labctl.explain(earlier, BENCH).values()) == pytest.approx(earlier.gap)


def test_the_twin_predicts_a_loss_that_the_nominal_model_does_not(lab):
    fragile = "shapes-npz-baseline-324c46fc"
    result = labctl.measure(fragile, BENCH, images="all")
    assert result.gap > 0.2
    assert labctl.predict(fragile, BENCH) == pytest.approx(result.bench_accuracy, abs=0.1)


def test_balanced_accuracy_counts_every_class_alike():
    labels = np.repeat([0, 1, 2], [8, 2, 1])
    always_first = np.tile([3.0, 2, 1, 0], (11, 1))
    assert DEFAULT_HEAD.balanced_accuracy(always_first, labels) == pytest.approx(1 / 3)
    assert DEFAULT_HEAD.balanced_accuracy(np.eye(2)[[0, 0, 0]], np.array([0, 0, 1])) is None


def test_uneven_classes_are_shown_with_their_balanced_accuracy(lab):
    result = labctl.measure("imported", BENCH, images="all")
    recalls = np.diag(result.sim_confusion) / result.sim_confusion.sum(axis=1)
    assert result.sim_balanced_accuracy == pytest.approx(recalls.mean())
    assert f"Balanced accuracy  {recalls.mean():.1%} in the model" in printed(
        "measurements", "show", result.id
    )
    assert f"Balanced accuracy  {recalls.mean():.2%}" in printed("masks", "show", "imported")
    heading, _, row = printed("measurements", "list", "--last", 1).splitlines()[:3]
    assert {"Corrections", "Balanced"} <= set(heading.split())
    assert {"all", f"{result.bench_balanced_accuracy:.1%}"} <= set(row.split())


def test_a_bench_without_a_twin_is_told_to_calibrate_even_with_a_print(lab):
    table = (lab / BENCH).read_text("utf-8")
    (lab / "new.toml").write_text(table, "utf-8")
    with pytest.raises(labctl.LabctlError, match=r"Run: labctl calibrate --bench .*new\.toml"):
        labctl.predict("trained", "new.toml")
    printed_layer = f'{{ fixed = "{labctl.load_mask("trained").layer_hash(1)}" }}'
    table = table.replace('{ slm = "slm2" }', printed_layer)
    (lab / "printed.toml").write_text(table + 'printed_phases = "trained.npz"\n', "utf-8")
    with pytest.raises(labctl.LabctlError, match=r"Run: labctl calibrate --bench .*printed\.toml"):
        labctl.adapt("trained", "printed.toml", name="never")
