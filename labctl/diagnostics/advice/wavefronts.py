"""Advice on the beam's collimation, the distances, and the panels' flatness.

A diverging beam gives the same frames as a collimated one does on smaller planes at other distances, and a
fit may end anywhere between the two. So its results are first converted to the one table whose planes have
the typed pitch. What frames cannot tell is NaN: whatever depends on a relay's magnification, on a lens, or
on the last distance, which looks like a lens on the last layer with a camera of another scale.
"""

import math

import numpy as np
from numpy.typing import NDArray

from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Layout
from labctl.devices.plane_config import Region
from labctl.diagnostics.advice.item import Advice, Harm, Observation, advice_on, plane_called, rounded
from labctl.optics.system import OpticalSystem
from labctl.store.twin_parameters import TwinParameters

# As a share of the distance.
DISTANCE_TOLERANCE = 0.012
# An amplitude panel shifts the phase a little too, which looks like a change of the first distance.
FIRST_DISTANCE_TOLERANCE = 0.035
# The rms over a plane. It is an eighth of a wave.
WAVEFRONT_TOLERANCE_RAD = 0.8


def wavefront_advice(config: BenchConfig, layout: Layout, model: TwinParameters) -> list[Advice]:
    """Returns advice on the beam, on wrong distances, and on panels that are not flat."""
    system = bench_system(config)
    sizes = _apparent_sizes(config, layout)
    fitted_m = _fitted_distances_m(system, model)
    distances_m = fitted_m / (sizes * np.append(sizes[1:], np.nan))
    beams = []
    surfaces = []
    for number, terms_rad in enumerate(model.wavefronts_rad()):
        per_curvature = _defocus_rad_per_curvature(system, number)
        fitted_rad = np.array([terms_rad[2, 0], terms_rad[0, 2]])
        fitted_per_m = float(fitted_rad @ per_curvature / (per_curvature @ per_curvature))
        # The hops on both sides add a curvature of their own, and only the sum shows in a frame.
        beside = slice(max(0, number - 1), number + 1)
        total_per_m = sizes[number] ** 2 * (fitted_per_m + (1 / fitted_m[beside]).sum())
        curvature_per_m = float(total_per_m - (1 / distances_m[beside]).sum())
        defocus_rad = abs(curvature_per_m) * float(np.linalg.norm(per_curvature))
        other_terms_rad = terms_rad.copy()
        other_terms_rad[[2, 0], [0, 2]] -= fitted_per_m * per_curvature
        error_rad = float(np.linalg.norm(other_terms_rad))
        if number == 0:
            beams.append(_beam(curvature_per_m, defocus_rad))
        elif not math.isnan(defocus_rad):
            error_rad = math.hypot(error_rad, defocus_rad)
        if number in config.panel_planes:
            clause = f"{error_rad:.1f} rad rms at {plane_called(number)}"
            surfaces.append(Observation(error_rad, clause))
    collimate = "Move the collimating lens until the beam keeps its width over a few metres."
    flatten = (
        "A curved backplane is the usual cause. Check that no mount squeezes a panel or a mirror, and use "
        "adapted masks, which make up for it."
    )
    return [
        *advice_on(beams, WAVEFRONT_TOLERANCE_RAD, Harm.CHANGES_THE_LIGHT, collimate),
        *advice_on(
            surfaces, WAVEFRONT_TOLERANCE_RAD, Harm.CHANGES_THE_LIGHT, flatten, "the wavefront is bent by"
        ),
        *_distance_advice(config, distances_m),
    ]


def _apparent_sizes(config: BenchConfig, layout: Layout) -> NDArray[np.float64]:
    """Returns each plane's fitted size over its true one, on the axis that no tilt has foreshortened."""
    sizes = []
    for plane, placement in zip(config.planes, layout.planes, strict=True):
        is_relayed = isinstance(plane, Region) and plane.magnification != 1
        sizes.append(math.nan if is_relayed else placement.scales.max())
    return np.array(sizes)


def _fitted_distances_m(system: OpticalSystem, model: TwinParameters) -> NDArray[np.float64]:
    distances_m = []
    for hop, error in zip(system.hops, model.distance_error, strict=True):
        is_plain = hop.is_free_space and hop.length_m
        distances_m.append(hop.length_m * (1 + error) if is_plain else math.nan)
    return np.array(distances_m)


def _defocus_rad_per_curvature(system: OpticalSystem, number: int) -> NDArray[np.float64]:
    """Returns the rms phase that a curvature of 1/m has down a plane, and across it."""
    widths_m = np.array([line.width_m for line in system.planes[number].lines])
    return np.asarray(math.pi * widths_m**2 / (6 * math.sqrt(5) * system.wavelength_m))


def _beam(curvature_per_m: float, defocus_rad: float) -> Observation:
    way = "diverges" if curvature_per_m > 0 else "converges"
    radius_m = 1 / abs(curvature_per_m) if curvature_per_m else math.inf
    return Observation(defocus_rad, f"the beam {way}, with a radius of about {rounded(radius_m)} m")


def _distance_advice(config: BenchConfig, distances_m: NDArray[np.float64]) -> list[Advice]:
    seen = []
    for number, typed_mm in enumerate(config.distances_mm):
        error_mm = float(distances_m[number]) * 1e3 - typed_mm
        if not math.isnan(error_mm):
            way = "too far from" if error_mm > 0 else "too near to"
            clause = f"layer {number + 1} is about {rounded(abs(error_mm))} mm {way} {plane_called(number)}"
            tolerance = DISTANCE_TOLERANCE if number else FIRST_DISTANCE_TOLERANCE
            seen.append(Observation(abs(error_mm) / typed_mm / tolerance, clause))
    action = (
        "Move the mount along the beam, or correct distances_mm in the bench file and train for that bench."
    )
    return advice_on(seen, 1, Harm.CHANGES_THE_LIGHT, action)
