"""One sample of images through a mask that is up, scored against the model."""

from dataclasses import dataclass
from datetime import UTC, datetime

from labctl.measuring.exposure import Exposure
from labctl.measuring.readout import Readout


@dataclass(frozen=True, eq=False)
class Run:
    """What a bench gave for a sample, in one go or over several."""

    taken_at: str
    drift: float | None
    exposure: Exposure
    camera_lagged: bool
    readout: Readout
    frames: int
    seconds: float
    acquisition_id: str = ""

    @property
    def exposure_s(self) -> float:
        return self.exposure.reference.exposure_s

    @property
    def reference_power_w(self) -> float | None:
        return self.exposure.reference.power_w


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
