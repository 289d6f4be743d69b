"""Lenses and irises as a network's geometry states them. Lengths are in metres."""

from typing import Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from labctl.settings import Settings

MAX_PARTS = 64


class HopPart(Settings):
    """Something that stands `distance_m` behind the layer `after_layer`. Layer 0 is the input."""

    after_layer: NonNegativeInt
    distance_m: NonNegativeFloat


class LensPart(HopPart):
    """An ideal thin lens on the optical axis. A negative focal length diverges."""

    focal_length_m: float

    @model_validator(mode="after")
    def _check_focal_length(self) -> Self:
        if abs(self.focal_length_m) < 1e-6:
            raise ValueError("a lens needs a focal length")
        return self


class IrisPart(HopPart):
    """A round opening of `diameter_m`, or a rectangular one of `sides_m`. Pairs are (rows, columns)."""

    diameter_m: PositiveFloat | None = None
    sides_m: tuple[PositiveFloat, PositiveFloat] | None = None
    offset_m: tuple[float, float] = (0, 0)

    @model_validator(mode="after")
    def _check_opening(self) -> Self:
        if (self.diameter_m is None) == (self.sides_m is None):
            raise ValueError("an iris has either a diameter or sides")
        return self
