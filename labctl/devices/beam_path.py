"""The tables of a bench file that say what else the beam meets, beside the planes."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from labctl.settings import Settings


class PartConfig(Settings):
    """Something that stands `distance_mm` behind the layer `after_layer`. Layer 0 is the input."""

    after_layer: NonNegativeInt
    distance_mm: NonNegativeFloat

    def check_place(self, distances_mm: Sequence[float]) -> None:
        """Raises ValueError unless it stands within one of the hops of these lengths."""
        kind = "a lens" if isinstance(self, LensConfig) else "an iris"
        if self.after_layer >= len(distances_mm):
            raise ValueError(f"{kind} is after layer {self.after_layer}, of only {len(distances_mm) - 1}")
        hop_mm = distances_mm[self.after_layer]
        if self.distance_mm > hop_mm:
            raise ValueError(f"{kind} has distance_mm = {self.distance_mm:g}, in a hop of only {hop_mm:g} mm")

    def in_metres(self) -> dict[str, Any]:
        """Returns the same part as `Geometry` takes it."""
        values: dict[str, Any] = {"after_layer": self.after_layer}
        for key, value in self.model_dump(exclude={"after_layer"}, exclude_none=True).items():
            metres = [each / 1e3 for each in value] if isinstance(value, tuple) else value / 1e3
            values[key.removesuffix("_mm") + "_m"] = metres
        return values


class LensConfig(PartConfig):
    """One `[[lenses]]` table. A negative focal length diverges."""

    focal_length_mm: float


class IrisConfig(PartConfig):
    """One `[[irises]]` table: a round opening of `diameter_mm`, or a rectangular one of `sides_mm`."""

    diameter_mm: PositiveFloat | None = None
    sides_mm: tuple[PositiveFloat, PositiveFloat] | None = None
    offset_mm: tuple[float, float] = (0, 0)


class OutputConfig(Settings):
    """The `[output]` table, for an output plane whose neurons are not as large as the others."""

    neuron_pitch_um: PositiveFloat


class MaterialConfig(Settings):
    """The `[material]` table: what the printed layers are made of, at the bench's wavelength."""

    refractive_index: float = Field(gt=1, le=20)
    extinction_coefficient: NonNegativeFloat = 0

    @property
    def absorption_per_rad(self) -> float:
        """By how much the logarithm of the amplitude falls for each radian of delay."""
        return self.extinction_coefficient / (self.refractive_index - 1)
