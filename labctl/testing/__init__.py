"""Contract tests that any driver must pass, and a simulated bench as a fixture. It needs pytest."""

import pytest

pytest.register_assert_rewrite("labctl.testing.contracts")

from labctl.service.hosting import device_over_wire  # noqa: E402
from labctl.testing.contracts import (  # noqa: E402
    CameraContract,
    LaserContract,
    PowerMeterContract,
    ShutterContract,
    SlmContract,
    StageContract,
)
from labctl.testing.opening import bench_around, open_locally  # noqa: E402

__all__ = [
    "CameraContract",
    "LaserContract",
    "PowerMeterContract",
    "ShutterContract",
    "SlmContract",
    "StageContract",
    "bench_around",
    "device_over_wire",
    "open_locally",
]
