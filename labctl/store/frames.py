"""A measurement's saved camera frames on disk: `frames/UID.npz`, written once and read frame by frame."""

import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from labctl.devices.config import Registration
from labctl.errors import LabctlError, require_known_format
from labctl.files import home
from labctl.optics.geometry import Box
from labctl.settings import Settings
from labctl.store.catalogue import RECORD, reading
from labctl.store.measurement import MeasurementSummary
from labctl.store.measurements import load_measurement

FORMAT_VERSION = 1
# What the frames of one measurement may take.
MAX_FRAME_BYTES = 4_000_000_000
MAX_RECORD_BYTES = 200_000_000
# An array of this many bytes a pixel, with its header, is the largest that a file holds.
LARGEST_PIXEL_BYTES = 4
LARGEST_INPUT_BYTES = 1 << 24

WhichFrames = Literal["wrong", "all"]


class FramesRecord(Settings):
    """What a file of frames says about them.

    Attributes:
        which: Whether the frames of all images were asked for, or only those of the wrong answers.
        left_out: How many more wrong answers there were than fitted within the limit.
        crop: The part of the sensor that every frame covers, in pixels.
        registration: Where the network's output plane lay on the sensor.
        saturation_level: The count at which a pixel is saturated.
        exposures_s: For each image, by its position in the measurement, the exposure in each pass.
        dark_exposures_s: For each pass, the exposures at which a dark frame is kept.
    """

    format_version: int = FORMAT_VERSION
    which: WhichFrames
    left_out: int = 0
    crop: Box
    registration: Registration
    saturation_level: int
    exposures_s: dict[int, Annotated[list[float], Field(min_length=1)]]
    dark_exposures_s: list[list[float]]


@dataclass(frozen=True, eq=False)
class SavedFrame:
    """The camera's frame that gave one image's readings in one pass.

    Attributes:
        counts: The (rows, columns) raw counts in the `crop` of the sensor, as the camera gave them.
        dark_counts: The mean of the dark frames that were taken off the readings, with the same shape.
        exposure_s: The exposure of both, in seconds.
    """

    counts: NDArray[np.uint8 | np.uint16]
    dark_counts: NDArray[np.float32]
    exposure_s: float


def frames_folder() -> Path:
    """Returns the workspace's folder of saved frames, which may not exist yet."""
    return home() / "frames"


def frames_path(uid: str) -> Path:
    """Returns the file for the frames of the measurement with this `uid`, whether or not it saved any."""
    if not uid.isalnum():
        raise LabctlError(f"{uid!r} is not the uid of a measurement.")
    return frames_folder() / f"{uid}.npz"


def frame_name(position: int, pass_index: int) -> str:
    """Returns the name of the array that holds an image's frame in a pass. Both count from 0."""
    return f"frame_{position}_{pass_index}"


def dark_name(pass_index: int, exposure_index: int) -> str:
    """Returns the name of the array that holds a pass's dark frame at one of its `dark_exposures_s`."""
    return f"dark_{pass_index}_{exposure_index}"


def input_name(position: int) -> str:
    """Returns the name of the array that holds the grey levels of an image."""
    return f"input_{position}"


class SavedFrames:
    """The frames that one measurement saved. Each is read from the disk when it is asked for.

    Use it in a `with` block, or call `close`, so that the file is released.

    Attributes:
        path: The file, which `numpy.load` can read too.
        record: Where the frames lie on the sensor, and their exposures.

    Raises:
        LabctlError: The file is damaged, or comes from a newer labctl.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            self._archive = zipfile.ZipFile(path)
        try:
            self.record = self._read_record()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "SavedFrames":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Releases the file."""
        self._archive.close()

    def __len__(self) -> int:
        return len(self.record.exposures_s)

    def __iter__(self) -> Iterator[int]:
        """Yields the position in the measurement, counted from 0, of each image that has frames."""
        return iter(self.record.exposures_s)

    def __contains__(self, position: int) -> bool:
        return position in self.record.exposures_s

    def frame(self, position: int, pass_index: int = -1) -> SavedFrame:
        """Returns the frame of the image at a position in the measurement, by default in the last pass.

        Raises:
            LabctlError: That frame was not saved, or it is damaged.
        """
        exposures_s = self._exposures_of(position)
        if not -len(exposures_s) <= pass_index < len(exposures_s):
            raise LabctlError(f"The passes count from 0 to {len(exposures_s) - 1}, not to {pass_index}.")
        pass_index %= len(exposures_s)
        exposure_s = exposures_s[pass_index]
        shape = (self.record.crop.height, self.record.crop.width)
        max_bytes = LARGEST_PIXEL_BYTES * shape[0] * shape[1] + 1024
        with reading(self.path):
            exposure_index = self.record.dark_exposures_s[pass_index].index(exposure_s)
            counts = self._array(frame_name(position, pass_index), max_bytes).reshape(shape)
            dark_counts = self._array(dark_name(pass_index, exposure_index), max_bytes).reshape(shape)
        return SavedFrame(counts, dark_counts, exposure_s)

    def input(self, position: int) -> NDArray[np.uint8]:
        """Returns the (height, width) grey levels of the image at a position. It raises as `frame` does."""
        self._exposures_of(position)
        with reading(self.path):
            return self._array(input_name(position), LARGEST_INPUT_BYTES)

    def _exposures_of(self, position: int) -> list[float]:
        if position not in self:
            raise LabctlError(f"No frame was saved for the image at position {position}.")
        return self.record.exposures_s[position]

    def _read_record(self) -> FramesRecord:
        with reading(self.path):
            self._require_size(RECORD, MAX_RECORD_BYTES)
            record = json.loads(self._archive.read(RECORD))
            require_known_format(self.path, record["format_version"], FORMAT_VERSION)
        return FramesRecord.parse(record, str(self.path))

    def _array(self, name: str, max_bytes: int) -> NDArray[Any]:
        self._require_size(f"{name}.npy", max_bytes)
        with self._archive.open(f"{name}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def _require_size(self, member: str, max_bytes: int) -> None:
        if self._archive.getinfo(member).file_size > max_bytes:
            raise ValueError(f"{member} is too large")


def has_frames(measurement: MeasurementSummary) -> bool:
    """Returns whether a measurement is stored with frames."""
    return measurement.uid is not None and frames_path(measurement.uid).is_file()


def load_frames(measurement: MeasurementSummary | int | str) -> SavedFrames:
    """Opens the camera frames that a measurement saved. It takes the measurement, its `id` or its `uid`.

    Raises:
        LabctlError: There is no such measurement, it saved no frames, or their file is damaged.

    Example:
        >>> with labctl.load_frames(7) as frames:
        ...     peaks = [frames.frame(position).counts.max() for position in frames]
    """
    if not isinstance(measurement, MeasurementSummary):
        measurement = load_measurement(measurement)
    if not has_frames(measurement):
        raise LabctlError(
            f"Measurement {measurement.id} has no saved frames. Measure again with --save-frames."
        )
    return SavedFrames(frames_path(str(measurement.uid)))
