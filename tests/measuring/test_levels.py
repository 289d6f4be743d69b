import math

import cv2
import numpy as np
import pytest

from labctl import LabctlError
from labctl.devices.config import BenchConfig
from labctl.devices.flatness import flatness_rad
from labctl.devices.levels import (
    blank_panels,
    displayed_phase,
    input_pattern,
    input_phase_pattern,
    layer_pattern,
)
from labctl.learning.roughness import displayed_roughness, roughness

NEURONS = (12, 16)
PHASE = np.random.default_rng(0).uniform(-9, 9, NEURONS).astype(np.float32)
PANEL = (80, 200)


def bench(slm=(), layer=(), input=(), **changes):
    values = {
        "name": "test",
        "wavelength_nm": 532,
        "neurons": NEURONS,
        "neuron_pitch_um": 32,
        "distances_mm": [100, 100],
        "slms": {"panel": {"driver": "none", "shape_px": PANEL, "pitch_um": 32, **dict(slm)}},
        "input": {"slm": "panel", "top_px": 3, "left_px": 0, **dict(input)},
        "layers": [{"slm": "panel", "top_px": 5, "left_px": 100, **dict(layer)}],
        "camera": {"driver": "none"},
    }
    return BenchConfig.parse(values | changes, "test")


def error_rad(shown, wanted):
    """The largest difference that a common offset and whole turns do not explain."""
    ratio = np.exp(1j * (shown - wanted))
    return np.abs(np.angle(ratio / ratio.mean())).max()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("bits", "two_pi_level"), [(8, None), (8, 198), (8, 255), (10, None), (16, None)])
def test_levels_give_the_phase_to_half_a_step(bits, two_pi_level, sign):
    config = bench({"bits": bits, "two_pi_level": two_pi_level, "phase_sign": sign})
    pattern = layer_pattern(config, 0, PHASE)
    step = math.tau / (two_pi_level or 2**bits)
    assert pattern.levels.dtype == (np.uint8 if bits == 8 else np.uint16)
    assert pattern.levels.max() < 2**bits
    assert (pattern.top_px, pattern.left_px) == (5, 100)
    assert error_rad(sign * step * pattern.levels, PHASE) < 0.6 * step
    assert error_rad(displayed_phase(config, 0, pattern), PHASE) < 0.6 * step


def test_the_extra_turn_is_shown_only_where_the_stroke_allows():
    ramp = np.linspace(0, 3 * math.pi, NEURONS[1], dtype=np.float32) * np.ones((NEURONS[0], 1), np.float32)
    long, short = (layer_pattern(bench({"two_pi_level": level}), 0, ramp).levels[0] for level in (150, 256))
    assert (np.diff(long.astype(int)) > 0).all()
    assert (np.diff(short.astype(int)) < 0).sum() == 1


def test_a_phase_beyond_a_short_stroke_goes_to_the_nearer_end():
    levels = layer_pattern(bench({"two_pi_level": 320}), 0, PHASE).levels
    missing_rad = math.tau * (1 - 255 / 320)
    assert error_rad(levels * math.tau / 320, PHASE) < missing_rad / 2 + 0.05


def test_a_smooth_mask_around_zero_is_not_cut_in_two():
    config, smooth = bench(), np.sin(np.indices(NEURONS).sum(axis=0) / 4).astype(np.float32)
    pattern = layer_pattern(config, 0, smooth)
    assert np.abs(np.diff(pattern.levels.astype(int))).max() < 12
    assert roughness(displayed_phase(config, 0, pattern)) == pytest.approx(displayed_roughness(smooth[None]))


