"""All that is known of one table. Each step of a calibration makes a new, immutable one from the last."""

import hashlib
import json
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from labctl.devices.config import BenchConfig
from labctl.devices.control import BenchControl, Timing
from labctl.devices.layout import Layout
from labctl.errors import LabctlError
from labctl.settings import GrownSettings, Settings
from labctl.store.sensor_gain import SensorGain
from labctl.store.twin_parameters import TwinParameters, nested

Step = Literal["camera", "timing", "registration", "response", "twin"]
STEPS: tuple[Step, ...] = get_args(Step)
# A curve is tabulated at this many drives, which are those of a probe's bytes.
CURVE_POINTS = 256


class CameraFacts(GrownSettings):
    """What the camera step has measured. Levels are in counts, and hot pixels are (row, column)."""

    LATER_KEYS = ("saturation_level", "beam_counts", "room_light_counts", "longest_exposure_s", "input_leak")

    # For probes: the plain beam fills about a quarter of the range, if the camera can expose that long.
    exposure_s: float
    dark_level: float
    read_noise_counts: float
    # Shot noise: the variance that each count adds.
    variance_per_count: float
    nonlinearity: float
    hot_pixels: tuple[tuple[int, int], ...]
    saturation_level: int | None = None
    # In the probes' exposure: the mean of the plain beam's bright part, and of light that is not the beam's.
    beam_counts: float | None = None
    room_light_counts: float | None = None
    # The longest that a probe's exposure could have been.
    longest_exposure_s: float | None = None
    # With no shutter: the light of a dark input, as a share of what a white one adds to it.
    input_leak: float | None = None


class Curve(Settings):
    """A panel's amplitude and phase, at even steps from the lowest drive to the highest."""

    amplitude: tuple[float, ...]
    phase_rad: tuple[float, ...] = ()

    def phase_at_levels(self, top_level: int) -> NDArray[np.float32]:
        """Returns the phase, in radians, at each grey level from 0 to `top_level`."""
        known = np.linspace(0, top_level, len(self.phase_rad))
        return np.interp(np.arange(top_level + 1), known, self.phase_rad).astype(np.float32)


class Reference(Settings):
    """Binned frames of fixed probes, and how much they differ when simply taken again."""

    frames: tuple[tuple[int, ...], ...]
    repeatability: float


class OwnTable(Settings):
    """How a lab's own table of phases compares with the curve that the camera's frames would give."""

    # Over the grey levels, apart from a constant.
    disagreement_rad: float
    stroke_rad: float
    fitted_stroke_rad: float


class Calibration(GrownSettings):
    """What the steps of calibration have found so far. With no step done, it is empty."""

    LATER_KEYS = ("input_phase", "prints", "sensor_gain")

    version: Literal[2] = 2
    # The id of the result that each step now rests on.
    results: dict[Step, str] = Field(default_factory=dict)
    camera: CameraFacts | None = None
    timing: Timing | None = None
    layout: Layout | None = None
    # By the name of each SLM that shows a layer; and the input's, against the amplitude asked for.
    responses: dict[str, Curve] = Field(default_factory=dict)
    input_response: Curve | None = None
    # Of an input of `kind = "phase"`: the phase at each grey level, for images that are encoded as phase.
    input_phase: Curve | None = None
    # The SLMs whose phase comes from the lab's own table. No fit changes their curves.
    own_tables: dict[str, OwnTable] = Field(default_factory=dict)
    # The twin's parameters, from the registration on. They are all fitted once `results` has "twin".
    model: TwinParameters | None = None
    # What the cover glass and its dust do to each reading. The twin step measures it.
    sensor_gain: SensorGain | None = None
    reference: Reference | None = None
    # The hash of each print that the reference was taken through, in the order of the layers.
    prints: tuple[str, ...] = ()
    # The ids of the calibrations that led to this one with no new twin step, oldest first.
    follows: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if "registration" in self.results and self.model is None:
            raise ValueError("the twin's parameters are missing")
        if "twin" in self.results and (self.model is None or self.model.counts is None):
            raise ValueError("the twin's parameter `counts` is missing")
        return self

    @cached_property
    def document(self) -> bytes:
        """The JSON that this calibration was read from, or else the JSON to store it as."""
        return self.model_dump_json().encode()

    @property
    def id(self) -> str:
        """A hash of the document as it was first written, which no later field or default can change."""
        return hashlib.sha256(self.document).hexdigest()[:12]

    @classmethod
    def from_document(cls, document: bytes | None, source: str = "The bench's calibration") -> Self:
        """Reads a stored calibration of any version so far. None gives an empty one.

        Raises LabctlError, naming `source`, if it is damaged or a key is unknown or missing.
        """
        if document is None:
            return cls()
        try:
            calibration = cls.parse(_upgraded(json.loads(document)), "")
        except (ValueError, LabctlError) as error:
            raise LabctlError(f"{source} is damaged, or from a newer labctl ({error}).") from error
        # This fills the cached property.
        vars(calibration)["document"] = document
        return calibration

    @classmethod
    def in_use_on(cls, bench: BenchControl) -> Self:
        """Returns an open bench's calibration, and raises LabctlError, with a way out, if it is damaged."""
        document = bench.calibration()
        try:
            return cls.from_document(document)
        except LabctlError as error:
            clear = bench.status().config.command("calibrations", "clear")
            raise LabctlError(f"{error} Upgrade labctl, or run `{clear}` and calibrate again.") from error

    def timing_on(self, config: BenchConfig) -> Timing:
        """Returns the measured timing, or else the one that the bench file has."""
        return self.timing or Timing.typed(config)

    def adopt_on(self, bench: BenchControl) -> None:
        """Makes this the calibration that every client of the bench uses."""
        bench.adopt(self.id, self.timing, self.document)


def _upgraded(values: Any) -> Any:
    """Version 1 held the twin's parameters in one flat table, which was empty before the registration."""
    if not isinstance(values, dict) or values.get("version") != 1:
        return values
    flat = values.get("model")
    model = nested(flat) | {"version": 1} if flat and isinstance(flat, dict) else None
    return values | {"version": 2, "model": model}
