"""What one camera frame tells the person at the mirrors."""

import math
from typing import Any

import cv2
import numpy as np

from labctl.acquire.corrections import Corrections
from labctl.devices.control import BenchStatus, Frame
from labctl.diagnostics.alignment import LABEL_PREFIX
from labctl.errors import LabctlError
from labctl.measuring.detectors import DetectorMap
from labctl.optics.geometry import Geometry
from labctl.optics.heads import DEFAULT_HEAD
from labctl.store.calibration import Calibration
from labctl.store.catalogue import mask_path, read_record

HISTOGRAM_BINS = 64
# With no calibration, the dark level is taken to be that of the darkest pixels.
DARKEST_SHARE = 0.05
SPOT_SIDE_PX = 640
MIN_SPOT_SHARE = 0.005


class Scene:
    """Where the beam's axis and the detectors lie on the sensor, under what the bench shows now."""

    def __init__(self, status: BenchStatus, calibration: Calibration) -> None:
        self._camera = calibration.camera
        self._config = status.config
        self._hot = tuple(np.array(self._camera.hot_pixels if self._camera else (), np.intp).reshape(-1, 2).T)
        corrections = Corrections(status, calibration, "none" if status.calibration_set_aside else "all")
        self._registration = corrections.layout.camera
        self._detectors: DetectorMap | None = None
        self.description: dict[str, Any] = {"axis": self._registration.centre_px, "detectors": []}
        try:
            if not corrections.knows_camera:
                calibrate = status.config.command("calibrate")
                raise LabctlError(f"The detectors' places are not known yet. Run `{calibrate}`.")
            geometry, names = _network_on(status)
            self._detectors = DetectorMap(geometry, self._registration, status.camera_shape)
        except LabctlError as error:
            self._detectors = None
            self.description["note"] = str(error)
        else:
            corners = self._detectors.corners_px.round(2).tolist()
            self.description["detectors"] = [
                {"name": name, "corners": own} for name, own in zip(names, corners, strict=True)
            ]

    def read(self, frame: Frame) -> dict[str, Any]:
        """Returns, as JSON, a whole frame's histogram, each detector's share and the brightest spot."""
        top = frame.saturation_level
        tally = cv2.calcHist([frame.counts], [0], None, [top + 1], [0, top + 1]).ravel().astype(np.int64)
        darkest = int(np.searchsorted(tally.cumsum(), DARKEST_SHARE * tally.sum()))
        dark = round(self._camera.dark_level) if self._camera else darkest
        shares: list[float] = []
        if self._detectors:
            light = self._detectors.read(frame.counts[self._detectors.crop.slices])
            light = (light - dark * self._detectors.areas_px).clip(0)
            shares = (light / max(light.sum(), 1)).round(4).tolist()
        edges = np.arange(HISTOGRAM_BINS) * (top + 1) // HISTOGRAM_BINS
        return {
            "sequence": frame.sequence,
            "exposure_ms": frame.exposure_s * 1e3,
            "saturation_level": top,
            "dark": dark,
            "saturated": int(tally[top] - np.count_nonzero(frame.counts[self._hot] >= top)),
            "histogram": np.add.reduceat(tally, edges).tolist(),
            "shares": shares,
            "winner": int(DEFAULT_HEAD.classify(np.array([shares]))[0]) if shares else -1,
            **self._spot(frame, dark),
        }

    def _spot(self, frame: Frame, dark: int) -> dict[str, Any]:
        """The middle of all that is over half as bright as the peak. The median takes out hot pixels."""
        step = math.ceil(max(frame.counts.shape) / SPOT_SIDE_PX)
        rows, columns = (side // step for side in frame.counts.shape)
        binned = cv2.resize(
            frame.counts[: rows * step, : columns * step], (columns, rows), interpolation=cv2.INTER_AREA
        )
        smooth = cv2.medianBlur(binned, 3)
        peak = int(smooth.max()) - dark
        if peak <= MIN_SPOT_SHARE * frame.saturation_level:
            return {"white": frame.saturation_level, "peak_per_ms": None, "spot": None, "off_axis_um": None}
        moments = cv2.moments((smooth.astype(np.float32) - (dark + peak / 2)).clip(0))
        spot = [(moments[axis] / moments["m00"] + 0.5) * step - 0.5 for axis in ("m01", "m10")]
        off_px = math.dist(spot, self._registration.centre_px)
        return {
            "white": dark + peak,
            "peak_per_ms": peak / (frame.exposure_s * 1e3),
            "spot": spot,
            "off_axis_um": off_px / self._registration.pixels_per_neuron * self._config.neuron_pitch_um,
        }


def _network_on(status: BenchStatus) -> tuple[Geometry, list[str]]:
    """The geometry and class names of the mask that is up, if this workspace has it. Else the default."""
    try:
        record = read_record(mask_path((status.label or "").removeprefix(LABEL_PREFIX)))
    except LabctlError:
        record = None
    geometry = Geometry.parse(record["geometry"], "the mask") if record else status.config.geometry()
    data = record["data"] if record else None
    return geometry, data["class_names"] if data else [str(label) for label in range(geometry.classes)]
