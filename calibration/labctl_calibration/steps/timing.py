"""Timing: how many frames the camera lags, and how long each SLM takes to settle."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from labctl.acquire.beam import PlainBeam
from labctl.acquire.imager import Imager, Picture
from labctl.acquire.lag import measure_lag
from labctl.acquire.patterns import beam_texture, smooth_noise
from labctl.acquire.settling import SETTLED_SHARE, PatternTrace
from labctl.acquire.spreading import needs_spreading
from labctl.devices.config import BenchConfig
from labctl.devices.control import Pattern, Timing
from labctl.devices.levels import drive_pattern, input_pattern, on_layer_pixels
from labctl.errors import LabctlError
from labctl.store.calibration import Calibration, CameraFacts
from labctl_calibration.steps.proposal import StepProposal

MARGIN = 1.18
SHORTEST_WAIT_MS = 1.0
REFINEMENTS = 2
# Of the probes' exposure: a short one blurs the decay less.
EXPOSURE_SHARE = 1 / 4
# Of the share that is left. Noisier than this, a settled frame cannot be told from an unsettled one.
MAX_UNCERTAINTY = 0.015
# Frames are repeated until the share is known this well, which finds a settling time to about 3 %.
WANTED_UNCERTAINTY = 0.0025
MAX_REPEATS = 6
# A mark's depth on a layer, as a share of the grey levels.
MARK_DRIVE = 0.1

# What is left of the pattern in a frame taken with this timing.
Trial = Callable[[Timing], float]


def calibrate_timing(imager: Imager, calibration: Calibration) -> StepProposal:
    """Measures the camera's lag, and follows each SLM's decay after ever shorter waits.

    Raises:
        LabctlError: The camera lags by too much, or an SLM does not change the picture or never settles.
    """
    assert calibration.camera
    camera = calibration.camera
    config = imager.config
    exposure_s = imager.within_range(camera.exposure_s * EXPOSURE_SHARE)
    lag = _lag(imager)
    imager.forget_darks()
    imager.dark(exposure_s)
    patient = imager.patient.changed(discard_frames=lag)
    earlier = calibration.timing or Timing.typed(config)
    settle_ms = dict(earlier.settle_ms)
    arrays = {}
    before = after = 0.0
    for index, plane in config.panel_planes.items():
        if plane.slm in arrays:
            continue
        trial = _trial(imager, camera, exposure_s, patient, index, plane.slm)

        def left_after(wait_ms: float, trial: Trial = trial, name: str = plane.slm) -> float:
            return trial(Timing(settle_ms=dict.fromkeys(settle_ms, 0) | {name: wait_ms}, discard_frames=lag))

        decay = _decay(left_after, patient.settle_ms[plane.slm], plane.slm)
        arrays[plane.slm] = decay
        settle_ms[plane.slm] = round(MARGIN * settling_ms(decay[0], decay[1], exposure_s * 1e3), 1)
        before = max(before, abs(trial(earlier)))
        after = max(after, abs(left_after(settle_ms[plane.slm])))
    return StepProposal(
        calibration=calibration.changed(timing=Timing(settle_ms=settle_ms, discard_frames=lag)),
        quality="share of the last pattern that is left in a frame",
        before=before,
        after=after,
        arrays={f"decay {name}": decay for name, decay in arrays.items()},
        good_enough=1.5 * SETTLED_SHARE,
    )


def settling_ms(waits_ms: NDArray[Any], left: NDArray[Any], exposure_ms: float) -> float:
    """Returns the time at which 2 % of a pattern is left.

    `left` is the share of it in a frame taken after each of `waits_ms`, and so a mean over `exposure_ms`.
    """
    moments_ms = waits_ms[:, None] + exposure_ms * np.linspace(0.005, 0.995, 100)

    def misfit(values: NDArray[Any]) -> NDArray[Any]:
        delay_ms, time_constant_ms = values
        model = np.exp(-np.maximum(moments_ms - delay_ms, 0) / time_constant_ms).mean(axis=1)
        # Relative errors count down to about the share that matters, and no further.
        return np.asarray(np.arcsinh(model / SETTLED_SHARE / 2) - np.arcsinh(left / SETTLED_SHARE / 2))

    unsettled_ms = float(waits_ms[left > 1.5 * SETTLED_SHARE].max(initial=0))
    start = [0, max(unsettled_ms / 3, 0.1)]
    delay_ms, time_constant_ms = optimize.least_squares(misfit, start, bounds=([-1e-3, 0.05], np.inf)).x
    fitted_ms = float(delay_ms - time_constant_ms * math.log(SETTLED_SHARE))
    if fitted_ms > unsettled_ms:
        return fitted_ms
    # The decay has a slower tail than the fit, so it is followed from one tried wait to the next.
    tail = waits_ms >= unsettled_ms
    falling = np.minimum.accumulate(np.log(np.maximum(left[tail], 1e-3)))
    return float(np.interp(-math.log(SETTLED_SHARE), -falling, waits_ms[tail]))


def _lag(imager: Imager) -> int:
    lag = measure_lag(PlainBeam(imager), 0)
    if lag is None or lag > imager.patient.discard_frames:
        raise LabctlError(
            f"The camera lags by over {imager.patient.discard_frames} frames, or the input does not change "
            "the image. For a longer lag, raise discard_frames under [camera]. To find out, run: "
            f"{imager.config.command('doctor')}"
        )
    return lag


def _trial(
    imager: Imager, camera: CameraFacts, exposure_s: float, patient: Timing, index: int, name: str
) -> Trial:
    config = imager.config
    marks = np.sign(smooth_noise(np.random.default_rng(0), config.neurons, 2))
    # A layer at the focus is lit only by a textured input. At a focused camera the marks spread the light.
    lit = np.ones(config.neurons) if needs_spreading(config) else beam_texture(config)
    if index:
        marked, flat = _marked_and_flat(config, index, marks)
    elif config.input.kind == "dmd":
        marked = input_pattern(config, lit * (marks + 1) / 2)
        flat = input_pattern(config, lit)
    else:
        marked, flat = (input_pattern(config, lit * (0.75 + depth * marks)) for depth in (0.25, 0))

    def picture(pattern: Pattern, timing: Timing) -> Picture:
        ((counts, _),) = imager.pictures([pattern], camera, exposure_s, timing)
        return counts

    imager.show([input_pattern(config, lit)])
    scenes = (flat, marked, flat, marked)
    rounds = [[picture(scene, patient) for scene in scenes]]
    first_uncertainty = _mean_trace(rounds).uncertainty
    repeats = math.ceil(min((first_uncertainty / WANTED_UNCERTAINTY) ** 2, MAX_REPEATS))
    while len(rounds) < repeats:
        rounds.append([picture(scene, patient) for scene in scenes])
    trace = _mean_trace(rounds)
    if trace.uncertainty >= MAX_UNCERTAINTY:
        raise LabctlError(
            f"A pattern on {name} hardly changes the camera's image. Check that the beam meets its region, "
            f"its polarisation and the laser's power, and run: {config.command('doctor')}"
        )

    def trial(timing: Timing) -> float:
        shares = []
        for _ in range(repeats):
            # A lagging camera's queue has to be full of the pattern, as it would be in use.
            picture(marked, patient)
            shares.append(trace.share_left(picture(flat, timing)))
            # Far from the crossing, one frame says enough.
            if not SETTLED_SHARE / 10 < shares[0] < 5 * SETTLED_SHARE:
                break
        return float(np.mean(shares))

    return trial


def _marked_and_flat(config: BenchConfig, plane: int, marks: NDArray[Any]) -> tuple[Pattern, Pattern]:
    """Returns a layer's patterns with and without faint `marks`, which are each 1 or -1."""
    flat = drive_pattern(config, plane - 1, np.full(config.neurons, 0.5))
    slm = config.slms[flat.slm]
    if not any(slm.carrier_period_px):
        return drive_pattern(config, plane - 1, 0.5 + MARK_DRIVE * marks), flat
    # A mark must not wrap the carrier, or its pixels would pass through a whole turn as they settle.
    steps = on_layer_pixels(config, plane - 1, marks) * math.ceil(MARK_DRIVE * slm.top_level)
    levels = np.clip(flat.levels + steps, 0, slm.top_level).astype(flat.levels.dtype)
    return Pattern(flat.slm, levels, flat.top_px, flat.left_px), flat


