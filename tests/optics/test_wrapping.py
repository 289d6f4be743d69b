import math

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from labctl import roughness
from labctl.optics.wrapping import fit_to_stroke


def smooth_layer(rms_rad):
    layer = gaussian_filter(np.random.default_rng(0).standard_normal((80, 80)), 4)
    return (layer * rms_rad / layer.std()).astype(np.float32)


@pytest.mark.parametrize("stroke", [math.tau, 1.3 * math.tau, 3 * math.tau])
@pytest.mark.parametrize("rms_rad", [0.3, 1.5, 6])
def test_only_an_offset_and_whole_turns_change(stroke, rms_rad):
    layer = smooth_layer(rms_rad)
    shown = fit_to_stroke(layer, stroke)
    assert 0 <= shown.min() <= shown.max() <= stroke + 1e-5
    assert abs(np.exp(1j * (shown - layer)).mean()) > 1 - 1e-6


def test_the_offset_avoids_the_jumps_of_naive_wrapping():
    layer = smooth_layer(1.5)
    assert roughness(fit_to_stroke(layer, math.tau)) < 0.75 * roughness(layer % math.tau)


def test_a_second_turn_is_used_only_where_the_stroke_allows():
    ramp = np.tile(np.linspace(0, 3.5 * math.pi, 60, dtype=np.float32), (60, 1))
    assert abs(np.diff(fit_to_stroke(ramp, 4 * math.pi))).max() < 0.2
    assert abs(np.diff(fit_to_stroke(ramp, math.tau))).max() > 6


def test_a_short_stroke_misses_by_at_most_half_of_what_it_lacks():
    layer = np.random.default_rng(0).uniform(0, math.tau, (60, 60))
    error = np.exp(1j * (fit_to_stroke(layer, 1.7 * math.pi) - layer))
    assert abs(np.angle(error / error.mean())).max() < 0.15 * math.pi + 0.02


def test_a_mask_trained_inside_one_turn_is_shown_the_same_after_gaining_turns():
    trained = np.clip(smooth_layer(2.5), -3, 3)
    lifted = trained + math.tau * np.random.default_rng(1).integers(-1, 2, trained.shape)
    stroke = math.tau * 255 / 256
    np.testing.assert_allclose(fit_to_stroke(lifted, stroke), fit_to_stroke(trained, stroke), atol=1e-4)
