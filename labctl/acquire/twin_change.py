"""Whether a table is still the one that a mask was adapted to, judged from the two twins' parameters.

Each difference is put as the rms error, in radians, that it adds to the light that leaves the layers. A
relative error of amplitude counts as much as a radian. The errors are independent, so they add as squares.
"""

import math
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Placement, resampled
from labctl.devices.plane_config import Region
from labctl.errors import LabctlError
from labctl.store.calibration import Calibration, Curve
from labctl.store.calibrations import load_calibration, load_result
from labctl.store.mask import Mask
from labctl.store.origin import AdaptedOrigin
from labctl.store.twin_parameters import TwinParameters, error_scales_m

# On small simulated tables, calibrating again moved a twin by about 0.1, and 0.4 cost 2 to 11 points.
MAX_CHANGE_RAD = 0.3
# In cycles a neuron: about the rms spatial frequency of the light between two layers.
TYPICAL_FREQUENCY = 0.25


def twin_change(mask: Mask, origin: AdaptedOrigin, now: Calibration, config: BenchConfig) -> str | None:
    """Returns a clause that says why the whole calibration `now` does not suit an adapted mask, or None.

    A refresh or a refit follows the same table, so only the twin that they started from is judged.
    """
    if origin.calibration in (now.id, *now.follows):
        return None
    if not any(isinstance(layer, Region) for layer in config.layers):
        # The mask is mounted, and a refusal would only hide what it reaches there.
        return None
    try:
        then = load_calibration(origin.calibration)
        if _only_followed(then, now):
            return None
        fitted = load_calibration(now.follows[0]) if now.follows else now
    except LabctlError:
        return "the two cannot be compared, since this workspace lacks an earlier result or cannot read it"
    errors_rad = changes_rad(mask, then, fitted, config)
    total_rad = math.hypot(*errors_rad.values())
    if total_rad <= MAX_CHANGE_RAD:
        return None
    largest = max(errors_rad, key=errors_rad.__getitem__)
    return (
        f"its twin has changed by {total_rad:.2f} rad rms, most of all in {largest}, where an adapted mask "
        f"bears {MAX_CHANGE_RAD} rad"
    )


def _only_followed(then: Calibration, now: Calibration) -> bool:
    """For calibrations of labctl 0.1.0, which did not record what they follow."""
    if now.follows or then.results["response"] != now.results["response"]:
        return False
    if then.results["registration"] != now.results["registration"]:
        return False
    last = load_result(now.results["twin"])
    return last.plan == "refresh" or last.frames == 0


def changes_rad(mask: Mask, then: Calibration, now: Calibration, config: BenchConfig) -> dict[str, float]:
    """Returns the rms error that each kind of change between two whole calibrations gives an adapted mask.

    Prints are left out. A mask cannot be moved to follow one, and the next has other errors than the last.
    """
    assert then.model
    assert then.layout
    assert now.model
    assert now.layout
    moves = []
    responses = []
    crosstalk = []
    widenings = now.model.crosstalk_widths() - then.model.crosstalk_widths()
    # To first order, an edge that is wider by some share is as if moved by 0.4 of that share of its width.
    asymmetries = np.linalg.norm(np.subtract(now.model.asymmetry, then.model.asymmetry), axis=-1)
    widenings = np.hypot(widenings, 0.4 * asymmetries * now.model.crosstalk_widths())
    unevenness = np.linalg.norm(now.model.stroke_maps() - then.model.stroke_maps(), axis=(1, 2))
    for phase_rad, (index, layer) in zip(mask.phase_rad, cycle(enumerate(config.layers))):
        if not isinstance(layer, Region):
            continue
        moves.append(_lost_in_moving(phase_rad, then.layout.planes[index + 1], now.layout.planes[index + 1]))
        shown_then = _field(phase_rad, then.responses[layer.slm])
        shown_now = _field(phase_rad, now.responses[layer.slm])
        responses.append(math.hypot(_rms(shown_now - shown_then), unevenness[index] * _rms(phase_rad)))
        crosstalk.append(_crosstalk(widenings[index], phase_rad))
    unmodulated = np.subtract(now.model.responses.unmodulated, then.model.responses.unmodulated)
    planes = list(config.panel_planes)
    profiles = now.model.log_profiles() - then.model.log_profiles()
    # The light meets the table's own faults once in each pass.
    repeats = math.sqrt(mask.geometry.passes)
    return {
        "the aberrations": repeats * _aberrations(then.model, now.model, planes),
        "the beam's profile": repeats * float(np.linalg.norm(profiles[planes])),
        "the distances": repeats * _distances(then.model, now.model, config),
        "the crosstalk": math.hypot(*crosstalk),
        "the layers' positions": math.hypot(*moves),
        "the panels' responses": math.hypot(*responses, *(repeats * unmodulated.ravel())),
    }


def _aberrations(then: TwinParameters, now: TwinParameters, planes: list[int]) -> float:
    change = now.wavefronts_rad() - then.wavefronts_rad()
    # A lens in the last layer is made up for by the camera's scale.
    lens = (change[-1, 2, 0] + change[-1, 0, 2]) / 2
    change[-1, 2, 0] -= lens
    change[-1, 0, 2] -= lens
    return math.hypot(np.linalg.norm(change[planes]), _ripples(then, now, planes))


def _ripples(then: TwinParameters, now: TwinParameters, planes: list[int]) -> float:
    if then.ripples is None and now.ripples is None:
        return 0
    change = np.subtract(now.ripples or 0, then.ripples or 0)[planes]
    return float(np.sqrt(np.square(change).mean(axis=(2, 3)).sum()))


def _distances(then: TwinParameters, now: TwinParameters, config: BenchConfig) -> float:
    system = bench_system(config)
    changes_m = np.subtract(now.distance_error, then.distance_error) * error_scales_m(system)
    frequencies_per_m = TYPICAL_FREQUENCY / np.array([plane.pitch_m for plane in system.planes[:-1]])
    return float(math.pi * system.wavelength_m * np.linalg.norm(frequencies_per_m**2 * changes_m))


def _crosstalk(widenings: NDArray[np.float64], phase_rad: NDArray[np.float32]) -> float:
    """A blur that is wider, along each axis, carries more of each step between two cells into them."""
    errors = [widening * _rms(np.diff(phase_rad, axis=axis)) for axis, widening in enumerate(widenings)]
    return math.hypot(*errors)


def _lost_in_moving(phase_rad: NDArray[np.float32], source: Placement, target: Placement) -> float:
    """What interpolation loses does not come back on the way home."""
    there = resampled(phase_rad, source, target, order=5)
    return _rms(resampled(there, target, source, order=5) - phase_rad)


def _field(phase_rad: NDArray[np.float32], curve: Curve) -> NDArray[np.complex128]:
    """The light that a panel gives when asked for these phases, some of which it may not reach."""
    order = np.argsort(curve.phase_rad)
    phases = np.take(curve.phase_rad, order)
    reached = np.clip(phase_rad, phases[0], phases[-1])
    amplitude = np.interp(reached, phases, np.take(curve.amplitude, order))
    return np.asarray(amplitude * np.exp(1j * reached))


def _rms(values: NDArray[np.inexact]) -> float:
    return float(np.sqrt(np.mean(np.abs(values) ** 2)))