@pytest.mark.parametrize("flip_rows", [False, True])
@pytest.mark.parametrize("flip_columns", [False, True])
@pytest.mark.parametrize(("pitch_um", "magnification", "pixels"), [(32, 1, 1), (8, 1, 4), (8, 2, 2)])
def test_a_neuron_is_a_block_of_pixels(flip_rows, flip_columns, pitch_um, magnification, pixels):
    plane = {"flip_rows": flip_rows, "flip_columns": flip_columns, "magnification": magnification}
    config = bench({"pitch_um": pitch_um}, plane, plane)
    amplitude = np.abs(PHASE) / 9

    def blocks(levels):
        flipped = levels[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]
        return np.kron(flipped, np.ones((pixels, pixels), np.uint8))

    pattern = layer_pattern(config, 0, PHASE)
    assert np.array_equal(pattern.levels, blocks(layer_pattern(bench(), 0, PHASE).levels))
    assert np.array_equal(
        input_pattern(config, amplitude).levels, blocks(input_pattern(bench(), amplitude).levels)
    )
    assert error_rad(displayed_phase(config, 0, pattern), PHASE) < 0.02


def test_neurons_need_not_be_a_whole_number_of_pixels():
    config = bench({"pitch_um": 12.5})
    pattern = layer_pattern(config, 0, PHASE)
    assert pattern.levels.shape == (31, 41)
    assert error_rad(displayed_phase(config, 0, pattern), PHASE) < 0.02


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("suffix", "dtype"), [(".bmp", np.uint8), (".png", np.uint16)])
def test_the_flatness_image_is_added_in_waves_before_wrapping(tmp_path, sign, suffix, dtype):
    one_wave = np.iinfo(dtype).max + 1
    image = np.random.default_rng(1).integers(0, one_wave, PANEL).astype(dtype)
    path = tmp_path / f"CAL é 532nm{suffix}"
    path.write_bytes(cv2.imencode(suffix, image)[1])
    slm = {"flatness_image": str(path), "two_pi_level": 198, "phase_sign": sign, "pitch_um": 16}
    levels = layer_pattern(bench(slm, {"flip_rows": True}), 0, PHASE).levels
    # The image belongs to the panel, so the plane's flip leaves it alone.
    wanted = sign * np.kron(PHASE[::-1], np.ones((2, 2))) + image[5:29, 100:132] * (math.tau / one_wave)
    assert error_rad(levels * (math.tau / 198), wanted) < 0.02


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "Cannot read"),
        (b"", "not a picture"),
        (b"0,1,2", "not a picture"),
        (cv2.imencode(".png", np.zeros((200, 80), np.uint8))[1].tobytes(), r"\(200, 80\) rows and columns"),
        (cv2.imencode(".png", np.full((*PANEL, 3), (0, 0, 90), np.uint8))[1].tobytes(), "has colour"),
        (cv2.imencode(".png", np.full(PANEL, 1023, np.uint16))[1].tobytes(), "flatness_two_pi_level"),
        (cv2.imencode(".tif", np.full(PANEL, 0.5, np.float32))[1].tobytes(), "flatness_two_pi_level"),
        (cv2.imencode(".jpg", np.zeros(PANEL, np.uint8))[1].tobytes(), "with loss"),
    ],
    ids=lambda value: ascii(value)[:16],
)
def test_a_bad_flatness_image_is_refused(tmp_path, content, cause):
    path = tmp_path / "flat.png"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(LabctlError, match=cause):
        layer_pattern(bench({"flatness_image": str(path)}), 0, PHASE)


def flatness_waves(path, **slm):
    return flatness_rad(bench({"flatness_image": str(path), **slm}).slms["panel"], 532) / math.tau


def test_ten_bit_flatness_files(tmp_path):
    levels = np.random.default_rng(1).integers(0, 1024, PANEL).astype(np.uint16)
    (tmp_path / "flat.png").write_bytes(cv2.imencode(".png", levels)[1])
    np.savetxt(tmp_path / "plain.csv", levels, "%d", ";")
    header = ",".join(["Y/X", *map(str, range(PANEL[1]))])
    numbered = np.column_stack([np.arange(PANEL[0]), levels])
    np.savetxt(tmp_path / "santec.csv", numbered, "%d", ",", header=header, comments="")

    assert flatness_waves(tmp_path / "santec.csv", bits=10) == pytest.approx(levels / 1024)
    for name, bits in (("flat.png", 10), ("plain.csv", 10), ("santec.csv", 8)):
        with pytest.raises(LabctlError, match="flatness_two_pi_level"):
            flatness_waves(tmp_path / name, bits=bits)
        stated = flatness_waves(tmp_path / name, bits=bits, flatness_two_pi_level=1024)
        assert stated == pytest.approx(levels / 1024)


