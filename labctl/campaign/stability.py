"""Whether a bench is lit, and whether it still reads its reference mask as it did."""

import numpy as np

from labctl.acquire.imager import Imager
from labctl.acquire.light import require_laser_on
from labctl.acquire.patterns import even_input, plain_beam, probe_range_s
from labctl.devices.control import BenchControl
from labctl.devices.protocols import InterlockTripped
from labctl.errors import LabctlError
from labctl.measuring.readout import MIN_REFERENCE_SHARE
from labctl.store.measurement import Measurement

# The plane may cover as little as a thousandth of the sensor. Noise alone reaches about 3 deviations there.
BRIGHT_PERCENTILE, MIN_DEVIATIONS = 99.9, 6


class LightLost(LabctlError):
    pass


def require_light(bench: BenchControl, earlier: float) -> float:
    """The plain beam's brightness in counts. It must be plain to see, and not far below the `earlier`."""
    status = bench.status()
    if status.interlock:
        raise InterlockTripped(
            f"The interlock has tripped ({status.interlock.rstrip('.')}). Make the table safe, then run "
            "`labctl clear-interlock`."
        )
    require_laser_on(bench, status.config)
    exposure_s = probe_range_s(bench)[1]
    with plain_beam(bench, put_back=False):
        imager = Imager(bench, None)
        (lit,) = imager.raw([even_input(status.config, 1)], exposure_s)
        dark, again = imager.dark_frames(2, exposure_s)
    if np.median(dark) >= lit.saturation_level:
        # Stray light hides the beam at this exposure. The measurement will say so if it does at its own.
        return earlier
    brightness = float(np.percentile(lit.counts - dark, BRIGHT_PERCENTILE))
    if brightness < max(1, MIN_DEVIATIONS * float(np.std(dark - again)), MIN_REFERENCE_SHARE * earlier):
        raise LightLost("Little or no light reaches the camera. Check the laser and the beam path.")
    return brightness


def reference_change(now: Measurement, first: Measurement, second: Measurement) -> tuple[float, float]:
    """How far `now` is from two earlier measurements, beyond their noise; and that noise."""
    noise = _distance(first, second)
    squared = (_distance(now, first) ** 2 + _distance(now, second) ** 2) / 2
    return float(np.sqrt(max(0, squared - noise**2))), noise


def _distance(one: Measurement, other: Measurement) -> float:
    """Apart from the laser's power, which changes no prediction."""
    a, b = (each.bench_readings / np.linalg.norm(each.bench_readings) for each in (one, other))
    return float(np.linalg.norm(a - b))
