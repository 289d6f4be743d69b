"""The fitted parameters of a twin, as a record that can be read and checked without torch."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from labctl.optics.system import OpticalSystem
from labctl.settings import Settings

Vector = tuple[float, ...]
Matrix = tuple[Vector, ...]

# Orders up to ABERRATION_ORDER are the usual aberrations. Those above are room for whatever else is there.
ABERRATION_ORDER = 4
HIGHEST_DEGREE = 11
ROOM_WEIGHT = 0.2
# The order of each product of two Legendre polynomials, and what its stored coefficient is multiplied by.
ORDERS = np.add.outer(np.arange(HIGHEST_DEGREE + 1), np.arange(HIGHEST_DEGREE + 1))
ORDER_WEIGHTS = np.where(ORDERS > ABERRATION_ORDER, ROOM_WEIGHT, 1.0)
# A tilt is the same as a shift of every later plane, so only the shifts are fitted.
WAVEFRONT_WEIGHTS = np.where(ORDERS > 1, ORDER_WEIGHTS, 0)
# A panel's stroke varies smoothly over it, about the mean that its response has.
STROKE_MAP_DEGREE = 4
STROKE_MAP_WEIGHTS = np.where(ORDERS > 0, 1.0, 0)[: STROKE_MAP_DEGREE + 1, : STROKE_MAP_DEGREE + 1]
# In neurons. It is added to each crosstalk width, so that no pixel's edge is infinitely steep.
SHARPEST_EDGE = 0.02
# On a plane of so many neurons, a twin whose `reading_error` is above this has missed something that matters.
GOOD_READING_ERROR = 0.02
USUAL_NEURONS = 200 * 200


class ResponseParameters(Settings):
    """What the modulators do at each drive.

    The first four have one row for each SLM that shows a layer, and then one for each print.
    """

    stroke_rad: Vector
    # Coefficients of harmonics: of the phase's departure from a straight line, and of the log amplitude.
    bends: Matrix
    losses: Matrix
    # The real and imaginary parts of the field that a panel does not modulate.
    unmodulated: tuple[tuple[float, float], ...]
    input_leak: float
    input_bends: Vector


class TwinParameters(Settings):
    """All that a twin has fitted, apart from the layout. Rows are planes, counted from the input.

    No parameter has a default, so one that is missing or has another name is an error.
    """

    version: Literal[2] = 2
    # As a share of the distance that follows each plane. `error_scales_m` has the exceptions.
    distance_error: Vector
    # Coefficients of Legendre polynomials: the phase, and the log of the amplitude.
    wavefront: tuple[Matrix, ...]
    profile: tuple[Matrix, ...]
    # How far each side of each plane's stop lies beyond the neurons.
    stop: tuple[Matrix, ...]
    # Two Gaussians for each layer and axis: their log widths, and the logit of the second's share.
    crosstalk: tuple[tuple[tuple[float, float, float], ...], ...]
    # For each layer and axis: the share by which an edge is wider where the phase rises than their mean, and
    # by how many of its widths every edge moves towards the lower phase.
    asymmetry: tuple[tuple[tuple[float, float], ...], ...]
    # For each layer, coefficients of Legendre polynomials: the share by which its stroke exceeds the mean.
    stroke_map: tuple[Matrix, ...]
    # For each plane, a phase and a log amplitude on a grid of knots, for whatever the polynomials cannot
    # follow. They are fitted only where the twin is poor without them.
    ripples: tuple[tuple[Matrix, Matrix], ...] | None
    camera_blur: float
    responses: ResponseParameters
    # What a camera pixel counts in the probes' exposure at an intensity of 1. The twin step measures it.
    counts: float | None = None
    # The rms error of the detectors' readings on probes that it was not fitted to, as a share of each. The
    # twin step measures it.
    reading_error: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, values: Any) -> Any:
        """A twin of version 1 had even panels, and crosstalk that was the same on every edge."""
        if not isinstance(values, dict) or values.get("version") != 1:
            return values
        layers = len(values.get("crosstalk") or ())
        added = {
            "asymmetry": np.zeros((layers, 2, 2)).tolist(),
            "stroke_map": np.zeros((layers, *STROKE_MAP_WEIGHTS.shape)).tolist(),
            "ripples": None,
        }
        return values | added | {"version": 2}

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        planes = len(self.distance_error)
        shapes = {
            "wavefront": (planes, *ORDERS.shape),
            "profile": (planes, *ORDERS.shape),
            "stop": (planes, 2, 2),
            "crosstalk": (planes - 1, 2, 3),
            "asymmetry": (planes - 1, 2, 2),
            "stroke_map": (planes - 1, *STROKE_MAP_WEIGHTS.shape),
        }
        for name, shape in shapes.items():
            if np.shape(getattr(self, name)) != shape:
                raise ValueError(f"{name} must have the shape {shape}")
        return self

    def by_name(self) -> dict[str, Any]:
        """Returns the parameters under the twin's own names for them, such as `responses.bends`."""
        values = self.model_dump(exclude={"version", "responses", "counts", "reading_error"})
        for name, value in self.responses.model_dump().items():
            values[f"responses.{name}"] = value
        return values

    def wavefronts_rad(self) -> NDArray[np.float64]:
        """Returns (planes, degrees, degrees): the rms phase, with its sign, of each aberration."""
        return np.asarray(np.array(self.wavefront) * WAVEFRONT_WEIGHTS)

    def log_profiles(self) -> NDArray[np.float64]:
        """Returns (planes, degrees, degrees): the rms log amplitude, with its sign, of each term."""
        return np.asarray(np.array(self.profile) * profile_weights(len(self.profile)))

    def stroke_maps(self) -> NDArray[np.float64]:
        """Returns (layers, degrees, degrees): the rms share of the stroke, with its sign, of each term."""
        return np.asarray(np.array(self.stroke_map) * STROKE_MAP_WEIGHTS)

    def crosstalk_widths(self) -> NDArray[np.float64]:
        """Returns (layers, 2): the mean width of the blur between rows and between columns, in neurons."""
        values = np.array(self.crosstalk)
        widths = np.exp(values[..., :2]) + SHARPEST_EDGE
        second_share = 1 / (1 + np.exp(-values[..., 2]))
        return np.asarray((1 - second_share) * widths[..., 0] + second_share * widths[..., 1])


