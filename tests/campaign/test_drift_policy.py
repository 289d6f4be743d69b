"""The drift policy, case by case."""

import pytest

from labctl.campaign.drift import DriftEvidence, DriftReason, find_drift

REPLACED = DriftReason.CALIBRATION_REPLACED
STALE = DriftReason.CALIBRATION_STALE
CHANGED = DriftReason.READINGS_CHANGED


@pytest.mark.parametrize(
    ("evidence", "reason"),
    [
        # While the baseline is being taken.
        ({}, None),
        ({"frames_drifted_now": True}, STALE),
        ({"frames_drifted_now": True, "recalibrated": True}, None),
        ({"frames_drifted_earlier": True}, None),
        ({"calibration_replaced": True}, REPLACED),
        ({"calibration_replaced": True, "frames_drifted_now": True}, REPLACED),
        # Against a whole baseline.
        ({"change": 0.0}, None),
        ({"change": 0.05}, None),
        ({"change": 0.051}, CHANGED),
        ({"change": 0.08, "noise": 0.1}, None),
        ({"change": 0.11, "noise": 0.1}, CHANGED),
        ({"change": 0.0, "frames_drifted_now": True}, STALE),
        ({"change": 0.0, "frames_drifted_now": True, "recalibrated": True}, STALE),
        ({"change": 0.01, "frames_drifted_earlier": True}, STALE),
        ({"change": 0.2, "frames_drifted_now": True}, CHANGED),
    ],
)
def test_the_reason_for_a_retake(evidence, reason):
    assert find_drift(DriftEvidence(**evidence), limit=0.05) is reason
