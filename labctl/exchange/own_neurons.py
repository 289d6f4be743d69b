"""The part of a plane's arrays that goes into a file for a printer or a display."""

from labctl.optics.geometry import Box
from labctl.optics.system import Plane


def own_box(plane: Plane) -> Box:
    """Returns where a plane's own neurons lie in its arrays, which have the size of the largest plane."""
    rows, columns = plane.own_shape
    return Box((plane.shape[0] - rows) // 2, (plane.shape[1] - columns) // 2, rows, columns)
