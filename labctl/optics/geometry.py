"""Everything about a network but its phases."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from labctl.optics.heads import DEFAULT_HEAD, Head
from labctl.settings import Settings

MAX_SIDE = 4096
MAX_LAYERS = 64
MAX_CLASSES = 1000

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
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


def default_detectors(shape: tuple[int, int], classes: int) -> tuple[Box, ...]:
    """Ten classes get the customary 3-4-3 layout, scaled to the mask; any other count gets a grid."""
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
        shape: The neurons of every plane.
        distances_m: From the input to the first mask, and so on to the detectors. Zero joins two planes.
        detectors: The top, left, height and width, in neurons, of each class's detector.
        propagation: "rayleigh-sommerfeld", or the approximation "fresnel" or "fraunhofer".
        input_shape: The image is resized to this and centred on the plane. None fills the plane.
        resize: "bilinear" or "nearest".
        readout: Whether a detector sums "intensity" or averages "amplitude".
        sampling: Only "band-limited" is free space. Other simulators sample a formula on a padded grid, and
            their networks learn the aliasing that results. The other values reproduce such networks.
        padding: The zeros on each side of that grid, in neurons.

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

    @model_validator(mode="after")
    def _check_fit(self) -> Self:
        if not 1e-9 <= self.wavelength_m <= 1:
            raise ValueError(f"wavelength_m is {self.wavelength_m:g}; give metres, such as 532e-9")
        for label, box in enumerate(self.detectors):
            if not box.lies_within(self.shape):
                raise ValueError(f"detector {label}, {tuple(box)}, is outside the {self.shape} plane")
        if len(set(self.detectors)) < len(self.detectors):
            raise ValueError(f"two classes share one detector on the {self.shape} plane")
        if self.input_shape and not Box(0, 0, *self.input_shape).lies_within(self.shape):
            raise ValueError(f"input_shape {self.input_shape} is larger than the mask, {self.shape}")
        if self.sampling == "pixel-integrated" and self.propagation != "fresnel":
            raise ValueError("pixel-integrated sampling needs fresnel propagation")
        return self

    @property
    def head(self) -> Head:
        """What turns the detectors' readings into a class."""
        return DEFAULT_HEAD

    @property
    def layers(self) -> int:
        """How many phase masks there are."""
        return len(self.distances_m) - 1

    @property
    def classes(self) -> int:
        """How many classes there are, each with its detector."""
        return len(self.detectors)
