"""Tables for the two camera emulators. Neither searches a network or a bus."""

from importlib.util import find_spec
from pathlib import Path

import pytest


def basler_table(monkeypatch, **options):
    monkeypatch.setenv("PYLON_CAMEMU", "2")
    options = {"serial": "0815-0000", "region_px": (0, 0, 48, 64)} | options | {"transport": "emulator"}
    return {"driver": "basler", "timeout_s": 20, "options": options}


def simulated_producer():
    producer = Path(find_spec("genicam").origin).with_name("viky.cti")
    if not producer.exists():
        pytest.skip("this genicam wheel has no simulated producer")
    return str(producer)
