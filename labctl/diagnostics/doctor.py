"""Checks of a table by its light: what the devices' own reports cannot show."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from labctl.acquire.corrections import Corrections, calibrate_command
from labctl.acquire.lag import MAX_LAG, Match, Picture, distance, match, numbered_patterns
from labctl.acquire.patterns import even_input, plain_beam, probe_range_s
from labctl.devices.config import BenchConfig, Region
from labctl.devices.control import BenchControl, Frame
from labctl.devices.levels import layer_pattern
from labctl.diagnostics.findings import Finding
from labctl.errors import LabctlError
from labctl.measuring.photometer import Photometer
from labctl.progress import Progress, no_progress

# Frames are averaged down to about this many blocks a side, which quiets noise, speckle and vibration.
BLOCKS = 48
STILL_FRAMES = 4
# More than the longest lag that is measured, so that a longer one is still named as a lag.
FLUSHED_FRAMES = 2 * MAX_LAG
TARGET_FILL = 0.4
SEARCH_STEPS = 8
# A difference counts once it is this many times that between two frames of one scene.
SIGNIFICANT = 4
# Of the contrast between patterns: how much two frames of one pattern may differ, and what is no match.
SETTLED_MISMATCH = 0.08
NO_MATCH = 0.7
MAX_NONLINEARITY = 0.1


@dataclass(frozen=True, eq=False)
class Still:
    """An unchanging scene."""

    picture: Picture
    noise: float
    # How much of the camera's range its brightest part uses.
    fill: float
    exposure_s: float
    power_w: float | None


@dataclass(frozen=True)
class Plane:
    name: str
    slm: str
    # None is the input.
    layer_index: int | None


def check_registration(bench: BenchControl) -> Finding:
    try:
        Photometer(bench, bench.status().config.geometry(), Corrections.of(bench))
    except LabctlError as error:
        return Finding("registration", "failed", str(error))
    return Finding("registration", "ok", "It puts all detectors on the sensor.")


def check_optically(bench: BenchControl, progress: Progress = no_progress) -> Iterator[Finding]:
    """Needs the laser on. It opens the shutter and shows patterns of its own."""
    config = bench.status().config
    planes = _planes(config)
    with plain_beam(bench):
        lit = _well_exposed(bench)
        if lit.fill >= 1:
            text = f"The camera saturates at its shortest exposure, {lit.exposure_s * 1e3:.3g} ms."
            yield Finding("light", "failed", f"{text} Lower the laser's power or the gain, or add a filter.")
            return
        linearity = _check_linearity(bench, lit)
        blocked = None
        if bench.shutter is not None:
            bench.shutter.set_open(False)
            blocked = _still(bench, lit.exposure_s)
            bench.shutter.set_open(True)
        matches = {}
        for done, plane in enumerate(planes):
            progress("Showing numbered patterns", done, len(planes))
            matches[plane] = _try_plane(bench, config, plane, lit.exposure_s)
        progress("Showing numbered patterns", len(planes), len(planes))

    seen = {plane: found for plane, found in matches.items() if found.contrast > SIGNIFICANT * lit.noise}
    shutter_works = blocked is not None and distance(lit.picture, blocked.picture) > SIGNIFICANT * lit.noise
    if not (seen or shutter_works):
        yield Finding(
            "light",
            "failed",
            f"Nothing changes the camera's image at {lit.exposure_s * 1e3:.3g} ms. Check that the laser "
            "shines, that nothing blocks the beam, and that the camera is uncapped.",
        )
        return
    yield Finding(
        "light", "ok", f"The plain beam fills {lit.fill:.0%} of the range in {lit.exposure_s * 1e3:.3g} ms."
    )
    if blocked is not None:
        failure = "Closing it does not darken the image. Put it in the beam: the table's safety rests on it."
        yield _finding("shutter in beam", shutter_works, "Closing it darkens the image.", failure)
    if lit.power_w is not None:
        reading = f"It reads {lit.power_w * 1e3:.3g} mW"
        failure = (
            f"{reading} with the beam on. Put its head in a sample of the beam, and zero it in the dark."
        )
        yield _finding("meter in beam", lit.power_w > 0, f"{reading}.", failure)
    yield linearity
    for plane in planes:
        yield _judge_plane(config, plane, plane in seen)
    if seen:
        overruled = f" Its calibration's timing overrules the file's: {calibrate_command(config, 'timing')}"
        for finding in _judge_timing(config, seen, lit.noise):
            stale = finding.verdict == "failed" and bench.status().calibration
            yield replace(finding, text=finding.text + overruled) if stale else finding


def _finding(subject: str, passed: bool, success: str, failure: str) -> Finding:
    return Finding(subject, "ok", success) if passed else Finding(subject, "failed", failure)


def _planes(config: BenchConfig) -> list[Plane]:
    planes = [Plane(f"input on {config.input.slm}", config.input.slm, None)]
    for index, layer in enumerate(config.layers):
        if isinstance(layer, Region):
            planes.append(Plane(f"layer {index + 1} on {layer.slm}", layer.slm, index))
    return planes


def _picture(frame: Frame) -> Picture:
    down, along = (max(1, side // BLOCKS) for side in frame.counts.shape)
    rows, columns = frame.counts.shape[0] // down, frame.counts.shape[1] // along
    blocks = frame.counts[: rows * down, : columns * along].reshape(rows, down, columns, along)
    picture: Picture = blocks.mean(axis=(1, 3), dtype=np.float32)
    return picture


def _still(bench: BenchControl, exposure_s: float) -> Still:
    """The first frames are let go, since whether the camera lags is not yet known."""
    pictures = []
    for frame in bench.acquire([None] * (FLUSHED_FRAMES + STILL_FRAMES), exposure_s):
        pictures.append(_picture(frame))
    pictures = pictures[FLUSHED_FRAMES:]
    # A camera without noise still rounds to whole counts.
    rounding = math.sqrt(pictures[0].size / frame.counts.size / 6)
    noise = max(rounding, *map(distance, pictures, pictures[1:]))
    # A quantile, so that hot pixels do not pass for light.
    fill = float(np.quantile(frame.counts, 0.999)) / frame.saturation_level
    return Still(np.mean(pictures, axis=0), noise, fill, frame.exposure_s, frame.power_w)


def _well_exposed(bench: BenchControl) -> Still:
    shortest_s, longest_s = probe_range_s(bench)
    exposure_s = math.sqrt(shortest_s * longest_s)
    for _ in range(SEARCH_STEPS):
        still = _still(bench, exposure_s)
        factor = 1 / 10 if still.fill >= 1 else TARGET_FILL / max(still.fill, TARGET_FILL / 30)
        wanted_s = min(max(exposure_s * factor, shortest_s), longest_s)
        if wanted_s == exposure_s or 2 / 3 < factor < 3 / 2:
            break
        exposure_s = wanted_s
    return still


def _check_linearity(bench: BenchControl, full: Still) -> Finding:
    """Compares two slopes of counts against exposure, so that the dark level need not be known."""
    shortest_s, longest_s = probe_range_s(bench)
    if longest_s < 4 * shortest_s:
        return Finding("exposure", "skipped", "The camera offers too narrow a range of exposures to compare.")
    remedy = "Switch off the camera's automatic exposure, automatic gain and gamma, and check its bit depth."
    low_s = max(shortest_s, full.exposure_s / 4)
    stills = [_still(bench, min(low_s * factor, longest_s)) for factor in (1, 2, 4)]
    if stills[-1].fill >= 1:
        text = "The light is too bright to compare exposures. Lower the laser's power, or add a filter."
        return Finding("exposure", "skipped", text)
    bright = full.picture >= np.quantile(full.picture, 0.9)
    counts = np.array([still.picture[bright].mean() for still in stills])
    exposures_s = np.array([still.exposure_s for still in stills])
    seen = ", ".join(f"{c:.0f} counts in {s * 1e3:.3g} ms" for c, s in zip(counts, exposures_s, strict=True))
    rises, steps_s = np.diff(counts), np.diff(exposures_s)
    linear = (
        rises.min() > full.noise
        and steps_s.min() > 0
        and abs(rises[0] / steps_s[0] / (rises[1] / steps_s[1]) - 1) < MAX_NONLINEARITY
    )
    success, failure = f"Counts scale with exposure: {seen}.", f"Counts do not scale with exposure: {seen}."
    return _finding("exposure", bool(linear), success, f"{failure} {remedy}")


def _try_plane(bench: BenchControl, config: BenchConfig, plane: Plane, exposure_s: float) -> Match:
    if plane.layer_index is None:
        plain = even_input(config, 1)
    else:
        plain = layer_pattern(config, plane.layer_index, np.zeros(config.neurons, np.float32))
    patterns = numbered_patterns(config, plane.layer_index)
    found = match([_picture(frame) for frame in bench.acquire(patterns, exposure_s)])
    # Sent repeatedly, for a display that holds frames back.
    for _ in range(1 + found.lag_frames):
        bench.show([bench.upload(plain)])
    return found


def _judge_plane(config: BenchConfig, plane: Plane, seen: bool) -> Finding:
    if not seen and plane.layer_index is not None and not any(config.distances_mm[plane.layer_index + 1 :]):
        return Finding(plane.name, "skipped", "It is imaged onto the camera, which cannot see phase.")
    failure = (
        f"Its patterns do not change the image. Check that {plane.slm} is on and is the output that its "
        "options name, that the beam meets it where top_px and left_px say, and the beam's polarisation."
    )
    return _finding(plane.name, seen, "Its patterns change the image.", failure)


def _judge_timing(config: BenchConfig, seen: dict[Plane, Match], noise: float) -> Iterator[Finding]:
    matched = {plane: found for plane, found in seen.items() if found.mismatch < NO_MATCH * found.contrast}
    # What all planes share is the camera's.
    common = min((found.lag_frames for found in matched.values()), default=0)
    faults = []
    if common:
        faults.append(
            f"Frames lag their patterns by {common}. If the camera queues frames, set discard_frames = "
            f"{config.camera.discard_frames + common} under [camera]; if that does not help, raise settle_ms."
        )
    for plane, found in seen.items():
        longer = f"Raise settle_ms under [slms.{plane.slm}] from {config.slms[plane.slm].settle_ms:g}"
        if plane not in matched:
            faults.append(
                f"Frames do not follow the {plane.name}: the lag varies or is over {MAX_LAG} frames. "
                f"{longer}, or discard_frames under [camera]."
            )
        elif found.lag_frames > common:
            faults.append(
                f"The {plane.name} lags by {found.lag_frames - common} more than the camera explains. "
                f"{longer}, and switch off any buffering of its output."
            )
        elif found.mismatch > max(2 * noise, SETTLED_MISMATCH * found.contrast):
            faults.append(
                f"Frames of the {plane.name} keep a trace of the pattern before, "
                f"{found.mismatch / found.contrast:.0%} of the contrast. {longer}."
            )
    yield from (Finding("lag", "failed", text) for text in faults)
    if not faults:
        yield Finding("lag", "ok", "Each frame shows its own numbered pattern: a lag of 0 frames.")
