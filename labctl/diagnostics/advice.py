"""What a calibration has found to be wrong with a table, in a lab's words."""

from labctl.devices.config import BenchConfig
from labctl.devices.print_advice import print_advice
from labctl.store.calibration import Calibration


def table_advice(config: BenchConfig, calibration: Calibration) -> tuple[str, ...]:
    """Returns a few sentences for each fault that is worth mending at the table, the worst first."""
    return print_advice(config, calibration.layout)
