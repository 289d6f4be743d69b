"""The optics of a new bench file: the options of `labctl init`, and the sizes that suit them."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from labctl.devices.beam_path import IrisConfig, LensConfig
from labctl.errors import LabctlError
from labctl.optics.geometry import MAX_LAYERS, Incidence, Side
from labctl.settings import Settings

LayoutName = Literal["row", "folded", "single", "2f", "4f", "fourier-layer", "printed"]
InputKind = Literal["amplitude", "dmd", "phase"]

SLM_PIXEL_UM = 8
STOCK_FOCAL_LENGTHS_MM = (25, 30, 40, 50, 60, 75, 100, 125, 150, 200, 250, 300, 400, 500, 750, 1000)
# A blazed grating of four levels sends 81 % of the light into its first order.
CARRIER_PERIOD_PX = 4


@dataclass(frozen=True, kw_only=True)
class LayoutDefaults:
    """What a layout has unless an option says otherwise.

    Attributes:
        layers: None for a layout that always has one.
        distance_mm: The length of a free hop that suits these neurons. None if lenses set every distance.
    """

    neurons: int = 96
    neuron_pitch_um: float = 32
    wavelength_nm: float = 532
    distance_mm: float | None = None
    layers: int | None = None
    input: InputKind = "dmd"
    has_lens: bool = False


LAYOUTS: dict[str, LayoutDefaults] = {
    "row": LayoutDefaults(neurons=200, neuron_pitch_um=36, distance_mm=279.4, layers=3, input="amplitude"),
    "folded": LayoutDefaults(neurons=150, distance_mm=165, layers=3, input="amplitude"),
    "single": LayoutDefaults(distance_mm=110),
    "2f": LayoutDefaults(has_lens=True),
    "4f": LayoutDefaults(distance_mm=110, has_lens=True),
    "fourier-layer": LayoutDefaults(has_lens=True),
    "printed": LayoutDefaults(
        neurons=100, neuron_pitch_um=400, wavelength_nm=750_000, distance_mm=30, layers=3, input="amplitude"
    ),
}


class NewBenchOptions(Settings):
    """The options of `labctl init`. One that is None follows from the layout and the other options."""

    layout: LayoutName = "row"
    simulated: bool = False
    input: InputKind | None = None
    layers: int | None = Field(None, ge=1, le=MAX_LAYERS)
    wavelength_nm: float | None = Field(None, ge=1, le=1e9)
    neurons: Side | None = None
    neuron_pitch_um: float | None = Field(None, ge=1e-3, le=1e6)
    distance_mm: PositiveFloat | None = None
    focal_length_mm: PositiveFloat | None = None
    incidence_deg: Incidence = 0

    @field_validator("layout", "input", mode="before")
    @classmethod
    def _ignore_case(cls, word: Any) -> Any:
        return word.lower() if isinstance(word, str) else word

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        defaults = LAYOUTS[self.layout]
        if defaults.layers is None and self.layers not in (None, 1):
            raise ValueError(
                f"the layout {self.layout} has one layer. To use it {self.layers} times, leave out --layers "
                f"and train with --set passes={self.layers}"
            )
        if defaults.distance_mm is None and self.distance_mm is not None:
            raise ValueError(f"the distances of the layout {self.layout} follow from --focal-length-mm")
        if not defaults.has_lens and self.focal_length_mm is not None:
            with_lens = ", ".join(name for name, each in LAYOUTS.items() if each.has_lens)
            raise ValueError(f"the layout {self.layout} has no lens. These have one: {with_lens}")
        if self.layout == "printed" and self.incidence_deg:
            raise ValueError("--incidence-deg tilts the layers' SLMs, and the layout printed has none")
        return self


@dataclass(frozen=True, kw_only=True)
class NewOptics:
    """The planes and hops that a new bench file will describe, in that file's units.

    Attributes:
        layer_pitch_um: The layers' own pitch, or None if it is `neuron_pitch_um`. Likewise the output's.
        carrier_period_px: Across the layers' panel, or 0 for no carrier.
    """

    wavelength_nm: float
    neurons: int
    neuron_pitch_um: float
    input: InputKind
    distances_mm: tuple[float, ...] = ()
    lenses: tuple[LensConfig, ...] = ()
    irises: tuple[IrisConfig, ...] = ()
    layer_pitch_um: float | None = None
    output_pitch_um: float | None = None
    carrier_period_px: int = 0

    @property
    def layers(self) -> int:
        """How many layers there are."""
        return len(self.distances_mm) - 1

    @property
    def slm_pixel_um(self) -> float:
        """The pixel of a usual phase SLM, or a whole neuron if that is smaller."""
        return min(SLM_PIXEL_UM, self.neuron_pitch_um)

    def fourier_pitch_um(self, focal_length_mm: float) -> float:
        """Returns the pitch at which these neurons just hold a plane's spectrum in a lens's focal plane."""
        return self.wavelength_nm * focal_length_mm / (self.neurons * self.neuron_pitch_um)


def optics_for(options: NewBenchOptions) -> NewOptics:
    """Returns the optics of a layout, with distances and a focal length that suit its neurons.

    Raises:
        LabctlError: The focal length is too short for a layer in the Fourier plane.
    """
    defaults = LAYOUTS[options.layout]
    wavelength_nm = options.wavelength_nm or defaults.wavelength_nm
    pitch_um = defaults.neuron_pitch_um
    if options.layout == "printed":
        # No panel sets the size of a printed neuron, so it follows the wavelength.
        pitch_um = _rounded(pitch_um * wavelength_nm / defaults.wavelength_nm)
    planes = NewOptics(
        wavelength_nm=wavelength_nm,
        neurons=options.neurons or defaults.neurons,
        neuron_pitch_um=options.neuron_pitch_um or pitch_um,
        input=options.input or defaults.input,
    )
    focal_length_mm = options.focal_length_mm or _suitable_focal_length_mm(planes)
    if options.layout == "2f":
        return _with_camera_in_focus(planes, focal_length_mm)
    if options.layout == "fourier-layer":
        return _with_layer_in_focus(planes, focal_length_mm)
    distance_mm = options.distance_mm or _suitable_distance_mm(planes, defaults)
    if options.layout == "4f":
        return _with_relay(planes, focal_length_mm, distance_mm)
    if options.layout == "single":
        return replace(planes, distances_mm=(0, distance_mm))
    layers = options.layers or defaults.layers or 1
    return replace(planes, distances_mm=(distance_mm,) * (layers + 1))


def _crossing_mm(planes: NewOptics | LayoutDefaults) -> float:
    """Returns the hop over which the steepest ray that the neurons can make crosses half the plane."""
    return planes.neurons * planes.neuron_pitch_um**2 / planes.wavelength_nm


def _suitable_distance_mm(planes: NewOptics, defaults: LayoutDefaults) -> float:
    """Returns the hop that spreads light over the same share of the plane as the layout's default does."""
    assert defaults.distance_mm is not None
    scale = _crossing_mm(planes) / _crossing_mm(defaults)
    return defaults.distance_mm if scale == 1 else _rounded(scale * defaults.distance_mm)


