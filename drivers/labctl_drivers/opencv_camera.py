"""Webcams and other cameras that the operating system drives, through OpenCV."""

import math
import sys
from bisect import bisect
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from labctl.devices.config import CameraConfig
from labctl.devices.protocols import DeviceError, DeviceSetup, Levels
from labctl_drivers.counts import FRAMES_UNDER_WAY, CameraOptions, CountFormat
from labctl_drivers.libraries import LibraryDriver, reporting

OpenCvBackend = Literal["v4l2", "dshow", "msmf", "avfoundation"]
CHANNELS = ("blue", "green", "red")
CHANNEL_EDGES_NM = (490, 580)
# A sensor may go on with its old exposure for a frame or two.
EXPOSURE_DELAY_FRAMES = 2
V4L2_AUTOMATIC = 3


class ExposureCodes(NamedTuple):
    """How one backend spells manual exposure, and converts between seconds and CAP_PROP_EXPOSURE."""

    # The value of CAP_PROP_AUTO_EXPOSURE that means manual.
    manual: int
    encode: Callable[[float], int]
    decode_s: Callable[[float], float]


POWERS_OF_TWO = ExposureCodes(0, lambda seconds: round(math.log2(seconds)), lambda code: 2.0**code)
EXPOSURE_CODES = {
    "v4l2": ExposureCodes(1, lambda seconds: max(1, round(seconds * 1e4)), lambda code: code / 1e4),
    "dshow": POWERS_OF_TWO,
    "msmf": POWERS_OF_TWO,
}
USUAL_BACKENDS: dict[str, OpenCvBackend] = {"win32": "dshow", "darwin": "avfoundation"}
# OpenCV reports a missing permission just as it reports a missing camera.
WINDOWS_PERMISSION = "Desktop apps need camera access, under Settings > Privacy & security > Camera."
PERMISSIONS = {
    "v4l2": "Your user needs permission for it, usually through the group video.",
    "dshow": WINDOWS_PERMISSION,
    "msmf": WINDOWS_PERMISSION,
    "avfoundation": "Your terminal needs permission, under System Settings > Privacy & Security > Camera.",
}


class OpenCvOptions(CameraOptions):
    """The options of the driver `opencv`."""

    # A number, or on Linux a path such as /dev/v4l/by-id/...
    device: NonNegativeInt | str
    backend: OpenCvBackend = USUAL_BACKENDS.get(sys.platform, "v4l2")
    shape_px: tuple[PositiveInt, PositiveInt] | None = None
    fourcc: str | None = Field(None, pattern=r"^[ -~]{3,4}$")
    # The default is the one nearest the bench's wavelength.
    channel: Literal["blue", "green", "red"] | None = None
    # OpenCV cannot ask the camera for it.
    exposure_range_ms: tuple[PositiveFloat, PositiveFloat] = (1, 125)
    queued_frames: int = Field(4, ge=0, le=64)


