"""The light that is left in a dark frame: the room's, and with no shutter, what the input lets through."""

import numpy as np
from scipy import ndimage

from labctl.acquire.beam import PlainBeam
from labctl.acquire.exposure import hot_pixels
from labctl.acquire.imager import Imager
from labctl.acquire.patterns import layer_slms, marked_plane, smooth_noise

# The blotches of the pattern that changes the beam's picture, in neurons.
BLOTCH_WIDTH = 3
# Averaging over this many pixels keeps a white frame's noise from passing for detail that the leak lacks.
SMOOTHING_PX = 3
# A leak counts once it is this many times its standard error.
SIGNIFICANT = 4
SHORTER = 8


def measure_input_leak(beam: PlainBeam) -> float | None:
    """Returns the light of a dark input, as a share of what a white one adds to it.

    A layer changes the leak's picture as it does a white input's, and leaves the room's light and the
    camera's dark level alone. That tells them apart. The plain beam is up again afterwards.

    Returns:
        The share, or None if it is too small to see, or if the bench has a shutter and so needs none. It is
        also None unless the input has an amplitude panel to itself, and a layer is on an SLM.
    """
    imager = beam.imager
    config = beam.config
    slms = layer_slms(config)
    if imager.shutter or config.input.kind != "amplitude" or not slms or config.input.slm in slms:
        return None
    marked = smooth_noise(np.random.default_rng(0), config.neurons, BLOTCH_WIDTH) > 0
    darks = []
    whites = []
    for layers in ([], [marked_plane(config, plane, marked) for plane in beam.planes[1:]]):
        imager.show(layers)
        darks.append(imager.dark_frames(2, beam.exposure_s).mean(axis=0))
        whites.append(imager.white_above(darks[-1], beam.exposure_s))
    beam.show()
    white_change = ndimage.uniform_filter(whites[1] - whites[0], SMOOTHING_PX)
    dark_change = darks[1] - darks[0]
    # The room's light may have changed in between, which would add the same to every pixel.
    white_change -= white_change.mean()
    power = float(np.square(white_change, dtype=np.float64).sum())
    overlap = float(np.multiply(white_change, dark_change, dtype=np.float64).sum())
    if overlap <= SIGNIFICANT * float(dark_change.std()) * np.sqrt(power):
        return None
    return overlap / power


def room_light_counts(imager: Imager, exposure_s: float) -> float | None:
    """Returns the mean counts that light other than the beam's gives a pixel in `exposure_s` seconds.

    They are what a dark frame gains with its exposure, so they include the sensor's dark current. The
    result is None for a camera that offers no shorter exposure.
    """
    shorter_s = imager.within_range(exposure_s / SHORTER)
    if shorter_s >= exposure_s:
        return None
    (long,) = imager.dark_frames(1, exposure_s)
    (short,) = imager.dark_frames(1, shorter_s)
    sound = ~hot_pixels(long, imager.status.saturation_level)
    if not sound.any():
        return None
    gained = float((long - short)[sound].mean())
    return max(0.0, gained * exposure_s / (exposure_s - shorter_s))
