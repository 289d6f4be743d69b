"""What outlasts a new calibration, a failed one and a damaged file, and what must not."""

import json

import numpy as np
import pytest

import labctl
from labctl import LabctlError
from labctl.acquire.corrections import Corrections, no_twin_error
from labctl.api.calibrating import use_calibration
from labctl.devices.bench import Bench
from labctl.devices.plane_config import FixedLayer
from labctl.store.calibration import Calibration
from labctl.store.calibrations import list_results, load_calibration, load_document
from labctl_calibration.twin.model import Twin
from tests.calibration.tables import aligned_by_hand, small
from tests.released.archive import unpack_released


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The documents of the five steps, as labctl 0.1.0 stored them."""
    unpack_released(tmp_path, monkeypatch)
    return [load_document(result.id) for result in list_results()]


def test_released_calibrations_open_with_every_parameter(released):
    config = labctl.load_bench("table.toml")
    assert [Calibration.from_document(each).model for each in released[:2]] == [None, None]
    for document in released[2:]:
        stored = json.loads(document)["model"]
        calibration = Calibration.from_document(document)
        assert calibration.model.counts == stored.pop("counts", None)
        twin = Twin(config, calibration.layout, calibration.model)
        for name, value in stored.items():
            assert twin.get_parameter(name).tolist() == value


def test_a_released_adapted_mask_outlasts_a_new_calibration_of_its_unchanged_table(released):
    with Bench(labctl.load_bench("table.toml")) as bench:
        before = labctl.measure("adapted", bench)
        labctl.calibrate(bench, ["registration", "response", "twin"])
        after = labctl.measure("adapted", bench)
    assert after.calibration != before.calibration
    assert after.bench_accuracy > before.bench_accuracy - 0.1


def test_a_new_field_changes_no_id(released):
    class Later(Calibration):
        lens_mm: float = 100

    rewritten = Calibration.from_document(released[-1]).changed()
    assert Later.from_document(rewritten.document).id == rewritten.id
    assert Later.from_document(released[-1]).id == list_results()[-1].calibration


@pytest.mark.parametrize("name", ["wavefront", "responses.bends", "counts"])
@pytest.mark.parametrize("renamed", [True, False])
def test_a_renamed_or_missing_parameter_is_an_error(released, name, renamed):
    values = json.loads(released[-1])
    value = values["model"].pop(name)
    if renamed:
        values["model"][f"{name}_rad"] = value
    with pytest.raises(LabctlError, match=name.removeprefix("responses.")):
        Calibration.from_document(json.dumps(values).encode())


def test_a_twin_of_another_table_is_refused(released):
    calibration = Calibration.from_document(released[-1])
    config = aligned_by_hand(layers=5, pixels_per_neuron=1, seed=1)
    layout = calibration.layout.changed(planes=[{}] * 6)
    with pytest.raises(LabctlError, match="does not fit bench"):
        Twin(config, layout, calibration.model)


def test_a_bad_file_is_named_and_the_rest_are_listed_and_used(released, run_labctl, tmp_path):
    first, *others = list_results()
    path = first.picture.with_suffix(".npz")
    path.write_bytes(path.read_bytes()[:100])
    path.with_name("._x.npz").write_bytes(b"\0\5\26\7")
    assert list_results() == others
    listed = run_labctl("calibrations", "list").stdout
    assert f"{path.name} is truncated" in listed
    assert others[-1].id in listed
    assert "._x" not in listed
    used = run_labctl("calibrations", "use", others[-2].calibration, "--bench", "table.toml").stdout
    assert "bench table" in used


def test_an_interrupted_or_failed_calibration_leaves_the_last_whole_one_in_use(calibrated):
    def interrupt(task, done, total):
        if task == "Probing: response":
            # This is what a process that is killed here leaves behind.
            assert bench.status().calibration == whole
            raise KeyboardInterrupt

    with Bench(small(simulation={"shift_px": 4})) as bench:
        whole = bench.status().calibration
        with pytest.raises(KeyboardInterrupt):
            labctl.calibrate(bench, ["registration", "response"], effort=0.5, progress=interrupt)
        assert (list_results()[-1].step, list_results()[-1].adopted) == ("registration", True)
        assert bench.status().calibration == whole
    with Bench(small(simulation={"aberration_rad": 4})) as bench:
        with pytest.raises(LabctlError, match=f"An effort of 0.05 .* keeps calibration {whole}"):
            labctl.calibrate(bench, ["response"], effort=0.05)
        assert bench.status().calibration == whole


def test_a_fit_that_fails_with_a_labs_own_table_names_the_table(calibrated, tmp_path):
    rows = "".join(f"{level},{level / 20}\n" for level in range(0, 256, 15))
    (tmp_path / "double.csv").write_text("level,rad\n" + rows)
    tables = {"slm1": tmp_path / "double.csv"}
    with Bench(calibrated) as bench:
        earlier = bench.status().calibration
        with pytest.raises(LabctlError, match="The response table for slm1 may be in other units"):
            labctl.calibrate(bench, ["response"], response_tables=tables, effort=0.1)
        assert bench.status().calibration == earlier


def test_a_labs_own_table_outlasts_every_fit_and_its_disagreement_is_reported(tmp_path):
    config = aligned_by_hand(layers=1, pixels_per_neuron=1, seed=1)
    config = config.changed(simulation={"stroke": 0.9, "stroke_error": 0, "nonlinearity_rad": 0})
    true_stroke_rad = 0.9 * 2 * np.pi * 255 / 256
    given_rad = np.linspace(0, true_stroke_rad + 0.3, 256)
    rows = "".join(f"{level},{phase}\n" for level, phase in enumerate(given_rad))
    (tmp_path / "own.csv").write_text("level,phase (rad)\n" + rows)
    with Bench(config) as bench:
        whole = labctl.calibrate(bench, response_tables={"slm1": tmp_path / "own.csv"}, effort=0.5)
        refreshed = labctl.calibrate(bench, refresh=True, effort=0.3)
        refitted = labctl.calibrate(bench, refit=True, effort=0.3)
    for done in (whole, refreshed, refitted):
        calibration = load_calibration(done.results[-1].id)
        assert calibration.responses["slm1"].phase_rad == pytest.approx(given_rad, abs=0.01)
    compared = whole.calibration.own_tables["slm1"]
    assert compared.fitted_stroke_rad == pytest.approx(true_stroke_rad, abs=0.15)
    assert compared.disagreement_rad == pytest.approx(0.3 / np.sqrt(12), abs=0.04)


def test_an_adapted_mask_is_refused_once_its_table_is_rebuilt_and_not_before(calibrated):
    with Bench(calibrated) as bench:
        first = labctl.adapt("m", bench, name="a", effort=0.02).calibration
        mask = labctl.load_mask("a")
        assert labctl.calibrate(bench, ["twin"]).calibration.id != first
        Corrections.of(bench).layers(mask)
        with pytest.raises(LabctlError, match="does not work with --corrections response"):
            Corrections.of(bench, "response").layers(mask)
    with Bench(small(simulation={"crosstalk_px": 0.15})) as bench:
        labctl.calibrate(bench, ["twin"], effort=0.4)
        with pytest.raises(LabctlError, match=r"in the crosstalk.*labctl adapt --mask m --bench small"):
            labctl.deploy("a", bench)
        labctl.calibrate(bench, refit=True, effort=0.02)
        with pytest.raises(LabctlError, match="calibrated again"):
            labctl.deploy("a", bench)
        use_calibration(bench, None)
        with pytest.raises(LabctlError, match=f"calibrations use {first} --bench small"):
            labctl.deploy("a", bench)


def test_any_bench_without_a_twin_is_told_to_calibrate():
    config = small("sim")
    assert "labctl calibrate --bench small" in str(no_twin_error(config))
    printed = config.model_copy(update={"layers": (config.layers[0], FixedLayer(fixed="0" * 16))})
    assert "labctl calibrate --bench small" in str(no_twin_error(printed))
