"""The planes of a bench file: the input and each layer, on a panel or printed."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat

from labctl.optics.geometry import Incidence, Side
from labctl.optics.printing import NEW_PRINT
from labctl.settings import GrownSettings

# On a simulated bench, `fixed` may have this in place of a hash: each mask is printed as it is deployed.
ANY_PRINT = "any"


class PlaneConfig(GrownSettings):
    """What the input and any layer may state: neurons of its own, and a tilt against the beam."""

    LATER_KEYS = ("neurons", "neuron_pitch_um", "incidence_deg")

    neurons: tuple[Side, Side] | None = None
    neuron_pitch_um: PositiveFloat | None = None
    incidence_deg: tuple[Incidence, Incidence] = (0, 0)


class Region(PlaneConfig):
    """Where a plane lies on a panel. With no corner given it is centred."""

    slm: str
    top_px: NonNegativeInt | None = None
    left_px: NonNegativeInt | None = None
    # Of the relay that images the panel onto the plane.
    magnification: PositiveFloat = 1
    flip_rows: bool = False
    flip_columns: bool = False

    @property
    def print_name(self) -> None:
        """Its entry in `Geometry.prints`."""


class InputRegion(Region):
    """Where the input plane lies on a panel, and how an amplitude is shown there."""

    kind: Literal["amplitude", "dmd", "phase"] = "amplitude"
    # What grey level is proportional to, on an amplitude SLM.
    level_sets: Literal["intensity", "amplitude"] = "intensity"


class FixedLayer(PlaneConfig):
    """A printed mask, named by the hash of its phases."""

    fixed: str = Field(min_length=1)

    @property
    def takes_any_print(self) -> bool:
        """Whether it is an empty holder on a simulated bench."""
        return self.fixed.lower() == ANY_PRINT

    @property
    def print_name(self) -> str:
        """Its entry in `Geometry.prints`."""
        return NEW_PRINT if self.takes_any_print else self.fixed.lower()


def _one_kind_of_layer(layer: Any) -> Any:
    """Chosen here, so that a mistake is reported against the kind of layer that was meant."""
    if isinstance(layer, FixedLayer) or (isinstance(layer, dict) and "fixed" in layer):
        return FixedLayer.model_validate(layer)
    return Region.model_validate(layer)


Layer = Annotated[Region | FixedLayer, BeforeValidator(_one_kind_of_layer)]
