"""The files that `labctl init` writes, the examples and the presets. No real device is opened."""

import re
import tracemalloc
from pathlib import Path

import pytest

from labctl.devices.bench import Bench
from labctl.devices.bench_file import load_bench, preset_names
from labctl.devices.new_bench import write_bench_file
from labctl.devices.registry import driver_for
from labctl.diagnostics.doctor import check_registration
from labctl.errors import LabctlError
from labctl.optics.geometry import Geometry
from labctl_drivers.sim.settings import LightSettings, SensorSettings, Simulation
from tests.sim.tables import small

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", preset_names())
def test_presets_open_with_their_detectors_on_the_sensor(name):
    with Bench(load_bench(name)) as bench:
        assert check_registration(bench).verdict == "ok"


@pytest.mark.parametrize("name", ["three-slms", "folded-slm", "one-slm", "2f", "4f", "printed"])
def test_examples_name_real_drivers_and_can_be_simulated(name, tmp_path):
    real = load_bench(ROOT / "config" / f"{name}.toml")
    assert not real.simulated
    assert all(driver_for(real, device) for device in real.devices())
    copy = write_bench_file(tmp_path / f"{name}.toml", like=real.file)
    assert copy.name != real.name
    assert (copy.geometry(), copy.panel_planes) == (real.geometry(), real.panel_planes)
    with Bench(load_bench(tmp_path / f"{name}.toml")) as bench:
        assert check_registration(bench).verdict == "ok"


def test_the_default_file_fits_masks_of_the_default_geometry(tmp_path):
    written = write_bench_file(tmp_path / "bench.toml").geometry()
    assert written.distances_m == pytest.approx(Geometry().distances_m)
    assert (written.shape, written.pitch_m, written.wavelength_m) == ((200, 200), 36e-6, 532e-9)


def test_every_line_that_is_commented_out_is_valid(tmp_path):
    path = tmp_path / "bench.toml"
    write_bench_file(path, layout="folded")
    path.write_text(re.sub(r"(?m)^# (\[|\w+ = )", r"\1", path.read_text("utf-8")), "utf-8")
    config = load_bench(path)
    assert len(config.devices()) == 7
    assert all(driver_for(config, device) for device in config.devices())


@pytest.mark.parametrize("folded", [False, True])
def test_any_geometry_is_simulated(tmp_path, folded):
    layout = {"layers": 5, "wavelength_nm": 1550, "neurons": 41, "neuron_pitch_um": 20, "distance_mm": 9}
    write_bench_file(
        tmp_path / "-it's odd.toml", simulated=True, layout="folded" if folded else "row", **layout
    )
    config = load_bench(next(tmp_path.glob("*.toml")))
    assert (len(config.layers), len(config.slms), config.neurons) == (5, 2 if folded else 6, (41, 41))
    with Bench(config) as bench:
        assert check_registration(bench).verdict == "ok"


def test_nothing_is_overwritten_or_half_written(tmp_path):
    path = tmp_path / "bench.toml"
    with pytest.raises(LabctlError, match="layers"):
        write_bench_file(path, layers=0)
    assert not path.exists()
    path.write_text("mine")
    with pytest.raises(LabctlError, match="exists already"):
        write_bench_file(path)
    assert path.read_text() == "mine"


def test_a_file_never_takes_the_name_of_a_preset(tmp_path):
    assert write_bench_file(tmp_path / "Sim.toml").name.lower() not in preset_names()


def test_the_manual_lists_every_setting_of_the_simulator():
    manual = (ROOT / "docs" / "reference" / "simulated-benches.md").read_text("utf-8")
    keys = {*Simulation.model_fields, *SensorSettings.model_fields, *LightSettings.model_fields}
    assert {key for key in keys if f"`{key}`" not in manual} == {"camera", "light"}


def test_a_bench_too_large_to_simulate_is_refused_before_memory_is_spent():
    config = small(neurons=(512, 512), distances_mm=[279.4] * 4, slm={"shape_px": (512, 512)})
    tracemalloc.start()
    try:
        with pytest.raises(LabctlError, match=r"^This bench is too large to simulate.*samples_per_pixel"):
            Bench(config)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 100e6
