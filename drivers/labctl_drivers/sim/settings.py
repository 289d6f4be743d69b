"""The `[simulation]` table of a bench file. The defaults are those of a carefully aligned table."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, field_validator, model_validator

from labctl.devices.config import Registration
from labctl.settings import Settings

BlurWidth = Annotated[float, Field(ge=0, le=10)]
ShareBelowOne = Annotated[float, Field(ge=0, lt=1)]
Incidence = Annotated[float, Field(ge=0, le=20)]
SensorSide = Annotated[int, Field(ge=1, le=8192)]


class SensorSettings(Settings):
    """The table `[simulation.camera]`."""

    # Where the output plane truly lies. None takes the bench file's registration at its word.
    placement: Registration | None = None
    # None is just large enough for the output plane and a border.
    shape_px: tuple[SensorSide, SensorSide] | None = None
    bits: int = Field(12, ge=1, le=16)
    quantum_efficiency: float = Field(0.6, gt=0, le=1)
    electrons_per_count: PositiveFloat = 2.5
    shot_noise: bool = True
    read_noise_electrons: NonNegativeFloat = 6
    dark_level: NonNegativeInt = 64
    shortest_exposure_ms: PositiveFloat = 0.01
    longest_exposure_ms: PositiveFloat = 100
    # The camera hands out the frame that it took this many captures ago.
    queued_frames: int = Field(0, ge=0, le=64)
    # Added to the placement's rotation, and drawn evenly between minus and plus the value.
    turn_deg: float = Field(0, ge=0, le=180)
    hot_pixel_share: ShareBelowOne = 0
    # The cover glass makes the laser's light brighter and dimmer by this share, in slightly bent stripes.
    fringe_depth: ShareBelowOne = 0
    fringe_period_neurons: float = Field(25, ge=2)
    # How many specks lie on the whole sensor, and the largest radius of their shadows.
    dust_specks: int = Field(0, ge=0, le=1000)
    dust_radius_neurons: PositiveFloat = 4

    @model_validator(mode="after")
    def _check_exposures(self) -> Self:
        if self.shortest_exposure_ms > self.longest_exposure_ms:
            raise ValueError("shortest_exposure_ms is above longest_exposure_ms")
        return self


class LightSettings(Settings):
    """The table `[simulation.light]`."""

    power_mw: PositiveFloat = 1
    # On one camera pixel, from the plain beam at that power, after all filters and losses.
    photons_per_pixel_s: float = Field(50_000, ge=0, le=1e15)
    # The largest departure of the laser's output from its setpoint, as a share.
    drift: ShareBelowOne = 0
    drift_period_s: PositiveFloat = 600
    # From one frame to the next, too quick for the meter to follow.
    noise: ShareBelowOne = 0
    meter_noise: ShareBelowOne = 0.001
    # Where a Gaussian beam's intensity is 1/e², as a multiple of half the plane's width. None is even.
    beam_radius: PositiveFloat | None = None
    # Of the wavefront on the input. It is positive if the beam diverges, and None if it is collimated.
    wavefront_radius_m: float | None = None
    # On every camera pixel whatever the laser and the shutter do, as a share of `photons_per_pixel_s`.
    room_light: NonNegativeFloat = 0

    @field_validator("wavefront_radius_m")
    @classmethod
    def _check_radius(cls, radius_m: float | None) -> float | None:
        if radius_m == 0:
            raise ValueError("a radius cannot be 0. Leave it out for a collimated beam")
        return radius_m


class Simulation(Settings):
    """The table `[simulation]`. docs/reference/simulated-benches.md explains each key."""

    seed: NonNegativeInt = 0
    samples_per_pixel: int = Field(3, ge=1, le=16)
    # False makes each pixel a point, as it is in the model that networks are trained in.
    square_pixels: bool = True
    # A stop around each layer passes the layer and this many neurons on every side.
    stop_margin_neurons: NonNegativeFloat = 1
    # The standard deviation of the blur on the phase: one number, or [between rows, between columns].
    crosstalk_px: tuple[BlurWidth, BlurWidth] = (0.3, 0.3)
    crosstalk_form: Literal["gaussian", "exponential"] = "gaussian"
    # The blur is wider by this share where the level rises to the next pixel, and narrower where it falls.
    crosstalk_asymmetry: ShareBelowOne = 0
    # The stroke as a share of what the bench file says, and the size of an S-shaped bend in the response.
    stroke: PositiveFloat = 1
    s_curve_rad: NonNegativeFloat = 0
    # The stroke varies smoothly over each plane, from this share below its middle value to as much above.
    stroke_variation: float = Field(0, ge=0, le=0.5)
    # The share of a panel's area that its pixels cover. The gaps between them are dark.
    fill_factor: float = Field(1, ge=0.5, le=1)
    # The amplitude falls from 1 at level 0 to this, somewhere in the upper half of the stroke.
    lowest_amplitude: float = Field(1, gt=0, le=1)
    # The share of the power that a phase panel reflects without modulating it.
    unmodulated: ShareBelowOne = 0
    # An amplitude input passes the level to this power, and never less than one part in `input_contrast`.
    input_gamma: PositiveFloat = 1
    input_contrast: float | None = Field(None, gt=1)
    # Whether the relay of a phase input has the iris that it needs to show amplitudes.
    input_iris: bool = True
    # Flips each plane on each axis, and reverses each panel's phase, at the toss of a coin.
    random_orientations: bool = False
    # The largest ripple of the phase at the top level.
    flicker_rad: NonNegativeFloat = 0
    # Each modulator creeps to and fro by up to this, in a direction of its own.
    wander_px: float = Field(0, ge=0, le=3)
    wander_period_h: PositiveFloat = 24
    # The beam meets each panel from the side, at an angle that is drawn evenly between these two. It adds to
    # whatever the bench file has.
    incidence_deg: tuple[Incidence, Incidence] = (0, 0)
    # The hidden errors. Each of these four is drawn evenly between minus and plus the value.
    rotation_deg: float = Field(0, ge=0, le=2)
    stroke_error: ShareBelowOne = 0.05
    shift_px: float = Field(0.5, ge=0, le=100)
    distance_error: ShareBelowOne = 0.005
    # These two have exactly the size given, and a sign or a shape that is drawn.
    nonlinearity_rad: NonNegativeFloat = 0.25
    aberration_rad: NonNegativeFloat = 0.3
    # The share of the aberration's variance that is defocus and astigmatism. None leaves that to chance.
    aberration_second_order_share: float | None = Field(None, ge=0, le=1)
    # Each lens stands exactly this far from the axis, and along the beam, in directions that are drawn.
    lens_shift_mm: float = Field(0, ge=0, le=100)
    lens_defocus_mm: NonNegativeFloat = 0
    # Each print is off by up to this on each axis. None is `shift_px`.
    print_shift_neurons: float | None = Field(None, ge=0, le=100)
    # The standard deviation of each printed neuron's height.
    height_error_mm: NonNegativeFloat = 0
    # The prints' refractive index is exactly this far from the one typed, with a sign that is drawn.
    index_error: NonNegativeFloat = 0
    # Until the liquid crystal is within 2 % of its final state.
    settling_ms: NonNegativeFloat = 40
    # How far from the middle of the stage's travel the detector plane is.
    focus_offset_mm: float = 0
    stage_travel_mm: PositiveFloat = 50
    # An npy or npz file with the phases of the layers that are fixed by a hash.
    printed_phases: str | None = None
    camera: SensorSettings = SensorSettings()
    light: LightSettings = LightSettings()

    @field_validator("crosstalk_px", "incidence_deg", mode="before")
    @classmethod
    def _one_number_for_both(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else (value, value)

    @field_validator("incidence_deg")
    @classmethod
    def _check_angles(cls, angles_deg: tuple[float, float]) -> tuple[float, float]:
        if angles_deg[0] > angles_deg[1]:
            raise ValueError("give the smallest angle first, and then the largest")
        return angles_deg

    def random(self, purpose: str) -> np.random.Generator:
        """Returns a new generator that depends only on the seed and on `purpose`.

        Each effect has its own, so that switching one off leaves the others as they were.
        """
        # As one array, since NumPy converts a list one number at a time, and this runs for every frame.
        seed_words = [self.seed >> bit & 0xFFFFFFFF for bit in range(0, self.seed.bit_length() or 1, 32)]
        entropy = np.array([*seed_words, *purpose.encode()], np.uint32)
        return np.random.default_rng(entropy)
