"""The drift policy: whether a reference shows that a bench has drifted, which decides what is retaken."""

from dataclasses import dataclass
from enum import Enum


class DriftReason(Enum):
    """Why the points since the last reference cannot be trusted. Each value is part of a message."""

    CALIBRATION_REPLACED = "its calibration was changed from outside"
    CALIBRATION_STALE = "it has drifted since its calibration"
    READINGS_CHANGED = "it has drifted, and the reference's readings have changed"


@dataclass(frozen=True, kw_only=True)
class DriftEvidence:
    """What is known of a bench once its reference mask has been measured."""

    # The bench has another calibration than it had for the baseline.
    calibration_replaced: bool = False
    # The calibration's own reference frames were over their limit: now, or for a point since the last check.
    frames_drifted_now: bool = False
    frames_drifted_earlier: bool = False
    # The bench has been recalibrated since it last drifted.
    recalibrated: bool = False
    # The relative change of the readings from their baseline. None until the baseline has two measurements.
    change: float | None = None
    # The relative difference between those two.
    noise: float = 0


def find_drift(evidence: DriftEvidence, limit: float) -> DriftReason | None:
    """Returns why the bench has drifted, by this `evidence`, or None if nothing shows that it has.

    `limit` is the relative change of the reference's readings that counts as drift, such as 0.05.
    """
    if evidence.calibration_replaced:
        return DriftReason.CALIBRATION_REPLACED
    if evidence.change is None:
        # A recalibration that has only just ended would do no better a second time.
        if evidence.frames_drifted_now and not evidence.recalibrated:
            return DriftReason.CALIBRATION_STALE
        return None
    if evidence.change > max(limit, evidence.noise):
        return DriftReason.READINGS_CHANGED
    if evidence.frames_drifted_now or evidence.frames_drifted_earlier:
        return DriftReason.CALIBRATION_STALE
    return None
