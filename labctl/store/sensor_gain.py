"""How much more or less than its neighbours each part of a sensor counts, behind its glass and its dust."""

import base64
import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator
from scipy import ndimage

from labctl.devices.config import Registration
from labctl.devices.registration import sensor_matrix
from labctl.errors import LabctlError
from labctl.optics.geometry import Box
from labctl.settings import Settings

# The natural logarithm of each gain is stored in whole steps of this size.
LOG_GAIN_STEP = 1e-4
STORED_TYPE = np.dtype("<i2")
LARGEST_STEPS = np.iinfo(STORED_TYPE).max


class SensorGain(Settings):
    """A map of a sensor's gain, on a grid of one cell a neuron that is centred on the output plane.

    The map belongs to the sensor, so it keeps the registration through which it was sampled. It therefore
    stays right when a later calibration finds that the output plane has moved on the sensor.

    Attributes:
        registration: Where the grid lies on the sensor.
        shape: The grid's rows and columns.
        log_gain: The logarithm of each cell's gain in steps of 0.0001, row by row, as little-endian 16-bit
            integers in base64.
    """

    registration: Registration
    shape: tuple[PositiveInt, PositiveInt]
    log_gain: str = Field(repr=False)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        size = len(base64.b64decode(self.log_gain, validate=True))
        if size != math.prod(self.shape) * STORED_TYPE.itemsize:
            raise ValueError(f"log_gain does not hold {self.shape[0]} x {self.shape[1]} cells")
        return self

    @classmethod
    def from_array(cls, gain: NDArray[Any], registration: Registration) -> Self:
        """Returns the record of some gains. They are kept to 1 part in 10,000, from 1/26 to 26.

        Args:
            gain: What the light of each cell is multiplied by, (rows, columns) along the table's axes.
            registration: Where the output plane lay on the sensor when the gains were measured.

        Raises:
            LabctlError: A gain is not a positive number.
        """
        if not (np.isfinite(gain) & (gain > 0)).all():
            raise LabctlError("A sensor's gains must all be positive numbers.")
        steps = np.rint(np.log(gain) / LOG_GAIN_STEP).clip(-LARGEST_STEPS, LARGEST_STEPS)
        log_gain = base64.b64encode(steps.astype(STORED_TYPE).tobytes()).decode()
        return cls(registration=registration, shape=gain.shape, log_gain=log_gain)

    def as_array(self) -> NDArray[np.float32]:
        """Returns the gain of each cell, (rows, columns) along the table's axes."""
        steps = np.frombuffer(base64.b64decode(self.log_gain), STORED_TYPE).reshape(self.shape)
        return np.asarray(np.exp(steps * LOG_GAIN_STEP), np.float32)

    def at_pixels(self, crop: Box) -> NDArray[np.float32]:
        """Returns the gain of each sensor pixel of `crop`, (rows, columns). It is 1 beyond the grid.

        Divide a frame's counts above dark by it.
        """
        to_cells = np.linalg.inv(sensor_matrix(self.registration))
        from_centre_px = np.subtract((crop.top, crop.left), self.registration.centre_px)
        first_cell = to_cells @ from_centre_px + (np.array(self.shape) - 1) / 2
        shape = crop.height, crop.width
        gain = ndimage.affine_transform(
            self.as_array(), to_cells, first_cell, shape, order=1, mode="grid-constant", cval=1
        )
        return np.asarray(gain, np.float32)
