"""Between the network's output plane and the camera's sensor.

Points are (row, column), and pixel or neuron i has its centre at i. The plane is flipped about its centre
first, then turned anticlockwise as a frame is viewed, scaled, and put at `centre_px`.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labctl.devices.config import Registration


def sensor_matrix(registration: Registration) -> NDArray[np.float64]:
    """Takes a step on the plane, in neurons, to a step on the sensor, in pixels."""
    angle = math.radians(registration.rotation_deg)
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    flips = np.where([registration.flip_rows, registration.flip_columns], -1, 1)
    return np.asarray(registration.pixels_per_neuron * turn * flips)


def to_sensor(registration: Registration, neurons: tuple[int, int], points: ArrayLike) -> NDArray[np.float64]:
    """(..., 2) points of a plane of `neurons`, in sensor pixels."""
    offsets = np.asarray(points, np.float64) - (np.array(neurons) - 1) / 2
    return np.asarray(offsets @ sensor_matrix(registration).T + registration.centre_px)
