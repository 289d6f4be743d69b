"""The plain beam through flat layers: the scene against which a table's devices are checked."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from labctl.acquire.beam_shape import camera_plane, is_focused, spot_neurons
from labctl.acquire.exposure import FIRST_EXPOSURE_S, LONGEST_EXPOSURE_S, hot_pixels
from labctl.acquire.faults import darkness_fault, saturation_fault
from labctl.acquire.imager import MAX_LAG, Imager, Picture
from labctl.acquire.patterns import beam_texture
from labctl.acquire.pictures import brightest_spot, length, shrunk, unexplained
from labctl.devices.control import Frame, Pattern, Timing
from labctl.devices.levels import input_pattern, layer_pattern
from labctl.optics.geometry import Box

# Patterns bunch the light up, and must have room for that.
TARGET_FILL = 0.3
# A table that is bright enough for a dim mask may saturate with the full beam, so the input is dimmed.
AMPLITUDES = (1, 0.3, 0.1)
# The lit part of the sensor is where the beam has this share of its peak.
LIT_SHARE = 0.25
# Fine detail shows best in large pictures and faint light in small ones, so they are compared at both sizes.
FINE_SIDE = 256
COARSE_SIDE = 32
# A change counts once it is this many times that between two frames of one scene.
SIGNIFICANT = 3
# Even a camera without noise rounds its counts.
MIN_NOISE_SHARE = 1e-3
# This many rings from a focus, its light is about as faint as what the texture spreads.
SPOT_RINGS = 6
# The disc around a focus has at most this share of the output plane's side as its radius.
MAX_SPOT_SHARE = 0.15


class PlainBeam:
    """Shows the plain beam, finds its exposure and where it falls, and takes pictures of that part.

    Where a lens makes the beam a spot on a layer or on the camera, the input shows `beam_texture`. A spot on
    the camera is far brighter than the rest, so it is left out of the exposure's search and of the pictures.

    Args:
        imager: Takes the frames, under its timing.
        longest_s: The longest exposure to use.

    Attributes:
        planes: The planes that an SLM shows. Plane 0 is the input, and the layers follow.
        amplitude: The input's, which is 1 unless that saturates the camera.
        exposure_s: The exposure of every picture.
        spot: Marks the sensor's pixels in the disc that is left out. Most tables have none.
        spot_px: The (row, column) of that disc's centre, or None.
        spot_radius_neurons: Its radius on the output plane, or 0.
        crop: The lit part of the sensor.
        picture: The plain beam within `crop`.
        again: A second picture of it, which differs by the noise.
        power_w: The meter's reading, if the bench has a meter.

    Raises:
        TableFault: The camera saturates even with a dim input, or sees no light.
    """

    def __init__(self, imager: Imager, longest_s: float = LONGEST_EXPOSURE_S) -> None:
        self.imager = imager
        self.config = imager.config
        self.planes = list(self.config.panel_planes)
        self.amplitude = 1.0
        self._texture = beam_texture(self.config)
        # A video output that holds frames back would go on showing older patterns.
        self.show(times=1 + MAX_LAG)
        self.spot = np.zeros(imager.status.camera_shape, bool)
        self.spot_px: NDArray[np.float64] | None = None
        self.spot_radius_neurons = 0.0
        self._spot_exposure_s: float | None = None
        if is_focused(self.config, camera_plane(self.config)):
            self._find_spot(longest_s)
        self._find_exposure(longest_s)
        self._dark = imager.dark(self.exposure_s, count=1)
        self._sound = ~hot_pixels(self._dark, imager.status.saturation_level) & ~self.spot
        self.crop = Box(0, 0, *imager.status.camera_shape)
        first, second = imager.raw([self.flat(0), None], self.exposure_s)
        self.power_w = second.power_w
        whole = self._picture(first)
        whole_again = self._picture(second)
        self.crop = _lit_box(whole) if self.spot_px is None else self._box_around(self.spot_px)
        self.picture = whole[self.crop.slices]
        self.again = whole_again[self.crop.slices]
        light = length(shrunk(self.picture, COARSE_SIDE))
        is_lit = min(self.picture.mean(), self.again.mean()) > 0
        if not is_lit or light <= SIGNIFICANT * self._noise(COARSE_SIDE):
            raise darkness_fault(self.exposure_s)

    def pattern(self, plane: int, values: NDArray[np.floating]) -> Pattern:
        """Returns (rows, columns) amplitudes for the input, or radians for a layer, as a pattern.

        The input's amplitudes multiply those of the plain beam.
        """
        if plane == 0:
            return input_pattern(self.config, self.amplitude * self._texture * values)
        return layer_pattern(self.config, plane - 1, values)

    def flat(self, plane: int) -> Pattern:
        """Returns what a plane shows in the plain beam."""
        if plane == 0:
            return self.pattern(0, self._texture)
        return self.pattern(plane, np.zeros(self.config.neurons, np.float32))

    def show(self, times: int = 1) -> None:
        """Puts the plain beam up, on panels that are otherwise blank."""
        self.imager.show([self.flat(plane) for plane in self.planes], times)

    def take(self, patterns: Sequence[Pattern | None], timing: Timing | None = None) -> list[Picture]:
        """Returns a picture of the lit part for each pattern, which goes over what is up."""
        frames = self.imager.raw(patterns, self.exposure_s, timing, self.crop)
        return [self._picture(frame) for frame in frames]

    def whole_pictures(self, patterns: Sequence[Pattern], timing: Timing) -> list[Picture]:
        """Returns a picture of the whole sensor for each pattern, exposed for the spot if there is one."""
        exposure_s = self._spot_exposure_s or self.exposure_s
        dark = self.imager.dark(exposure_s, count=1)
        sound = ~hot_pixels(dark, self.imager.status.saturation_level)
        frames = self.imager.raw(patterns, exposure_s, timing)
        return [np.asarray((frame.counts - dark) * sound, np.float32) for frame in frames]

    def change(self, after: Picture, before: Picture) -> float:
        """Returns how far two pictures differ, apart from their brightness, as a multiple of the noise."""
        changes = []
        for side in (FINE_SIDE, COARSE_SIDE):
            one = shrunk(after, side)
            other = shrunk(before, side)
            difference = max(length(unexplained(one, other)), length(unexplained(other, one)))
            changes.append(difference / self._noise(side))
        return max(changes)

    def differ(self, after: Picture, before: Picture) -> bool:
        """Returns whether two pictures are of different scenes."""
        return self.change(after, before) > SIGNIFICANT

    @property
    def noise_share(self) -> float:
        """By which share two pictures of the plain beam differ."""
        return self._noise(FINE_SIDE) / length(shrunk(self.picture, FINE_SIDE))

    @property
    def counts_per_s(self) -> float:
        """The light of the whole beam, as it would be with a fully bright input."""
        return float(self.picture.sum()) / self.exposure_s / self.amplitude**2

    @property
    def area_px(self) -> float:
        """The area that the beam lights. It shrinks under a shadow, but not when the beam moves or dims."""
        # A product of two pictures has no share of their noise.
        overlap = np.multiply(self.picture, self.again, dtype=np.float64).sum()
        return float(self.picture.sum() * self.again.sum() / overlap)

    def _find_spot(self, longest_s: float) -> None:
        imager = self.imager
        # A spot that saturates even the shortest exposure still shows where it is.
        found = imager.find_exposure([self.flat(0)], TARGET_FILL, FIRST_EXPOSURE_S, longest_s=longest_s)
        self._spot_exposure_s = found.exposure_s
        (picture,) = self.whole_pictures([self.flat(0)], imager.timing)
        self.spot_px = brightest_spot(ndimage.gaussian_filter(picture, 1))
        self.spot_radius_neurons = min(
            SPOT_RINGS * max(1, spot_neurons(self.config)), MAX_SPOT_SHARE * min(self.config.neurons)
        )
        rows, columns = np.ogrid[: picture.shape[0], : picture.shape[1]]
        distances_px = np.hypot(rows - self.spot_px[0], columns - self.spot_px[1])
        self.spot = distances_px <= self._pixels_per_neuron * self.spot_radius_neurons

    @property
    def _pixels_per_neuron(self) -> float:
        """With no registration typed, the output plane is taken to fill the sensor."""
        if registration := self.config.camera.registration:
            return registration.pixels_per_neuron
        return min(self.imager.status.camera_shape) / min(self.config.neurons)

    def _box_around(self, centre_px: NDArray[np.float64]) -> Box:
        """The output plane's part of the sensor. A spot's halo would pass for the whole of the lit part."""
        reach_px = self._pixels_per_neuron * max(self.config.neurons) / 2
        top, left = np.maximum(np.floor(centre_px - reach_px), 0).astype(int).tolist()
        ends = np.minimum(np.ceil(centre_px + reach_px) + 1, self.imager.status.camera_shape)
        bottom, right = ends.astype(int).tolist()
        return Box(top, left, bottom - top, right - left)

    def _find_exposure(self, longest_s: float) -> None:
        self.exposure_s = FIRST_EXPOSURE_S
        for self.amplitude in AMPLITUDES:
            self.exposure_s, saturated = self.imager.find_exposure(
                [self.flat(0)], TARGET_FILL, self.exposure_s, inside=~self.spot, longest_s=longest_s
            )
            if not saturated:
                return
        raise saturation_fault(self.exposure_s)

    def _picture(self, frame: Frame) -> Picture:
        part = self.crop.slices
        return np.asarray((frame.counts - self._dark[part]) * self._sound[part], np.float32)

    def _noise(self, side: int) -> float:
        picture = shrunk(self.picture, side)
        noise = length(unexplained(shrunk(self.again, side), picture))
        return max(noise, MIN_NOISE_SHARE * length(picture))


def _lit_box(picture: Picture) -> Box:
    small = shrunk(picture, FINE_SIDE)
    smooth = ndimage.uniform_filter(small, 5)
    lit = np.argwhere(smooth >= min(LIT_SHARE * smooth.max(), smooth.max()))
    scale = np.divide(picture.shape, small.shape)
    top, left = np.floor(lit.min(axis=0) * scale).astype(int).tolist()
    bottom, right = np.minimum(np.ceil((lit.max(axis=0) + 1) * scale), picture.shape).astype(int).tolist()
    return Box(top, left, bottom - top, right - left)
