"""Showing a pattern, and taking frames for as long as someone is at the mirrors."""

from collections.abc import Generator

from labctl.acquire.corrections import Corrections, level_called
from labctl.acquire.imager import Imager
from labctl.acquire.light import require_laser_on
from labctl.acquire.patterns import dark_input, even_input, plain_beam
from labctl.api.benches import BenchLike, config_of, opened
from labctl.api.measuring import fitting_bench, require_exposure
from labctl.devices.control import Frame
from labctl.devices.prints import mount_prints
from labctl.diagnostics.alignment import LABEL_PREFIX, alignment_image, stream, target_pattern
from labctl.errors import LabctlError
from labctl.measuring.deploy import pass_label
from labctl.optics.encoding import values_on
from labctl.optics.system import OpticalSystem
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
        pattern: "spot", "cross" or "beam". The default is the spot, or the beam on a table whose layer 1 can
            make no spot.
        plane: 0 for the input, or a layer's number, which is 1 by default.
        mask: Is shown in place of a pattern, with the first validation image that its model gets right.
            Of a network with passes, the first pass is shown.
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
        lit_input = even_input(applied.config, 1)
        if mask is None:
            patterns, name = target_pattern(applied.config, pattern, plane)
            if plane == 0 and patterns:
                lit_input = patterns.pop()
        else:
            patterns, displayed_rad = applied.layers(mask)
            mount_prints(config, displayed_rad)
            name = pass_label(mask, 0)
            if image := alignment_image(mask):
                input_plane = OpticalSystem.of(mask.geometry).input
                (values,) = values_on(input_plane, image.images)
                lit_input = applied.input_pattern(values, input_plane.white_phase_rad)
        require_laser_on(control, config)
        with plain_beam(control):
            lit = [dark_input(config), lit_input, *patterns]
            control.show(list(map(control.upload, lit)), LABEL_PREFIX + name)
            timing = applied.calibration.timing_on(config)
            yield from stream(Imager(control, timing, config=applied.config), lit_input, exposure_s)
