"""What a user says about a mask file, because the file does not."""

import math
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from labctl.optics.geometry import MAX_CLASSES, Geometry, Propagation, Sampling
from labctl.optics.heads import HeadName
from labctl.optics.parts import IrisPart, LensPart
from labctl.optics.passes import MAX_PASSES
from labctl.settings import Settings

Units = Literal["radians", "turns", "degrees", "levels", "panel"]
# Beyond these, a length was typed in another unit.
MAX_PITCH_M = 0.1
MAX_DISTANCE_M = 100
FULL_TURN = {"radians": math.tau, "turns": 1.0, "degrees": 360.0}


class ImportSettings(Settings):
    """The settings of an import. None means not stated. Those of the geometry are as in `Geometry`."""

    version: Literal[1] = 1
    units: Units | None = None
    two_pi_level: PositiveFloat | None = None
    phase_sign: Literal[1, -1] = 1
    # Names or glob patterns of the arrays that are the layers.
    keys: tuple[str, ...] = ()
    layer_axis: Literal["first", "last"] | None = None
    # Another simulator's own name for how it propagates.
    method: str | None = None
    # States that pictures of a calibrated bench's panels were made without its calibration.
    corrections: Literal["none"] | None = None

    wavelength_m: PositiveFloat | None = None
    pitch_m: PositiveFloat | None = None
    # One alone stands for every hop.
    distances_m: tuple[NonNegativeFloat, ...] | None = Field(None, min_length=1)
    # None at all stands for the default layout.
    detectors: tuple[tuple[int, int, PositiveInt, PositiveInt], ...] | None = None
    propagation: Propagation | None = None
    input_shape: tuple[PositiveInt, PositiveInt] | None = None
    resize: Literal["bilinear", "nearest"] | None = None
    readout: Literal["intensity", "amplitude"] | None = None
    sampling: Sampling | None = None
    padding: int | None = Field(None, ge=0)
    lenses: tuple[LensPart, ...] | None = None
    irises: tuple[IrisPart, ...] | None = None
    plane_pitches_m: tuple[PositiveFloat, ...] | None = Field(None, min_length=1)
    plane_shapes: tuple[tuple[int, int], ...] | None = None
    incidence_deg: tuple[tuple[float, float], ...] | None = None
    carrier_periods_m: tuple[tuple[float, float], ...] | None = None
    head: HeadName | None = None
    class_count: int | None = Field(None, ge=2, le=MAX_CLASSES)
    passes: int | None = Field(None, ge=1, le=MAX_PASSES)
    input_encoding: Literal["amplitude", "phase"] | None = None
    input_phase_rad: float | None = None
    input_exponent: float | None = None
    input_offset: tuple[int, int] | None = None
    levels: int | None = None
    prints: tuple[str | None, ...] | None = None
    absorption_per_rad: float | None = None

    @field_validator(
        "units",
        "layer_axis",
        "propagation",
        "resize",
        "readout",
        "sampling",
        "corrections",
        "head",
        "input_encoding",
        mode="before",
    )
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("keys", "distances_m", "lenses", "irises", "prints", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int | float | dict) else value

    @field_validator("detectors", mode="before")
    @classmethod
    def _default_layout(cls, value: Any) -> Any:
        if isinstance(value, str) and value.strip().lower() != "default":
            raise ValueError('give "default", or [top, left, height, width] for each class')
        return () if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_units(self) -> Self:
        if self.two_pi_level and self.units not in (None, "levels"):
            raise ValueError(f"two_pi_level goes with the units levels, not {self.units}")
        if self.pitch_m is not None and self.pitch_m > MAX_PITCH_M:
            raise ValueError(
                f"pitch_m is {self.pitch_m:g}, over the limit of {MAX_PITCH_M:g}. Give it in metres, such as "
                "36e-6"
            )
        if self.plane_pitches_m is not None and max(self.plane_pitches_m) > MAX_PITCH_M:
            raise ValueError(
                f"plane_pitches_m has {max(self.plane_pitches_m):g}, over the limit of {MAX_PITCH_M:g}. Give "
                "them in metres, such as 36e-6"
            )
        if self.distances_m is not None and max(self.distances_m) > MAX_DISTANCE_M:
            raise ValueError(
                f"distances_m has {max(self.distances_m):g}, over the limit of {MAX_DISTANCE_M}. Give them "
                "in metres, such as 0.2794"
            )
        return self

    def geometry_values(self) -> dict[str, Any]:
        """Returns the settings that were stated and belong to `Geometry`."""
        return self.model_dump(include=set(Geometry.model_fields), exclude_none=True)
