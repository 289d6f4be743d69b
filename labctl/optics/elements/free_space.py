"""A stretch of empty space."""

from dataclasses import dataclass

from labctl.optics.geometry import Propagation, Sampling
from labctl.optics.kernels import FreeSpaceKernel
from labctl.optics.rays import RayMatrix, free_space_matrix


@dataclass(frozen=True)
class FreeSpace:
    """Empty space over `length_m`.

    The defaults are true free space. The other values of `propagation`, `sampling` and `padding`, which
    `Geometry` describes, reproduce the approximations that a network was trained in.
    """

    length_m: float
    propagation: Propagation = "rayleigh-sommerfeld"
    sampling: Sampling = "band-limited"
    padding: int = 0

    @property
    def ray_matrix(self) -> RayMatrix:
        """What it does to a paraxial ray."""
        return free_space_matrix(self.length_m)

    @property
    def keeps_its_grid(self) -> bool:
        """Whether it reproduces another simulator, which samples every element on the planes' own grid."""
        return self.sampling != "band-limited" or self.propagation == "fraunhofer"

    def kernel(self, wavelength_m: float, pitch_m: float, shape: tuple[int, int]) -> FreeSpaceKernel:
        """Returns its action on a field of `shape` samples that lie `pitch_m` apart."""
        return FreeSpaceKernel(
            wavelength_m, pitch_m, shape, self.length_m, self.propagation, self.sampling, self.padding
        )
