"""Whether the camera and the planes are mirrored and turned as labctl believes."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.acquire.landmarks import QUARTERS, Landmark
from labctl.acquire.patterns import plane_name, plane_slm
from labctl.acquire.planes import PlaneTrial
from labctl.devices.config import BenchConfig, Registration
from labctl.devices.registration import sensor_matrix

# As a share of the step between two spots. Two orientations differ by at least 0.63 of it.
TOLERANCE = 0.15


@dataclass(frozen=True)
class Orientation:
    """What the spots of zone plates and gratings say about the registration.

    Attributes:
        confirmed: How many planes had their spots where they should be.
        mistake: Names the camera or the plane that is mirrored or turned, and the remedy.
        misalignment: Describes spots that no flip or quarter turn would bring into place.
        unchecked: Says what this table's optics do not let the check see.
    """

    confirmed: int
    mistake: str | None = None
    misalignment: str | None = None
    unchecked: str | None = None


def judge_orientation(corrections: Corrections, trials: Mapping[int, PlaneTrial]) -> Orientation:
    """Compares the step between each plane's two spots with what the layout in use expects."""
    config = corrections.config
    believed = corrections.layout.camera
    landmarks = {plane: trial.landmark for plane, trial in trials.items() if trial.landmark}
    fitting = {plane: _registrations_that_fit(corrections, plane, landmarks[plane]) for plane in landmarks}
    wrong = [plane for plane, found in fitting.items() if believed not in found]
    confirmed = len(fitting) - len(wrong)
    unchecked = _unchecked(config, landmarks)
    if not wrong and _input_lies_otherwise(corrections, landmarks):
        text = (
            f"The {plane_name(config, 0)} is upside down against the {plane_name(config, 1)}. Reverse both "
            "flip_rows and flip_columns under [input] in the bench file."
        )
        return Orientation(confirmed - 1, mistake=text)
    if not wrong:
        return Orientation(confirmed, unchecked=unchecked)
    mirrored = [plane for plane in wrong if fitting[plane]]
    if not mirrored:
        text = (
            f"The spots of test patterns on the {plane_name(config, min(wrong))} are not as far apart, or "
            "not at the angle, that the camera's registration says."
        )
        return Orientation(confirmed, misalignment=text, unchecked=unchecked)
    plane = max(mirrored)
    witnesses = [found for found in fitting.values() if found]
    fit_all = [candidate for candidate in fitting[plane] if all(candidate in found for found in witnesses)]
    if fit_all:
        found = fit_all[0]
        text = (
            "The camera's picture is mirrored or turned against its registration. Test patterns fit "
            f"flip_rows = {str(found.flip_rows).lower()}, flip_columns = {str(found.flip_columns).lower()} "
            f"and rotation_deg = {found.rotation_deg:.4g} under [camera.registration]."
        )
    else:
        text = (
            f"The {plane_name(config, plane)} is mirrored or turned against the camera. Correct its "
            "flip_rows and flip_columns in the bench file."
        )
    if landmarks[plane].by_phase_ramp:
        text += f" A wrong phase_sign under [slms.{plane_slm(config, plane)}] looks like a half turn."
    return Orientation(confirmed, mistake=text)


def _registrations_that_fit(corrections: Corrections, plane: int, landmark: Landmark) -> list[Registration]:
    """Those of the camera's eight orientations that take the step expected to the step seen."""
    believed = corrections.layout.camera
    step = corrections.layout.planes[plane].orientation @ landmark.expected
    if landmark.by_phase_ramp and _runs_against_its_file(corrections, plane):
        step = -step
    steps = [step, -step] if landmark.has_twin else [step]
    found = []
    for turn_deg, flip_rows, flip_columns in itertools.product((0, 90), (False, True), (False, True)):
        candidate = believed.changed(
            rotation_deg=believed.rotation_deg + turn_deg, flip_rows=flip_rows, flip_columns=flip_columns
        )
        expected_px = np.array(steps) @ sensor_matrix(candidate).T
        missed_px = np.linalg.norm(landmark.seen_px - expected_px, axis=1).min()
        if missed_px < TOLERANCE * np.linalg.norm(expected_px[0]):
            found.append(candidate)
    return found


def _input_lies_otherwise(corrections: Corrections, landmarks: Mapping[int, Landmark]) -> bool:
    seen = _input_quarter(landmarks)
    if seen is None:
        return False
    of_input, of_layer = corrections.layout.planes[:2]
    return bool(np.array_equal(of_layer.orientation @ seen, -of_input.orientation @ QUARTERS[0]))


def _input_quarter(landmarks: Mapping[int, Landmark]) -> NDArray[np.int64] | None:
    return landmarks[1].input_quarter if 1 in landmarks else None


def _runs_against_its_file(corrections: Corrections, plane: int) -> bool:
    """Test patterns take a panel's phase as it is typed, although a calibration may know better."""
    slm = plane_slm(corrections.config, plane)
    curve = corrections.calibration.responses.get(slm)
    return curve is not None and curve.phase_rad[-1] * corrections.config.slms[slm].phase_sign < 0


def _unchecked(config: BenchConfig, landmarks: Mapping[int, Landmark]) -> str | None:
    if config.has_print:
        return "Behind a print, labctl cannot check whether the camera or a panel is mirrored or turned."
    unseen = []
    for plane in config.panel_planes:
        if plane not in landmarks:
            unseen.append(f"whether the {plane_name(config, plane)} is mirrored or turned")
        elif landmarks[plane].has_twin and (plane > 0 or _input_quarter(landmarks) is None):
            unseen.append(f"whether the {plane_name(config, plane)} is upside down")
    if not unseen:
        return None
    return f"This table's optics do not let labctl check {', or '.join(unseen)}."
