"""Cameras that need their vendor's SDK, through slmsuite."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from pydantic import Field, PositiveFloat

from labctl.devices.config import BenchConfig, CameraConfig
from labctl.devices.protocols import DeviceError, DeviceSetup, Levels
from labctl_drivers.counts import FRAMES_UNDER_WAY, CameraOptions, CountFormat
from labctl_drivers.libraries import LibraryDriver, reporting
from labctl_drivers.slmsuite_loading import describe, load_model, logged_warnings
from labctl_drivers.slmsuite_manual_control import require_manual_control

CLASSES = {
    "alliedvision": "AlliedVision",
    "flir": "FLIR",
    "imagingsource": "ImagingSource",
    "mindvision": "MindVision",
    "mmcore": "MMCore",
    "thorlabs": "ThorCam",
}
MODELS = {module: f"slmsuite.hardware.cameras.{module}:{name}" for module, name in CLASSES.items()}
BETTER_DRIVERS = {
    "basler": ("basler", "searches every transport and may leave automatic exposure on"),
    "webcam": ("opencv", "mixes up the exposure codes of Linux and Windows"),
}
# With these a frame would be a sum or a blend of several, or no longer in sensor coordinates.
REFUSED_ARGUMENTS = ("averaging", "hdr", "rot", "fliplr", "flipud", "capture_attempts")


class SlmsuiteCameraOptions(CameraOptions):
    """The options of the driver `slmsuite-camera`."""

    # A vendor's name, or "module:name" for a class or function that returns a slmsuite camera.
    model: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    # For a camera that does not tell its own.
    exposure_range_ms: tuple[PositiveFloat, PositiveFloat] = (0.1, 1000)
    # The default is 0 for the models that expose on demand, and 4 for any other.
    queued_frames: int | None = Field(None, ge=0, le=64)


class SlmsuiteCamera(LibraryDriver):
    """The driver `slmsuite-camera`.

    Opening raises `DeviceError` unless the camera gives single monochrome frames under manual control.
    """

    def __init__(self, setup: DeviceSetup[CameraConfig]) -> None:
        options = self._options = setup.options(SlmsuiteCameraOptions)
        _refuse_unsound(options)
        create = load_model(options.model, MODELS)
        self._frame_timeout_s = setup.config.timeout_s / 2
        self._failure: str | None = None
        usual_queue = 0 if options.model.lower() in CLASSES else 4
        self._queued_frames = usual_queue if options.queued_frames is None else options.queued_frames
        with reporting(f"Cannot open {options.model}"), ExitStack() as resources, logged_warnings() as logged:
            camera = self._camera = create(**_arguments(options, setup.bench.config))
            resources.callback(_release, camera)
            require_manual_control(camera, logged)
            # A retry after a timeout would return the late frame of the attempt before.
            camera.capture_attempts = 1
            if np.ndim(camera._get_image_hw(self._frame_timeout_s)) == 3 and camera.color_channel is None:
                raise DeviceError(
                    "The camera sends colour. Set options.arguments.color_channel to the one that the laser"
                    " lights: 0, 1 or 2."
                )
            self.shape: tuple[int, int] = self._get_image().shape
            self._format = CountFormat(self.shape, camera.bitdepth, options)
            self.saturation_level = self._format.saturation_level
            self.exposure_range_s = self._find_exposure_range_s()
            self._identity = describe(camera, logged)
            self._resources = resources.pop_all()

    def check(self) -> None:
        """Raises `DeviceError` if a capture has failed since the camera was opened."""
        if self._failure:
            raise DeviceError(self._failure)

    def set_exposure(self, exposure_s: float) -> float:
        """Sets an exposure within `exposure_range_s`, and returns the one achieved. Both are in seconds."""
        shortest_s, longest_s = self.exposure_range_s
        if self._options.fixed_exposure_ms is not None:
            return shortest_s
        with reporting("Cannot set the exposure"):
            return float(self._camera.set_exposure(min(max(exposure_s, shortest_s), longest_s)))

    def capture(self) -> Levels:
        """Returns the counts, (rows, columns), of an exposure that began after this call.

        Raises:
            DeviceError: No frame came. Every later call fails too, until the camera is opened again.
        """
        self.check()
        try:
            with reporting("Cannot take a frame"), logged_warnings() as logged:
                if self._queued_frames:
                    self._drop_stale_frames()
                frame = self._get_image()
            # The Imaging Source's class only logs a failed exposure, and returns the frame before.
            if failures := [message for message in logged if "IC_SnapImage" in message]:
                raise DeviceError(f"Cannot take a frame: {failures[0]}")
        except DeviceError as error:
            # Frames have no numbers here, so one that comes late would put all the rest a frame behind.
            self._failure = str(error)
            raise
        return self._format.checked(np.ascontiguousarray(frame))

    def _drop_stale_frames(self) -> None:
        # Unless the class knows better, this drops two frames, however many are queued.
        self._camera.flush(self._frame_timeout_s)
        for _ in range(self._queued_frames + FRAMES_UNDER_WAY):
            self._get_image()

    def _get_image(self) -> Any:
        return self._camera.get_image(self._frame_timeout_s, transform=False, hdr=False, averaging=False)

    def _find_exposure_range_s(self) -> tuple[float, float]:
        options = self._options
        if options.fixed_exposure_ms is not None:
            return options.fixed_exposure_ms / 1e3, options.fixed_exposure_ms / 1e3
        bounds_s = self._camera.exposure_bounds_s
        if bounds_s is None or "exposure_range_ms" in options.model_fields_set:
            bounds_s = [ms / 1e3 for ms in options.exposure_range_ms]
        return float(min(bounds_s)), float(max(bounds_s))


def _refuse_unsound(options: SlmsuiteCameraOptions) -> None:
    name = options.model.lower().removeprefix("slmsuite.hardware.cameras.").partition(":")[0]
    if name == "xenics":
        raise DeviceError(
            "slmsuite's Xenics class cannot open a camera, because it misspells a function of the SDK."
            ' Name a corrected class of your own as options.model = "module:Class".'
        )
    if name in BETTER_DRIVERS:
        driver, fault = BETTER_DRIVERS[name]
        raise DeviceError(f'Use driver = "{driver}" for this camera: slmsuite\'s class {fault}.')
    if refused := options.arguments.keys() & REFUSED_ARGUMENTS:
        raise DeviceError(f"Remove options.arguments.{min(refused)}: labctl needs single, unaltered frames.")


def _arguments(options: SlmsuiteCameraOptions, bench: BenchConfig) -> dict[str, Any]:
    """Returns the constructor's arguments, with Micro-Manager's paths starting at the bench file."""
    arguments = dict(options.arguments)
    if options.model.lower() == "mmcore":
        for name in arguments.keys() & {"config", "path"}:
            # A configuration that is not there is left for slmsuite to find in Micro-Manager's folder.
            if bench.path(arguments[name]).exists():
                arguments[name] = str(bench.path(arguments[name]).absolute())
    return arguments


def _release(camera: Any) -> None:
    try:
        camera.close()
    finally:
        # slmsuite closes again on garbage collection, when the handle may belong to a newer connection.
        camera.close = lambda: None