def good_reading_error(neurons: tuple[int, int]) -> float:
    """Returns the largest `reading_error` of a good twin on planes of (rows, columns) `neurons`.

    A smaller plane has smaller detectors, which average over less speckle, so it is allowed more.
    """
    return float(GOOD_READING_ERROR * max(1, USUAL_NEURONS / np.prod(neurons)) ** 0.25)


def error_scales_m(typed: OpticalSystem) -> list[float]:
    """Returns the length of which each hop's error is a share.

    In free space that is the hop's own length. A relay can be out of focus whatever its length, so a hop with
    parts in it, or of length 0, gets the distance over which a neuron's light spreads across the plane.
    """
    scales_m = []
    for hop, plane in zip(typed.hops, typed.planes, strict=False):
        if hop.is_free_space and hop.length_m:
            scales_m.append(hop.length_m)
        else:
            scales_m.append(min(plane.shape) * plane.pitch_m**2 / typed.wavelength_m)
    return scales_m


def profile_weights(planes: int) -> NDArray[np.float64]:
    """Returns (planes, degrees, degrees): what each stored coefficient of a profile is multiplied by."""
    weights = np.full((planes, *ORDERS.shape), ROOM_WEIGHT)
    # The input plane's profile is the beam's.
    weights[0] = ORDER_WEIGHTS
    weights[:, 0, 0] = 0
    return weights


def nested(by_name: Mapping[str, Any]) -> dict[str, Any]:
    """Turns parameters under the twin's own names into the fields of a `TwinParameters`."""
    values: dict[str, Any] = {"responses": {}}
    for name, value in by_name.items():
        if name.startswith("responses."):
            values["responses"][name.removeprefix("responses.")] = value
        else:
            values[name] = value
    return values
