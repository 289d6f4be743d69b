"""The layers in the files of one mask, as the files hold them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from labctl.array_files import Array, reading
from labctl.errors import LabctlError
from labctl.exchange.array_readers import STATE_DICT_SUFFIXES, read_arrays
from labctl.exchange.import_settings import ImportSettings, Units
from labctl.exchange.imported_electronics import electronics_name
from labctl.exchange.mask_files import choose_layers, is_planar
from labctl.exchange.mask_npz import GEOMETRY_KEYS, Extras, read_extras
from labctl.exchange.peers import Peer, recognise
from labctl.optics.geometry import MAX_LAYERS


@dataclass(frozen=True)
class MaskSource:
    """What a mask's files hold, before the user's settings give it units and a geometry."""

    # The file or files, as messages name them.
    label: str
    # One (rows, columns) array for each layer, or for each panel.
    planes: list[Array]
    # The names of the files and arrays that the planes came from.
    names: list[str] = field(default_factory=list)
    # The units, where the format fixes them.
    units: Units | None = None
    extras: Extras = field(default_factory=Extras)
    peer: Peer | None = None
    # The arrays that bear the names of a network's electronics, each with that name.
    electronics: list[tuple[str, Array]] = field(default_factory=list)


def read_source(paths: list[Path], settings: ImportSettings) -> MaskSource:
    """Reads the layers from `paths`, in order. Raises LabctlError if it is ambiguous which they are."""
    sources = []
    electronics = []
    for path in paths:
        arrays = read_arrays(path)
        for key in list(arrays):
            name = electronics_name(key) or electronics_name(path.stem)
            if name is not None:
                electronics.append((name, arrays.pop(key)))
        if not electronics_name(path.stem):
            sources.append(_layers_in(path, arrays, settings))
    return replace(_joined(sources), electronics=electronics)


def _joined(sources: list[MaskSource]) -> MaskSource:
    if len(sources) == 1:
        return sources[0]
    planes = []
    names = []
    for source in sources:
        if source.peer or source.extras.geometry:
            raise LabctlError(f"{source.label} is a whole network. Import it on its own.")
        planes += source.planes
        names += source.names
    return MaskSource(f"{sources[0].label} to {Path(sources[-1].label).name}", planes, names)


def _layers_in(path: Path, arrays: dict[str, Array], settings: ImportSettings) -> MaskSource:
    planes = []
    if path.suffix.lower() in STATE_DICT_SUFFIXES:
        with reading(path, "a state dict of phase masks"):
            peer = recognise(path, arrays, settings)
            if peer is not None:
                for layer in peer.layers:
                    planes += _planes(path, layer, layer_axis="first")
                return MaskSource(str(path), planes, units=peer.units, peer=peer)

    extras = read_extras(path, arrays)
    candidates = [key for key, array in arrays.items() if is_planar(array) and key not in GEOMETRY_KEYS]
    units: Units | None = None
    has_our_arrays = "phase" in arrays and len(extras.geometry) >= len(GEOMETRY_KEYS)
    if has_our_arrays and not settings.keys:
        units = "radians"
        phase = arrays["phase"]
        if path.suffix.lower() == ".npz" and phase.ndim == 3 and phase.dtype.kind in "fiu":
            return MaskSource(str(path), list(phase), units=units, extras=extras)
        if "phase" in candidates:
            candidates = ["phase"]
    keys = choose_layers(path, candidates, settings.keys)
    for key in keys:
        planes += _planes(path, arrays[key], settings.layer_axis)
    return MaskSource(str(path), planes, names=[path.stem, *keys], units=units, extras=extras)


def _planes(path: Path, array: Array, layer_axis: str | None) -> list[Array]:
    array = array.squeeze()
    if array.ndim == 2:
        return [array]
    # NumPy's habit is to stack layers on the first axis, and MATLAB's on the last.
    if layer_axis is None:
        first, middle, last = array.shape
        if first < min(middle, last):
            layer_axis = "first"
        elif last < min(first, middle):
            layer_axis = "last"
        else:
            raise LabctlError(
                f"{path}: which axis of {array.shape} counts the layers? Add --layer-axis first or last."
            )
    if layer_axis == "last":
        array = np.moveaxis(array, 2, 0)
    if len(array) > MAX_LAYERS:
        raise LabctlError(f"{path} has {len(array):,} layers; the limit is {MAX_LAYERS}.")
    return list(array)
