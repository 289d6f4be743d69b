"""The phases of a simulated bench's fixed layers, which no grey level tells it."""

import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labctl.devices.config import BenchConfig, FixedLayer
from labctl.errors import LabctlError
from labctl.optics.printing import layer_hash
from labctl_drivers.sim.settings import Simulation


def printed_phases(config: BenchConfig, simulation: Simulation) -> dict[int, NDArray[np.float32]]:
    """By layer index. The file holds either all of the bench's layers or just the fixed ones, in order."""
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
    phases = _read(path)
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


def _read(path: Path) -> NDArray[np.floating]:
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            phases: NDArray[np.floating] = content if isinstance(content, np.ndarray) else content["phase"]
            return phases
    except OSError as error:
        raise LabctlError(f"Cannot read printed_phases {path}: {error.strerror}.") from error
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise LabctlError(f"{path} is neither an npy file nor an npz file with an array `phase`.") from error
