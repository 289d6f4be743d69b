"""Opening one device without the rest of its table."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from labctl.devices.clock import RealClock, VirtualClock
from labctl.devices.config import BenchConfig
from labctl.devices.protocols import BenchContext, DeviceSetup
from labctl.devices.registry import driver_for


def bench_around(kind: str, table: Mapping[str, Any], wavelength_nm: float = 532) -> BenchConfig:
    """Returns a bench in which only one device can be opened. That device is named after its kind.

    Args:
        kind: "slm", "camera", "shutter", "laser", "stage" or "meter".
        table: The device's table from a bench file, as a dict.
        wavelength_nm: The bench's wavelength.

    Raises:
        LabctlError: The table is not valid for that kind.
    """
    unused = {"driver": "unused"}
    values: dict[str, Any] = {
        "name": "contract",
        "wavelength_nm": wavelength_nm,
        "neurons": (16, 16),
        "neuron_pitch_um": 8,
        "distances_mm": (100, 100),
        "slms": {"unused": {**unused, "shape_px": (16, 32), "pitch_um": 8}},
        "input": {"slm": "unused", "left_px": 0},
        "layers": [{"slm": "unused", "left_px": 16}],
        "camera": unused,
    }
    # It is tested on this PC, whatever address it has on its table.
    section = values["slms"] if kind == "slm" else values
    section[kind] = {**table, "address": None, "server_key": None}
    return BenchConfig.parse(values, f"the table of the {kind}")


@contextmanager
def open_locally(bench: BenchConfig, name: str) -> Iterator[Any]:
    """Yields the bare driver of the device `name`, on this thread, and closes it afterwards.

    None of the bench's deadlines or safety rules apply. Opening raises whatever the driver raises.
    """
    bench.state_dir.mkdir(parents=True, exist_ok=True)
    context = BenchContext(bench, VirtualClock() if bench.simulated else RealClock(), bench.state_dir)
    with closing(driver_for(bench, name)(DeviceSetup(name, bench.devices()[name], context))) as driver:
        yield driver
