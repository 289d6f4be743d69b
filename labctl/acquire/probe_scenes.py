"""What the planes show in a probe: random drives and inputs, as bytes along the table's axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from labctl.acquire.beam_shape import texture_cell
from labctl.acquire.patterns import smooth_noise
from labctl.acquire.spreading import needs_spreading, with_lens
from labctl.devices.config import BenchConfig
from labctl.devices.plane_config import FixedLayer, PlaneConfig, Region
from labctl.devices.prints import mounted_prints
from labctl.errors import LabctlError
from labctl.optics.printing import layer_hash, relief_rad
from labctl.optics.system import open_neurons
from labctl.store.masks import find_print

ProbeBytes = NDArray[np.uint8]
# The mean, the depth and the correlation length in neurons of the inputs that a scene is shown under in turn.
# Bright ones show the layers best. Darker ones show the input itself, and its leak.
INPUT_KINDS = ((0.85, 0.2, 3), (0.5, 0.6, 4))
# A print never changes, so only the inputs can light it in new ways.
INPUT_KINDS_FOR_PRINTS = ((0.5, 0.6, 2), (0.5, 0.8, 5))


@dataclass(frozen=True)
class Texture:
    """A random drive for a layer: its correlation length in neurons, and the share of the levels it spans."""

    width: float
    span: float
    # Above 1 the drive wraps around, which leaves the jumps that a real mask has.
    turns: float = 1


def own_cells(config: BenchConfig, plane: PlaneConfig) -> NDArray[np.bool_]:
    """Returns which of the bench's (rows, columns) neurons belong to a plane, which may have fewer."""
    return open_neurons(config.neurons, config.neurons_of(plane))


def print_drives(config: BenchConfig) -> dict[int, ProbeBytes]:
    """Returns the (rows, columns) relief of each print in the beam, by its layer from 0. 255 stands for 2π.

    Raises:
        LabctlError: A holder is empty, or no stored mask has a print's phases.
    """
    mounted = mounted_prints(config)
    drives = {}
    for index, layer in enumerate(config.layers):
        if not isinstance(layer, FixedLayer):
            continue
        if layer.takes_any_print and index not in mounted:
            raise LabctlError(
                f"The holder of layer {index + 1} on bench {config.name} is empty, and a print is calibrated "
                f"in place. Mount a mask first: {config.command('deploy', '--mask', 'NAME')}"
            )
        phase_rad = mounted[index] if layer.takes_any_print else find_print(layer.fixed, config.neurons)
        drives[index] = _quantised(relief_rad(phase_rad) / math.tau)
    return drives


def print_hashes(config: BenchConfig) -> tuple[str, ...]:
    """Returns the hash of each print in the beam, in the order of the layers. Empty holders have none."""
    mounted = mounted_prints(config)
    hashes = []
    for index, layer in enumerate(config.layers):
        if index in mounted:
            hashes.append(layer_hash(mounted[index]))
        elif isinstance(layer, FixedLayer) and not layer.takes_any_print:
            hashes.append(layer.fixed.lower())
    return tuple(hashes)


def random_drives(config: BenchConfig, rng: np.random.Generator, textures: Sequence[Texture]) -> ProbeBytes:
    """Returns (scenes, layers, rows, columns) drives that the panels can show exactly. A print's are 0."""
    drives = np.zeros((len(textures), len(config.layers), *config.neurons), np.uint8)
    lens_layer = len(config.layers) - 1 if needs_spreading(config) else None
    for scene, texture in enumerate(textures):
        for index, layer in enumerate(config.layers):
            if isinstance(layer, Region):
                drive = _drive(rng, config.neurons, texture)
                if index == lens_layer:
                    drive = with_lens(config, drive)
                drives[scene, index] = _on_levels(config, layer, drive)
    return drives


def random_amplitudes(config: BenchConfig, rng: np.random.Generator, scenes: int, inputs: int) -> ProbeBytes:
    """Returns the (scenes, inputs, rows, columns) amplitudes that the input is asked for."""
    kinds = INPUT_KINDS_FOR_PRINTS if config.has_print else INPUT_KINDS
    cell = None if needs_spreading(config) else texture_cell(config)
    amplitudes = np.zeros((scenes, inputs, *config.neurons), np.uint8)
    for scene, index in np.ndindex(scenes, inputs):
        mean, depth, width = kinds[index % len(kinds)]
        amplitude = np.clip(mean + depth * smooth_noise(rng, config.neurons, width), 0, 1)
        if cell:
            # Only fine detail spreads the light over a plane that is at the beam's focus.
            rows, columns = np.indices(config.neurons) // cell
            amplitude = amplitude * (rng.random(config.neurons) < 0.5)[rows, columns]
        amplitudes[scene, index] = _quantised(_shown_amplitude(config, amplitude))
    return amplitudes * own_cells(config, config.input)


def random_input_drives(
    config: BenchConfig, rng: np.random.Generator, textures: Sequence[Texture], inputs: int
) -> ProbeBytes:
    """Returns (scenes, inputs, rows, columns) drives for an input that shows a phase."""
    drives = np.zeros((len(textures), inputs, *config.neurons), np.uint8)
    for scene, index in np.ndindex(len(textures), inputs):
        drive = _drive(rng, config.neurons, textures[scene])
        drives[scene, index] = _on_levels(config, config.input, drive)
    return drives


def _drive(rng: np.random.Generator, shape: tuple[int, int], texture: Texture) -> NDArray[Any]:
    even = special.ndtr(smooth_noise(rng, shape, texture.width))
    lowest = (1 - texture.span) * (0.5 if texture.span < 0.3 else rng.random())
    return np.asarray(lowest + texture.span * (even * texture.turns % 1))


def _on_levels(config: BenchConfig, region: Region, drive: NDArray[Any]) -> ProbeBytes:
    """A panel of fewer than 8 bits rounds more coarsely than a byte does."""
    top_level = min(config.slms[region.slm].top_level, 255)
    return _quantised(np.rint(drive * top_level) / top_level) * own_cells(config, region)


def _shown_amplitude(config: BenchConfig, amplitude: NDArray[Any]) -> NDArray[Any]:
    """An amplitude panel of few bits is asked only for what it can show."""
    top_level = config.slms[config.input.slm].top_level
    if config.input.kind != "amplitude" or top_level >= 255:
        return amplitude
    power = 2 if config.input.level_sets == "intensity" else 1
    return np.asarray((np.rint(amplitude**power * top_level) / top_level) ** (1 / power))


def _quantised(values: Any) -> ProbeBytes:
    return np.asarray(np.rint(np.clip(values, 0, 1) * 255), np.uint8)
