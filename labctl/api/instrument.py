"""Work that is not classification: the bench as an instrument, and the whole output field of its models."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from labctl.acquire.corrections import Corrections, level_called, no_twin_error
from labctl.acquire.instrument import Instrument
from labctl.acquire.light import require_laser_on
from labctl.acquire.patterns import plain_beam
from labctl.api.adapting import twin_corrections
from labctl.api.benches import BenchLike, config_of, opened
from labctl.optics.geometry import Geometry
from labctl.progress import Progress, no_progress
from labctl.store.measurement import DRIFT_LIMIT

if TYPE_CHECKING:
    from labctl.learning.field_model import FieldModel
    from labctl_calibration.twin.field_twin import FieldTwin


@contextmanager
def open_instrument(bench: BenchLike = None, *, corrections: str = "all") -> Iterator[Instrument]:
    """Opens a calibrated bench as an `Instrument`, for the length of a `with` block. It needs no torch.

    First the table is checked, as it is before a measurement, and a drift since the calibration gives a
    warning. The shutter is open within the block. Afterwards the shutter and the panels are as they were.

    Args:
        bench: A preset's name, a bench file, its settings or an open bench. None is the chosen bench.
        corrections: "all", or less of the calibration: "response", "registration" or "none". The camera's
            darks, exposure and lag are always allowed for.

    Raises:
        LabctlError: The bench is not calibrated, its laser is off, or a device fails the check.

    Example:
        >>> with labctl.open_instrument("table.toml") as table:
        ...     table.show_phase(lens_rad, layer=1)
        ...     frame = table.take_frame()
    """
    level = level_called(corrections)
    config = config_of(bench)
    with opened(bench, config) as control:
        applied = Corrections.of(control, level)
        if not applied.calibration.camera or not applied.knows_camera:
            raise no_twin_error(config, "calibration")
        if level == "all" and applied.level not in ("response", "all"):
            raise no_twin_error(config, "response calibration")
        require_laser_on(control, config)
        with plain_beam(control):
            instrument = Instrument(control, applied)
            if instrument.drift is not None and instrument.drift > DRIFT_LIMIT:
                refresh = config.command("calibrate", "--refresh")
                warnings.warn(f"The table has drifted since its calibration. Run: {refresh}", stacklevel=3)
            yield instrument


def model_of(bench: BenchLike | Geometry = None, *, device: str = "cpu") -> "FieldModel":
    """Returns the ideal model of a table's optics, whose `field` and `intensity` are differentiable.

    Args:
        bench: A preset's name, a bench file, its settings, an open bench, or a `Geometry` such as a mask's.
            None is the chosen bench. Only its optics count, for one pass, and no device is touched.
        device: The torch device to compute on: "cpu", "cuda" or "auto".

    Raises:
        LabctlError: The bench file cannot be read, or there is no such device.
    """
    from labctl.learning.field_model import FieldModel
    from labctl.learning.fitting import choose_device

    geometry = bench if isinstance(bench, Geometry) else config_of(bench).geometry(classes=2)
    return FieldModel(geometry, choose_device(device))


def twin_of(bench: BenchLike = None, *, device: str = "cpu", progress: Progress = no_progress) -> "FieldTwin":
    """Returns a calibrated bench's twin, with the same `field` and `intensity` as `model_of` gives.

    It predicts what the table does with phases that an `Instrument` shows with all corrections. It takes no
    frames, and does not hold the bench. A later calibration does not change it.

    Args:
        bench: A preset's name, a bench file, its settings or an open bench. None is the chosen bench.
        device: The torch device to compute on: "cpu", "cuda" or "auto".
        progress: Is told if machine code has to be compiled first.

    Raises:
        LabctlError: The bench has no twin, or there is no such device.
    """
    config = config_of(bench)
    with opened(bench, config) as control:
        corrections = twin_corrections(control, config)

    from labctl.learning.fitting import choose_device
    from labctl_calibration.twin.field_twin import FieldTwin
    from labctl_calibration.twin.model import load_twin_loops

    device = choose_device(device)
    load_twin_loops(device, progress)
    return FieldTwin(corrections, device)
