"""The lens that calibration shows on the last layer of a table whose camera is at the beam's focus.

With it the beam fills much of the frame, and each part of a plane has its own part of the frame, as it has in
free space.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labctl.acquire.beam_shape import camera_plane, is_focused, lit_neurons
from labctl.acquire.patterns import neuron_offsets
from labctl.devices.beam_path import LensConfig
from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig, SlmConfig

# Of the output plane's width.
FILLED_SHARE = 0.6
# At the beam's edge, in turns a neuron. A steeper lens is too coarsely drawn.
STEEPEST_SLOPE = 0.3


def needs_spreading(config: BenchConfig) -> bool:
    """Returns whether the camera is at the focus, and the last layer can spread the beam over it."""
    if config.has_print or any(is_focused(config, plane) for plane in range(camera_plane(config))):
        return False
    return is_focused(config, camera_plane(config))


def spread_bench(config: BenchConfig, phase_sign: int) -> BenchConfig:
    """Returns the bench as it is while the lens is up, if the last panel's phase truly has `phase_sign`."""
    # The lens diverges on a panel that is typed right.
    sign = -phase_sign * last_panel(config).phase_sign
    lens = LensConfig(
        after_layer=len(config.layers), distance_mm=0, focal_length_mm=sign * 1e3 / _dioptres(config)
    )
    return config.model_copy(update={"lenses": (lens, *config.lenses)})


def with_lens(config: BenchConfig, drive: NDArray[np.floating], centre: ArrayLike = 0) -> NDArray[np.float64]:
    """Returns the last layer's (rows, columns) drive, from 0 to 1, with the blazed lens added.

    The lens's `centre` is in (rows, columns) of neurons from the layer's middle.
    """
    system = bench_system(config)
    slm = last_panel(config)
    offsets_m = (neuron_offsets(config) - np.asarray(centre)) * [
        line.pitch_m for line in system.layers[-1].lines
    ]
    turns = slm.phase_sign * _dioptres(config) * np.square(offsets_m).sum(axis=-1) / (2 * system.wavelength_m)
    turn = (slm.two_pi_level or slm.top_level + 1) / slm.top_level
    added = drive + turn * (turns % 1)
    # What a short stroke cannot reach goes to its nearer end.
    is_over = added > max(1, (1 + turn) / 2)
    return np.asarray(np.clip(np.where(is_over, added - turn, added), 0, 1))


def last_panel(config: BenchConfig) -> SlmConfig:
    """Returns the SLM that shows the lens."""
    return config.slms[config.regions()[-1].slm]


def _dioptres(config: BenchConfig) -> float:
    system = bench_system(config)
    last = len(config.layers)
    pitch_m = system.layers[-1].pitch_m
    beam_m = lit_neurons(config, last) * pitch_m
    frame_m = min(system.output.shape) * system.output.pitch_m
    filling = FILLED_SHARE * frame_m / (beam_m * abs(system.ray_matrix(last)[0, 1]))
    steepest = 2 * STEEPEST_SLOPE * system.wavelength_m / (beam_m * pitch_m)
    return float(min(filling, steepest))
