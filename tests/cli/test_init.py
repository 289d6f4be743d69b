"""The layouts that `labctl init` writes. Rays are traced here by hand. No real device is opened."""

import re

import numpy as np
import pytest
from typer.testing import CliRunner

from labctl.cli.main import app
from labctl.devices.bench_file import load_bench
from labctl.devices.new_bench import write_bench_file
from labctl.devices.new_optics import LAYOUTS
from labctl.errors import LabctlError
from labctl.optics.feasibility import require_working_geometry


def rays_mm(config, after_layer):
    """The ray matrix of one hop, in millimetres."""
    matrix = np.eye(2)
    reached_mm = 0
    for lens in config.lenses:
        if lens.after_layer == after_layer:
            matrix = np.array([[1, lens.distance_mm - reached_mm], [0, 1]]) @ matrix
            matrix = np.array([[1, 0], [-1 / lens.focal_length_mm, 1]]) @ matrix
            reached_mm = lens.distance_mm
    return np.array([[1, config.distances_mm[after_layer] - reached_mm], [0, 1]]) @ matrix


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"neurons": 28, "input": "phase", "simulated": True},
        {"neurons": 255, "neuron_pitch_um": 16, "wavelength_nm": 1064, "input": "DMD"},
        {"neurons": 64, "neuron_pitch_um": 100, "wavelength_nm": 633, "input": "amplitude"},
    ],
)
def test_every_file_works_and_has_a_simulated_copy(tmp_path, layout, options):
    path = tmp_path / "table.toml"
    write_bench_file(path, layout=layout, **options)
    # Each line that is commented out must be valid too.
    path.write_text(re.sub(r"(?m)^# (\[|\w+ = )", r"\1", path.read_text("utf-8")), "utf-8")
    config = load_bench(path)
    require_working_geometry(config.geometry())
    assert config.input.kind == options.get("input", LAYOUTS[layout].input).lower()
    copy = write_bench_file(tmp_path / "copy.toml", like=path)
    assert copy.simulated
    assert copy.geometry() == config.geometry()


def test_distances_follow_the_neurons(tmp_path):
    folded = write_bench_file(tmp_path / "folded.toml", layout="folded")
    assert (folded.neurons, folded.neuron_pitch_um, folded.distances_mm) == ((150, 150), 32, (165,) * 4)
    # Half as many neurons of half the width spread light as widely in an eighth of the way.
    small = write_bench_file(tmp_path / "small.toml", neurons=100, neuron_pitch_um=18)
    assert small.distances_mm == pytest.approx([279.4 / 8] * 4, rel=0.005)


def test_a_2f_table_has_its_camera_in_focus_and_reads_the_whole_spectrum(tmp_path):
    config = write_bench_file(tmp_path / "table.toml", layout="2f", focal_length_mm=300)
    assert rays_mm(config, 1) == pytest.approx(np.array([[0, 300], [-1 / 300, 0]]))
    assert 96 * config.output.neuron_pitch_um == pytest.approx(0.532 * 300e3 / 32, rel=0.002)


def test_a_4f_table_blocks_the_zero_order_and_passes_the_layers_band(tmp_path):
    config = write_bench_file(tmp_path / "table.toml", layout="4f", distance_mm=90, incidence_deg=7)
    assert rays_mm(config, 1) == pytest.approx(np.array([[-1, -90], [0, -1]]))
    assert config.layers[0].incidence_deg == (0, 7)
    (iris,) = config.irises
    slm = config.slms["slm"]
    zero_order_mm = 0.532 * 200 / (slm.carrier_period_px[1] * slm.pitch_um)
    band_mm = 0.532 * 200 / (2 * 32)
    assert iris.distance_mm == 400
    assert 0.99 * band_mm < iris.diameter_mm / 2 < 0.6 * zero_order_mm


def test_a_fourier_layer_has_whole_pixels_that_hold_the_inputs_spectrum(tmp_path):
    config = write_bench_file(tmp_path / "table.toml", layout="fourier-layer", focal_length_mm=300)
    assert rays_mm(config, 0)[0] == pytest.approx([0, 300])
    assert rays_mm(config, 1) @ rays_mm(config, 0) == pytest.approx(-np.eye(2))
    # The spectrum of 96 neurons of 32 µm has detail of 52 µm.
    assert config.layers[0].neuron_pitch_um == 48


def test_no_material_is_guessed_for_another_wavelength(tmp_path):
    assert write_bench_file(tmp_path / "thz.toml", layout="printed").geometry().absorption_per_rad > 0
    config = write_bench_file(tmp_path / "co2.toml", layout="printed", wavelength_nm=10_600)
    assert config.material is None
    assert config.geometry().prints == ("new",) * 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--layout 3f", "fourier-layer"),
        ("--layout single --layers 3", "passes=3"),
        ("--layout 2f --distance-mm 100", "--focal-length-mm"),
        ("--focal-length-mm 100", "no lens"),
        ("--layout fourier-layer --focal-length-mm 20", "less than a pixel"),
        ("--layout printed --incidence-deg 5", "has none"),
        ("--incidence-deg 60", "incidence_deg"),
        ("--folded --layout 2f", "--folded"),
        ("--distance-mm 0.2794", "too short"),
        ("--like sim --layout 2f", "--like"),
    ],
)
def test_options_that_do_not_go_together_are_refused(tmp_path, words, cause):
    with pytest.raises(LabctlError, match=cause):
        CliRunner().invoke(
            app, ["init", str(tmp_path / "table.toml"), *words.split()], catch_exceptions=False
        )
    assert not list(tmp_path.glob("*.toml"))
