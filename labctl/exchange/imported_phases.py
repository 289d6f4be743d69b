"""From the values in a mask's files to phases in radians. Units are stated, never guessed."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from labctl.array_files import Array
from labctl.errors import LabctlError
from labctl.exchange.import_settings import FULL_TURN, ImportSettings
from labctl.exchange.mask_source import MaskSource
from labctl.optics.geometry import MAX_SIDE, Geometry
from labctl.optics.levels import nearest_level_rad
from labctl.optics.printing import NEW_PRINT, layer_hash

# How far a complex mask's magnitude may vary and still count as phase only.
FLAT_WITHIN = 0.01
# Phases that vary less than this, root-mean-square, diffract under 0.3 % of the light.
MIN_VARIATION_RAD = 0.05
# A phase is on a level if it lies within this share of a step, which allows for rounding to grey levels.
ON_LEVEL_WITHIN = 0.05
# Single precision leaves phases this far from where they were meant to be.
ROUNDING_RAD = 1e-4
HEIGHT_NAME = re.compile(r"(heights?|thickness(es)?|relief)(?![_ -]?\d{2})", re.IGNORECASE)
TWO_PI_LEVEL_HINT = (
    "--two-pi-level N, where N is the value that delays the light by one wave: often 256 or 255 for grey "
    "levels, and for heights the wavelength over (refractive index - 1), in the file's unit of length"
)


def phases_of(source: MaskSource, settings: ImportSettings) -> NDArray[np.float32]:
    """Returns the source's layers in radians, with shape (layers, rows, columns).

    Raises:
        LabctlError: The units are not stated, or the values contradict them; a value is not finite; or the
            layers are too large or differ in size.
    """
    shapes = sorted({plane.shape for plane in source.planes})
    if len(shapes) > 1:
        listed = " and ".join(map(str, shapes))
        raise LabctlError(f"{source.label}: the layers must have one size, not {listed}.")
    if max(shapes[0]) > MAX_SIDE:
        raise LabctlError(f"{source.label} has layers of {shapes[0]}; the limit is {MAX_SIDE:,} a side.")

    phase_rad = np.empty((len(source.planes), *shapes[0]), np.float32)
    for index, plane in enumerate(source.planes):
        bad = np.count_nonzero(~np.isfinite(plane))
        if bad:
            raise LabctlError(
                f"{source.label}: layer {index + 1} has NaN or infinite phases ({bad:,} of them)."
            )
        # A value too large for single precision becomes infinite, which `Mask` refuses.
        with np.errstate(over="ignore"):
            phase_rad[index] = settings.phase_sign * _radians(plane, source, settings)

    is_real = all(plane.dtype.kind != "c" for plane in source.planes)
    if is_real and _units_come_from_user(source, settings) and np.isfinite(phase_rad).all():
        _require_phases(source, settings, phase_rad)
    return phase_rad


def phases_for(geometry: Geometry, phase_rad: NDArray[np.float32], label: str) -> NDArray[np.float32]:
    """Returns (layers, rows, columns) phases, in radians, that lie on the geometry's `levels` if it has any.

    A layer whose levels are evenly spaced, but start elsewhere than labctl's, is moved onto them. That adds
    one constant to the layer, which changes no reading.

    Raises:
        LabctlError: A layer has other phases than its `levels` allow, or is not the print that `prints`
            names. The message starts with the files' `label`.
    """
    fitted_rad = phase_rad.copy()
    for index, layer_rad in enumerate(phase_rad):
        print_name = geometry.prints[index] if geometry.prints else None
        if print_name not in (None, NEW_PRINT):
            if print_name != layer_hash(layer_rad):
                raise LabctlError(
                    f"{label}: prints says that layer {index + 1} is the print {print_name}, but its phases "
                    f'are those of {layer_hash(layer_rad)}. Give "{NEW_PRINT}" for it in prints.'
                )
        elif geometry.levels:
            fitted_rad[index] = _on_levels(layer_rad, geometry.levels, f"{label}: layer {index + 1}")
    return fitted_rad


def _on_levels(layer_rad: NDArray[np.float32], levels: int, label: str) -> Array:
    exact_rad = layer_rad.astype(np.float64)
    errors_rad = exact_rad - nearest_level_rad(exact_rad, levels)
    if np.abs(errors_rad).max() < ROUNDING_RAD:
        return layer_rad
    shift_rad = np.angle(np.exp(1j * levels * errors_rad).mean()) / levels
    nearest_rad: Array = nearest_level_rad(exact_rad - shift_rad, levels)
    furthest_rad = np.abs(exact_rad - shift_rad - nearest_rad).max()
    if furthest_rad > ON_LEVEL_WITHIN * math.tau / levels:
        raise LabctlError(
            f"{label} does not keep to levels={levels}: a phase lies {furthest_rad:.2g} rad from the "
            f"nearest of {levels} that are evenly spread over a turn. Check the units, or leave out levels."
        )
    return nearest_rad


def _radians(plane: Array, source: MaskSource, settings: ImportSettings) -> Array:
    if plane.dtype.kind == "c":
        magnitude = np.abs(plane)
        if np.ptp(magnitude) >= FLAT_WITHIN * magnitude.max():
            raise LabctlError(f"{source.label} also modulates amplitude, and labctl's masks are phase only.")
        return np.angle(plane)
    full_turn = settings.two_pi_level or FULL_TURN.get(settings.units or source.units or "")
    if full_turn is None:
        remedy = TWO_PI_LEVEL_HINT
        if settings.units is None:
            remedy = f"--units radians, turns or degrees, or {remedy}"
        raise LabctlError(f"{_value_range(source)}, in ambiguous units. Add {remedy}.")
    return plane.astype(np.float64) * (math.tau / full_turn)


def _units_come_from_user(source: MaskSource, settings: ImportSettings) -> bool:
    return settings.two_pi_level is not None or settings.units not in (None, source.units)


def _require_phases(source: MaskSource, settings: ImportSettings, phase_rad: NDArray[np.float32]) -> None:
    """Refuses units that the values, or their names, contradict."""
    varies = any(plane.min() != plane.max() for plane in source.planes)
    if varies and max(map(_variation_rad, phase_rad)) < MIN_VARIATION_RAD:
        units = settings.units if settings.two_pi_level is None else f"levels of {settings.two_pi_level:g}"
        raise LabctlError(
            f"{_value_range(source)}. As {units} they make a flat mask, so they are in other units, or are "
            f"heights. Give other --units, or in their place {TWO_PI_LEVEL_HINT}."
        )
    if settings.two_pi_level is not None:
        return
    for name in source.names:
        if HEIGHT_NAME.search(name) and "phase" not in name.lower():
            raise LabctlError(
                f"{source.label}: the name {name!r} says that these are heights, not {settings.units}. "
                f"In place of --units, give {TWO_PI_LEVEL_HINT}."
            )
    whole = all((plane == np.rint(plane)).all() for plane in source.planes)
    if settings.units == "radians" and whole and np.ptp(phase_rad) > 2 * math.tau:
        raise LabctlError(
            f"{_value_range(source)}, all whole numbers, so they are grey levels or degrees and not radians. "
            f"Give --units degrees, or in place of --units {TWO_PI_LEVEL_HINT}."
        )


def _variation_rad(layer_rad: NDArray[np.float32]) -> float:
    """The root-mean-square distance of a layer's field from its mean, to which whole turns add nothing."""
    return float(np.exp(1j * layer_rad).std())


def _value_range(source: MaskSource) -> str:
    low = min(float(plane.real.min()) for plane in source.planes)
    high = max(float(plane.real.max()) for plane in source.planes)
    return f"{source.label} has values from {low:.4g} to {high:.4g}"
