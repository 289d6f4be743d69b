"""All that is known of one table. Each step of a calibration makes a new, immutable one from the last."""

import hashlib
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationError

from labctl.devices.control import BenchControl, Timing
from labctl.devices.layout import Layout
from labctl.errors import LabctlError
from labctl.settings import Settings

Step = Literal["camera", "timing", "registration", "response", "twin"]
STEPS: tuple[Step, ...] = get_args(Step)


class CameraFacts(Settings):
    # For probes: the plain beam fills about a quarter of the range, if the camera can expose that long.
    exposure_s: float
    dark_level: float
    read_noise_counts: float
    # Shot noise: the variance that each count adds.
    variance_per_count: float
    nonlinearity: float
    hot_pixels: tuple[tuple[int, int], ...]


class Curve(Settings):
    """At even steps from the lowest drive to the highest."""

    amplitude: tuple[float, ...]
    phase_rad: tuple[float, ...] = ()

    def phase_at_levels(self, top_level: int) -> NDArray[np.float32]:
        known = np.linspace(0, top_level, len(self.phase_rad))
        return np.interp(np.arange(top_level + 1), known, self.phase_rad).astype(np.float32)


class Reference(Settings):
    """Binned frames of fixed probes, and how much they differ when simply taken again."""

    frames: tuple[tuple[int, ...], ...]
    repeatability: float


class Calibration(Settings):
    version: Literal[1] = 1
    # The id of the result that each step now rests on.
    results: dict[Step, str] = Field(default_factory=dict)
    camera: CameraFacts | None = None
    timing: Timing | None = None
    layout: Layout | None = None
    # By the name of each SLM that shows a layer; and the input's, against the amplitude asked for.
    responses: dict[str, Curve] = Field(default_factory=dict)
    input_response: Curve | None = None
    # The twin's parameters as far as they have been fitted. It is whole once `results` has "twin".
    model: dict[str, Any] = Field(default_factory=dict)
    reference: Reference | None = None

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]

    @classmethod
    def from_document(cls, document: bytes | None) -> Self:
        try:
            return cls() if document is None else cls.model_validate_json(document)
        except ValidationError as error:
            raise LabctlError(
                "The bench's calibration is damaged, or from a newer labctl. Upgrade labctl, or run "
                "`labctl calibrations clear` and calibrate again."
            ) from error

    def adopt_on(self, bench: BenchControl) -> None:
        bench.adopt(self.id, self.timing, self.model_dump_json().encode())
