"""Checks of a table by its light: what the devices' own reports cannot show."""

from collections.abc import Iterator

import numpy as np

from labctl.acquire.beam import PlainBeam
from labctl.acquire.corrections import Corrections
from labctl.acquire.faults import TableFault
from labctl.acquire.imager import MAX_LAG, Imager
from labctl.acquire.lag import flushed_timing, measure_lag
from labctl.acquire.linearity import require_linear
from labctl.acquire.orientation import judge_orientation
from labctl.acquire.patterns import plain_beam, plane_name, plane_slm
from labctl.acquire.planes import PlaneTrial, is_visible, try_plane
from labctl.devices.control import BenchControl, Timing
from labctl.diagnostics.findings import Finding
from labctl.errors import LabctlError
from labctl.measuring.photometer import Photometer
from labctl.progress import Progress, no_progress


def check_registration(bench: BenchControl) -> Finding:
    """Checks, with no light, that the camera's registration is known and puts the detectors on the sensor."""
    try:
        Photometer(bench, bench.status().config.geometry(), Corrections.of(bench))
    except LabctlError as error:
        return Finding("registration", "failed", str(error))
    return Finding("registration", "ok", "It puts all detectors on the sensor.")


def check_optically(bench: BenchControl, progress: Progress = no_progress) -> Iterator[Finding]:
    """Checks the light, the exposure, each plane, the timing and the orientation.

    The laser must be on. This opens the shutter and shows patterns of its own.
    """
    status = bench.status()
    corrections = Corrections.of(bench, "none" if status.calibration_set_aside else "all")
    imager = Imager(bench, None, config=corrections.config)
    imager.timing = flushed_timing(imager)
    with plain_beam(bench):
        findings = list(_check_beam(imager, corrections, progress))
    yield from findings


def _check_beam(imager: Imager, corrections: Corrections, progress: Progress) -> Iterator[Finding]:
    try:
        beam = _find_beam(imager)
    except TableFault as fault:
        yield Finding("light", "failed", str(fault))
        return
    yield Finding("light", "ok", _exposure_of(beam))
    if imager.shutter:
        yield Finding("shutter in beam", "ok", "Closing it darkens the image.")
    elif imager.bench.shutter:
        text = "Closing it does not darken the image. Put it in the beam: the table's safety rests on it."
        yield Finding("shutter in beam", "failed", text)
    if beam.power_w is not None:
        yield _check_meter(beam.power_w)
    yield _check_linearity(beam)
    yield from _check_planes(beam, corrections, progress)


def _find_beam(imager: Imager) -> PlainBeam:
    try:
        return PlainBeam(imager)
    except TableFault:
        if not imager.shutter:
            raise
    # A shutter that is beside the beam leaves the dark frames lit, which looks like no light at all.
    imager.shutter.set_open(True)
    imager.shutter = None
    imager.forget_darks()
    return PlainBeam(imager)


def _exposure_of(beam: PlainBeam) -> str:
    fill = float(np.quantile(beam.picture, 0.999)) / beam.imager.status.saturation_level
    return f"The plain beam fills {fill:.0%} of the camera's range in {beam.exposure_s * 1e3:.3g} ms."


def _check_meter(power_w: float) -> Finding:
    reading = f"It reads {power_w * 1e3:.3g} mW"
    if power_w > 0:
        return Finding("meter in beam", "ok", f"{reading}.")
    remedy = "Put its head in a sample of the beam, and zero it in the dark."
    return Finding("meter in beam", "failed", f"{reading} with the beam on. {remedy}")


def _check_linearity(beam: PlainBeam) -> Finding:
    try:
        linearity = require_linear(beam)
    except TableFault as fault:
        return Finding("exposure", "failed", str(fault))
    if not linearity.is_known:
        return Finding("exposure", "skipped", "The camera offers one exposure alone.")
    return Finding("exposure", "ok", f"Counts scale with exposure: {linearity}.")


def _check_planes(beam: PlainBeam, corrections: Corrections, progress: Progress) -> Iterator[Finding]:
    config = beam.config
    lags = {}
    for done, plane in enumerate(beam.planes):
        progress("Trying each plane", done, len(beam.planes))
        name = plane_name(config, plane)
        if not is_visible(config, plane):
            yield Finding(name, "skipped", "It is imaged onto the camera, which cannot see phase.")
        elif (lag := measure_lag(beam, plane)) is None:
            text = (
                f"Its patterns do not change the image. Check that {plane_slm(config, plane)} is on and is "
                "the output that its options name, that the beam meets it where top_px and left_px say, and "
                f"the beam's polarisation. A camera that lags by over {2 * MAX_LAG} frames looks the same."
            )
            yield Finding(name, "failed", text)
        else:
            lags[plane] = lag
            yield Finding(name, "ok", "Its patterns change the image.")
    progress("Trying each plane", len(beam.planes), len(beam.planes))
    if not lags:
        return
    believed = corrections.calibration.timing_on(config)
    # What all planes share is the camera's.
    camera_lag = min(lags.values())
    timing = believed.changed(discard_frames=max(believed.discard_frames, camera_lag))
    trials = {}
    for plane, lag in lags.items():
        if lag == camera_lag:
            trials[plane] = try_plane(beam, plane, timing, settled=beam.imager.timing)
    faults = list(_timing_faults(beam, believed, lags, trials))
    for text in faults:
        if corrections.calibration.timing:
            text += f" Its calibration's timing overrules the file's: {config.command('calibrate', 'timing')}"
        yield Finding("lag", "failed", text)
    if not faults:
        yield Finding("lag", "ok", "Each frame shows its own pattern, and no trace of the one before.")
    if corrections.knows_camera:
        yield _check_orientation(corrections, trials)


def _timing_faults(
    beam: PlainBeam, believed: Timing, lags: dict[int, int], trials: dict[int, PlaneTrial]
) -> Iterator[str]:
    camera_lag = min(lags.values())
    if camera_lag > believed.discard_frames:
        yield (
            f"Frames lag their patterns by {camera_lag}. If the camera queues frames, set discard_frames = "
            f"{camera_lag} under [camera]; otherwise switch off any buffering of the SLMs' outputs."
        )
    for plane, lag in lags.items():
        name = plane_name(beam.config, plane)
        slm = plane_slm(beam.config, plane)
        longer = f"Raise settle_ms under [slms.{slm}] from {believed.settle_ms[slm]:g}"
        if lag > camera_lag:
            yield (
                f"The {name} lags by {lag - camera_lag} more than the camera explains. {longer}, and switch "
                "off any buffering of its output."
            )
        elif not trials[plane].settled:
            yield f"Frames of the {name} keep {trials[plane].share_left:.0%} of the pattern before. {longer}."


def _check_orientation(corrections: Corrections, trials: dict[int, PlaneTrial]) -> Finding:
    orientation = judge_orientation(corrections, trials)
    if fault := orientation.mistake or orientation.misalignment:
        calibrate = corrections.config.command("calibrate")
        return Finding("orientation", "failed", f"{fault} To measure the registration, run: {calibrate}")
    if not orientation.confirmed:
        return Finding("orientation", "skipped", str(orientation.unchecked))
    text = "The spots of test patterns fall where the registration says."
    if orientation.unchecked:
        text += f" {orientation.unchecked}"
    return Finding("orientation", "ok", text)
