"""What one camera frame tells the person at the mirrors."""

import math
import re
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from labctl.acquire.corrections import Corrections
from labctl.class_labels import short_labels
from labctl.devices.control import BenchStatus, Frame
from labctl.diagnostics.alignment import LABEL_PREFIX, alignment_image
from labctl.errors import LabctlError
from labctl.measuring.detectors import DetectorMap
from labctl.optics.geometry import Geometry
from labctl.optics.heads import DEFAULT_HEAD, Head
from labctl.optics.heads.names import detector_names
from labctl.store.calibration import Calibration
from labctl.store.catalogue import mask_paths
from labctl.store.masks import load_mask

HISTOGRAM_BINS = 64
# With no calibration, the dark level is taken to be that of the darkest pixels.
DARKEST_SHARE = 0.05
SPOT_SIDE_PX = 640
MIN_SPOT_SHARE = 0.005


@dataclass(frozen=True)
class _ShownNetwork:
    """The network whose frames the camera sees."""

    geometry: Geometry
    head: Head
    class_names: list[str]
    # Counted from 1.
    shown_pass: int = 1
    # The class of the image on the input, which is known only while `labctl align` shows it.
    right: int | None = None


class Scene:
    """Where the beam's axis and the detectors lie on the sensor, under what the bench shows now."""

    def __init__(self, status: BenchStatus, calibration: Calibration) -> None:
        self._camera = calibration.camera
        self._config = status.config
        self._hot = tuple(np.array(self._camera.hot_pixels if self._camera else (), np.intp).reshape(-1, 2).T)
        corrections = Corrections(status, calibration, "none" if status.calibration_set_aside else "all")
        self._registration = corrections.layout.camera
        self._gain = corrections.sensor_gain
        self._right: int | None = None
        self._detectors: DetectorMap | None = None
        self._head: Head = DEFAULT_HEAD
        self.description: dict[str, Any] = {
            "axis": self._registration.centre_px,
            "detectors": [],
            "classes": [],
            "labels": [],
            "right": None,
            "head": DEFAULT_HEAD.name,
        }
        try:
            if not corrections.knows_camera:
                calibrate = status.config.command("calibrate")
                raise LabctlError(f"The detectors' places are not known yet. Run `{calibrate}`.")
            self._place_detectors(_network_on(status), status.camera_shape)
        except LabctlError as error:
            self.description["note"] = str(error)

    def _place_detectors(self, network: _ShownNetwork, camera_shape: tuple[int, int]) -> None:
        geometry = network.geometry
        if network.shown_pass < geometry.passes:
            self.description["note"] = (
                f"This is pass {network.shown_pass} of {geometry.passes}. Its frame becomes the next pass's "
                "input, so it names no class."
            )
            return
        detectors = DetectorMap(geometry, self._registration, camera_shape, gain=self._gain)
        self._detectors = detectors
        self._head = network.head
        self._right = network.right
        labels = short_labels(network.class_names)
        names = detector_names(geometry.head, labels, len(geometry.detectors))
        for index, corners in enumerate(detectors.corners_px.round(2).tolist()):
            is_right = bool(names[index]) and index == network.right
            self.description["detectors"].append(
                {"name": names[index], "corners": corners, "right": is_right}
            )
        self.description |= {
            "classes": network.class_names,
            "labels": labels,
            "head": geometry.head,
            "right": network.right,
        }

    def read(self, frame: Frame) -> dict[str, Any]:
        """Returns, as JSON, a whole frame's histogram, the head's answer and the brightest spot."""
        top = frame.saturation_level
        tally = cv2.calcHist([frame.counts], [0], None, [top + 1], [0, top + 1]).ravel().astype(np.int64)
        darkest = int(np.searchsorted(tally.cumsum(), DARKEST_SHARE * tally.sum()))
        dark = round(self._camera.dark_level) if self._camera else darkest
        answer: dict[str, Any] = {"shares": [], "bars": [], "winner": -1, "lead": None, "right_lead": None}
        if self._detectors:
            above_dark = frame.counts[self._detectors.crop.slices] - np.float32(dark)
            answer = self._answer(self._detectors.read(above_dark).clip(0))
        edges = np.arange(HISTOGRAM_BINS) * (top + 1) // HISTOGRAM_BINS
        return {
            "sequence": frame.sequence,
            "exposure_ms": frame.exposure_s * 1e3,
            "saturation_level": top,
            "dark": dark,
            "saturated": int(tally[top] - np.count_nonzero(frame.counts[self._hot] >= top)),
            "histogram": np.add.reduceat(tally, edges).tolist(),
            **answer,
            **self._spot(frame, dark),
        }

    def _answer(self, light: NDArray[np.float64]) -> dict[str, Any]:
        """Each detector's share, each class's bar from 0 to 1, the best class, and the leads."""
        shares = light / max(light.sum(), 1)
        (scores,) = self._head.scores(shares[None])
        heights = scores if self._head.scores_are_powers else scores - scores.min()
        next_best, best = np.sort(scores)[-2:]
        right_lead = None
        if self._right is not None:
            right_lead = float(scores[self._right] - np.delete(scores, self._right).max())
        return {
            "right_lead": right_lead,
            "shares": shares.round(4).tolist(),
            "bars": (heights / (heights.max() or 1)).round(4).tolist(),
            "winner": int(self._head.classify(shares[None])[0]),
            "lead": float(best - next_best),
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
        off_neurons = math.dist(spot, self._registration.centre_px) / self._registration.pixels_per_neuron
        return {
            "white": dark + peak,
            "peak_per_ms": peak / (frame.exposure_s * 1e3),
            "spot": spot,
            "off_axis_um": off_neurons * self._config.pitch_um_of(self._config.output),
        }


def _network_on(status: BenchStatus) -> _ShownNetwork:
    """The mask that is up, if this workspace has it. Else the bench's own network, with ten detectors."""
    label = status.label or ""
    name, _, which_pass = label.removeprefix(LABEL_PREFIX).partition(", pass ")
    if name.casefold() not in mask_paths():
        geometry = status.config.geometry()
        return _ShownNetwork(geometry, DEFAULT_HEAD, list(map(str, range(geometry.classes))))
    mask = load_mask(name)
    names = mask.held_out.class_names if mask.held_out else map(str, range(mask.geometry.classes))
    shown_pass = re.match(r"\d+", which_pass)
    image = alignment_image(mask) if label.startswith(LABEL_PREFIX) else None
    return _ShownNetwork(
        mask.geometry,
        mask.head,
        list(names),
        shown_pass=int(shown_pass[0]) if shown_pass else 1,
        right=int(image.labels[0]) if image else None,
    )
