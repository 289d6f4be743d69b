"""Advice on how the panels are mounted: off the beam, turned, or met obliquely.

No frame shows a move of the whole table, so the layers are measured against the input.
"""

import math

import numpy as np

from labctl.devices.bench_optics import bench_system
from labctl.devices.config import BenchConfig
from labctl.devices.layout import Layout
from labctl.devices.print_advice import as_pictured_mm
from labctl.devices.registration import sensor_matrix
from labctl.diagnostics.advice.item import Advice, Harm, Observation, advice_on, plane_called, rounded

# In neurons: of a layer's middle, and of the middle of its edge when it is turned.
OFFSET_TOLERANCE = 2
TURN_TOLERANCE = 0.4
# In neurons: how much narrower than it is tall a plane may look. The fit is seldom wrong by half of that.
NARROWING_TOLERANCE = 1.6
# A direction is left out if it has less than this share of the offset.
MINOR_SHARE = 0.2
DIRECTIONS = (("too high", "too low"), ("too far left", "too far right"))


def mount_advice(config: BenchConfig, layout: Layout) -> list[Advice]:
    """Returns advice on the layers that lie off the input's axis, or are turned against it."""
    offsets = []
    turns = []
    for number in range(1, len(layout.planes)):
        turns.append(_turn(config, layout, number))
        # With a print on the table, the axis is the prints', and they have advice of their own.
        if not config.has_print:
            offsets.append(_offset(config, layout, number))
    move = (
        "Directions are those of the camera's picture, against the input. labctl moves its patterns to make "
        "up for this, so move a panel only if the beam comes near its edge."
    )
    turn = (
        "That is against the input, in the camera's picture. Turn the mount back, because a mask loses "
        "detail when labctl turns it instead."
    )
    return [
        *advice_on(offsets, OFFSET_TOLERANCE, Harm.IS_CORRECTED, move),
        *advice_on(turns, TURN_TOLERANCE, Harm.IS_CORRECTED, turn),
    ]


def tilt_advice(config: BenchConfig, layout: Layout) -> list[Advice]:
    """Returns advice on the planes that look narrower on one axis than the bench file says."""
    seen = []
    for number, plane in config.panel_planes.items():
        scales = layout.planes[number].scales
        axis = int(scales.argmin())
        share = float(scales.min() / scales.max())
        typed_rad = math.radians(plane.incidence_deg[axis])
        angle_deg = math.degrees(math.acos(share * math.cos(typed_rad)))
        clause = f"{plane_called(number)} at roughly {angle_deg:.0f}°"
        seen.append(Observation((1 - share) * config.neurons_of(plane)[axis], clause))
    action = (
        "A panel that is met obliquely looks narrower. Meet it more squarely, or measure the angle, type "
        "it as incidence_deg in the bench file, and train for that bench."
    )
    return advice_on(seen, NARROWING_TOLERANCE, Harm.CHANGES_THE_LIGHT, action, "the beam meets")


def _offset(config: BenchConfig, layout: Layout, number: int) -> Observation:
    system = bench_system(config)
    middles_m = []
    for index in (0, number):
        as_typed = layout.planes[index].at_offset(config, config.panel_planes[index], np.zeros(2, np.int64))
        middles_m.append(as_typed.position * system.planes[index].pitch_m)
    offset_m = middles_m[1] - system.ray_matrix(0, number)[0, 0] * middles_m[0]
    offset = offset_m / system.planes[number].pitch_m
    offset_mm = as_pictured_mm(config, layout, number, offset)
    parts = []
    for length_mm, ways in zip(offset_mm, DIRECTIONS, strict=True):
        if abs(length_mm) >= MINOR_SHARE * np.hypot(*offset_mm):
            parts.append(f"{rounded(abs(length_mm))} mm {ways[int(length_mm > 0)]}")
    return Observation(float(np.hypot(*offset)), f"layer {number} is {' and '.join(parts)}")


def _turn(config: BenchConfig, layout: Layout, number: int) -> Observation:
    angle_deg = layout.planes[number].rotation_deg - layout.planes[0].rotation_deg
    is_mirrored = np.linalg.det(sensor_matrix(layout.camera)) < 0
    way = "anticlockwise" if (angle_deg > 0) != is_mirrored else "clockwise"
    edge_move = abs(math.radians(angle_deg)) * max(config.neurons_of(config.planes[number])) / 2
    return Observation(edge_move, f"layer {number} is turned by {rounded(abs(angle_deg))}° {way}")
