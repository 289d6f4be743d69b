"""Showing a pattern, and taking frames for as long as someone is at the mirrors."""

from collections.abc import Generator

from labctl.acquire.corrections import Corrections, level_called
from labctl.acquire.light import require_laser_on
from labctl.acquire.patterns import even_input, plain_beam
from labctl.api.benches import BenchLike, config_of, opened
from labctl.api.measuring import fitting_bench, require_exposure
from labctl.devices.control import Frame
from labctl.diagnostics.alignment import LABEL_PREFIX, stream, target_pattern
from labctl.errors import LabctlError
from labctl.optics.encoding import input_amplitude
from labctl.store.mask import Mask


def align(
    bench: BenchLike = None,
    pattern: str | None = None,
    plane: int | None = None,
    *,
    mask: Mask | str | None = None,
    corrections: str = "all",
    exposure_s: float | None = None,
) -> Generator[Frame, None, None]:
    """Frames, until the generator is closed. That shuts the light off, and puts back what was shown.

    `pattern` is "spot" (the default), "cross" or "beam", on the `plane` given: 0 for the input, or a
    layer's number. A `mask` is shown in its place, with the first of its validation images.
    """
    require_exposure(exposure_s)
    level, config = level_called(corrections), config_of(bench)
    if mask is not None:
        if pattern is not None or plane is not None:
            raise LabctlError("Give a mask, or a pattern and a plane, not both.")
        mask = fitting_bench(mask, config)[0]
    with opened(bench, config) as control:
        applied = Corrections.of(control, level)
        if mask is None:
            patterns, name = target_pattern(applied.config, pattern or "spot", 1 if plane is None else plane)
        else:
            patterns, name = applied.layers(mask)[0], mask.name
            if mask.held_out:
                image = input_amplitude(mask.held_out.validation.images[:1], mask.geometry)[0]
                patterns.append(applied.input_pattern(image))
        require_laser_on(control, config)
        with plain_beam(control):
            lit = [even_input(config, 0), even_input(applied.config, 1), *patterns]
            control.show(list(map(control.upload, lit)), LABEL_PREFIX + name)
            yield from stream(control, exposure_s)
