"""Where a plane truly is, against where the bench file puts it."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from labctl.devices.plane_config import Region
from labctl_drivers.sim.grid import RowColumn
from labctl_drivers.sim.settings import Simulation


@dataclass(frozen=True)
class Mount:
    """A plane's misalignment, along the table's rows and columns, in the plane's own pixels.

    `wander_px` is the farthest that its slow drift takes it. `foreshortening` is the share of the size that
    the bench file gives it which the beam sees, on each axis.
    """

    shift_px: RowColumn
    rotation_deg: float
    flips: tuple[bool, bool]
    wander_px: RowColumn
    foreshortening: RowColumn = (1, 1)

    @classmethod
    def drawn(cls, simulation: Simulation, name: str) -> Self:
        """Returns the misalignment that the simulation's seed gives the plane `name`, such as "layer 1"."""
        down, right = simulation.random(f"shift of {name}").uniform(-1, 1, 2) * simulation.shift_px
        random = simulation.random(f"mount of {name}")
        rotation_deg = float(random.uniform(-1, 1)) * simulation.rotation_deg
        # Drawn even if unused, so that the next draw is the same either way.
        tosses = random.integers(2, size=2)
        flips = (bool(tosses[0]), bool(tosses[1])) if simulation.random_orientations else (False, False)
        heading_rad = random.uniform(0, math.tau)
        wander = simulation.wander_px * math.sin(heading_rad), simulation.wander_px * math.cos(heading_rad)
        return cls((float(down), float(right)), rotation_deg, flips, wander)

    @classmethod
    def of_panel(cls, simulation: Simulation, name: str, region: Region) -> Self:
        """Returns what `drawn` does, for a plane on a panel, which the beam may meet obliquely."""
        hidden_deg = simulation.random(f"incidence on {region.slm}").uniform(*simulation.incidence_deg)
        # The beam stays level with the table, so only the width is foreshortened.
        typed_rad = math.radians(region.incidence_deg[1])
        share = math.cos(typed_rad + math.radians(hidden_deg)) / math.cos(typed_rad)
        return replace(cls.drawn(simulation, name), foreshortening=(1, share))

    @property
    def whole_px(self) -> tuple[int, int]:
        """The shift rounded to whole pixels, which only changes which pixels are in the beam."""
        return round(self.shift_px[0]), round(self.shift_px[1])

    def rest_px(self, wandered: float = 0) -> RowColumn:
        """Returns the shift beyond `whole_px`, after the share `wandered` of the drift, from -1 to 1."""
        down, right = np.subtract(self.shift_px, self.whole_px) + wandered * np.array(self.wander_px)
        return float(down), float(right)

    def turned(self, values: NDArray[np.float32], moved: RowColumn) -> NDArray[np.float32]:
        """Returns the plane's samples after its rotation and foreshortening, interpolated linearly.

        Args:
            values: The samples, (rows, columns).
            moved: A further shift down and to the right, in samples.
        """
        if not self.rotation_deg and not any(moved) and self.foreshortening == (1, 1):
            return values
        import cv2

        size = values.shape[::-1]
        middle = [(side - 1) / 2 for side in size]
        matrix = np.asarray(cv2.getRotationMatrix2D(middle, self.rotation_deg, 1))
        # OpenCV counts columns first.
        shares = np.array(self.foreshortening[::-1])
        matrix = matrix * shares[:, None]
        matrix[:, 2] += (1 - shares) * middle
        matrix[:, 2] = matrix[:, 2] + np.array(moved[::-1])
        turned = cv2.warpAffine(values, matrix, size, flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(turned, np.float32)
