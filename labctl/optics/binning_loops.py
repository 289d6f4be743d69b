"""The compiled loops of `binning.py`, which prepares their arguments and answers for their sizes.

Fields are flat arrays with real and imaginary parts in turn. A band is the `side` rows of one row of bins.
"""

from typing import Any

import numpy as np


def bin_power(parts: Any, power: Any, line: Any, bands: int, bins: int, side: int) -> None:
    """Sets the (bands, bins) `power` to the sums of squares of `parts`. `line` is room for one row."""
    width = 2 * side * bins
    for band in range(bands):
        start = band * side * width
        for column in range(width):
            line[column] = parts[start + column] * parts[start + column]
        for row in range(1, side):
            start = (band * side + row) * width
            for column in range(width):
                line[column] += parts[start + column] * parts[start + column]
        for place in range(bins):
            total = np.float32(0)
            for pair in range(place * side, (place + 1) * side):
                total += line[2 * pair] + line[2 * pair + 1]
            power[band * bins + place] = total


def bin_power_adjoint(
    parts: Any, gradient: Any, line: Any, for_parts: Any, bands: int, bins: int, side: int
) -> None:
    """Sets `for_parts` to the gradient of `parts`, given the (bands, bins) `gradient` of their power."""
    width = 2 * side * bins
    for band in range(bands):
        for place in range(bins):
            doubled = np.float32(2) * gradient[band * bins + place]
            for pair in range(place * side, (place + 1) * side):
                line[2 * pair] = doubled
                line[2 * pair + 1] = doubled
        for row in range(side):
            start = (band * side + row) * width
            for column in range(width):
                for_parts[start + column] = line[column] * parts[start + column]
