"""Whether a bench is lit, and whether it still reads its reference mask as it did."""

import numpy as np

from labctl.acquire.beam import PlainBeam
from labctl.acquire.imager import Imager
from labctl.acquire.light import require_laser_on
from labctl.acquire.patterns import plain_beam
from labctl.acquire.watch import TableWatch
from labctl.devices.control import BenchControl
from labctl.devices.prints import prints_taken_out
from labctl.devices.protocols import InterlockTripped
from labctl.store.measurement import Measurement


def require_light(bench: BenchControl, watch: TableWatch) -> None:
    """Looks at the plain beam, and raises LabctlError if the bench cannot be measured on."""
    status = bench.status()
    if status.interlock:
        raise InterlockTripped(
            f"The interlock has tripped ({status.interlock.rstrip('.')}). Make the table safe, then run: "
            f"{status.config.command('clear-interlock')}"
        )
    require_laser_on(bench, status.config)
    # A print that passes too little light is that mask's failure, and no fault of the table.
    with prints_taken_out(status.config), plain_beam(bench, put_back=False):
        watch.require_same_beam(PlainBeam(Imager(bench, None)))


def reference_change(now: Measurement, first: Measurement, second: Measurement) -> tuple[float, float]:
    """Returns how far `now` is from a baseline's `first` and `second` beyond their noise, and that noise.

    Both are relative differences of the readings, for the same mask and images.
    """
    noise = _distance(first, second)
    squared = (_distance(now, first) ** 2 + _distance(now, second) ** 2) / 2
    return float(np.sqrt(max(0, squared - noise**2))), noise


def _distance(one: Measurement, other: Measurement) -> float:
    """Compares the readings apart from the laser's power, which changes no prediction."""
    one_scaled = one.bench_readings / np.linalg.norm(one.bench_readings)
    other_scaled = other.bench_readings / np.linalg.norm(other.bench_readings)
    return float(np.linalg.norm(one_scaled - other_scaled))
