"""Patterns to align a table by, and a stream of frames for the page that shows them."""

import time
from collections.abc import Iterator
from typing import Literal, get_args

import numpy as np

from labctl.acquire.exposure import FIRST_EXPOSURE_S, next_exposure, peak_fill
from labctl.acquire.imager import Imager
from labctl.acquire.patterns import marked_plane, neuron_offsets, why_no_zone_plate, zone_plate
from labctl.devices.config import BenchConfig
from labctl.devices.control import Frame, Pattern
from labctl.errors import LabctlError, did_you_mean
from labctl.learning.datasets import Split
from labctl.store.mask import Mask

AlignmentPattern = Literal["spot", "cross", "beam"]
# Marks the bench's label, so that those who watch know that nothing is being measured.
LABEL_PREFIX = "aligning: "
FRAMES_PER_S = 40
# The exposure is left alone while the light fills this much of the camera's range.
LOWEST_FILL = 0.15
AIMED_FILL = 0.5
HIGHEST_FILL = 0.95
# Someone at the mirrors needs several frames a second.
LONGEST_S = 0.25


def target_pattern(config: BenchConfig, target: str | None, plane: int | None) -> tuple[list[Pattern], str]:
    """Returns what to show over the plain beam, and its name. Plane 0 is the input.

    By default the target is a spot and the plane is 1. With neither given, a table that cannot make that spot
    shows the plain beam.

    Raises:
        LabctlError: There is no such target or plane, or the plane cannot show that target.
    """
    if target is None:
        target = "beam" if plane is None and why_no_zone_plate(config, 1) else "spot"
    if plane is None:
        plane = 1
    if (target := target.lower()) not in get_args(AlignmentPattern):
        raise LabctlError(
            f"No pattern is called {target!r}.{did_you_mean(target, get_args(AlignmentPattern))}"
        )
    if not 0 <= plane <= len(config.layers):
        raise LabctlError(f"The plane is 0 for the input, or 1 to {len(config.layers)}, not {plane}.")
    if target == "beam":
        return [], "the plain beam"
    if target == "spot":
        pattern = zone_plate(config, plane, (0, 0))
    else:
        # A step of phase leaves a dark line, so on a layer the cross is four quadrants.
        offsets = neuron_offsets(config)
        off_the_lines = np.abs(offsets).min(axis=-1) > min(config.neurons) / 40
        two_quadrants = offsets.prod(axis=-1) > 0
        pattern = marked_plane(config, plane, two_quadrants if plane else off_the_lines)
    where = f"layer {plane}" if plane else "the input"
    return [pattern], f"a {target} on {where}"


def alignment_image(mask: Mask) -> Split | None:
    """Returns the one image, with its label, that a mask is aligned with. None if the mask has no images.

    It is the first validation image that the mask's model gets right, so that a table can get it right too.
    """
    if mask.held_out is None:
        return None
    validation = mask.held_out.validation
    readings = (mask.twin_readings if mask.adapted else mask.readings).get("validation")
    first = 0 if readings is None else int(mask.head.is_right(readings, validation.labels).argmax())
    return validation.take(slice(first, first + 1))


def stream(imager: Imager, lit_input: Pattern, exposure_s: float | None) -> Iterator[Frame]:
    """Yields frames without end. With no exposure given, it follows the light.

    Args:
        imager: Of the bench, with its layers up and the shutter open.
        lit_input: What the input shows. It is put back after a dark frame.
        exposure_s: An exposure to keep, in seconds.
    """
    # A camera that lags would hand the search frames of the exposure before.
    flushed = imager.timing.changed(discard_frames=imager.patient.discard_frames)
    streaming = imager.timing
    current_s = exposure_s or FIRST_EXPOSURE_S
    needs_search = exposure_s is None
    while True:
        if needs_search:
            imager.timing = flushed
            imager.forget_darks()
            current_s = imager.find_exposure(
                [lit_input], AIMED_FILL, current_s, longest_s=LONGEST_S
            ).exposure_s
            dark = imager.dark(current_s, count=1)
            (frame,) = imager.raw([lit_input], current_s)
            imager.timing = streaming
        else:
            (frame,) = imager.raw([None], current_s)
        due_s = time.monotonic() + 1 / FRAMES_PER_S
        yield frame
        if exposure_s is None:
            fill = peak_fill(frame.counts, dark, frame.saturation_level)
            can_change = (
                next_exposure(imager.exposures.up_to(LONGEST_S), current_s, fill, AIMED_FILL) != current_s
            )
            needs_search = can_change and not LOWEST_FILL < fill < HIGHEST_FILL
        time.sleep(max(0, due_s - time.monotonic()))
