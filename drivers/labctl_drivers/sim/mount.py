"""Where a plane truly is, against where the bench file puts it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.sim.grid import Pair
from labctl_drivers.sim.settings import Simulation


@dataclass(frozen=True)
class Mount:
    """In the plane's own pixels, along the table's axes."""

    shift_px: Pair
    rotation_deg: float
    flips: tuple[bool, bool]
    wander_px: Pair

    @classmethod
    def drawn(cls, simulation: Simulation, name: str) -> Self:
        down, right = simulation.random(f"shift of {name}").uniform(-1, 1, 2) * simulation.shift_px
        random = simulation.random(f"mount of {name}")
        rotation_deg = float(random.uniform(-1, 1)) * simulation.rotation_deg
        rows, columns = random.integers(2, size=2) * simulation.random_orientations
        heading_rad = random.uniform(0, math.tau)
        wander = simulation.wander_px * math.sin(heading_rad), simulation.wander_px * math.cos(heading_rad)
        return cls((float(down), float(right)), rotation_deg, (bool(rows), bool(columns)), wander)

    @property
    def whole_px(self) -> tuple[int, int]:
        """This much of the shift only changes which pixels are in the beam."""
        return round(self.shift_px[0]), round(self.shift_px[1])

    def rest_px(self, wandered: float = 0) -> Pair:
        """The rest of the shift, when the plane has gone the share `wandered` of its way."""
        down, right = np.subtract(self.shift_px, self.whole_px) + wandered * np.array(self.wander_px)
        return float(down), float(right)

    def turned(
        self, values: NDArray[np.float32], moved: Pair = (0, 0), smooth: bool = True
    ) -> NDArray[np.float32]:
        """Samples of the plane after its rotation, and a move counted in samples."""
        if not self.rotation_deg and not any(moved):
            return values
        import cv2

        size = values.shape[::-1]
        matrix = cv2.getRotationMatrix2D([(side - 1) / 2 for side in size], self.rotation_deg, 1)
        matrix[:, 2] = matrix[:, 2] + np.array(moved[::-1])
        method = cv2.INTER_CUBIC if smooth else cv2.INTER_LINEAR
        turned = cv2.warpAffine(values, matrix, size, flags=method, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(turned, np.float32)
