"""Which way to move each print of a table, in words."""

import numpy as np
from numpy.typing import NDArray

from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Layout
from labctl.devices.registration import sensor_matrix

# In neurons. A position is known no better than this.
SMALLEST_MOVE = 0.2


def print_advice(config: BenchConfig, layout: Layout | None) -> tuple[str, ...]:
    """Returns a sentence for each print that lies off the axis of `layout`, which says how to move it.

    A direction is that in which the print's shadow has to move in a raw frame, with row 0 at the top.
    """
    if layout is None:
        return ()
    system = bench_system(config)
    sentences = []
    for number, placement in enumerate(layout.planes):
        if number in config.panel_planes or np.hypot(*placement.position) < SMALLEST_MOVE:
            continue
        pitch_mm = system.planes[number].pitch_m * 1e3
        move_mm = as_pictured_mm(config, layout, number, -placement.position)
        decimals = max(2, int(np.ceil(-np.log10(pitch_mm / 20))))
        moves = []
        for length_mm, ways in zip(move_mm, [("up", "down"), ("to the left", "to the right")], strict=True):
            if round(length_mm, decimals):
                moves.append(f"{abs(length_mm):.{decimals}f} mm {ways[int(length_mm > 0)]}")
        sentences.append(f"Move layer {number} by {' and '.join(moves)}, as the camera's picture shows it.")
    return tuple(sentences)


def as_pictured_mm(
    config: BenchConfig, layout: Layout, number: int, step: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Returns a step on plane `number` in millimetres, down and to the right as a raw frame shows it.

    The `step` is in that plane's neurons, along the table's rows and columns.
    """
    system = bench_system(config)
    to_picture = sensor_matrix(layout.camera) / layout.camera.pixels_per_neuron
    step_mm = to_picture @ step * system.planes[number].pitch_m * 1e3
    # A beam that goes through a focus between the plane and the camera arrives upside down.
    is_inverted = system.ray_matrix(0, number)[0, 0] * system.ray_matrix(0)[0, 0] < -1e-3
    return np.asarray(-step_mm if is_inverted else step_mm)
