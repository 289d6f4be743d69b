"""From mask files and what the user says of them to phases and a geometry. Nothing ambiguous is guessed."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.array_files import Array, reading
from labctl.devices.config import BenchConfig
from labctl.errors import LabctlError
from labctl.exchange.import_settings import FULL_TURN, ImportSettings, Units
from labctl.exchange.mask_files import STATE_DICT_SUFFIXES, choose_layers, is_planar, read_arrays
from labctl.exchange.mask_npz import GEOMETRY_KEYS, Extras, read_extras
from labctl.exchange.panels import phases_on_panels
from labctl.exchange.peers import Peer, recognise
from labctl.optics.geometry import MAX_LAYERS, Geometry, default_detectors

# How far a complex mask's magnitude may vary and still count as phase only.
FLAT_WITHIN = 0.01
EXAMPLES = {"wavelength_m": "532e-9", "pitch_m": "36e-6", "distances_m": "0.2794", "detectors": "default"}


@dataclass(frozen=True)
class Source:
    label: str
    planes: list[Array]
    units: Units | None = None
    extras: Extras = field(default_factory=Extras)
    peer: Peer | None = None


def read_source(paths: list[Path], settings: ImportSettings) -> Source:
    sources = [_read_one(path, settings) for path in paths]
    if len(sources) == 1:
        return sources[0]
    if whole := next((source for source in sources if source.peer or source.extras.geometry), None):
        raise LabctlError(f"{whole.label} is a whole network. Import it on its own.")
    return Source(f"{paths[0]} to {paths[-1].name}", [plane for source in sources for plane in source.planes])


def phases_of(source: Source, settings: ImportSettings, bench: BenchConfig | None) -> NDArray[np.float32]:
    for number, plane in enumerate(source.planes, 1):
        if bad := np.count_nonzero(~np.isfinite(plane)):
            raise LabctlError(f"{source.label}: layer {number} has NaN or infinite phases ({bad:,} of them).")
    if settings.units == "panel":
        if bench is None:
            raise LabctlError("Pictures of whole panels need the --bench that they were made for.")
        layers = phases_on_panels(bench, source.planes)
    else:
        layers = [_radians(plane, source, settings) for plane in source.planes]
    if len(shapes := {layer.shape for layer in layers}) > 1:
        raise LabctlError(
            f"{source.label}: the layers must have one size, not {' and '.join(map(str, shapes))}."
        )
    with np.errstate(over="ignore"):
        return settings.phase_sign * np.array(layers, np.float32)


def geometry_of(
    source: Source, shape: tuple[int, ...], settings: ImportSettings, bench: BenchConfig | None, classes: int
) -> Geometry:
    """What the user states wins over what the file holds, and a bench supplies what is left."""
    stated = settings.geometry_values()
    values: dict[str, Any] = {}
    if bench:
        if shape[1:] != bench.neurons:
            raise LabctlError(
                f"{source.label} has layers of {shape[1:]}, but bench {bench.name} has {bench.neurons} "
                "neurons. For pictures of its whole panels, use --units panel."
            )
        values = bench.geometry().model_dump(include=set(GEOMETRY_KEYS)) | {"detectors": ()}
    values |= source.extras.geometry | (source.peer.geometry if source.peer else {}) | stated
    if missing := [key for key in GEOMETRY_KEYS if key not in values]:
        options = " ".join(f"--{key.replace('_', '-')} {EXAMPLES[key]}" for key in missing)
        raise LabctlError(
            f"{source.label} does not give its {', '.join(missing)}. Add --geometry FILE.toml, --bench, "
            f"or options such as: {options}"
        )
    layers, distances = shape[0], np.ravel(values["distances_m"]).tolist()
    if len(distances) not in (1, layers + 1):
        raise LabctlError(
            f"{source.label} has {layers} layers, which need {layers + 1} distances, not {len(distances)}. "
            "Give 0 where the input lies on the first mask, or the detectors on the last."
        )
    values["distances_m"] = distances * (layers + 1) if len(distances) == 1 else distances
    values["detectors"] = values["detectors"] or default_detectors((shape[1], shape[2]), classes)
    geometry = Geometry.parse(values | {"shape": shape[1:]}, source.label)
    if source.peer:
        source.peer.check(geometry)
        if "sampling" not in stated:
            with reading(source.peer.path, f"a state dict that {source.peer.name} wrote"):
                found = source.peer.discretisation(geometry)
            geometry = geometry.changed(source.label, **{k: stated.get(k, v) for k, v in found.items()})
    elif settings.method:
        raise LabctlError(f"{source.label} is not another simulator's state dict: use sampling, not method.")
    return geometry


def _read_one(path: Path, settings: ImportSettings) -> Source:
    arrays = read_arrays(path)
    if path.suffix.lower() in STATE_DICT_SUFFIXES:
        with reading(path, "a state dict of phase masks"):
            if peer := recognise(path, arrays, settings):
                planes = [plane for layer in peer.layers for plane in _planes(path, layer, "first")]
                return Source(str(path), planes, peer.units, peer=peer)
    extras = read_extras(path, arrays)
    candidates = [key for key, array in arrays.items() if is_planar(array) and key not in GEOMETRY_KEYS]
    ours = "phase" in arrays and len(extras.geometry) >= len(GEOMETRY_KEYS) and not settings.keys
    if (
        ours
        and arrays["phase"].ndim == 3
        and path.suffix.lower() == ".npz"
        and arrays["phase"].dtype.kind in "fiu"
    ):
        return Source(str(path), list(arrays["phase"]), "radians", extras)
    keys = choose_layers(path, ["phase"] if ours and "phase" in candidates else candidates, settings.keys)
    planes = [plane for key in keys for plane in _planes(path, arrays[key], settings.layer_axis)]
    return Source(str(path), planes, "radians" if ours else None, extras)


def _planes(path: Path, array: Array, layer_axis: str | None) -> list[Array]:
    array = array.squeeze()
    if array.ndim == 2:
        return [array]
    first, middle, last = array.shape
    # NumPy's habit is to stack layers on the first axis, and MATLAB's on the last.
    if layer_axis is None and (first < min(middle, last)) == (last < min(first, middle)):
        raise LabctlError(
            f"{path}: which axis of {array.shape} counts the layers? Add --layer-axis first or last."
        )
    if layer_axis == "last" or (layer_axis is None and last < first):
        array = np.moveaxis(array, 2, 0)
    if len(array) > MAX_LAYERS:
        raise LabctlError(f"{path} has {len(array):,} layers; the limit is {MAX_LAYERS}.")
    return list(array)


def _radians(plane: Array, source: Source, settings: ImportSettings) -> Array:
    if plane.dtype.kind == "c":
        if np.ptp(magnitude := np.abs(plane)) >= FLAT_WITHIN * magnitude.max():
            raise LabctlError(f"{source.label} also modulates amplitude, and labctl's masks are phase only.")
        return np.angle(plane)
    full_turn = settings.two_pi_level or FULL_TURN.get(settings.units or source.units or "")
    if full_turn is None:
        low, high = (
            float(extreme([extreme(each.real) for each in source.planes])) for extreme in (np.min, np.max)
        )
        levels = "--two-pi-level N for grey levels of which N makes 2π (often 256 or 255)"
        remedy = levels if settings.units else f"--units radians, turns or degrees, or {levels}"
        raise LabctlError(
            f"{source.label} has values from {low:.4g} to {high:.4g}, in ambiguous units. Add {remedy}."
        )
    return plane.astype(np.float64) * (math.tau / full_turn)
