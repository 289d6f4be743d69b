"""Numbered patterns, which tell whether a plane reaches the camera, and how many frames late.

Each pattern is shown twice, in two orders. The lag is the one delay at which the two frames of every pattern
agree. No reference picture is needed, which matters because a reference would lag as well.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl.devices.config import BenchConfig
from labctl.devices.control import Pattern
from labctl.devices.levels import input_pattern, layer_pattern

MAX_LAG = 8
COUNT = 6
# No pattern follows the same one twice, so a trace of the one before shows as a disagreement.
SECOND_ORDER = (2, 0, 5, 3, 1, 4)
ORDER = (*range(COUNT), *SECOND_ORDER, *(index % COUNT for index in range(MAX_LAG)))
TILES = 4

Picture = NDArray[np.float32]


@dataclass(frozen=True)
class Match:
    lag_frames: int
    # Root mean square differences in counts: between frames of one pattern, and of different ones.
    mismatch: float
    contrast: float


def numbered_patterns(config: BenchConfig, layer_index: int | None) -> list[Pattern]:
    """For a layer, or with None for the input, in the order in which to show them."""
    rows, columns = (np.arange(count) for count in config.neurons)
    tile = (rows * TILES // len(rows))[:, None] * TILES + columns * TILES // len(columns)
    patterns = []
    for number in range(COUNT):
        random = np.random.default_rng(number)
        marked = (random.permutation(TILES**2) % 2)[tile].astype(np.float32)
        if layer_index is None:
            patterns.append(input_pattern(config, 1 - marked))
        else:
            # Marked tiles scatter their light away, whatever the sign or the exact stroke of the phase.
            scatter = random.integers(2, size=config.neurons)[np.ix_(rows // 2, columns // 2)]
            patterns.append(layer_pattern(config, layer_index, math.pi * marked * scatter))
    return [patterns[number] for number in ORDER]


def match(pictures: list[Picture]) -> Match:
    """`pictures` has one frame for each of `ORDER`."""

    def mismatch(lag: int) -> float:
        pairs = ((number + lag, COUNT + place + lag) for place, number in enumerate(SECOND_ORDER))
        return float(np.mean([distance(pictures[first], pictures[second]) for first, second in pairs]))

    lag = min(range(MAX_LAG + 1), key=mismatch)
    # Earlier frames may still show what came before the test.
    late = pictures[MAX_LAG:]
    return Match(lag, mismatch(lag), float(np.median(list(map(distance, late, late[1:])))))


def distance(first: Picture, second: Picture) -> float:
    return float(np.sqrt(np.mean(np.square(first - second))))
