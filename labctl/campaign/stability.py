"""Whether a bench is lit, and whether it still reads its reference mask as it did."""

import numpy as np

from labctl.acquire.beam import PlainBeam
from labctl.acquire.faults import TableFault
from labctl.acquire.imager import Imager
from labctl.acquire.light import require_laser_on
from labctl.acquire.patterns import plain_beam
from labctl.acquire.references import MAX_FADING
from labctl.devices.config import Region
from labctl.devices.control import BenchControl
from labctl.devices.protocols import InterlockTripped
from labctl.store.measurement import Measurement

# Noise and a creeping table change the beam's area by a percent or two.
MIN_AREA_SHARE = 0.93


class BeamWatch:
    """Remembers the plain beam as one run of a campaign first saw it.

    A table that has moved can be measured as it now is. One that has dimmed or is partly covered cannot, so
    the campaign waits for someone to mend it.
    """

    def __init__(self) -> None:
        # The light and the area, for each place on its panel where a calibration has put the input.
        self._first: dict[Region, tuple[float, float]] = {}

    def require_light(self, bench: BenchControl) -> None:
        """Looks at the plain beam, and raises LabctlError if the bench cannot be measured on."""
        status = bench.status()
        if status.interlock:
            raise InterlockTripped(
                f"The interlock has tripped ({status.interlock.rstrip('.')}). Make the table safe, then run: "
                f"{status.config.command('clear-interlock')}"
            )
        require_laser_on(bench, status.config)
        with plain_beam(bench, put_back=False):
            self.require_unshaded(PlainBeam(Imager(bench, None)))

    def require_unshaded(self, beam: PlainBeam) -> None:
        """Raises TableFault if the beam is far dimmer, or lights less of the camera, than at first."""
        counts_per_s, area_px = self._first.setdefault(beam.config.input, (beam.counts_per_s, beam.area_px))
        if beam.counts_per_s * MAX_FADING < counts_per_s:
            raise TableFault("Too little light reaches the camera now. Check the laser and the beam path.")
        if beam.area_px < MIN_AREA_SHARE * area_px:
            raise TableFault(
                f"The beam lights {1 - beam.area_px / area_px:.0%} less of the camera than it did, so "
                "something partly covers the beam, a panel or the camera."
            )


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