def test_a_flatness_file_that_was_replaced_is_read_again(tmp_path):
    for level in (64, 128):
        np.savetxt(tmp_path / "flat.csv", np.full(PANEL, level), "%d", ",")
        assert flatness_waves(tmp_path / "flat.csv", flatness_two_pi_level=256) == pytest.approx(level / 256)


@pytest.mark.parametrize(
    ("name", "other_nm"),
    [
        ("CAL_LSH0801_530nm.bmp", None),
        ("slm4633_8um_1920x1200.bmp", None),
        ("CAL_LSH0801_750nm.bmp", 750),
        ("slm5321_at1064_WFC.bmp", 1064),
        ("flat (1.55 µm).bmp", 1550),
    ],
)
def test_a_flatness_file_named_for_another_wavelength_is_refused(tmp_path, name, other_nm):
    (tmp_path / name).write_bytes(cv2.imencode(".bmp", np.full((*PANEL, 3), 64, np.uint8))[1])
    if other_nm is None:
        assert flatness_waves(tmp_path / name) == pytest.approx(0.25)
    else:
        with pytest.raises(LabctlError, match=f"for {other_nm} nm.*532 nm"):
            flatness_waves(tmp_path / name)


@pytest.mark.parametrize(("level_sets", "level"), [("intensity", 64), ("amplitude", 128)])
def test_an_amplitude_slm_gets_what_its_level_sets(level_sets, level):
    config = bench(input={"level_sets": level_sets})
    shown = [input_pattern(config, np.full(NEURONS, a)).levels.max() for a in (-0.01, 0.501, 1.01)]
    assert shown == [0, level, 255]


@pytest.mark.parametrize("amplitude", [0, 0.03, 0.3, 0.5, 0.9, 1])
@pytest.mark.parametrize("bits", [1, 8])
def test_the_share_of_mirrors_on_is_the_amplitude(amplitude, bits):
    config = bench({"pitch_um": 8, "bits": bits}, input={"kind": "dmd"})
    levels = input_pattern(config, np.full(NEURONS, amplitude)).levels
    assert levels.dtype == np.uint8
    assert set(np.unique(levels)) <= {0, 2**bits - 1}
    assert (levels > 0).mean() == pytest.approx(amplitude, abs=1 / 512)
    each_neuron = (levels > 0).reshape(12, 4, 16, 4).mean(axis=(1, 3))
    assert np.abs(each_neuron - amplitude).max() < 1 / 16


