"""Keeps the camera frames that gave a measurement's readings, on the disk and not in memory."""

import os
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labctl.devices.control import Frame
from labctl.errors import LabctlError
from labctl.files import WriteError, cause_of_failed_write, replace_file
from labctl.measuring.photometer import Photometer
from labctl.measuring.readout import STRETCH_IMAGES
from labctl.store import frames as store
from labctl.store.catalogue import RECORD
from labctl.store.frames import FramesRecord, WhichFrames
from labctl.store.measurement import Measurement
from labctl.store.measurements import save_measurement


def frames_called(name: str | None) -> WhichFrames | None:
    """Returns the choice of frames that a user typed, in any letter case, or raises LabctlError."""
    if name is None:
        return None
    if name.lower() == "wrong":
        return "wrong"
    if name.lower() == "all":
        return "all"
    raise LabctlError(f'The frames to save are "wrong" or "all", not {name!r}.')


class FrameRecorder:
    """Writes one measurement's frames to a hidden file, which `store_with` gives its name.

    A frame first waits in a scratch file, where a retake replaces it, until the references have vouched for
    its image and its answer is known. Use the recorder in a `with` block, which removes what was not stored.

    Args:
        which: Whether to keep the frames of all images, or only those of the wrong answers.
        images: The measurement's (count, height, width) grey images.
        passes: How many frames each image gives.
    """

    def __init__(self, which: WhichFrames, images: NDArray[np.uint8], passes: int) -> None:
        self._which = which
        self._images = images
        self._passes = passes
        self._partial = store.frames_folder() / f".{uuid.uuid4().hex}.partial"
        self._open_files = ExitStack()
        # The last pass is judged a stretch at a time, so it uses the same few places again and again.
        self._places = (passes - 1) * len(images) + min(len(images), STRETCH_IMAGES)
        self._waiting_exposures_s = np.zeros(self._places)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._open_files.close()
        with suppress(OSError):
            self._partial.unlink()

    def begin(self, photometer: Photometer) -> None:
        """Opens the files, for frames of the photometer's `crop`.

        Raises:
            LabctlError: The frames would be over the limit, or the disk has no room for them.
        """
        crop = photometer.crop
        saturation_level = photometer.imager.status.saturation_level
        self._pixel_type = np.min_scalar_type(saturation_level)
        self._frame_bytes = self._pixel_type.itemsize * crop.height * crop.width
        self._max_images = store.MAX_FRAME_BYTES // (self._passes * self._frame_bytes)
        self._record = FramesRecord(
            which=self._which,
            crop=crop,
            registration=photometer.corrections.layout.camera,
            saturation_level=saturation_level,
            exposures_s={},
            dark_exposures_s=[[] for _ in range(self._passes)],
        )
        self._left_out = 0
        with self._writing():
            self._partial.parent.mkdir(parents=True, exist_ok=True)
            self._require_room()
            scratch = tempfile.TemporaryFile(dir=self._partial.parent)  # noqa: SIM115
            self._scratch = self._open_files.enter_context(scratch)
            # Noisy frames would shrink by only a third, and the table would have to wait for that.
            self._archive = self._open_files.enter_context(zipfile.ZipFile(self._partial, "w"))

    def hold(self, pass_index: int, position: int, frame: Frame, dark_counts: NDArray[np.float32]) -> None:
        """Takes the newest frame of the image at a position in the sample, and its dark frame."""
        place = self._place(pass_index, position)
        self._waiting_exposures_s[place] = frame.exposure_s
        dark_exposures_s = self._record.dark_exposures_s[pass_index]
        with self._writing():
            self._scratch.seek(place * self._frame_bytes)
            # A count over the camera's stated range must not wrap round to a dark one.
            counts = frame.counts.clip(max=np.iinfo(self._pixel_type).max)
            self._scratch.write(counts.astype(self._pixel_type).tobytes())
            if frame.exposure_s not in dark_exposures_s:
                self._write(store.dark_name(pass_index, len(dark_exposures_s)), dark_counts)
                dark_exposures_s.append(frame.exposure_s)

    def settle(self, start: int, is_right: NDArray[np.bool_]) -> None:
        """Keeps the wanted frames of a finished stretch of the last pass, from position `start` on."""
        for position, was_right in enumerate(is_right, start):
            if was_right and self._which == "wrong":
                continue
            if len(self._record.exposures_s) < self._max_images:
                self._keep(position)
            else:
                self._left_out += 1

    def store_with(self, measurement: Measurement) -> Measurement:
        """Stores the measurement and its frames, and returns it with its `id` and `uid`.

        Raises:
            LabctlError: The workspace cannot be written.
        """
        record = self._record.model_copy(update={"left_out": self._left_out})
        with self._writing():
            self._archive.writestr(RECORD, record.model_dump_json())
            self._open_files.close()
            with self._partial.open("r+b") as file:
                os.fsync(file.fileno())
        # In this order, a file of frames with no measurement is always safe to prune.
        stored = save_measurement(measurement)
        assert stored.uid
        replace_file(self._partial, store.frames_path(stored.uid))
        return stored

    def _place(self, pass_index: int, position: int) -> int:
        if pass_index == self._passes - 1:
            position %= STRETCH_IMAGES
        return pass_index * len(self._images) + position

    def _keep(self, position: int) -> None:
        crop = self._record.crop
        exposures_s = []
        with self._writing():
            self._write(store.input_name(position), self._images[position])
            for pass_index in range(self._passes):
                place = self._place(pass_index, position)
                self._scratch.seek(place * self._frame_bytes)
                counts = np.frombuffer(self._scratch.read(self._frame_bytes), self._pixel_type)
                self._write(store.frame_name(position, pass_index), counts.reshape(crop.height, crop.width))
                exposures_s.append(float(self._waiting_exposures_s[place]))
        self._record.exposures_s[position] = exposures_s

    def _write(self, name: str, array: NDArray[Any]) -> None:
        with self._archive.open(f"{name}.npy", "w") as file:
            np.save(file, array, allow_pickle=False)

    def _require_room(self) -> None:
        crop = self._record.crop
        images = len(self._images)
        # With passes, every frame has to wait until the last pass has shown which answers are wrong.
        needs_all = self._which == "all" or self._passes > 1
        if needs_all and images > self._max_images:
            raise LabctlError(
                f"{images * self._passes:,} frames of {crop.height} x {crop.width} pixels are over the limit "
                f"of {store.MAX_FRAME_BYTES / 1e9:g} GB for one measurement. Measure at most "
                f"{self._max_images:,} images with --save-frames {self._which}."
            )
        needed_bytes = self._places * self._frame_bytes
        if self._which == "all":
            needed_bytes += images * self._passes * self._frame_bytes
        free_bytes = shutil.disk_usage(self._partial.parent).free
        if needed_bytes > free_bytes:
            raise LabctlError(
                f"Saving these frames needs up to {needed_bytes / 1e6:,.0f} MB, but the disk of "
                f"{self._partial.parent} has {free_bytes / 1e6:,.0f} MB free. Measure fewer images."
            )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        folder = self._partial.parent
        try:
            yield
        except OSError as error:
            cause = cause_of_failed_write(error, folder)
            raise WriteError(f"Cannot save the frames in {folder}: {cause}. Nothing was stored.") from error
