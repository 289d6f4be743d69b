"""The prints in the empty holders of a simulated bench, which are its layers with `fixed = "any"`.

They are kept in a file in the bench's folder, which the simulator reads again whenever it changes.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from labctl.array_files import read_numpy
from labctl.devices.config import BenchConfig
from labctl.devices.plane_config import FixedLayer
from labctl.errors import LabctlError
from labctl.files import write_atomically, write_file

PRINTS_FILE = "mounted-prints.npz"
FORMAT_VERSION = 1


def print_holders(config: BenchConfig) -> list[int]:
    """Returns the layers, counted from 0, that take any print."""
    holders = []
    for index, layer in enumerate(config.layers):
        if isinstance(layer, FixedLayer) and layer.takes_any_print:
            holders.append(index)
    return holders


def mount_prints(config: BenchConfig, phase_rad: NDArray[np.floating]) -> None:
    """Puts a mask's layers into the bench's holders. It does nothing on a bench that has none.

    Args:
        config: The bench.
        phase_rad: The phases of all the bench's layers, (layers, rows, columns), in radians.

    Raises:
        LabctlError: The phases have another shape, or the file cannot be written.
    """
    holders = print_holders(config)
    if not holders:
        return
    shape = (len(config.layers), *config.neurons)
    if phase_rad.shape != shape:
        raise LabctlError(f"Bench {config.name} takes phases of shape {shape}, not {phase_rad.shape}.")
    printed_rad = phase_rad[holders].astype(np.float32)
    with write_atomically(config.state_dir / PRINTS_FILE) as file:
        np.savez(file, version=FORMAT_VERSION, layers=holders, phase_rad=printed_rad)


@contextmanager
def prints_taken_out(config: BenchConfig) -> Iterator[None]:
    """Empties the bench's holders for the block, and then puts their prints back."""
    path = config.state_dir / PRINTS_FILE
    if not print_holders(config) or not path.exists():
        yield
        return
    content = path.read_bytes()
    path.unlink()
    try:
        yield
    finally:
        write_file(path, content)


def mounted_prints(config: BenchConfig) -> dict[int, NDArray[np.float32]]:
    """Returns the (rows, columns) phases, in radians, of the print in each holder, by its layer from 0.

    An empty holder is left out. So is one whose print was made before the bench file gave it another size.

    Raises:
        LabctlError: The file is damaged, or is from a newer labctl.
    """
    holders = print_holders(config)
    path = config.state_dir / PRINTS_FILE
    if not holders or not path.exists():
        return {}
    arrays = read_numpy(path)
    if arrays.keys() != {"version", "layers", "phase_rad"} or arrays["version"] != FORMAT_VERSION:
        raise LabctlError(f"{path} is damaged, or is from a newer labctl. Deploy a mask to replace it.")
    prints = {}
    for index, phase_rad in zip(arrays["layers"].tolist(), arrays["phase_rad"], strict=True):
        if index in holders and phase_rad.shape == config.neurons:
            prints[index] = np.asarray(phase_rad, np.float32)
    return prints
