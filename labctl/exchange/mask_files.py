"""The named arrays in a mask file of any format, and which of them are layers."""

import math
import pickle
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from labctl.array_files import (
    LOSSLESS_SUFFIXES,
    Array,
    is_hidden,
    natural_order,
    open_picture,
    read_numpy,
    reading,
    require_size,
)
from labctl.errors import LabctlError, did_you_mean
from labctl.optics.geometry import MAX_LAYERS, MAX_SIDE

STATE_DICT_SUFFIXES = (".pt", ".pth", ".ckpt", ".tar", ".bin")
MAX_NESTING = 8
MAX_ENTRIES = 100_000


def expand(paths: Sequence[Path]) -> list[Path]:
    """Folders and wildcards become their files. So do files that a shell listed as 1, 10, 2."""
    files = []
    for path in paths:
        if path.is_dir():
            found = [file for file in path.iterdir() if file.suffix.lower() in (*LOSSLESS_SUFFIXES, ".npy")]
        else:
            found = [path] if path.exists() else list(path.parent.glob(path.name))
        found = [file for file in found if file == path or not is_hidden(file)]
        if not found:
            raise LabctlError(
                f"{path} " + ("has no pictures or npy files." if path.is_dir() else "does not exist.")
            )
        if path.is_dir():
            require_alike([file.name for file in found], f"{path} has", "List the layers' files in order.")
        files += sorted(found, key=lambda file: natural_order(file.name))
    if not 1 <= len(files) <= MAX_LAYERS:
        raise LabctlError(f"Give from 1 to {MAX_LAYERS} files, not {len(files):,}.")
    if files == sorted(files) and _alike([str(file) for file in files]):
        files.sort(key=lambda file: natural_order(str(file)))
    return files


def read_arrays(path: Path) -> dict[str, Array]:
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        return read_numpy(path)
    if suffix == ".mat":
        return _read_matlab(path)
    if suffix in LOSSLESS_SUFFIXES:
        return _read_pages(path)
    if suffix in STATE_DICT_SUFFIXES:
        return _read_state_dict(path)
    raise LabctlError(
        f"{path} is not a kind of file that holds masks: npz, npy, mat, png, bmp, tif, pt or pth."
    )


def choose_layers(path: Path, candidates: list[str], patterns: Sequence[str]) -> list[str]:
    """In the order of the patterns, and within one in the order of their numbers."""
    candidates = sorted(candidates, key=natural_order)
    if not candidates:
        raise LabctlError(f"{path} has no array that could be a phase mask.")
    if not patterns:
        require_alike(candidates, f"{path} has", "Name the layers, in order, with --key (wildcards work).")
        return candidates
    chosen = []
    for pattern in patterns:
        matches = [name for name in candidates if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            raise LabctlError(f"{path} has no layer called {pattern!r}.{did_you_mean(pattern, candidates)}")
        chosen += matches
    return chosen


def require_alike(names: list[str], subject: str, remedy: str) -> None:
    if not _alike(names):
        listed = ", ".join(sorted(names)[:12]) + ", ..." * (len(names) > 12)
        raise LabctlError(f"{subject} {listed}: which are layers is ambiguous. {remedy}")


def is_planar(array: Array) -> bool:
    return array.dtype.kind in "buifc" and array.size > 0 and array.squeeze().ndim in (2, 3)


def _alike(names: list[str]) -> bool:
    """Whether the names differ only in their numbers."""
    return len({re.sub(r"\d+", "#", name.casefold()) for name in names}) == 1


def _read_pages(path: Path) -> dict[str, Array]:
    from PIL import ImageSequence

    pages: dict[str, Array] = {}
    with open_picture(path) as picture:
        for number, page in enumerate(ImageSequence.Iterator(picture), 1):
            if number > MAX_LAYERS or max(page.size) > 2 * MAX_SIDE:
                raise LabctlError(f"{path} has over {MAX_LAYERS} pages or {2 * MAX_SIDE} pixels a side.")
            # Pillow would keep only the high byte of each.
            if len(page.getbands()) > 1 and any(";16" in str(tile[3]) for tile in page.tile):  # type: ignore[attr-defined]
                raise LabctlError(f"{path} has several 16-bit channels. Save it as one grey channel.")
            values = np.asarray(
                page.convert("RGBA") if page.mode == "P" or len(page.getbands()) > 1 else page
            )
            if values.ndim == 3:
                if (values[..., 1:3] != values[..., :1]).any() or values[..., 3].min() < 255:
                    raise LabctlError(f"{path} has colour or transparency. A mask must be plain grey.")
                values = values[..., 0]
            pages[f"page{number}"] = values
    return pages


def _read_matlab(path: Path) -> dict[str, Array]:
    import h5py
    from scipy.io import loadmat, whosmat

    with reading(path, "a MATLAB file"), path.open("rb") as file:
        if not h5py.is_hdf5(path):
            require_size(path, sum(8 * math.prod(shape) for _, shape, _ in whosmat(file)))
            return _flatten(path, loadmat(file, simplify_cells=True))
        with h5py.File(file) as root:

            def resolve(node: Any) -> Any:
                if isinstance(node, h5py.Reference):
                    node = root[node]
                if not isinstance(node, h5py.Dataset):
                    return node
                require_size(path, node.nbytes)
                # Version 7.3 is HDF5 with the axes reversed.
                values = np.asarray(node).T
                return values["real"] + 1j * values["imag"] if values.dtype.names else values

            return _flatten(path, root, resolve)


def _read_state_dict(path: Path) -> dict[str, Array]:
    import torch

    def resolve(node: Any) -> Any:
        if not isinstance(node, torch.Tensor):
            return node
        require_size(path, node.nbytes)
        return (node.float() if node.dtype == torch.bfloat16 else node).numpy(force=True)

    with reading(path, "a PyTorch file"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        require_size(path, path.stat().st_size)
        try:
            loaded = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise LabctlError(
                f"{path} is not plain weights, and loading anything else can run code. "
                "Save it with torch.save(model.state_dict(), path)."
            ) from error
        return _flatten(path, loaded if isinstance(loaded, Mapping) else {path.stem: loaded}, resolve)


def _flatten(path: Path, root: Mapping[Any, Any], resolve: Any = lambda node: node) -> dict[str, Array]:
    """The numbers in nested dictionaries, structs, lists and cells, under names such as "net.layers.2"."""

    def walk(node: Any, names: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
        node = resolve(node)
        if len(names) > MAX_NESTING:
            raise LabctlError(f"{path} is nested more than {MAX_NESTING} deep.")
        if isinstance(node, np.ndarray) and node.dtype == object:
            node = list(node.ravel(order="F"))
        yield names, node
        if isinstance(node, Mapping):
            for key in node:
                if not str(key).startswith(("__", "#")):
                    yield from walk(node[key], (*names, str(key)))
        elif isinstance(node, list | tuple) and not all(isinstance(item, int | float) for item in node):
            for number, item in enumerate(node, 1):
                yield from walk(item, (*names, str(number)))

    arrays, size_bytes = {}, 0
    for count, (names, node) in enumerate(walk(root, ())):
        if count > MAX_ENTRIES:
            raise LabctlError(f"{path} has over {MAX_ENTRIES:,} entries.")
        if isinstance(node, np.ndarray | np.number | int | float):
            arrays[".".join(names)] = np.asarray(node)
            size_bytes += np.asarray(node).nbytes
            require_size(path, size_bytes)
    return arrays
