"""A simulated bench's printed layers, which no grey level tells it."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from labctl.array_files import read_numpy
from labctl.devices.config import BenchConfig
from labctl.devices.plane_config import FixedLayer
from labctl.devices.prints import PRINTS_FILE, mounted_prints, print_holders
from labctl.errors import LabctlError
from labctl.optics.printing import layer_hash, relief_rad
from labctl_drivers.sim.mount import Mount
from labctl_drivers.sim.panels import RealSamples, border_px
from labctl_drivers.sim.settings import Simulation


class PrintedCells:
    """The neurons of the printed layer `index`, counted from 0. They are used like `PanelCells`.

    The holder is empty until `put` is called.

    Raises:
        LabctlError: The simulation has errors of height or index, and the bench has no `[material]`.
    """

    def __init__(self, config: BenchConfig, simulation: Simulation, index: int) -> None:
        layer = config.layers[index]
        self._config = config
        self._simulation = simulation
        self._own_shape = config.neurons_of(layer)
        self.pitch_m = config.pitch_um_of(layer) / 1e6
        if simulation.print_shift_neurons is not None:
            simulation = simulation.changed(shift_px=simulation.print_shift_neurons)
        self.mount = Mount.drawn(simulation, f"layer {index + 1}")
        # A print has a flat border, as a panel has.
        self._border = border_px(config, simulation, layer, self.pitch_m, self.mount)
        self.shape = self._own_shape[0] + 2 * self._border, self._own_shape[1] + 2 * self._border
        self.absorption_per_rad = 0.0
        self._true_index = 1.0
        if config.material:
            error = simulation.index_error * float(simulation.random("index of prints").choice([-1, 1]))
            self._true_index = config.material.refractive_index + error
            if config.material.refractive_index - simulation.index_error <= 1:
                raise LabctlError("index_error under [simulation] must leave a refractive index above 1.")
            self.absorption_per_rad = config.material.extinction_coefficient / (self._true_index - 1)
        elif simulation.height_error_mm or simulation.index_error:
            raise LabctlError(
                "height_error_mm and index_error under [simulation] need the prints' refractive_index, under "
                "[material]."
            )
        self.put(None)

    def put(self, phase_rad: RealSamples | None) -> None:
        """Prints phases of the shape `config.neurons`, in radians, and mounts them. None mounts nothing."""
        if phase_rad is None:
            self._delay_rad = np.zeros(self.shape, np.float32)
            return
        top, left = np.subtract(phase_rad.shape, self._own_shape) // 2
        own_rad = phase_rad[top : top + self._own_shape[0], left : left + self._own_shape[1]]
        delay_rad = self._as_printed(np.pad(own_rad, self._border), layer_hash(phase_rad))
        flipped_rad = np.flip(delay_rad, tuple(np.flatnonzero(self.mount.flips)))
        self._delay_rad = ndimage.shift(flipped_rad, self.mount.whole_px, order=0, mode="nearest")

    def at(self, time_s: float) -> RealSamples:
        """Returns the delays in radians, (rows, columns), as the same object until the print is changed."""
        return self._delay_rad

    def _as_printed(self, phase_rad: RealSamples, print_hash: str) -> RealSamples:
        """Returns the delays of the material that the printer lays down for these phases."""
        material = self._config.material
        if material is None:
            return phase_rad
        wavelength_mm = self._config.wavelength_nm / 1e6
        height_mm = relief_rad(phase_rad) / math.tau * wavelength_mm / (material.refractive_index - 1)
        # The same print has the same errors whenever it is mounted, and another print has others.
        errors = self._simulation.random(f"heights of {print_hash}").standard_normal(phase_rad.shape)
        height_mm = height_mm + self._simulation.height_error_mm * errors
        return np.asarray(math.tau * (self._true_index - 1) * height_mm / wavelength_mm, np.float32)


class PrintHolders:
    """Keeps the layers with `fixed = "any"` filled with the prints that were last mounted.

    Args:
        config: The bench.
        cells: Its printed layers, by their index.
        state_dir: Its folder in the workspace.
    """

    def __init__(self, config: BenchConfig, cells: dict[int, PrintedCells], state_dir: Path) -> None:
        self._config = config
        self._cells = {index: cells[index] for index in print_holders(config)}
        self._path = state_dir / PRINTS_FILE
        self._content = b""

    def refill(self) -> bool:
        """Returns whether the prints have changed. Raises `LabctlError` if their file is damaged."""
        if not self._cells:
            return False
        # The content is compared, since a file's time is too coarse on some disks.
        content = self._path.read_bytes() if self._path.exists() else b""
        if content == self._content:
            return False
        prints = mounted_prints(self._config)
        for index, cells in self._cells.items():
            cells.put(prints.get(index))
        self._content = content
        return True


def printed_phases(config: BenchConfig, simulation: Simulation) -> dict[int, NDArray[np.float32]]:
    """Returns the phases in radians, (rows, columns), of each layer that a hash names, by its index.

    The file `printed_phases` holds either all of the bench's layers or just those, in order.

    Raises:
        LabctlError: The file is not named or cannot be read, or it holds other prints than the bench's.
    """
    hashes = {}
    for index, layer in enumerate(config.layers):
        if isinstance(layer, FixedLayer) and not layer.takes_any_print:
            hashes[index] = layer.fixed
    fixed = list(hashes)
    if not fixed:
        return {}
    if simulation.printed_phases is None:
        raise LabctlError(
            f"Layer {fixed[0] + 1} is fixed, so [simulation] needs printed_phases, an npy or npz file of its "
            "phases. `labctl masks export` writes one."
        )
    path = config.path(simulation.printed_phases)
    arrays = read_numpy(path)
    # An npy file's one array goes by the file's name.
    phases = arrays.get("phase", arrays.get(path.stem))
    if phases is None:
        raise LabctlError(f"{path} has no array called `phase`.")
    if phases.ndim == 2:
        phases = phases[None]
    if phases.shape[1:] != config.neurons or len(phases) not in (len(fixed), len(config.layers)):
        raise LabctlError(
            f"{path} holds phases of shape {phases.shape}, but the bench has {len(fixed)} fixed of "
            f"{len(config.layers)} layers, each {config.neurons}."
        )
    if phases.dtype.kind not in "fiu" or not np.isfinite(phases).all():
        raise LabctlError(f"The phases in {path} are not all finite real numbers.")
    chosen = phases if len(phases) == len(fixed) else phases[fixed]
    prints = dict(zip(fixed, chosen.astype(np.float32), strict=True))
    for index, phase_rad in prints.items():
        if (found := layer_hash(phase_rad)) != hashes[index].lower():
            raise LabctlError(
                f"Layer {index + 1} is the print {hashes[index]}, but {path} holds {found} for it."
            )
    return prints
