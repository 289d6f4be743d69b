"""What a table's distances and lenses make of the plain beam, by ray matrices.

Plane 0 is the input, the layers follow, and the camera comes last. The layers are taken to be flat.
"""

import math

import numpy as np
from numpy.typing import NDArray

from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig
from labctl.optics.system import OpticalSystem, Plane

# The beam is a spot where rays bring it within this share of a plane's width.
SPOT_SHARE = 0.15
# There, fine detail on the input must spread the light this many times as wide. Otherwise the spot is a small
# image of the input.
MIN_SPREAD = 4
# A plane with a smaller first zone, in square neurons, is imaged onto the camera.
IMAGED_ZONE_AREA = 0.5


def camera_plane(config: BenchConfig) -> int:
    """Returns the camera's number among the planes."""
    return len(config.layers) + 1


def is_focused(config: BenchConfig, plane: int) -> bool:
    """Returns whether the plain beam is a spot on a layer, or on the camera."""
    return has_focus_on(bench_system(config), plane)


def needs_texture(config: BenchConfig) -> bool:
    """Returns whether the plain beam is a spot on any plane, so that it has to be spread to show anything."""
    return texture_cell(config) is not None


def texture_cell(config: BenchConfig) -> int | None:
    """Returns the width, in neurons, of input cells whose light fills every plane that the beam is a spot on.

    It is None if there is no such plane.
    """
    system = bench_system(config)
    cells = []
    for number, plane in enumerate(system.planes):
        if has_focus_on(system, number):
            cells.append(2 * _spread_m(system, number) / _width_m(plane))
    if not cells:
        return None
    return max(1, round(min(*cells, min(system.input.own_shape) / 8)))


def is_imaged(config: BenchConfig, plane: int) -> bool:
    """Returns whether the camera sees an image of a plane, in which a phase does not show."""
    system = bench_system(config)
    if has_focus_on(system, plane):
        return bool(np.abs(grating_scale(config, plane)).max() < IMAGED_ZONE_AREA)
    return zone_area(config, plane) < IMAGED_ZONE_AREA


def zone_area(config: BenchConfig, plane: int) -> float:
    """Returns the squared radius, in a plane's own neurons, of the first Fresnel zone that the camera sees.

    It is 0 where the plane is imaged onto the camera, and infinite where the camera is at the beam's focus.
    """
    system = bench_system(config)
    on_camera = _beam_scale(system, None)
    if not on_camera:
        return math.inf
    distance_m = system.ray_matrix(plane)[0, 1] * _beam_scale(system, plane) / on_camera
    return float(system.wavelength_m * abs(distance_m) / system.planes[plane].pitch_m ** 2)


def magnification(config: BenchConfig, plane: int) -> float:
    """Returns the plain beam's width on the camera over that on a plane, which must not be at its focus.

    It is negative if the beam goes through a focus on the way, and so arrives upside down.
    """
    system = bench_system(config)
    return _beam_scale(system, None) / _beam_scale(system, plane)


def is_upside_down(config: BenchConfig, plane: int) -> bool:
    """Returns whether the plain beam has gone through a focus between the input and a plane."""
    return _beam_scale(bench_system(config), plane) < 0


def focus_scale(config: BenchConfig, plane: int) -> NDArray[np.float64]:
    """Returns by how many output neurons a zone plate's focus moves when its centre moves by one neuron.

    There is one signed value for the rows and one for the columns. The plane must not be at the beam's focus.
    """
    system = bench_system(config)
    return magnification(config, plane) * _pitches_m(system.planes[plane]) / system.output.pitch_m


def grating_scale(config: BenchConfig, plane: int) -> NDArray[np.float64]:
    """Returns by how many output neurons a phase that rises by one turn a neuron would move the light.

    There is one signed value for the rows and one for the columns.
    """
    system = bench_system(config)
    moves_m = system.wavelength_m * system.ray_matrix(plane)[0, 1] / _pitches_m(system.planes[plane])
    return np.asarray(moves_m / system.output.pitch_m)


def lit_neurons(config: BenchConfig, plane: int) -> float:
    """Returns how many of a plane's own neurons the plain beam covers, along its shorter side."""
    system = bench_system(config)
    on_input_m = []
    for number in range(plane + 1):
        if not has_focus_on(system, number):
            on_input_m.append(_width_m(system.planes[number]) / max(abs(_beam_scale(system, number)), 1e-9))
    return min(on_input_m) * abs(_beam_scale(system, plane)) / system.planes[plane].pitch_m


def spot_neurons(config: BenchConfig) -> float:
    """Returns the width, in output neurons, of a ring or lobe around the plain beam's focus on the camera."""
    return float(np.abs(grating_scale(config, 0)).max() / min(config.neurons_of(config.input)))


def has_focus_on(system: OpticalSystem, plane: int) -> bool:
    """Returns whether the plain beam is a spot on the plane of this number, where the input is 0."""
    by_rays_m = abs(_beam_scale(system, plane)) * _width_m(system.input)
    is_small = by_rays_m < SPOT_SHARE * _width_m(system.planes[plane])
    return is_small and _spread_m(system, plane) > MIN_SPREAD * by_rays_m


def _beam_scale(system: OpticalSystem, plane: int | None) -> float:
    """The beam's signed width on a plane, or on the camera, as a multiple of its width on the input."""
    return float(system.ray_matrix(0, plane)[0, 0])


def _spread_m(system: OpticalSystem, plane: int) -> float:
    """How far the light of one input neuron spreads on a plane, to each side."""
    return float(system.wavelength_m * abs(system.ray_matrix(0, plane)[0, 1]) / system.input.pitch_m)


def _width_m(plane: Plane) -> float:
    return min(plane.own_shape) * plane.pitch_m


def _pitches_m(plane: Plane) -> NDArray[np.float64]:
    return np.array([line.pitch_m for line in plane.lines])
