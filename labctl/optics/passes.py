"""What happens between two passes through one table: the camera's frame becomes the next input."""

from collections.abc import Callable
from typing import Any

from labctl.optics.heads.head import Electronics, relative_amplitudes

MAX_PASSES = 16
# The frame is read in square bins of this many neurons a side.
BIN_NEURONS = 2


def frame_shape(shape: tuple[int, int]) -> tuple[int, int]:
    """Returns the rows and columns of bins on an output plane of `shape`. An odd last line is left out."""
    return shape[0] // BIN_NEURONS, shape[1] // BIN_NEURONS


def pass_parameter_shapes(passes: int) -> dict[str, tuple[int, ...]]:
    """Returns the shapes of the nonlinearity's parameters, with a value for each pass but the last."""
    if passes == 1:
        return {}
    return {"pass_gain": (passes - 1,), "pass_threshold": (passes - 1,)}


def next_input(frames: Any, electronics: Electronics, after_pass: int, sigmoid: Callable[[Any], Any]) -> Any:
    """Returns the images, from 0 to 1, that the next pass is shown. They do not depend on the brightness.

    Args:
        frames: The (images, rows, columns) light in each bin, in any unit, as an array or a tensor.
        electronics: The network's, of the same type.
        after_pass: The pass that gave the frames, counted from 0.
        sigmoid: The logistic function for that type.
    """
    amplitudes = relative_amplitudes(frames.reshape(len(frames), -1)).reshape(frames.shape)
    above = amplitudes - electronics["pass_threshold"][after_pass]
    return sigmoid(electronics["pass_gain"][after_pass] * above)
