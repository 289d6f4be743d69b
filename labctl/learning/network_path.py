"""From encoded images to the last detectors, through every pass of a network."""

from collections.abc import Callable

import torch
from torch import Tensor

from labctl.optics.heads import Electronics
from labctl.optics.light_path import LightPath
from labctl.optics.passes import BIN_NEURONS, frame_shape, next_input
from labctl.optics.system import OpticalSystem

# Makes the light path of one pass's system, for images of a (height, width).
PathMaker = Callable[[OpticalSystem, tuple[int, ...]], LightPath]


class NetworkPath:
    """The light paths of a network's passes, with its nonlinearity between them. Most networks have one.

    Args:
        system: The network's optics.
        image_shape: The height and width of its images.
        make_path: Gives each pass its path, in the model or in a twin.
        samples: How many samples a neuron those paths have, along each axis.

    Attributes:
        paths: Each pass's path.
        first: The first pass's path. Its `source` encodes the images.
        last: The last pass's path.
    """

    def __init__(
        self,
        system: OpticalSystem,
        image_shape: tuple[int, ...],
        make_path: PathMaker = LightPath,
        samples: float = 1,
    ) -> None:
        self.system = system
        self.first = make_path(system.one_pass(0), image_shape)
        self.paths = [self.first]
        for index in range(1, system.passes):
            self.paths.append(make_path(system.one_pass(index), frame_shape(system.output.shape)))
        self.last = self.paths[-1]
        self._bin_samples = round(BIN_NEURONS * samples)

    def readings(
        self,
        transmission: Tensor,
        pixels: Tensor,
        electronics: Electronics,
        through_camera: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Returns the (images, detectors) share of the last pass's input light that each detector reads.

        Args:
            transmission: The complex transmissions of each pass's layers in turn.
            pixels: The images, as `first.source.encode` returns them.
            electronics: The network's, as tensors.
            through_camera: Changes each frame between two passes, as a camera's noise would.
        """
        pixels = self.last_pixels(transmission, pixels, electronics, through_camera)
        return self.last.readings(transmission[-len(self.system.layers) :], pixels)

    def last_pixels(
        self,
        transmission: Tensor,
        pixels: Tensor,
        electronics: Electronics,
        through_camera: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Returns the encoded images that the last pass is shown. The arguments are those of `readings`."""
        return self.pixels_of_passes(transmission, pixels, electronics, through_camera)[-1]

    def pixels_of_passes(
        self,
        transmission: Tensor,
        pixels: Tensor,
        electronics: Electronics,
        through_camera: Callable[[Tensor], Tensor] | None = None,
    ) -> list[Tensor]:
        """Returns the encoded images that each pass is shown. The arguments are those of `readings`."""
        layers = len(self.system.layers)
        shown = [pixels]
        for index, path in enumerate(self.paths[:-1]):
            frames = path.frames(
                transmission[index * layers : (index + 1) * layers], pixels, self._bin_samples
            )
            if through_camera:
                frames = through_camera(frames)
            images = next_input(frames, electronics, index, torch.sigmoid)
            # A table is given 256 grey levels. Training does without that rounding, which hardly matters.
            if not images.requires_grad:
                images = (255 * images).round() / 255
            pixels = self.paths[index + 1].source.encode(images)
            shown.append(pixels)
        return shown
