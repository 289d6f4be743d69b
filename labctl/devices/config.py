"""The bench file: which devices a table has, and where the network's planes lie on them."""

import hashlib
import json
import re
import unicodedata
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    field_validator,
    model_validator,
)

from labctl.devices.address import Endpoint
from labctl.devices.beam_path import IrisConfig, LensConfig, MaterialConfig, OutputConfig
from labctl.devices.bench_geometry import bench_geometry
from labctl.devices.names import Claim, claim_name, state_folder
from labctl.devices.plane_config import ANY_PRINT, FixedLayer, InputRegion, Layer, PlaneConfig, Region
from labctl.errors import did_you_mean
from labctl.optics.geometry import MAX_LAYERS, Box, Geometry, Side
from labctl.optics.parts import MAX_PARTS
from labctl.settings import GrownSettings, Settings
from labctl.shell import labctl_command

MAX_PANEL_SIDE = 8192
MAX_TIMEOUT_S = 3600
MOST_BITS_OF_FEW_LEVELS = 4
INSTRUMENTS = ("shutter", "laser", "camera", "stage", "meter")
# The keys of a bench, and of its camera and panels, that a calibration rests on.
OPTICS_KEYS = {"wavelength_nm", "neurons", "neuron_pitch_um", "distances_mm", "input", "layers"}
OPTICS_KEYS |= {"lenses", "irises", "output", "material"}
DEVICE_KEYS = {
    "driver",
    "options",
    "shape_px",
    "pitch_um",
    "bits",
    "two_pi_level",
    "phase_sign",
    "carrier_period_px",
}


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .+()-]{0,63}", name):
        raise ValueError("a name is 1 to 64 letters, digits, spaces or _ . + - ( )")
    return name


Name = Annotated[str, AfterValidator(_check_name)]
PanelSide = Annotated[int, Field(ge=1, le=MAX_PANEL_SIDE)]
Timeout = Annotated[float, Field(gt=0, le=MAX_TIMEOUT_S)]


def overlap(first: Box, second: Box) -> bool:
    """Returns whether two boxes share a pixel."""
    return (
        first.top < second.top + second.height
        and second.top < first.top + first.height
        and first.left < second.left + second.width
        and second.left < first.left + first.width
    )


class DeviceConfig(Endpoint):
    """Any device. One on another PC has the `address` and `server_key` of the service there."""

    # An entry point's name or "module:Class".
    driver: str
    options: dict[str, Any] = Field(default_factory=dict)
    timeout_s: Timeout = 10


class SlmConfig(DeviceConfig, GrownSettings):
    """One `[slms.NAME]` table: a phase or amplitude panel, or a DMD. Pairs are rows, then columns."""

    LATER_KEYS = ("carrier_period_px",)

    shape_px: tuple[PanelSide, PanelSide]
    pitch_um: PositiveFloat
    bits: int = Field(8, ge=1, le=16)
    settle_ms: float = Field(300, ge=0, le=60_000)
    # For a panel that spreads its picture over time, as a DMD in video mode does. Every exposure then lasts a
    # whole number of these periods.
    frame_period_ms: Annotated[float, Field(gt=0, le=1000)] | None = None
    # The level that gives 2π at the bench's wavelength. None means one past the top level.
    two_pi_level: PositiveFloat | None = None
    phase_sign: Literal[1, -1] = 1
    # The vendor's flatness correction: an image whose full range is one wave.
    flatness_image: str | None = None
    # The value in the flatness file that means one wave. None takes it from the file's format.
    flatness_two_pi_level: PositiveFloat | None = None
    # A blazed grating under every pattern: its period down the panel and across it, or 0 for none. The beam's
    # axis follows its first order, so the unmodulated light leaves that axis.
    carrier_period_px: tuple[float, float] = (0, 0)

    @model_validator(mode="after")
    def _check_carrier(self) -> Self:
        if any(0 < abs(period_px) < 3 for period_px in self.carrier_period_px):
            raise ValueError("carrier_period_px must be at least 3, or the grating has no blaze")
        if any(self.carrier_period_px) and (self.two_pi_level or 0) > self.top_level + 1:
            raise ValueError("carrier_period_px needs a stroke of 2π, and two_pi_level is out of reach")
        return self

    @property
    def top_level(self) -> int:
        """The highest grey level that the panel takes."""
        return (1 << self.bits) - 1

    @property
    def has_few_levels(self) -> bool:
        """Whether rounding to its levels costs so much that masks are trained for them."""
        return self.bits <= MOST_BITS_OF_FEW_LEVELS


class Registration(Settings):
    """Where the network's output plane lies on the sensor, in raw sensor pixels."""

    centre_px: tuple[float, float]
    pixels_per_neuron: PositiveFloat
    rotation_deg: float = 0
    flip_rows: bool = False
    flip_columns: bool = False


class CameraConfig(DeviceConfig):
    """The `[camera]` table."""

    # Frames thrown away before each one that is kept, for a camera that lags despite its driver.
    discard_frames: int = Field(0, ge=0, le=100)
    registration: Registration | None = None