class OpenCvCamera(LibraryDriver):
    """The driver `opencv`. Opening raises `DeviceError` if the camera ignores its format or its exposure."""

    exposure_range_s: tuple[float, float]

    def __init__(self, setup: DeviceSetup[CameraConfig]) -> None:
        import cv2

        self._cv2 = cv2
        options = self._options = setup.options(OpenCvOptions)
        self._fourcc = options.fourcc and options.fourcc.upper().ljust(4)
        self._is_16_bit = self._fourcc == "Y16 "
        nearest = CHANNELS[bisect(CHANNEL_EDGES_NM, setup.bench.config.wavelength_nm)]
        self._channel = CHANNELS.index(options.channel or nearest)
        with reporting("Cannot open the camera"), ExitStack() as resources:
            device = int(options.device) if str(options.device).isdecimal() else options.device
            self._video: Any = cv2.VideoCapture(device, _backend_code(cv2, options.backend))
            resources.callback(self._video.release)
            if not self._video.isOpened():
                raise DeviceError(
                    f"OpenCV cannot open camera {options.device} with the backend {options.backend}."
                    f" {PERMISSIONS[options.backend]} Is it plugged in, and closed in every other program?"
                )
            self._set_format()
            self._set_manual_exposure()
            self._stale_frames = max(options.queued_frames, int(self._get("BUFFERSIZE"))) + FRAMES_UNDER_WAY
            # A camera that sends something else is refused now, not in the middle of a run.
            self._read()
            self._identity = {
                "device": str(options.device),
                "format": "Y16" if self._is_16_bit else f"{CHANNELS[self._channel]} channel",
                "library": f"OpenCV {cv2.__version__}, {options.backend}",
            }
            self._resources = resources.pop_all()

    def check(self) -> None:
        """Raises `DeviceError` if the camera is no longer open."""
        if not self._video.isOpened():
            raise DeviceError("The camera is no longer open.")

    def set_exposure(self, exposure_s: float) -> float:
        """Sets the nearest exposure that the backend offers, and returns it. Both are in seconds.

        Raises:
            DeviceError: The camera refuses it, or reports one that is over 1.5 times longer or shorter.
        """
        shortest_s, longest_s = self.exposure_range_s
        if self._codes is None:
            return shortest_s
        wanted_s = min(max(exposure_s, shortest_s), longest_s)
        self._frames_at_old_exposure = EXPOSURE_DELAY_FRAMES
        accepted = self._set("EXPOSURE", self._codes.encode(wanted_s))
        # The camera may round to steps of its own.
        achieved_s = self._codes.decode_s(self._get("EXPOSURE"))
        if not accepted or not wanted_s / 1.5 <= achieved_s <= wanted_s * 1.5:
            raise DeviceError(
                f"The camera did not take an exposure of {wanted_s * 1e3:.3g} ms (it reports"
                f" {achieved_s * 1e3:.3g} ms). Narrow options.exposure_range_ms to what it offers,"
                " or try another backend."
            )
        return achieved_s

    def capture(self) -> Levels:
        """Discards the queued frames, and returns the next one's counts, (rows, columns).

        Raises:
            DeviceError: No frame comes, or it is not of the format that was set.
        """
        with reporting("Cannot take a frame"):
            # Counted, not timed: on a busy PC a queued frame can take as long to fetch as a new one.
            for _ in range(self._stale_frames + self._frames_at_old_exposure):
                self._next_frame()
            self._frames_at_old_exposure = 0
            return self._read()

    def _next_frame(self) -> Any:
        # On DirectShow grab() consumes no frame, so even one that is thrown away has to be read.
        succeeded, frame = self._video.read()
        if not succeeded:
            raise DeviceError("The camera sent no frame. Check its cable.")
        return frame

    def _read(self) -> Levels:
        frame = self._next_frame()
        if self._is_16_bit and frame.dtype == np.uint8 and frame.size == 2 * math.prod(self.shape):
            # Some versions hand over the raw bytes.
            frame = frame.reshape(-1).view("<u2").reshape(self.shape)
        elif frame.ndim == 3 and not self._is_16_bit:
            # A grey mixed from the channels would hide the saturation of the one that the laser lights.
            frame = np.ascontiguousarray(frame[:, :, self._channel])
        return self._format.checked(frame)

    def _set_format(self) -> None:
        wanted_shape = self._options.shape_px
        if wanted_shape:
            self._set("FRAME_WIDTH", wanted_shape[1])
            self._set("FRAME_HEIGHT", wanted_shape[0])
        if self._fourcc and not self._set("FOURCC", _fourcc_code(self._fourcc)):
            raise DeviceError(f"The camera does not offer the format {self._fourcc.strip()}.")
        if self._fourcc != "MJPG" and self._get("FOURCC") == _fourcc_code("MJPG"):
            raise DeviceError(
                'The camera sends JPEG, which alters counts. Set options.fourcc = "YUYV" ("YUY2" on Windows),'
                ' or "MJPG" to accept that.'
            )
        # Last, because a change of size or format can switch conversion back on.
        if self._is_16_bit:
            self._set("CONVERT_RGB", 0)
        self.shape = (int(self._get("FRAME_HEIGHT")), int(self._get("FRAME_WIDTH")))
        if wanted_shape not in (None, self.shape):
            raise DeviceError(f"The camera does not offer shape_px {wanted_shape}; it chose {self.shape}.")
        self._format = CountFormat(self.shape, 16 if self._is_16_bit else 8, self._options)
        self.saturation_level = self._format.saturation_level

    def _set_manual_exposure(self) -> None:
        options = self._options
        # A monochrome camera has no white balance, so a refusal means nothing.
        self._set("AUTO_WB", 0)
        self._frames_at_old_exposure = 0
        self._codes: ExposureCodes | None = None
        if options.fixed_exposure_ms is not None:
            self.exposure_range_s = (options.fixed_exposure_ms / 1e3, options.fixed_exposure_ms / 1e3)
            return
        if options.backend == "v4l2":
            # An environment variable can make this backend scale every value to 0..1.
            self._set("MODE", 0)
            # Some cameras go to manual only from automatic. Others have no automatic mode, and refuse this.
            self._set("AUTO_EXPOSURE", V4L2_AUTOMATIC)
        codes = self._codes = EXPOSURE_CODES.get(options.backend)
        if codes is None or not self._set("AUTO_EXPOSURE", codes.manual):
            raise DeviceError(
                f"Automatic exposure cannot be switched off through {options.backend}. Try another backend,"
                " or fix the exposure with the maker's tool and state it in options.fixed_exposure_ms."
            )
        low_s, high_s = (codes.decode_s(codes.encode(ms / 1e3)) for ms in sorted(options.exposure_range_ms))
        self.exposure_range_s = (low_s, high_s)
        # Both ends are tried now, which also shows up a camera that ignores the setting.
        self.set_exposure(high_s)
        self.set_exposure(low_s)

    def _set(self, name: str, value: float) -> bool:
        return bool(self._video.set(getattr(self._cv2, f"CAP_PROP_{name}"), value))

    def _get(self, name: str) -> float:
        return float(self._video.get(getattr(self._cv2, f"CAP_PROP_{name}")))


def _backend_code(cv2: Any, backend: OpenCvBackend) -> int:
    codes = {name: int(getattr(cv2, f"CAP_{name.upper()}")) for name in get_args(OpenCvBackend)}
    present = [name for name, code in codes.items() if cv2.videoio_registry.hasBackend(code)]
    if backend in present:
        return codes[backend]
    remedy = f'Set options.backend = "{present[0]}".' if present else "It has no camera backend at all."
    raise DeviceError(f"This build of OpenCV lacks the backend {backend}. {remedy}")


def _fourcc_code(fourcc: str) -> int:
    return int.from_bytes(fourcc.encode(), "little")
