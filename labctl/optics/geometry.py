"""Everything about a network but its phases."""

import math
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, field_validator, model_validator

from labctl.optics.heads import HEADS, HeadName
from labctl.optics.heads.linear import MAX_BINS
from labctl.optics.levels import MAX_LEVELS
from labctl.optics.parts import MAX_PARTS, IrisPart, LensPart
from labctl.optics.passes import MAX_PASSES, frame_shape, pass_parameter_shapes
from labctl.optics.printing import NEW_PRINT
from labctl.settings import Settings

MAX_SIDE = 4096
MAX_LAYERS = 64
MAX_CLASSES = 1000
# A plane is taken to be thin and square to the beam, apart from looking narrower.
MAX_INCIDENCE_DEG = 45
DEFAULT_BINS_A_SIDE = 8
# The bins cover this share of the plane's height and width.
BINNED_SHARE = 0.8

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Incidence = Annotated[float, Field(ge=0, le=MAX_INCIDENCE_DEG)]
Propagation = Literal["rayleigh-sommerfeld", "fresnel", "fraunhofer"]
Sampling = Literal["band-limited", "transfer-function", "impulse-response", "pixel-integrated"]


class Box(NamedTuple):
    """A rectangle of whole neurons or pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """The rows and the columns, to index an array with."""
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def lies_within(self, shape: tuple[int, int]) -> bool:
        """Returns whether it is not empty and fits in (rows, columns)."""
        return (
            0 <= self.top < self.top + self.height <= shape[0]
            and 0 <= self.left < self.left + self.width <= shape[1]
        )


def default_detectors(shape: tuple[int, int], classes: int, head: str = "max") -> tuple[Box, ...]:
    """Returns the detectors that suit a head, on an output plane of (rows, columns) neurons."""
    detectors_a_class = HEADS[head].detectors_a_class
    if detectors_a_class is None:
        return bin_grid(shape, DEFAULT_BINS_A_SIDE)
    spots = _spots(shape, detectors_a_class * classes)
    # A class's detectors follow one another on the grid, so that most pairs see the same beam.
    return tuple(box for first in range(detectors_a_class) for box in spots[first::detectors_a_class])


def bin_grid(shape: tuple[int, int], bins_a_side: int) -> tuple[Box, ...]:
    """Returns a centred grid of bins that touch, row by row, on a plane of (rows, columns) neurons."""
    rows, columns = (min(bins_a_side, side) for side in shape)
    height = min(math.ceil(BINNED_SHARE * shape[0] / rows), shape[0] // rows)
    width = min(math.ceil(BINNED_SHARE * shape[1] / columns), shape[1] // columns)
    top = (shape[0] - rows * height) // 2
    left = (shape[1] - columns * width) // 2
    return tuple(
        Box(top + row * height, left + column * width, height, width)
        for row in range(rows)
        for column in range(columns)
    )


def _spots(shape: tuple[int, int], classes: int) -> tuple[Box, ...]:
    """Ten get the customary 3-4-3 layout, scaled to the mask. Any other count gets a grid."""
    if classes == 10:
        rows = ((40, (40, 90, 140)), (90, (30, 70, 110, 150)), (140, (40, 90, 140)))
        corners = [(top / 200, left / 200) for top, lefts in rows for left in lefts]
        side = 0.1
    else:
        columns = next(count for count in range(1, classes + 1) if count * count >= classes)
        row_count = -(-classes // columns)
        step = 0.7 / columns
        side = min(0.1, 0.6 * step)
        corners = []
        for row in range(row_count):
            in_row = min(columns, classes - row * columns)
            top = 0.5 + (row - (row_count - 1) / 2) * step - side / 2
            corners += [(top, 0.5 + (i - (in_row - 1) / 2) * step - side / 2) for i in range(in_row)]
    height, width = (max(1, round(side * length)) for length in shape)
    return tuple(Box(round(top * shape[0]), round(left * shape[1]), height, width) for top, left in corners)


class Geometry(Settings):
    """Everything about a network but its phases. Lengths are in metres, and pairs are (rows, columns).

    Attributes:
        wavelength_m: Of the laser.
        pitch_m: The width of a neuron.
        shape: The neurons of every plane, or of the largest.
        distances_m: From the input to the first mask, and so on to the detectors. Zero joins two planes.
        detectors: The top, left, height and width, in neurons, of each class's detector.
        propagation: "rayleigh-sommerfeld", or the approximation "fresnel" or "fraunhofer".
        input_shape: The image is resized to this and centred on the plane. None fills the plane.
        resize: "bilinear" or "nearest".
        readout: Whether a detector sums "intensity" or averages "amplitude".
        sampling: Only "band-limited" is free space. Other simulators sample a formula on a padded grid, and
            their networks learn the aliasing that results. The other values reproduce such networks.
        padding: The zeros on each side of that grid, in neurons.
        lenses: Each has `after_layer`, where 0 is the input, its `distance_m` from there, and its
            `focal_length_m`.
        irises: Each is placed as a lens is, and has a `diameter_m` or `sides_m`, and may have an `offset_m`.
        plane_pitches_m: The pitch of the input, of each layer and of the output, in place of `pitch_m`.
        plane_shapes: The neurons of the input and of each layer. A smaller plane than `shape` is centred,
            and blocks the light around it.
        incidence_deg: For the input and each layer, how far it is tilted along its rows and along its
            columns. A tilt foreshortens the neurons along that axis.
        carrier_periods_m: For each layer, the period of its carrier grating along the rows and along the
            columns, or 0. The optical axis follows the first order, and the zero order is lost.
        head: How readings become a class: "max", "differential" or "linear".
        class_count: The number of classes of a linear head, whose detectors do not tell it.
        passes: How many times the table is used. Each pass has its own phases for every layer.
        input_encoding: Whether a pixel's value sets the light's "amplitude" or its "phase".
        input_phase_rad: The phase of a white pixel, under the phase encoding.
        input_exponent: Pixel values from 0 to 1 are raised to this power before they are encoded.
        input_offset: How far the image lies from the plane's centre, in neurons down and to the right.
        levels: How many phases, evenly spread over one turn, a layer may take. None is any.
        prints: For each layer, None or "slm" on an SLM, "new" for one that is to be printed, or the hash
            of a print that is mounted, whose phases training keeps.
        absorption_per_rad: By how much the logarithm of the amplitude falls for each radian of a print's
            delay. It is the material's extinction coefficient over its refractive index less 1.

    `Geometry.parse` and `changed` raise LabctlError for values that do not fit together. `geometry_for`
    makes one whose detectors follow its size.
    """

    wavelength_m: PositiveFloat = 532e-9
    pitch_m: PositiveFloat = 36e-6
    shape: tuple[Side, Side] = (200, 200)
    distances_m: tuple[NonNegativeFloat, ...] = Field((0.2794,) * 4, min_length=2, max_length=MAX_LAYERS + 1)
    detectors: tuple[Box, ...] = Field(
        default_detectors((200, 200), 10), min_length=2, max_length=MAX_CLASSES
    )
    propagation: Propagation = "rayleigh-sommerfeld"
    input_shape: tuple[Side, Side] | None = None
    resize: Literal["bilinear", "nearest"] = "bilinear"
    readout: Literal["intensity", "amplitude"] = "intensity"
    sampling: Sampling = "band-limited"
    padding: Annotated[NonNegativeInt, Field(le=MAX_SIDE)] = 0
    lenses: tuple[LensPart, ...] = Field((), max_length=MAX_PARTS)
    irises: tuple[IrisPart, ...] = Field((), max_length=MAX_PARTS)
    plane_pitches_m: tuple[PositiveFloat, ...] | None = None
    plane_shapes: tuple[tuple[Side, Side], ...] | None = None
    incidence_deg: tuple[tuple[Incidence, Incidence], ...] | None = None
    carrier_periods_m: tuple[tuple[float, float], ...] | None = None
    head: HeadName = "max"
    class_count: int | None = Field(None, ge=2, le=MAX_CLASSES)
    passes: int = Field(1, ge=1, le=MAX_PASSES)
    input_encoding: Literal["amplitude", "phase"] = "amplitude"
    input_phase_rad: float = Field(math.pi, gt=0, le=math.tau + 1e-3)
    input_exponent: float = Field(1, ge=0.1, le=10)
    input_offset: tuple[int, int] = (0, 0)
    levels: int | None = Field(None, ge=2, le=MAX_LEVELS)
    prints: tuple[Annotated[str, Field(min_length=1)] | None, ...] | None = None
    absorption_per_rad: float = Field(0, ge=0, le=1)

    @field_validator("prints", mode="before")
    @classmethod
    def _read_prints(cls, prints: Any) -> Any:
        """TOML has no None, so "slm" stands for it."""
        names = prints.replace(",", " ").split() if isinstance(prints, str) else prints
        if not isinstance(names, list | tuple):
            return names
        names = [name.lower() if isinstance(name, str) else name for name in names]
        return [None if name == "slm" else name for name in names]

    @field_validator("lenses", "irises", mode="before")
    @classmethod
    def _allow_one_part(cls, parts: Any) -> Any:
        return [parts] if isinstance(parts, dict) else parts

    @model_validator(mode="after")
    def _check_fit(self) -> Self:
        if not 1e-9 <= self.wavelength_m <= 1:
            raise ValueError(f"wavelength_m is {self.wavelength_m:g}; give metres, such as 532e-9")
        for label, box in enumerate(self.detectors):
            if not box.lies_within(self.shape):
                raise ValueError(f"detector {label}, {tuple(box)}, is outside the {self.shape} plane")
        if len(set(self.detectors)) < len(self.detectors):
            raise ValueError(f"two classes share one detector on the {self.shape} plane")
        if self.sampling == "pixel-integrated" and self.propagation != "fresnel":
            raise ValueError("pixel-integrated sampling needs fresnel propagation")
        return self

    @model_validator(mode="after")
    def _check_planes(self) -> Self:
        counts = {
            "plane_pitches_m": (self.layers + 2, "the input, each layer and the output"),
            "plane_shapes": (self.layers + 1, "the input and each layer"),
            "incidence_deg": (self.layers + 1, "the input and each layer"),
            "carrier_periods_m": (self.layers, "each layer"),
            "prints": (self.layers, "each layer"),
        }
        for key, (count, planes) in counts.items():
            values = getattr(self, key)
            if values is not None and len(values) != count:
                raise ValueError(f"{key} needs {count} entries, for {planes}, and has {len(values)}")
        for shape in self.plane_shapes or ():
            margins = [side - own for side, own in zip(self.shape, shape, strict=True)]
            if any(margin < 0 or margin % 2 for margin in margins):
                raise ValueError(
                    f"a plane of {shape} neurons cannot be centred in {self.shape}. It must be no larger, "
                    "and differ by an even number on each axis"
                )
        for part in (*self.lenses, *self.irises):
            kind = "a lens" if isinstance(part, LensPart) else "an iris"
            if part.after_layer > self.layers:
                raise ValueError(f"{kind} is after layer {part.after_layer}, but there are {self.layers}")
            hop_m = self.distances_m[part.after_layer]
            if part.distance_m > hop_m * (1 + 1e-9):
                raise ValueError(f"{kind} stands {part.distance_m:g} m along a hop of only {hop_m:g} m")
        return self

    @model_validator(mode="after")
    def _check_input(self) -> Self:
        plane = self.plane_shapes[0] if self.plane_shapes else self.shape
        lit = self.input_shape or plane
        if not Box(0, 0, *lit).lies_within(plane):
            raise ValueError(f"input_shape {self.input_shape} is larger than the mask, {plane}")
        top, left = ((plane[axis] - lit[axis]) // 2 + self.input_offset[axis] for axis in (0, 1))
        if not Box(top, left, *lit).lies_within(plane):
            raise ValueError(
                f"input_offset {self.input_offset} moves an image of {lit} neurons off the {plane} plane. "
                "Give a smaller input_shape"
            )
        return self

    @model_validator(mode="after")
    def _check_head(self) -> Self:
        detectors_a_class = HEADS[self.head].detectors_a_class
        if detectors_a_class is None:
            if self.class_count is None:
                raise ValueError(f"head={self.head} needs class_count. labctl.geometry_for fills it in")
            if len(self.detectors) > MAX_BINS:
                raise ValueError(f"head={self.head} reads at most {MAX_BINS} bins, not {len(self.detectors)}")
        elif self.class_count is not None:
            raise ValueError(f"head={self.head} takes no class_count, since its detectors tell the classes")
        elif len(self.detectors) % detectors_a_class or self.classes < 2:
            raise ValueError(
                f"head={self.head} needs {detectors_a_class} detectors for each of 2 or more classes"
            )
        return self

    @model_validator(mode="after")
    def _check_passes(self) -> Self:
        if self.passes > 1:
            if self.printed_layers:
                raise ValueError("passes above 1 need every layer on an SLM, since a print cannot change")
            if self.readout != "intensity":
                raise ValueError("passes above 1 need readout=intensity")
            if min(frame_shape(self.shape)) < 1:
                raise ValueError("passes above 1 need at least 2 x 2 neurons")
        return self

    @property
    def layers(self) -> int:
        """How many phase masks the light meets in one pass."""
        return len(self.distances_m) - 1

    @property
    def phase_shape(self) -> tuple[int, int, int]:
        """The shape of the network's phases: the layers of each pass in turn, then the rows and columns."""
        return self.passes * self.layers, *self.shape

    @property
    def classes(self) -> int:
        """How many classes there are."""
        return self.class_count or len(self.detectors) // (HEADS[self.head].detectors_a_class or 1)

    @property
    def printed_layers(self) -> list[int]:
        """The layers, counted from 0, that are printed or are to be."""
        return [layer for layer, name in enumerate(self.prints or ()) if name is not None]

    @property
    def mounted_prints(self) -> dict[int, str]:
        """The hash of each print that exists already, by its layer from 0."""
        return {layer: name for layer, name in enumerate(self.prints or ()) if name and name != NEW_PRINT}

    @property
    def electronics_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each trained parameter that is no phase, by its name. Most networks have none."""
        of_head = HEADS[self.head].parameter_shapes(self.classes, len(self.detectors))
        return of_head | pass_parameter_shapes(self.passes)

    def layers_of_pass(self, index: int) -> slice:
        """Returns where the layers of a pass, counted from 0, lie among the network's phases."""
        return slice(index * self.layers, (index + 1) * self.layers)
