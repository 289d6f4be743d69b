"""The twin's frames beside the camera's, both on the neurons and blurred alike."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from labctl.acquire.probes import Probes
from labctl.optics.panel import sample_positions
from labctl.optics.panel_bands import Band, blended
from labctl.optics.panel_grids import turning
from labctl.store.calibration import CameraFacts
from labctl_calibration.twin.model import Resolution, Twin

# Frames are compared after this much blur, in neurons, which hides how the camera's pixels fell.
FINAL_BLUR = 0.7
# A blur is followed this many of its widths to each side, and the camera's own for up to this width.
BLUR_REACH = 4
WIDEST_CAMERA_BLUR = 1
# Readings are judged on a grid of this many detectors a side, which gives them the default detectors' size.
DETECTORS_A_SIDE = 10


@dataclass(frozen=True, eq=False)
class FramePair:
    """Frames of the same scenes, each (frames, rows, columns), and zero where the camera has none.

    Attributes:
        predicted: The twin's, scaled to the camera's since a laser is never steady.
        seen: The camera's.
        known: 1 where the camera has a value, and 0 elsewhere.
    """

    predicted: Tensor
    seen: Tensor
    known: Tensor

    def error(self) -> float:
        """Returns the mean, over the frames, of the difference's norm as a share of the camera's."""
        return float(((self.predicted - self.seen).norm(dim=(1, 2)) / self.seen.norm(dim=(1, 2))).mean())

    def reading_error(self, camera: CameraFacts, pixels_per_neuron: float) -> float:
        """Returns the rms error of detectors that tile the frames, as a share of a reading of average size.

        An error of the field grows with the root of a reading, so each is judged by that. What the noise of
        the `camera` explains is taken off, since no twin could foresee it.
        """
        predicted = functional.adaptive_avg_pool2d(self.predicted, DETECTORS_A_SIDE).clamp_min(0)
        seen = functional.adaptive_avg_pool2d(self.seen, DETECTORS_A_SIDE).clamp_min(0)
        counts = seen.mean((1, 2))
        square_errors = 4 * (predicted.sqrt() - seen.sqrt()).square().mean((1, 2)) / counts
        pixels = self.seen[0].numel() * (pixels_per_neuron / DETECTORS_A_SIDE) ** 2
        of_noise = (camera.variance_per_count * counts + camera.read_noise_counts**2) / (pixels * counts**2)
        return float((square_errors - of_noise).mean().clamp_min(0).sqrt())


class ProbeComparison:
    """Compares a twin, as it is at each call, with `probes`, at one `resolution`."""

    def __init__(self, twin: Twin, probes: Probes, resolution: Resolution) -> None:
        self._twin = twin
        self._resolution = resolution
        self._drives = torch.tensor(probes.drives, device=twin.device)
        self._amplitudes = torch.tensor(probes.amplitudes, device=twin.device)
        self._frames = torch.tensor(probes.frames, device=twin.device)
        self._at_final_blur: dict[int, tuple[Tensor, Tensor]] = {}

    def scene(self, scene: int, blur: float = FINAL_BLUR, free_camera: bool = False) -> FramePair:
        """Returns one scene's frames after a Gaussian `blur`, in neurons.

        With a `free_camera`, a turn or scale that all modulators share is put down to the camera.
        """
        if blur != FINAL_BLUR:
            seen, known = self._seen(scene, blur)
        else:
            if scene not in self._at_final_blur:
                self._at_final_blur[scene] = self._seen(scene, blur)
            seen, known = self._at_final_blur[scene]
        predicted = known * self._predicted(scene, blur, free_camera)
        gain = seen.sum((1, 2), keepdim=True) / predicted.sum((1, 2), keepdim=True).clamp_min(1e-9)
        return FramePair(gain * predicted, seen, known)

    def all_scenes(self) -> FramePair:
        """Returns the frames of every scene."""
        pairs = [self.scene(scene) for scene in range(len(self._frames))]
        return FramePair(
            predicted=torch.cat([pair.predicted for pair in pairs]),
            seen=torch.cat([pair.seen for pair in pairs]),
            known=torch.cat([pair.known for pair in pairs]),
        )

    def counts_per_intensity(self) -> float:
        """Returns what a camera pixel counts in the probes' exposure, where the twin's intensity is 1."""
        predicted = self._predicted(0, FINAL_BLUR, free_camera=False)
        return float(self._frames[0].nansum() / predicted[~self._frames[0].isnan()].sum())

    def _seen(self, scene: int, blur: float) -> tuple[Tensor, Tensor]:
        frames = self._frames[scene]
        bands = []
        for side in self._twin.neurons:
            bands.append(_gaussian_band(sample_positions(side, side, frames.device), side, side, blur, blur))
        known = (blended(frames.isnan().float(), *bands) < 0.01).float()
        return known * blended(frames.nan_to_num(), *bands), known

    def _predicted(self, scene: int, blur: float, free_camera: bool) -> Tensor:
        twin = self._twin
        arguments = (self._drives[scene], self._amplitudes[scene], self._resolution)
        shape = twin.grid_shape(self._resolution.samples)
        scale: Tensor | float = 1
        if free_camera:
            turn_rad = twin.rotation_rad.mean()
            scale = twin.scale.mean()
            own = {"rotation_rad": twin.rotation_rad - turn_rad, "scale": twin.scale / scale}
            turn = turning(turn_rad, twin.window, drawn=shape, wanted=shape)
            intensity = turn(functional_call(twin, own, arguments)).real
        else:
            intensity = twin(*arguments)
        width = (blur**2 + twin.camera_blur.square()).sqrt()
        widest = math.hypot(blur, WIDEST_CAMERA_BLUR)
        bands = []
        for axis, side in enumerate(twin.neurons):
            positions = (sample_positions(side, side, twin.device) - twin.camera_shift[axis]) / scale
            bands.append(_gaussian_band(positions, shape[axis], twin.window[axis], width, widest))
        return blended(intensity, *bands)


def _gaussian_band(positions: Tensor, count: int, length: int, width: Tensor | float, widest: float) -> Band:
    """Returns the band that blurs `count` samples over `length` neurons, and takes them at `positions`."""
    per_neuron = count / length
    places = positions[:, None] * per_neuron + (count - 1) / 2
    reach = math.ceil(BLUR_REACH * widest * per_neuron)
    near = places.detach().round().long() + torch.arange(-reach, reach + 1, device=positions.device)
    sources = near.clamp(0, count - 1)
    exponent = ((places - near) / (width * per_neuron)).square().masked_fill(near != sources, math.inf)
    # Far tails would be denormal, and slow every product.
    return Band(sources, torch.softmax(exponent.clamp_max(50) / -2, dim=1))