class LaserConfig(DeviceConfig):
    """The `[laser]` table. No command can set a power above `max_power_mw`."""

    max_power_mw: PositiveFloat
    # Switching on includes the warm-up.
    timeout_s: Timeout = 300


class StageConfig(DeviceConfig):
    """The `[stage]` table, for a stage that carries the camera along the beam."""

    timeout_s: Timeout = 120


class ServiceConfig(Endpoint):
    """With no address, the service takes a free port on loopback, and clients find it in the workspace."""

    # How long a client or a service may stay silent before the other gives it up for dead.
    timeout_s: float = Field(5, ge=0.2, le=MAX_TIMEOUT_S)


class BenchConfig(GrownSettings):
    """A checked bench file, as `load_bench` reads it. docs/reference/bench-file.md describes every key."""

    LATER_KEYS = ("lenses", "irises", "output", "material")

    version: Literal[1] = 1
    name: Name
    wavelength_nm: PositiveFloat
    neurons: tuple[Side, Side]
    neuron_pitch_um: PositiveFloat
    distances_mm: tuple[NonNegativeFloat, ...]
    slms: dict[Name, SlmConfig] = Field(max_length=MAX_LAYERS + 1)
    input: InputRegion
    layers: tuple[Layer, ...] = Field(min_length=1, max_length=MAX_LAYERS)
    lenses: tuple[LensConfig, ...] = Field((), max_length=MAX_PARTS)
    irises: tuple[IrisConfig, ...] = Field((), max_length=MAX_PARTS)
    output: OutputConfig | None = None
    material: MaterialConfig | None = None
    camera: CameraConfig
    shutter: DeviceConfig | None = None
    laser: LaserConfig | None = None
    stage: StageConfig | None = None
    meter: DeviceConfig | None = None
    service: ServiceConfig = ServiceConfig()
    # The simulator's own settings, which only its drivers read. Its presence marks the bench as simulated.
    simulation: dict[str, Any] | None = None
    # The bench file's own path. The loader fills it in.
    file: str | None = None

    @field_validator("name", mode="before")
    @classmethod
    def _compose_accents(cls, name: Any) -> Any:
        return unicodedata.normalize("NFC", name) if isinstance(name, str) else name

    @model_validator(mode="after")
    def _check_planes(self) -> Self:
        if len(self.distances_mm) != len(self.layers) + 1:
            raise ValueError(f"{len(self.layers)} layers need {len(self.layers) + 1} distances_mm")
        for region in self.regions():
            if region.slm not in self.slms:
                raise ValueError(f"no SLM is called {region.slm!r}.{did_you_mean(region.slm, self.slms)}")
            if self.pixels_per_neuron(region) > MAX_PANEL_SIDE:
                raise ValueError(f"one neuron does not fit on {region.slm!r}")
            if not self.box(region).lies_within(self.slms[region.slm].shape_px):
                raise ValueError(f"a plane at {tuple(self.box(region))} does not fit on {region.slm!r}")
        for first, second in combinations(self.regions(), 2):
            if first.slm == second.slm and overlap(self.box(first), self.box(second)):
                raise ValueError(
                    f"the planes at {tuple(self.box(first))} and {tuple(self.box(second))} overlap on "
                    f"{first.slm!r}. Give each its own top_px and left_px."
                )
        return self

    @model_validator(mode="after")
    def _check_beam_path(self) -> Self:
        for part in (*self.lenses, *self.irises):
            part.check_place(self.distances_mm)
        if any(self.slms[self.input.slm].carrier_period_px):
            raise ValueError(f"{self.input.slm} shows the input, so it cannot have a carrier_period_px")
        has_holder = any(isinstance(layer, FixedLayer) and layer.takes_any_print for layer in self.layers)
        if has_holder and (not self.simulated or self.service.address):
            raise ValueError(
                f'fixed = "{ANY_PRINT}" is for a simulated bench that is served from this workspace. Give '
                "the hash of the print that is mounted"
            )
        return self

    @model_validator(mode="after")
    def _check_devices(self) -> Self:
        if taken := sorted(self.slms.keys() & INSTRUMENTS):
            raise ValueError(f"an SLM cannot be called {taken[0]!r}")
        addresses = [end.address for end in (self.service, *self.devices().values()) if end.address]
        if shared := [address for address in addresses if addresses.count(address) > 1]:
            raise ValueError(f"{shared[0]} is given twice. Each device needs a port of its own.")
        return self

    @model_validator(mode="after")
    def _check_frame_periods(self) -> Self:
        periods_ms = {name: slm.frame_period_ms for name, slm in self.slms.items() if slm.frame_period_ms}
        if len(set(periods_ms.values())) > 1:
            stated = ", ".join(f"{name} has {period_ms:g}" for name, period_ms in periods_ms.items())
            raise ValueError(f"the panels' frame_period_ms differ ({stated}). Run them at one refresh rate.")
        return self

    @property
    def frame_period_s(self) -> float | None:
        """The period, in seconds, of which every exposure is a whole number. None if no panel has one."""
        for slm in self.slms.values():
            if slm.frame_period_ms is not None:
                return slm.frame_period_ms / 1e3
        return None

    @property
    def argument(self) -> str:
        """What to type after `--bench` to get this bench: its file's path, or a preset's name."""
        return self.file or self.name

    @property
    def title(self) -> str:
        """The bench as a sentence names it, such as "the simulated bench sim"."""
        return f"the simulated bench {self.name}" if self.simulated else f"bench {self.name}"

    def command(self, *arguments: str) -> str:
        """Returns the command line that runs labctl with `arguments` on this bench, for a hint."""
        return labctl_command(*arguments, "--bench", self.argument)

    def hardware(self) -> dict[str, Any]:
        """Returns the settings that a calibration rests on, as JSON: the optics, camera and panels."""
        settings = self.model_dump(mode="json", include=OPTICS_KEYS)
        for name, device in {"camera": self.camera, **self.slms}.items():
            settings[f"device {name}"] = device.model_dump(mode="json", include=DEVICE_KEYS)
        return settings

    def hardware_hash(self) -> str:
        """Returns the SHA-256 of `hardware` and of any simulation, by which a moved file is recognised."""
        described = json.dumps([self.hardware(), self.simulation], sort_keys=True, default=str)
        return hashlib.sha256(described.encode()).hexdigest()

    def in_workspace(self) -> Self:
        """Returns these settings under the name by which the workspace knows their file.

        That is the file's own `name`, unless another bench file had it first. Then it has a number added.
        """
        if self.file is None:
            return self
        name = claim_name(Claim(stated_name=self.name, file=self.file, hardware=self.hardware_hash()))
        return self if name == self.name else self.model_copy(update={"name": name})

    def devices(self) -> dict[str, DeviceConfig]:
        """Returns every device by name, those that make the table safe first."""
        instruments = {name: device for name in INSTRUMENTS if (device := getattr(self, name))}
        return instruments | self.slms

    @property
    def folder(self) -> str | None:
        """The folder of the bench file, or None for a preset."""
        return str(Path(self.file).parent) if self.file else None

    def path(self, typed: str | Path) -> Path:
        """Returns a path that was typed in the bench file. A relative one starts at the file's folder."""
        return Path(self.folder or "") / Path(typed).expanduser()

    @property
    def state_dir(self) -> Path:
        """The workspace's folder for this bench's calibration, latch and service."""
        return state_folder(self.in_workspace().name)

    def portable(self) -> dict[str, Any]:
        """Returns the settings as JSON, without what differs between PCs that share one bench file."""
        flatness = {"flatness_image", "flatness_two_pi_level"}
        local: dict[str, Any] = {"file": True, "service": True, "slms": {"__all__": flatness}}
        return self.model_dump(mode="json", exclude=local)

    @property
    def simulated(self) -> bool:
        """Whether the bench has a `[simulation]` table, and so no real device."""
        return self.simulation is not None

    @property
    def planes(self) -> tuple[Region | FixedLayer, ...]:
        """The input and then the layers, printed ones included. Everything numbers the planes like this."""
        return (self.input, *self.layers)

    @property
    def panel_planes(self) -> dict[int, Region]:
        """The planes that an SLM shows, by their number among all the `planes`."""
        return {number: plane for number, plane in enumerate(self.planes) if isinstance(plane, Region)}

    @property
    def has_print(self) -> bool:
        """Whether any layer is printed."""
        return len(self.panel_planes) < len(self.planes)

    def regions(self) -> list[Region]:
        """Returns the parts of the panels that are in the beam. `panel_planes` has their numbers."""
        return list(self.panel_planes.values())

    def neurons_of(self, plane: PlaneConfig) -> tuple[int, int]:
        """Returns the rows and columns of a plane's own neurons, which lie in the middle of `neurons`."""
        return plane.neurons or self.neurons

    def pitch_um_of(self, plane: PlaneConfig | OutputConfig | None) -> float:
        """Returns the width of a plane's neurons, in µm. Give `output` for the output plane's."""
        return (plane.neuron_pitch_um if plane else None) or self.neuron_pitch_um

    def pixels_per_neuron(self, region: Region) -> float:
        """Returns how many panel pixels one neuron of a plane spans. It need not be a whole number."""
        return self.pitch_um_of(region) / self.slms[region.slm].pitch_um / region.magnification

    def box(self, region: Region) -> Box:
        """Returns the panel pixels that a plane covers."""
        rows, columns = self.slms[region.slm].shape_px
        height, width = (round(count * self.pixels_per_neuron(region)) for count in self.neurons_of(region))
        top = (rows - height) // 2 if region.top_px is None else region.top_px
        left = (columns - width) // 2 if region.left_px is None else region.left_px
        return Box(top, left, height, width)

    def geometry(self, classes: int = 10) -> Geometry:
        """Returns the network that this bench realises, in SI units, with a detector for each class."""
        return bench_geometry(self, classes)
