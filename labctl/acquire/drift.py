"""Whether a table is still as it was calibrated, from two frames of a fixed probe."""

import numpy as np
from numpy.typing import NDArray

from labctl.acquire.imager import Imager
from labctl.acquire.probe_scenes import Texture, print_hashes
from labctl.acquire.probes import take_probes
from labctl.devices.control import BenchControl, Timing
from labctl.store.calibration import Calibration, Reference

PROBE = Texture(width=1.5, span=0.6)
INPUTS = 2
SEED = 1
BIN = 2


def take_reference(imager: Imager, calibration: Calibration) -> Reference:
    """Takes the fixed probe's frames twice, to store with a calibration."""
    first = _frames(imager, calibration)
    again = _frames(imager, calibration)
    return Reference(frames=np.rint(first).astype(int).tolist(), repeatability=_difference(first, again))


def measure_drift(
    bench: BenchControl, calibration: Calibration, acquisition_id: str = "", timing: Timing | None = None
) -> float | None:
    """Returns the relative change of the reference frames, beyond their noise.

    It leaves a probe on the panels. `timing` stands in for the calibration's. It takes no frame and returns
    None if other prints are in the beam than the reference was taken through.
    """
    assert calibration.reference
    imager = Imager(bench, timing or calibration.timing, acquisition_id, camera=calibration.camera)
    if print_hashes(imager.config) != calibration.prints:
        return None
    now = _frames(imager, calibration)
    changed = _difference(np.array(calibration.reference.frames, np.float64), now)
    return float(np.sqrt(max(0, changed**2 - calibration.reference.repeatability**2)))


def _frames(imager: Imager, calibration: Calibration) -> NDArray[np.float64]:
    assert calibration.camera
    assert calibration.layout
    (frames,) = take_probes(imager, calibration.camera, calibration.layout, [PROBE], INPUTS, SEED).frames
    rows, columns = (side // BIN for side in frames.shape[1:])
    blocks = frames[:, : rows * BIN, : columns * BIN].reshape(INPUTS, rows, BIN, columns, BIN)
    # Zero marks a bin that is saturated or off the sensor.
    return np.asarray(np.nan_to_num(blocks.sum((2, 4), dtype=np.float64)).reshape(INPUTS, -1))


def _difference(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """Apart from their brightness."""
    both = (np.rint(first) != 0) & (np.rint(second) != 0)
    one, other = (
        each / np.linalg.norm(each, axis=1, keepdims=True) for each in (first * both, second * both)
    )
    return float(np.nan_to_num(np.linalg.norm(one - other, axis=1), nan=1).mean())
