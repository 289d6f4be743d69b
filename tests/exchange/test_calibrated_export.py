"""Pictures for the panels of a calibrated bench, and adapted masks."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from labctl.acquire.corrections import Corrections
from labctl.api.exchange import export_mask, import_mask
from labctl.devices.adopted import table_hash
from labctl.devices.bench import Bench
from labctl.devices.layout import Layout
from labctl.errors import LabctlError
from labctl.learning.datasets import load_dataset
from labctl.measuring.deploy import show_mask
from labctl.store.calibration import Calibration, Curve
from labctl.store.mask import HeldOut, Mask
from labctl.store.masks import save_mask
from labctl.store.origin import AdaptedOrigin
from labctl.store.twin_parameters import ORDERS, ResponseParameters, TwinParameters
from tests.calibration.tables import small

CONFIG = small("sim")
# The same table as a real one, whose devices cannot be opened here.
CLOSED = CONFIG.changed(simulation=None)
PHASE = np.random.default_rng(0).uniform(0, 6, (2, 48, 48)).astype(np.float32)
MASK = Mask("m", PHASE, CONFIG.geometry())


def flawless_twin(planes):
    layers = planes - 1
    responses = ResponseParameters(
        stroke_rad=[7] * layers,
        bends=[[0]] * layers,
        losses=[[0]] * layers,
        unmodulated=[(0, 0)] * layers,
        input_leak=0,
        input_bends=[0],
    )
    return TwinParameters(
        distance_error=[0] * planes,
        wavefront=np.zeros((planes, *ORDERS.shape)).tolist(),
        profile=np.zeros((planes, *ORDERS.shape)).tolist(),
        stop=np.zeros((planes, 2, 2)).tolist(),
        crosstalk=np.zeros((layers, 2, 3)).tolist(),
        asymmetry=np.zeros((layers, 2, 2)).tolist(),
        stroke_map=np.zeros((layers, 5, 5)).tolist(),
        ripples=None,
        camera_blur=0,
        responses=responses,
        counts=1,
    )


@pytest.fixture
def bench():
    """An open bench whose calibration moves the planes and has a curved response."""
    with Bench(CONFIG) as opened:
        layout = Layout.typed(opened.status())
        moved = [plane.changed(offset_px=(3, -5)) for plane in layout.planes]
        curve = Curve(amplitude=(1, 1, 1), phase_rad=(0, 2, 7))
        calibration = Calibration(
            results={"registration": "a", "response": "b", "twin": "c"},
            layout=layout.changed(planes=moved),
            responses={"slm1": curve, "slm2": curve},
            model=flawless_twin(planes=len(moved)),
        )
        calibration.adopt_on(opened)
        yield opened


def adapted_to(bench):
    corrections = Corrections.of(bench)
    origin = AdaptedOrigin(
        parent="m",
        parent_hash=MASK.content_hash,
        bench=CONFIG.name,
        simulated=True,
        calibration=corrections.calibration.id,
        table=table_hash(bench.status()),
        placements=corrections.layout.planes[1:],
        seed=0,
        effort=1,
    )
    return replace(MASK, name="adapted", origin=origin)


def sent_by_deploy(bench, mask, monkeypatch):
    panels = {name: np.zeros(slm.shape_px, np.uint8) for name, slm in CONFIG.slms.items()}
    upload = bench.upload

    def record(pattern):
        rows, columns = pattern.levels.shape
        panels[pattern.slm][pattern.top_px :, pattern.left_px :][:rows, :columns] = pattern.levels
        return upload(pattern)

    monkeypatch.setattr(bench, "upload", record)
    show_mask(bench, Corrections.of(bench), mask)
    return [panels["slm1"], panels["slm2"]]


def pictures(written):
    levels = []
    for each in written:
        with Image.open(each.path) as picture:
            levels.append(np.asarray(picture))
    return levels


@pytest.mark.parametrize("adapted", [False, True])
def test_the_pictures_are_what_deploy_sends(bench, tmp_path, monkeypatch, adapted):
    mask = adapted_to(bench) if adapted else MASK
    sent = sent_by_deploy(bench, mask, monkeypatch)
    assert np.array_equal(pictures(export_mask(mask, tmp_path / "open.png", bench=bench)), sent)
    assert np.array_equal(pictures(export_mask(mask, tmp_path / "closed.bmp", bench=CLOSED)), sent)
    plain = export_mask(MASK, tmp_path / "plain.png", bench=CLOSED, corrections="none")
    assert not np.array_equal(pictures(plain), sent)


def test_a_calibration_that_the_bench_file_has_outdated_is_not_ignored(bench, tmp_path):
    edited = CLOSED.changed(slms={name: slm.changed(phase_sign=-1) for name, slm in CLOSED.slms.items()})
    with pytest.raises(LabctlError, match="cannot use its calibration"):
        export_mask(MASK, tmp_path / "m.png", bench=edited)


@pytest.mark.parametrize("suffix", [".png", ".bmp"])
def test_only_uncalibrated_pictures_are_imported_again(bench, tmp_path, suffix):
    calibrated = [each.path for each in export_mask(MASK, tmp_path / f"a{suffix}", bench=bench)]
    with pytest.raises(LabctlError, match="not the mask alone"):
        import_mask(calibrated, "again", bench=CLOSED.changed(name="uncalibrated"), units="panel")
    renamed = [path.rename(tmp_path / f"{number}{suffix}") for number, path in enumerate(calibrated)]
    with pytest.raises(LabctlError, match="calibration"):
        import_mask(renamed, "again", bench=bench, units="panel")

    plain = export_mask(MASK, tmp_path / f"b{suffix}", bench=bench, corrections="none")
    again = import_mask(
        [each.path for each in plain], "again", bench=bench, units="panel", corrections="none"
    )
    assert np.ptp(again.phase_rad - PHASE, axis=(1, 2)).max() < 0.03


def test_an_imported_adapted_mask_never_shows_its_parent_s_accuracy_as_its_own(bench, tmp_path, run_labctl):
    held_out = HeldOut.of(load_dataset("demo"))
    right = np.eye(10, dtype=np.float32)[held_out.test.labels]
    wrong = np.roll(right, 1, axis=1)
    mask = replace(
        adapted_to(bench), held_out=held_out, readings={"test": right}, twin_readings={"test": wrong}
    )
    save_mask(mask)
    export_mask(mask, tmp_path / "m.npz")
    printed = run_labctl("masks", "import", tmp_path / "m.npz", "--name", "copy").stdout
    assert "Accuracy: 0.00% in its twin" in printed
    assert "Parent's accuracy: 100.00%" in printed
    assert import_mask(tmp_path / "m.npz", "other", dataset="demo").scores["accuracy"] is None
