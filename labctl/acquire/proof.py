"""Before a measurement, the table proves that every device follows its patterns in time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from labctl.acquire.beam import COARSE_SIDE, PlainBeam
from labctl.acquire.faults import TableFault
from labctl.acquire.imager import Imager, Picture
from labctl.acquire.lag import flushed_timing, measure_lag
from labctl.acquire.linearity import require_linear
from labctl.acquire.patterns import even_input, plane_name, plane_slm
from labctl.acquire.pictures import shrunk, unexplained_share
from labctl.acquire.planes import PlaneTrial, is_visible, try_plane
from labctl.acquire.settling import wait_until_settled
from labctl.devices.config import BenchConfig
from labctl.devices.control import Pattern, Timing
from labctl.devices.levels import displayed_phase

# A mask is far bolder than the faint pattern that the settling time was proved on.
MASK_WAIT_FACTOR = 3
# A layer that scatters less than this share of its light may leave the picture as it was.
MIN_SCATTERED_SHARE = 0.1
# Flicker changes the picture of a mask by a few percent, and a layer that is lost by most of it.
MAX_MASK_CHANGE = 0.25


@dataclass(frozen=True, eq=False)
class TableProof:
    """A table whose devices follow their patterns.

    Attributes:
        beam: The plain beam, which is still up.
        trials: What each plane showed. Plane 0 is the input.
        notes: What had to change in the timing, in sentences for the user.
    """

    beam: PlainBeam
    trials: Mapping[int, PlaneTrial]
    notes: tuple[str, ...] = ()


def prove_table(imager: Imager) -> TableProof:
    """Checks the light, the camera's linearity, and that every plane shows its patterns in time.

    If the camera lags or an SLM settles more slowly than `imager.timing` allows, that timing is lengthened.

    Raises:
        TableFault: No timing makes the frames follow the patterns.
    """
    try:
        beam = PlainBeam(imager)
        require_linear(beam)
        trials = {plane: _passed_trial(beam, plane) for plane in _visible_planes(beam)}
        return TableProof(beam, trials)
    except TableFault:
        # Stale frames can pass for any fault, so nothing is blamed until they are ruled out.
        return _prove_patiently(imager)


def timing_for_masks(imager: Imager) -> Timing:
    """Returns the imager's timing with longer waits, since a panel takes longer over a bold pattern."""
    waits_ms = {}
    for name, wait_ms in imager.timing.settle_ms.items():
        waits_ms[name] = max(wait_ms, min(MASK_WAIT_FACTOR * wait_ms, imager.patient.settle_ms[name]))
    return imager.timing.changed(settle_ms=waits_ms)


def show_layers(
    beam: PlainBeam,
    patterns: Mapping[int, Pattern],
    label: str | None,
    in_place_of: Mapping[int, Pattern] | None = None,
) -> Picture:
    """Puts a mask's layers up one at a time, and returns the plain beam's picture behind it.

    Args:
        beam: The plain beam.
        patterns: By their plane.
        label: What the bench is to call them.
        in_place_of: The layers that are known to be up. With none, the panels are made flat first.

    Raises:
        TableFault: A layer did not change the picture.
    """
    imager = beam.imager
    timing = timing_for_masks(imager)
    if in_place_of is None:
        beam.show()
        (picture,) = beam.take([None], timing)
    else:
        (picture,) = beam.take([beam.flat(0)], timing)
    # The last layer goes first, so that each one is still lit as before when it is judged.
    for plane in sorted(patterns, reverse=True):
        pattern = patterns[plane]
        imager.bench.show([imager.bench.upload(pattern)])
        before = picture
        (picture,) = beam.take([None], timing)
        replaced = in_place_of[plane] if in_place_of else beam.flat(plane)
        if _must_show(beam.config, plane, pattern, replaced) and not beam.differ(picture, before):
            raise _unchanged_fault(beam, plane)
    imager.bench.show([], label)
    return picture


def _must_show(config: BenchConfig, plane: int, pattern: Pattern, replaced: Pattern) -> bool:
    """Whether the camera has to see the change from one pattern of a layer to another."""
    change_rad = displayed_phase(config, plane - 1, pattern) - displayed_phase(config, plane - 1, replaced)
    scattered_share = 1 - abs(np.exp(1j * change_rad).mean()) ** 2
    return bool(scattered_share > MIN_SCATTERED_SHARE) and is_visible(config, plane)


def require_still_shown(beam: PlainBeam, shown: Picture) -> None:
    """Checks that the input still switches, and that the mask gives the picture that `show_layers` gave.

    Raises:
        TableFault: A device has frozen, begun to lag or gone blank since the mask went up.
    """
    dark, lit = beam.take([even_input(beam.config, 0), beam.flat(0)])
    change = unexplained_share(shrunk(lit, COARSE_SIDE), shrunk(shown, COARSE_SIDE))
    if beam.differ(lit, shown) and change > MAX_MASK_CHANGE:
        raise TableFault(
            "The camera's picture changed while the exposure was being set. Check that every SLM and the "
            "camera follow their patterns, and that the beam is not partly blocked."
        )
    if not beam.differ(dark, lit) and not dark.sum() < lit.sum() / 2:
        raise _unchanged_fault(beam, 0)


def _visible_planes(beam: PlainBeam) -> list[int]:
    return [plane for plane in beam.planes if is_visible(beam.config, plane)]


def _passed_trial(beam: PlainBeam, plane: int) -> PlaneTrial:
    trial = try_plane(beam, plane, beam.imager.timing)
    if not (trial.follows and trial.settled):
        raise _unchanged_fault(beam, plane)
    return trial


def _prove_patiently(imager: Imager) -> TableProof:
    timing = imager.timing
    imager.timing = flushed_timing(imager)
    imager.forget_darks()
    beam = PlainBeam(imager)
    require_linear(beam)
    lag = measure_lag(beam, 0)
    if lag is None:
        raise _unchanged_fault(beam, 0)
    notes = []
    if lag > timing.discard_frames:
        timing = timing.changed(discard_frames=min(lag, imager.timing.discard_frames))
        notes.append(f"The camera lags by {lag} frames, so that many were flushed before each.")
    imager.timing = timing
    patient = imager.patient.changed(discard_frames=timing.discard_frames)
    trials = {}

    def settles(plane: int, on_trial: Timing) -> bool:
        trials[plane] = try_plane(beam, plane, on_trial, settled=patient)
        if not trials[plane].follows:
            raise _unchanged_fault(beam, plane)
        return trials[plane].settled

    for plane in _visible_planes(beam):
        notes += wait_until_settled(imager, plane_slm(beam.config, plane), partial(settles, plane))
    return TableProof(beam, trials, tuple(notes))


def _unchanged_fault(beam: PlainBeam, plane: int) -> TableFault:
    slm = plane_slm(beam.config, plane)
    culprit = slm if plane else f"{slm} or the camera"
    message = (
        f"The camera's picture does not follow the {plane_name(beam.config, plane)}, so {culprit} is frozen "
        f"or blank, or it lags. Check that {slm} is on, that the beam meets it where the bench file says, "
        "and the beam's polarisation."
    )
    if beam.config.has_print:
        message += " A rough print can also leave too faint a picture to tell. If so, raise the power."
    return TableFault(message)