@pytest.mark.parametrize("pixels", [2, 4])
@pytest.mark.parametrize("two_pi_level", [198, 256, 510])
def test_a_phase_input_averages_to_the_amplitude_with_a_flat_phase(two_pi_level, pixels):
    config = bench({"pitch_um": 32 / pixels, "two_pi_level": two_pi_level}, input={"kind": "phase"})
    amplitude = np.abs(PHASE) / 9
    field = np.exp(1j * math.tau / two_pi_level * input_pattern(config, amplitude).levels)
    mean = field.reshape(12, pixels, 16, pixels).mean(axis=(1, 3))
    assert np.abs(mean * np.exp(-1j * np.angle(mean.sum())) - amplitude).max() < 0.02
    (panel,) = blank_panels(config)
    assert abs(np.exp(1j * math.tau / two_pi_level * panel.levels).mean()) < 0.02
    dark = input_pattern(config, np.zeros(NEURONS)).levels
    assert np.array_equal(panel.levels[config.box(config.input).slices], dark)
    assert (dark[0, : pixels // 2] == dark[0, 0]).all()


def test_what_no_panel_can_show_is_refused():
    with pytest.raises(LabctlError, match="printed"):
        layer_pattern(bench(layers=[{"fixed": "0123456789abcdef"}]), 0, PHASE)
    with pytest.raises(LabctlError, match="smaller than"):
        layer_pattern(bench({"pitch_um": 64}), 0, PHASE)
    with pytest.raises(LabctlError, match=r"not \(16, 12\)"):
        layer_pattern(bench(), 0, PHASE.T)
    with pytest.raises(LabctlError, match="stroke of π"):
        input_pattern(bench({"two_pi_level": 600}, input={"kind": "phase"}), np.zeros(NEURONS))


def test_a_plane_with_its_own_neurons_shows_the_middle_of_the_array():
    own = {"neurons": (8, 10), "neuron_pitch_um": 64}
    config = bench(layer=own, input=own)
    pattern = layer_pattern(config, 0, PHASE)
    assert error_rad(pattern.levels * (math.tau / 256), np.kron(PHASE[2:-2, 3:-3], np.ones((2, 2)))) < 0.02
    assert error_rad(displayed_phase(config, 0, pattern)[2:-2, 3:-3], PHASE[2:-2, 3:-3]) < 0.02
    amplitude = np.abs(PHASE) / 9
    shown = input_pattern(config, amplitude).levels[::2, ::2]
    assert shown == pytest.approx(255 * amplitude[2:-2, 3:-3] ** 2, abs=0.501)


@pytest.mark.parametrize("two_pi_level", [198, 256])
def test_the_carrier_runs_across_the_whole_panel_and_is_no_part_of_the_mask(two_pi_level):
    panel = {"driver": "none", "shape_px": PANEL, "pitch_um": 8, "two_pi_level": two_pi_level}
    slms = {"panel": panel | {"carrier_period_px": (-7.5, 4)}, "other": panel}
    config = bench(input={"slm": "other"}, slms=slms)
    rows, columns = np.indices(PANEL)
    carrier_rad = math.tau * (columns / 4 - rows / 7.5)
    step = math.tau / two_pi_level
    assert error_rad(step * blank_panels(config)[1].levels, carrier_rad) < step
    pattern = layer_pattern(config, 0, PHASE)
    wanted_rad = np.kron(PHASE, np.ones((4, 4))) + carrier_rad[5:53, 100:164]
    assert error_rad(step * pattern.levels, wanted_rad) < 1.2 * step
    assert error_rad(displayed_phase(config, 0, pattern), PHASE) < 0.6 * step


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("turns", [0, 1])
@pytest.mark.parametrize(("bits", "used"), [(1, 2), (2, 2), (2, 3), (2, 4), (3, 8), (4, 5)])
def test_a_mask_of_few_levels_lands_exactly_on_the_panels(bits, used, turns, sign):
    random = np.random.default_rng(0)
    step = math.tau / 2**bits
    phase = (random.integers(used, size=NEURONS) + 0.5) * step - math.pi
    phase += math.tau * random.integers(-turns, turns + 1, NEURONS)
    levels = layer_pattern(bench({"bits": bits, "phase_sign": sign}), 0, phase.astype(np.float32)).levels
    assert error_rad(sign * step * levels, phase) < 1e-4


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("two_pi_level", [198, 256])
def test_a_phase_encoded_image_is_shown_without_a_jump(two_pi_level, sign):
    config = bench({"phase_sign": sign, "two_pi_level": two_pi_level}, input={"kind": "phase"})
    phase = np.linspace(0, math.tau, math.prod(NEURONS), dtype=np.float32).reshape(NEURONS)
    levels = input_phase_pattern(config, phase).levels.astype(int)
    assert error_rad(sign * math.tau / two_pi_level * levels, phase) < 0.03
    assert (sign * np.diff(levels.ravel()) >= 0).all()
    with pytest.raises(LabctlError, match='needs kind = "phase"'):
        input_phase_pattern(bench(), phase)
