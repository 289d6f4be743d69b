"""The bench file: which devices a table has, and where the network's planes lie on them."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from labctl.errors import did_you_mean
from labctl.optics.geometry import MAX_LAYERS, Box, Geometry, Side, default_detectors
from labctl.settings import Settings


class DeviceConfig(Settings):
    # An entry point's name or "module:Class".
    driver: str
    options: dict[str, Any] = {}
    timeout_s: PositiveFloat = 10
    # For a device on another PC: that PC's service, and its public key.
    address: str | None = None
    server_key: str | None = None


class SlmConfig(DeviceConfig):
    shape_px: tuple[PositiveInt, PositiveInt]
    pitch_um: PositiveFloat
    bits: int = Field(8, ge=1, le=16)
    settle_ms: NonNegativeFloat = 300
    # The level that gives 2π at the bench's wavelength. None means one past the top level.
    two_pi_level: PositiveFloat | None = None
    phase_sign: Literal[1, -1] = 1
    # The vendor's flatness correction: an image whose full range is one wave.
    flatness_image: str | None = None

    @property
    def top_level(self) -> int:
        return (1 << self.bits) - 1


class Registration(Settings):
    """Where the network's output plane lies on the sensor, in raw sensor pixels."""

    centre_px: tuple[float, float]
    pixels_per_neuron: PositiveFloat
    rotation_deg: float = 0
    flip_rows: bool = False
    flip_columns: bool = False


class CameraConfig(DeviceConfig):
    # Frames thrown away before each one that is kept, for a camera that lags despite its driver.
    discard_frames: NonNegativeInt = 0
    registration: Registration | None = None


class LaserConfig(DeviceConfig):
    max_power_mw: PositiveFloat


class StageConfig(DeviceConfig):
    timeout_s: PositiveFloat = 120


class Region(Settings):
    """Where a plane lies on a panel. With no corner given it is centred."""

    slm: str
    top_px: NonNegativeInt | None = None
    left_px: NonNegativeInt | None = None
    # Of the relay that images the panel onto the plane.
    magnification: PositiveFloat = 1
    flip_rows: bool = False
    flip_columns: bool = False


class InputRegion(Region):
    kind: Literal["amplitude", "dmd", "phase"] = "amplitude"
    # What grey level is proportional to, on an amplitude SLM.
    level_sets: Literal["intensity", "amplitude"] = "intensity"


class FixedLayer(Settings):
    """A printed mask, named by the hash of its phases."""

    fixed: str


class ServiceConfig(Settings):
    address: str | None = None
    server_key: str | None = None


class BenchConfig(Settings):
    version: Literal[1] = 1
    name: str = Field(pattern=r"^\w[\w .+-]{0,63}$")
    wavelength_nm: PositiveFloat
    neurons: tuple[Side, Side]
    neuron_pitch_um: PositiveFloat
    distances_mm: tuple[NonNegativeFloat, ...]
    slms: dict[str, SlmConfig]
    input: InputRegion
    layers: tuple[Region | FixedLayer, ...] = Field(min_length=1, max_length=MAX_LAYERS)
    camera: CameraConfig
    shutter: DeviceConfig | None = None
    laser: LaserConfig | None = None
    stage: StageConfig | None = None
    meter: DeviceConfig | None = None
    service: ServiceConfig = ServiceConfig()
    # The simulator's own settings, which only its drivers read. Its presence marks the bench as simulated.
    simulation: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _check_planes(self) -> Self:
        if len(self.distances_mm) != len(self.layers) + 1:
            raise ValueError(f"{len(self.layers)} layers need {len(self.layers) + 1} distances_mm")
        for region in self.regions():
            if region.slm not in self.slms:
                raise ValueError(f"no SLM is called {region.slm!r}.{did_you_mean(region.slm, self.slms)}")
            if not self.box(region).lies_within(self.slms[region.slm].shape_px):
                raise ValueError(f"a plane at {tuple(self.box(region))} does not fit on {region.slm!r}")
        return self

    @property
    def simulated(self) -> bool:
        return self.simulation is not None

    def regions(self) -> Iterator[Region]:
        yield self.input
        yield from (layer for layer in self.layers if isinstance(layer, Region))

    def pixels_per_neuron(self, region: Region) -> float:
        return self.neuron_pitch_um / (self.slms[region.slm].pitch_um * region.magnification)

    def box(self, region: Region) -> Box:
        """The panel pixels that a plane covers."""
        rows, columns = self.slms[region.slm].shape_px
        height, width = (round(count * self.pixels_per_neuron(region)) for count in self.neurons)
        top = (rows - height) // 2 if region.top_px is None else region.top_px
        left = (columns - width) // 2 if region.left_px is None else region.left_px
        return Box(top, left, height, width)

    def geometry(self, classes: int = 10) -> Geometry:
        values = {
            "wavelength_m": self.wavelength_nm / 1e9,
            "pitch_m": self.neuron_pitch_um / 1e6,
            "shape": self.neurons,
            "distances_m": [distance / 1e3 for distance in self.distances_mm],
            "detectors": default_detectors(self.neurons, classes),
        }
        return Geometry.parse(values, f"bench {self.name}")