def _suitable_focal_length_mm(planes: NewOptics) -> float:
    """Returns the shortest stock lens whose focal plane has neurons no smaller than the others."""
    least_mm = _crossing_mm(planes)
    for focal_length_mm in STOCK_FOCAL_LENGTHS_MM:
        if focal_length_mm >= least_mm:
            return focal_length_mm
    return math.ceil(least_mm / 100) * 100


def _with_camera_in_focus(planes: NewOptics, focal_length_mm: float) -> NewOptics:
    return replace(
        planes,
        distances_mm=(0, 2 * focal_length_mm),
        lenses=(LensConfig(after_layer=1, distance_mm=focal_length_mm, focal_length_mm=focal_length_mm),),
        output_pitch_um=_rounded(planes.fourier_pitch_um(focal_length_mm)),
    )


def _with_layer_in_focus(planes: NewOptics, focal_length_mm: float) -> NewOptics:
    coarsest_um = planes.fourier_pitch_um(focal_length_mm)
    pixels = math.floor(coarsest_um / planes.slm_pixel_um + 1e-9)
    if pixels < 1:
        raise LabctlError(
            f"Behind a lens of {focal_length_mm:g} mm the layer needs neurons of {coarsest_um:.3g} µm, "
            f"which is less than a pixel. Give --focal-length-mm {_suitable_focal_length_mm(planes):g}."
        )
    lenses = []
    for after_layer in (0, 1):
        lens = LensConfig(
            after_layer=after_layer, distance_mm=focal_length_mm, focal_length_mm=focal_length_mm
        )
        lenses.append(lens)
    return replace(
        planes,
        distances_mm=(2 * focal_length_mm, 2 * focal_length_mm),
        lenses=tuple(lenses),
        layer_pitch_um=pixels * planes.slm_pixel_um,
    )


def _with_relay(planes: NewOptics, focal_length_mm: float, distance_mm: float) -> NewOptics:
    """The relay images the layer, and the light goes on from that image for `distance_mm`."""
    lenses = []
    for place_mm in (focal_length_mm, 3 * focal_length_mm):
        lenses.append(LensConfig(after_layer=1, distance_mm=place_mm, focal_length_mm=focal_length_mm))
    zero_order_mm = planes.wavelength_nm * focal_length_mm / (CARRIER_PERIOD_PX * planes.slm_pixel_um) / 1e3
    # The iris's edge lies halfway between the first order, which is on the axis, and the zero order.
    iris = IrisConfig(after_layer=1, distance_mm=2 * focal_length_mm, diameter_mm=_rounded(zero_order_mm))
    return replace(
        planes,
        distances_mm=(0, 4 * focal_length_mm + distance_mm),
        lenses=tuple(lenses),
        irises=(iris,),
        carrier_period_px=CARRIER_PERIOD_PX,
    )


def _rounded(value: float) -> float:
    """Three digits are what a ruler sets."""
    return float(f"{value:.3g}")