def _mean_trace(rounds: list[list[Picture]]) -> PatternTrace:
    plain, patterned, plain_again, patterned_again = np.mean(rounds, axis=0)
    return PatternTrace(plain, plain_again, patterned, patterned_again)


def _decay(left_after: Callable[[float], float], longest_ms: float, name: str) -> NDArray[np.float64]:
    """Waits and what each left: ever shorter ones until much is left, then some around the crossing."""
    left = {longest_ms / 2: left_after(longest_ms / 2)}
    if left[longest_ms / 2] > 2 * SETTLED_SHARE:
        raise LabctlError(
            f"{name} has not settled after {longest_ms / 2:g} ms. If it is that slow, raise its settle_ms."
        )
    wait_ms = longest_ms / 2
    while wait_ms > 0 and left[wait_ms] < 10 * SETTLED_SHARE:
        wait_ms = wait_ms / 4 if wait_ms / 4 >= SHORTEST_WAIT_MS else 0
        left[wait_ms] = left_after(wait_ms)
    for _ in range(REFINEMENTS):
        too_short = [wait_ms for wait_ms, share in left.items() if share > 2 * SETTLED_SHARE]
        if too_short:
            wait_ms = (max(too_short) + min(each for each in left if each > max(too_short))) / 2
            left[wait_ms] = left_after(wait_ms)
    return np.array(sorted(left.items())).T
