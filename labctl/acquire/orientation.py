"""Whether the camera and the planes are mirrored and turned as labctl believes."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.patterns import plane_name
from labctl.acquire.planes import PlaneTrial, plate_step
from labctl.devices.config import BenchConfig, Registration
from labctl.devices.layout import Layout
from labctl.devices.registration import sensor_matrix

# As a share of the step between two foci. Two orientations differ by at least 0.63 of it.
TOLERANCE = 0.15


@dataclass(frozen=True)
class Orientation:
    """What the foci of zone plates say about the registration.

    Attributes:
        confirmed: How many planes had their foci where they should be.
        mistake: Names the camera or the plane that is mirrored or turned, and the remedy.
        misalignment: Describes foci that no flip or quarter turn would bring into place.
    """

    confirmed: int
    mistake: str | None = None
    misalignment: str | None = None


def judge_orientation(config: BenchConfig, layout: Layout, trials: Mapping[int, PlaneTrial]) -> Orientation:
    """Compares the step between each plane's two foci with what `layout` expects."""
    needed: dict[int, Registration | None] = {}
    for plane, trial in trials.items():
        if trial.focus_step_px is not None:
            step = layout.planes[plane].orientation @ plate_step(config)
            needed[plane] = _registration_that_fits(layout.camera, step, trial.focus_step_px)
    wrong = {plane: found for plane, found in needed.items() if found != layout.camera}
    confirmed = len(needed) - len(wrong)
    if not wrong:
        return Orientation(confirmed)
    mirrored = {plane: found for plane, found in wrong.items() if found is not None}
    if not mirrored:
        text = (
            f"The foci of zone plates on the {plane_name(config, min(wrong))} are not as far apart, or not "
            "at the angle, that the camera's registration says."
        )
        return Orientation(confirmed, misalignment=text)
    plane, found = max(mirrored.items())
    if confirmed or len(set(mirrored.values())) > 1:
        text = (
            f"The {plane_name(config, plane)} is mirrored or turned against the camera. Correct its "
            "flip_rows and flip_columns in the bench file."
        )
    else:
        text = (
            "The camera's picture is mirrored or turned against its registration. Zone plates fit "
            f"flip_rows = {str(found.flip_rows).lower()}, flip_columns = {str(found.flip_columns).lower()} "
            f"and rotation_deg = {found.rotation_deg:.4g} under [camera.registration]."
        )
    return Orientation(confirmed, mistake=text)


def _registration_that_fits(
    believed: Registration, step: NDArray[np.float64], seen_px: NDArray[np.float64]
) -> Registration | None:
    """The one of the camera's eight orientations that takes a step on the plane to the step seen, if any."""
    for turn_deg, flip_rows, flip_columns in itertools.product((0, 90), (False, True), (False, True)):
        candidate = believed.changed(
            rotation_deg=believed.rotation_deg + turn_deg, flip_rows=flip_rows, flip_columns=flip_columns
        )
        expected_px = sensor_matrix(candidate) @ step
        if np.linalg.norm(seen_px - expected_px) < TOLERANCE * np.linalg.norm(expected_px):
            return candidate
    return None
