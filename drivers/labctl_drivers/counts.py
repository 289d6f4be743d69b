"""What a camera's numbers mean: how deep they are, and whether a frame is what it should be."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from labctl.devices.protocols import DeviceError, Levels
from labctl.settings import Settings

# So many different counts, all of them multiples of 4, are no accident.
ENOUGH_DISTINCT_COUNTS = 16
# Behind its queue, a camera that runs free has one frame in transfer and one being exposed.
FRAMES_UNDER_WAY = 2


class CameraOptions(Settings):
    """The options that every camera driver has."""

    # The sensor's own depth, for a format such as Mono16 that does not tell it.
    bits: int | None = Field(None, ge=8, le=16)
    left_aligned: bool = False
    # For a camera whose exposure cannot be set from here.
    fixed_exposure_ms: PositiveFloat | None = None


class CountFormat:
    """The shape and depth of a camera's frames. `saturation_level` is the highest count.

    Args:
        shape: A frame's rows and columns.
        format_bits: The bits a pixel of the format that the camera sends.
        options: The sensor's own depth and alignment, if the user stated them.

    Raises:
        DeviceError: The format has 16 bits and no depth is stated, or the stated depth exceeds the format's.
    """

    def __init__(self, shape: tuple[int, int], format_bits: int, options: CameraOptions) -> None:
        if format_bits == 16 and options.bits is None:
            raise DeviceError(
                "16-bit frames do not tell where the sensor saturates. Set options.bits to the sensor's"
                " depth, and left_aligned = true if the camera scales its counts up to 16 bits."
            )
        self._bits = options.bits or format_bits
        if self._bits > format_bits:
            raise DeviceError(f"options.bits is {self._bits}, but the camera sends {format_bits} bits.")
        self.shape = shape
        self.dtype = np.dtype(np.uint8 if format_bits <= 8 else np.uint16)
        self.saturation_level = (1 << self._bits) - 1
        self._shift = 8 * self.dtype.itemsize - self._bits if options.left_aligned else 0

    def checked(self, frame: NDArray[np.generic]) -> Levels:
        """Returns a frame's counts, right-aligned. They may share the frame's memory.

        Raises:
            DeviceError: The frame has another shape or type, or its counts contradict the stated depth.
        """
        if frame.shape != self.shape or frame.dtype != self.dtype:
            raise DeviceError(
                f"The camera sent {frame.dtype} of shape {frame.shape},"
                f" not {self.dtype} of shape {self.shape}."
            )
        counts: Levels = frame.view(self.dtype)
        if self._shift:
            counts = np.right_shift(counts, self._shift)
        elif self._bits > 8:
            self._check_alignment(counts)
        return counts

    def _check_alignment(self, counts: Levels) -> None:
        used_bits = int(np.bitwise_or.reduce(counts, axis=None))
        if used_bits > self.saturation_level:
            raise DeviceError(
                f"The camera sent a count of {counts.max()}, more than {self._bits} bits hold."
                " Correct options.bits, or set left_aligned = true."
            )
        # This is the lowest bit that any count has set.
        step = used_bits & -used_bits
        if self._bits == 16 and step >= 4 and len(np.unique(counts)) >= ENOUGH_DISTINCT_COUNTS:
            raise DeviceError(
                f"Counts move in steps of {step}, so saturation would go unseen."
                f" Set options.bits = {17 - step.bit_length()} and left_aligned = true."
            )
