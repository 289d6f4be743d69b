"""Showing a pattern, and taking frames for as long as someone is at the mirrors."""

from collections.abc import Generator

from labctl.acquire.corrections import Corrections, level_called
from labctl.acquire.imager import Imager
from labctl.acquire.light import require_laser_on
from labctl.acquire.patterns import dark_input, even_input, plain_beam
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
    """Shows a pattern to align by, and yields camera frames until the generator is closed.

    Closing it shuts the light off, and puts back what was shown.

    Args:
        bench: A preset's name, a bench file, its settings or an open bench. None is the chosen bench.
        pattern: "spot" (the default), "cross" or "beam".
        plane: 0 for the input, or a layer's number, which is 1 by default.
        mask: Is shown in place of a pattern, with the first of its validation images.
        corrections: "none", "registration", "response", or "all" that is calibrated.
        exposure_s: An exposure in seconds to keep. By default it follows the light.

    Raises:
        LabctlError: The laser is off, or the mask does not fit the bench.
    """
    require_exposure(exposure_s)
    level = level_called(corrections)
    config = config_of(bench)
    if mask is not None:
        if pattern is not None or plane is not None:
            raise LabctlError("Give a mask, or a pattern and a plane, not both.")
        mask = fitting_bench(mask, config)[0]
    with opened(bench, config) as control:
        applied = Corrections.of(control, level)
        if mask is None:
            patterns, name = target_pattern(applied.config, pattern or "spot", 1 if plane is None else plane)
        else:
            patterns = applied.layers(mask)[0]
            name = mask.name
            if mask.held_out:
                image = input_amplitude(mask.held_out.validation.images[:1], mask.geometry)[0]
                patterns.append(applied.input_pattern(image))
        require_laser_on(control, config)
        with plain_beam(control):
            lit = [dark_input(config), even_input(applied.config, 1), *patterns]
            control.show(list(map(control.upload, lit)), LABEL_PREFIX + name)
            shows_input = mask.held_out is not None if mask else plane == 0 and bool(patterns)
            lit_input = lit[-1] if shows_input else lit[1]
            timing = applied.calibration.timing_on(config)
            yield from stream(Imager(control, timing, config=applied.config), lit_input, exposure_s)
