import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labctl.measuring.gap import paired_interval


def interval(lost, gained, same):
    outcome = np.repeat([0, 1, 2], [lost, gained, same])
    return paired_interval(outcome != 1, outcome != 0)


def test_agreement_on_every_image_still_leaves_a_width():
    # The score test's bound here has the closed form z² / (n + z²).
    assert interval(0, 0, 1000) == pytest.approx((-3.8415 / 1003.8415, 3.8415 / 1003.8415), rel=1e-4)


@pytest.mark.parametrize(("lost", "gained"), [(12, 4), (12, 5), (4, 0), (3, 0), (30, 16), (30, 17)])
def test_it_leaves_out_zero_exactly_when_mcnemars_test_does(lost, gained):
    low, _ = interval(lost, gained, 100)
    assert (low > 0) == ((lost - gained) ** 2 / (lost + gained) > 3.8415)


@given(st.integers(0, 50), st.integers(0, 50), st.integers(0, 50))
def test_it_holds_the_gap_and_mirrors(lost, gained, same):
    same += not lost + gained + same
    low, high = interval(lost, gained, same)
    assert -1 <= low <= (lost - gained) / (lost + gained + same) <= high <= 1
    assert low < high
    assert interval(gained, lost, same) == pytest.approx((-high, -low), abs=1e-7)


@pytest.mark.parametrize("images", [100, 1000])
@pytest.mark.parametrize(
    ("lose", "gain"), [(0.002, 0), (0.02, 0.01), (0.2, 0.005), (0.88, 0.002), (0.3, 0.3)]
)
def test_it_covers_the_true_gap_19_times_in_20(images, lose, gain):
    draws = np.random.default_rng(0).multinomial(images, [lose, gain, 1 - lose - gain], 1500)
    tables, counts = np.unique(draws, axis=0, return_counts=True)
    covered = [low <= lose - gain <= high for low, high in (interval(*table) for table in tables)]
    assert 0.93 <= np.average(covered, weights=counts) <= (0.97 if lose > 0.1 else 1)
