"""The geometry of an imported mask, from its files, the user's settings and a bench."""

from typing import Any

import numpy as np

from labctl.array_files import reading
from labctl.devices.config import BenchConfig
from labctl.errors import LabctlError
from labctl.exchange.import_settings import ImportSettings
from labctl.exchange.mask_npz import GEOMETRY_KEYS
from labctl.exchange.mask_source import MaskSource
from labctl.exchange.peers import Peer
from labctl.optics.geometry import Geometry, default_detectors

EXAMPLES = {"wavelength_m": "532e-9", "pitch_m": "36e-6", "distances_m": "0.2794", "detectors": "default"}


def geometry_of(
    source: MaskSource,
    shape: tuple[int, ...],
    settings: ImportSettings,
    bench: BenchConfig | None,
    classes: int,
) -> Geometry:
    """Returns the geometry of a mask whose phases have the shape (layers, rows, columns).

    What the user states in `settings` wins over what the `source` holds, and the `bench` supplies what is
    left. The default detectors are laid out for `classes`.

    Raises:
        LabctlError: A setting is missing, or contradicts the files or the bench.
    """
    layers, rows, columns = shape
    values: dict[str, Any] = {}
    if bench is not None:
        if (rows, columns) != bench.neurons:
            raise LabctlError(
                f"{source.label} has layers of {(rows, columns)}, but bench {bench.name} has {bench.neurons} "
                "neurons. For pictures of its whole panels, use --units panel."
            )
        values = bench.geometry().model_dump(include=set(GEOMETRY_KEYS))
        values["detectors"] = ()
    values |= source.extras.geometry
    if source.peer is not None:
        values |= source.peer.geometry
    values |= settings.geometry_values()
    _require_complete(source, values)

    values["shape"] = (rows, columns)
    values["distances_m"] = _distance_for_each_hop(source, values["distances_m"], layers)
    if not values["detectors"]:
        values["detectors"] = default_detectors((rows, columns), classes)
    geometry = Geometry.parse(values, source.label)
    if source.peer is not None:
        geometry = _as_peer_propagates(source.peer, geometry, settings)
    elif settings.method:
        raise LabctlError(
            f"{source.label} is not another simulator's state dict, so --method does not apply. Leave it "
            "out, or give --propagation, --sampling and --padding."
        )
    return geometry


def _require_complete(source: MaskSource, values: dict[str, Any]) -> None:
    missing = [key for key in GEOMETRY_KEYS if key not in values]
    if missing:
        options = " ".join(f"--{key.replace('_', '-')} {EXAMPLES[key]}" for key in missing)
        raise LabctlError(
            f"{source.label} does not give its {', '.join(missing)}. Add --geometry FILE.toml, --bench, "
            f"or options such as: {options}"
        )


def _distance_for_each_hop(source: MaskSource, given: Any, layers: int) -> list[float]:
    distances_m: list[float] = np.ravel(given).tolist()
    if len(distances_m) == 1:
        return distances_m * (layers + 1)
    if len(distances_m) != layers + 1:
        raise LabctlError(
            f"{source.label} has {layers} layers, which need {layers + 1} distances, not {len(distances_m)}. "
            "Give 0 where the input lies on the first mask, or the detectors on the last."
        )
    return distances_m


def _as_peer_propagates(peer: Peer, geometry: Geometry, settings: ImportSettings) -> Geometry:
    peer.check(geometry)
    stated = settings.geometry_values()
    if "sampling" in stated:
        return geometry
    with reading(peer.path, f"a state dict that {peer.name} wrote"):
        found = peer.discretisation(geometry)
    for key in found.keys() & stated.keys():
        found[key] = stated[key]
    return geometry.changed(str(peer.path), **found)
