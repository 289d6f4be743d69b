"""Which patterns of foci count as regular."""

import numpy as np
import pytest

from labctl.errors import LabctlError
from labctl_calibration.steps.spots import FOCI, _similarity


def test_foci_that_astigmatism_has_stretched_are_regular_and_stray_or_squashed_ones_are_not():
    foci = 200 * FOCI
    matrix, centre_px = _similarity(foci, foci * (1.5, 1.25) + 100, "the input", may_hide_one=False)
    assert matrix == pytest.approx(1.375 * np.eye(2), abs=0.02)
    assert centre_px == pytest.approx([100, 100], abs=0.5)
    stray = foci.copy()
    stray[1] += 20
    for spots in (stray, foci * (1, 0.5), foci * (1, 0), foci * 0):
        with pytest.raises(LabctlError, match="no regular pattern"):
            _similarity(foci, spots, "the input", may_hide_one=False)
