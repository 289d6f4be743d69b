"""The phases of a simulated bench's fixed layers, which no grey level tells it."""

import numpy as np
from numpy.typing import NDArray

from labctl.array_files import read_numpy
from labctl.devices.config import BenchConfig, FixedLayer
from labctl.errors import LabctlError
from labctl.optics.printing import layer_hash
from labctl_drivers.sim.settings import Simulation


def printed_phases(config: BenchConfig, simulation: Simulation) -> dict[int, NDArray[np.float32]]:
    """Returns the phases of each fixed layer in radians, (rows, columns), by the layer's index.

    The file `printed_phases` holds either all of the bench's layers or just the fixed ones, in order.

    Raises:
        LabctlError: The file is not named or cannot be read, or it holds other prints than the bench's.
    """
    hashes = {i: layer.fixed for i, layer in enumerate(config.layers) if isinstance(layer, FixedLayer)}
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
