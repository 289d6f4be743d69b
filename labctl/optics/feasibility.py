"""Whether diffraction lets a geometry classify anything at all.

These checks are not part of `Geometry` itself, so that a stored mask opens whatever its geometry is.
"""

import math

from labctl.errors import LabctlError
from labctl.optics.geometry import Geometry
from labctl.optics.system import OpticalSystem

# A hop that carries fewer separate spots than 2 x 2 has lost the image.
MIN_SPOTS = 4
# The masks must be able to move light by half a detector, or by this share of the plane if that is less.
MIN_REACH_SHARE = 0.05
LONGEST_SUGGESTED_M = 1000
# Lenses, irises and changes of pitch are modelled paraxially, up to this angle.
MAX_PARAXIAL_RAD = 0.1
# A plane's neurons may be too coarse for this share of the rays that could reach it.
MAX_SHARE_TOO_STEEP = 0.15


def require_working_geometry(geometry: Geometry) -> None:
    """Raises LabctlError, with the cause, if no phases could make the geometry classify images."""
    cause = why_geometry_cannot_work(geometry)
    if cause is not None:
        raise LabctlError(cause)


def why_geometry_cannot_work(geometry: Geometry) -> str | None:
    """Returns sentences that say why the hops cannot work or cannot be modelled, or None if they can."""
    system = OpticalSystem.of(geometry)
    if any(system.paraxial_hops()) or geometry.lenses:
        return _why_not_paraxial(system) or _why_nothing_is_steered(system)
    cause = _why_too_long(geometry) or _why_too_short(geometry)
    if cause is None:
        return None
    # Over this distance the steepest ray that the neurons can make crosses a quarter of the plane.
    suitable_m = max(geometry.shape) * geometry.pitch_m**2 / (2 * geometry.wavelength_m)
    advice = f"Hops of about {suitable_m:.2g} m would suit them."
    if not geometry.wavelength_m < suitable_m < LONGEST_SUGGESTED_M:
        advice = "No practical hop would suit them."
    return (
        f"With neurons of {geometry.pitch_m:g} m and a wavelength of {geometry.wavelength_m:g} m, {cause}. "
        f"{advice} Check the units: wavelength_m, pitch_m and distances_m are in metres, and a bench file's "
        "are in nm, µm and mm."
    )


def _why_not_paraxial(system: OpticalSystem) -> str | None:
    for number, hop in enumerate(system.paraxial_hops()):
        if hop is None:
            continue
        source, target = system.planes[number : number + 2]
        steepest_rad = max(line.steepest_rad(system.wavelength_m) for line in (*source.lines, *target.lines))
        if steepest_rad > MAX_PARAXIAL_RAD:
            return (
                "Lenses, irises, tilts and planes with their own pitch are modelled at small angles alone. "
                f"They need neurons of at least {system.wavelength_m / (2 * MAX_PARAXIAL_RAD) * 1e6:.3g} µm "
                "at this wavelength."
            )
        if hop.share_too_steep(target.lines) > MAX_SHARE_TOO_STEEP:
            name = "the output plane" if target is system.output else f"layer {number + 1}"
            needed_m = hop.finest_needed_m([line.width_m for line in target.lines])
            return (
                f"The light on {name} has finer detail than its neurons of {target.pitch_m * 1e6:g} µm can "
                f"hold. Give that plane a pitch of at most {needed_m * 1e6:.3g} µm, or put an iris before it."
            )
    return None


def _why_nothing_is_steered(system: OpticalSystem) -> str | None:
    for number, layer in enumerate(system.layers, start=1):
        lever_m = abs(system.ray_matrix(number)[0, 1])
        if lever_m * layer.lines[0].steepest_rad(system.wavelength_m) >= system.output.pitch_m:
            return None
    return (
        "Every mask is imaged onto the detectors, where its phases change no reading. Move the camera back."
    )


def _why_too_long(geometry: Geometry) -> str | None:
    longest_m = max(geometry.distances_m)
    # A sampled transfer function is periodic, so the light that would miss the plane comes back onto it.
    if longest_m == 0 or geometry.sampling == "transfer-function":
        return None
    spots = 1.0
    for side in geometry.shape:
        width_m = side * geometry.pitch_m
        spot_m = geometry.wavelength_m * max(longest_m / width_m, 0.5)
        spots *= max(1.0, width_m / spot_m)
    if spots >= min(MIN_SPOTS, math.prod(geometry.shape)):
        return None
    width_m = max(geometry.shape) * geometry.pitch_m
    spot_m = geometry.wavelength_m * max(longest_m / width_m, 0.5)
    return (
        f"a hop of {longest_m:g} m is too long: diffraction blurs every point to {spot_m * 1e3:.3g} mm on a "
        f"plane {width_m * 1e3:.3g} mm wide, so the detectors cannot tell images apart"
    )


def _why_too_short(geometry: Geometry) -> str | None:
    # The first hop comes before any mask, so nothing is steered along it.
    steered_m = sum(geometry.distances_m[1:])
    if steered_m == 0:
        return "every mask lies on the detectors, where its phases change no reading"
    steepest_sine = geometry.wavelength_m / (2 * geometry.pitch_m)
    if steepest_sine >= 1:
        return None
    reach = steered_m * math.tan(math.asin(steepest_sine)) / geometry.pitch_m
    smallest_detector = min(min(box.height, box.width) for box in geometry.detectors)
    needed = max(1.0, min(smallest_detector / 2, MIN_REACH_SHARE * max(geometry.shape)))
    if reach >= needed:
        return None
    return (
        f"the hops are too short: over the {steered_m:g} m after the first mask, diffraction moves light by "
        f"at most {reach:.2g} neurons, and steering it onto a detector takes at least {needed:.2g}"
    )
