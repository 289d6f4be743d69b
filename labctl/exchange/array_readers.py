"""The named arrays in a mask file of any format."""

import math
import pickle
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from labctl.array_files import (
    LOSSLESS_SUFFIXES,
    Array,
    open_picture,
    read_numpy,
    reading,
    require_shape,
    require_size,
)
from labctl.csv_tables import CSV_SUFFIXES, read_csv_grid
from labctl.errors import LabctlError
from labctl.grey_pictures import grey_values
from labctl.optics.geometry import MAX_LAYERS

STATE_DICT_SUFFIXES = (".pt", ".pth", ".ckpt", ".tar", ".bin")
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
MAX_NESTING = 8
MAX_ENTRIES = 100_000


def read_arrays(path: Path) -> dict[str, Array]:
    """Returns a file's arrays by name. Nested names are joined by dots, as in "net.layers.2".

    The suffix chooses the format. LabctlError is raised for an unknown suffix, and for a file that is
    damaged, too large, or could run code when loaded.
    """
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        return read_numpy(path)
    if suffix == ".mat":
        return _read_matlab(path)
    if suffix in HDF5_SUFFIXES:
        return _read_hdf5(path, "an HDF5 file")
    if suffix in CSV_SUFFIXES:
        return {path.stem: read_csv_grid(path).values}
    if suffix in LOSSLESS_SUFFIXES:
        return _read_pages(path)
    if suffix in STATE_DICT_SUFFIXES:
        return _read_state_dict(path)
    raise LabctlError(
        f"{path} is not a kind of file that holds masks: npz, npy, mat, h5, csv, png, bmp, tif, pt or pth."
    )


def _read_pages(path: Path) -> dict[str, Array]:
    from PIL import ImageSequence

    pages: dict[str, Array] = {}
    with open_picture(path) as picture:
        for number, page in enumerate(ImageSequence.Iterator(picture), 1):
            if number > MAX_LAYERS:
                raise LabctlError(f"{path} has over {MAX_LAYERS} pages.")
            require_shape(path, (page.height, page.width))
            pages[f"page{number}"] = grey_values(path, page)
            require_size(path, sum(values.nbytes for values in pages.values()))
    return pages


def _read_matlab(path: Path) -> dict[str, Array]:
    import h5py
    from scipy.io import loadmat, whosmat

    with reading(path, "a MATLAB file"), path.open("rb") as file:
        if h5py.is_hdf5(path):
            return _read_hdf5(path, "a MATLAB file")
        shapes = [shape for _, shape, _ in whosmat(file)]
        for shape in shapes:
            require_shape(path, shape)
        require_size(path, sum(8 * math.prod(shape) for shape in shapes))
        return _flatten(path, loadmat(file, simplify_cells=True), resolve=lambda node: node)


def _read_hdf5(path: Path, kind: str) -> dict[str, Array]:
    import h5py

    with reading(path, kind), path.open("rb") as file:
        # MATLAB's version 7.3 is HDF5 with the axes reversed.
        from_matlab = path.suffix.lower() == ".mat" or file.read(6) == b"MATLAB"
        with h5py.File(file) as root:

            def resolve(node: Any) -> Any:
                if isinstance(node, h5py.Reference):
                    node = root[node]
                if isinstance(node, h5py.Group):
                    return own_members(node)
                if not isinstance(node, h5py.Dataset) or node.shape is None:
                    return node
                if node.external or node.is_virtual:
                    raise LabctlError(f"{path} keeps {node.name} in other files. Save it all in one.")
                require_shape(path, node.shape)
                require_size(path, node.nbytes)
                values = np.asarray(node)
                if values.dtype.names == ("real", "imag"):
                    values = values["real"] + 1j * values["imag"]
                return values.T if from_matlab else values

            def own_members(group: Any) -> dict[str, Any]:
                for name in group:
                    if isinstance(group.get(name, getlink=True), h5py.ExternalLink):
                        raise LabctlError(f"{path} keeps {name} in another file. Save it all in one.")
                return dict(group)

            return _flatten(path, root, resolve)


def _read_state_dict(path: Path) -> dict[str, Array]:
    import torch

    def resolve(node: Any) -> Any:
        if not isinstance(node, torch.Tensor):
            return node
        require_size(path, node.nbytes)
        if node.dtype == torch.bfloat16:
            node = node.float()
        return node.numpy(force=True)

    with reading(path, "a PyTorch file"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        require_size(path, path.stat().st_size)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                require_size(path, sum(member.file_size for member in archive.infolist()))
        try:
            loaded = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise LabctlError(
                f"{path} is not plain weights, and loading anything else can run code. "
                "Save it with torch.save(model.state_dict(), path)."
            ) from error
        if not isinstance(loaded, Mapping):
            loaded = {path.stem: loaded}
        return _flatten(path, loaded, resolve)


def _flatten(path: Path, root: Mapping[Any, Any], resolve: Callable[[Any], Any]) -> dict[str, Array]:
    """Finds the numbers in nested dictionaries, structs, lists and cells. `resolve` reads one node."""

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

    arrays = {}
    size_bytes = 0
    for count, (names, node) in enumerate(walk(root, ())):
        if count > MAX_ENTRIES:
            raise LabctlError(f"{path} has over {MAX_ENTRIES:,} entries.")
        if isinstance(node, np.ndarray | np.number | int | float):
            array = np.asarray(node)
            arrays[".".join(names)] = array
            size_bytes += array.nbytes
            require_size(path, size_bytes)
    return arrays
