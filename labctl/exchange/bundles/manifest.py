"""`bundle.json`, which says what a bundle holds. Its entries name members of the zip file."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from labctl.array_files import LOSSLESS_SUFFIXES
from labctl.csv_tables import CSV_SUFFIXES
from labctl.devices.config import Name
from labctl.settings import Settings
from labctl.store.calibrations import RESULT_ID
from labctl.store.measurement import MeasurementSummary

MANIFEST = "bundle.json"
FORMAT = "labctl-bundle"
FORMAT_VERSION = 1
MAX_MASKS = 100
MAX_BENCHES = 100
MAX_CALIBRATIONS = 2000
MAX_MEASUREMENTS = 20_000

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
ATTACHED_SUFFIXES = (*LOSSLESS_SUFFIXES, *CSV_SUFFIXES, ".gif", ".ppm", ".pbm", ".npy", ".npz")


class MaskEntry(Settings):
    """A mask's name, its file, and the file of its held-out images if it has some."""

    name: str
    file: str
    held_out: str | None


class CalibrationEntry(Settings):
    """The result of one calibration step."""

    id: Annotated[str, Field(pattern=f"^{RESULT_ID}$")]
    file: str


class Attachment(Settings):
    """A file that a bench file names, with the suffix that tells its kind."""

    file: str
    suffix: str

    @field_validator("suffix")
    @classmethod
    def _require_data(cls, suffix: str) -> str:
        if suffix not in ATTACHED_SUFFIXES:
            raise ValueError(f"a bundle takes only files that end in {', '.join(ATTACHED_SUFFIXES)}")
        return suffix


class BundledBench(Settings):
    """A bench that the other entries name.

    Attributes:
        name: What the exporting workspace calls it.
        file: Its bench file, or None if that could not be found.
        flatness: The flatness correction of each SLM that has one.
        printed_phases: The phases of a simulated bench's prints.
        calibration: For the table of an adapted mask, the id of the calibration to deploy that mask with.
    """

    name: Name
    file: str | None = None
    flatness: dict[str, Attachment] = Field(default_factory=dict)
    printed_phases: Attachment | None = None
    calibration: str | None = None


class MeasurementEntry(Settings):
    """A measurement's figures, the member of each of its parts, and that of any saved frames."""

    figures: MeasurementSummary
    parts: dict[str, str]
    frames: str | None


class Manifest(Settings):
    """What a bundle holds. Each mask comes after its parent, so the last is the one that was exported."""

    format: Literal["labctl-bundle"] = "labctl-bundle"
    format_version: int = FORMAT_VERSION
    labctl: str
    created: str
    masks: list[MaskEntry] = Field(min_length=1, max_length=MAX_MASKS)
    benches: list[BundledBench] = Field(max_length=MAX_BENCHES)
    calibrations: list[CalibrationEntry] = Field(max_length=MAX_CALIBRATIONS)
    measurements: list[MeasurementEntry] = Field(max_length=MAX_MEASUREMENTS)
    sha256: dict[str, Sha256]
