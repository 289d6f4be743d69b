"""Takes out of settings what belongs to one PC: its paths, and the addresses and keys of its network."""

import json
from collections.abc import Mapping
from typing import Any

from labctl.devices.config import INSTRUMENTS

OF_A_BENCH = ("file", "service")
OF_A_DEVICE = ("address", "server_key", "flatness_image")


def shareable_bench(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings of a bench, given as JSON, without any path, address or key."""
    shared = _without(values, OF_A_BENCH)
    for name in INSTRUMENTS:
        if shared.get(name):
            shared[name] = _without(shared[name], OF_A_DEVICE)
    if shared.get("slms"):
        shared["slms"] = {name: _without(slm, OF_A_DEVICE) for name, slm in shared["slms"].items()}
    if shared.get("simulation"):
        shared["simulation"] = _without(shared["simulation"], ("printed_phases",))
    return shared


def shareable_provenance(stored: bytes) -> bytes:
    """Returns a measurement's stored provenance without any path, address or key."""
    provenance = _without(json.loads(stored), ("dataset_path",))
    if provenance.get("bench"):
        provenance["bench"] = shareable_bench(provenance["bench"])
    return json.dumps(provenance).encode()


def shareable_data(record: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns the `data` of a mask's record without the path of its dataset."""
    if record["data"] is None:
        return None
    return {**record["data"], "path": None}


def _without(values: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}
