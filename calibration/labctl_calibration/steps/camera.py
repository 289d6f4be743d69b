"""The camera: exposure, dark level, hot pixels, noise and linearity."""

import numpy as np
from scipy import ndimage

from labctl.acquire.beam import TARGET_FILL, PlainBeam
from labctl.acquire.exposure import MAX_HOT_SHARE
from labctl.acquire.faults import TableFault, darkness_fault, saturation_fault
from labctl.acquire.imager import Imager
from labctl.acquire.linearity import BRIGHT_SHARE, require_linear
from labctl.acquire.patterns import even_input
from labctl.acquire.pictures import unexplained
from labctl.acquire.probe_scenes import Texture, random_amplitudes, random_drives
from labctl.acquire.spreading import needs_spreading, with_lens
from labctl.acquire.stray_light import measure_input_leak, room_light_counts
from labctl.devices.levels import drive_pattern, input_pattern
from labctl.store.calibration import Calibration, CameraFacts
from labctl_calibration.steps.proposal import StepProposal

# Long enough for a dim table, and short enough for a few hundred frames.
LONGEST_PROBE_S = 0.25
DARK_FRAMES = 4
MIN_SIGNAL_TO_NOISE = 15
HOT_SIGMAS = 8
# What rounding to whole counts adds.
MIN_NOISE_COUNTS = 0.3
TYPICAL_PROBE = Texture(width=2, span=0.7)


def calibrate_camera(imager: Imager, calibration: Calibration) -> StepProposal:
    """Measures the camera on dark frames and the plain beam.

    Raises:
        TableFault: The camera is not dark with the beam off, is not linear, saturates or sees too little.
    """
    beam = PlainBeam(imager, LONGEST_PROBE_S)
    if beam.amplitude < 1:
        raise saturation_fault(beam.exposure_s)
    linearity = require_linear(beam)
    *darks, unseen_dark = imager.dark_frames(DARK_FRAMES, beam.exposure_s)
    dark = np.mean(darks, axis=0)
    level = float(np.median(dark))
    noise = max(MIN_NOISE_COUNTS, float(np.sqrt(np.var(darks, axis=0, ddof=1).mean())))
    hot = dark - ndimage.median_filter(dark, 3) > HOT_SIGMAS * noise
    if hot.mean() > MAX_HOT_SHARE:
        raise TableFault(
            "The camera is not dark with the beam off. Shield it from stray light, or lower its gain."
        )
    smooth = ndimage.median_filter(beam.picture, 3)
    peak = float(np.quantile(smooth, 0.999))
    if peak < MIN_SIGNAL_TO_NOISE * noise:
        raise darkness_fault(beam.exposure_s)
    lit = (smooth > BRIGHT_SHARE * peak) & ~hot[beam.crop.slices]
    variance = float(np.var(unexplained(beam.picture[lit], beam.again[lit]))) / 2
    input_leak = measure_input_leak(beam)
    exposure_s = _probe_exposure_s(beam)
    facts = CameraFacts(
        exposure_s=exposure_s,
        dark_level=level,
        read_noise_counts=noise,
        variance_per_count=max(0.0, variance - noise**2) / float(beam.picture[lit].mean()),
        nonlinearity=linearity.nonlinearity,
        hot_pixels=np.argwhere(hot).tolist(),
        saturation_level=imager.status.saturation_level,
        beam_counts=float(beam.picture[lit].mean()) * exposure_s / beam.exposure_s,
        longest_exposure_s=imager.within_range(LONGEST_PROBE_S),
        input_leak=input_leak,
    )
    imager.camera = facts
    facts = facts.changed(room_light_counts=room_light_counts(imager, exposure_s))
    plain = np.zeros_like(dark)
    plain[beam.crop.slices] = beam.picture
    return StepProposal(
        calibration=calibration.changed(camera=facts),
        quality="counts rms in a dark frame, as taken and once corrected",
        before=float(np.sqrt(np.mean(unseen_dark**2))),
        after=float(np.sqrt(np.mean((unseen_dark - dark)[~hot] ** 2))),
        arrays={"plain": plain, "exposures_s": linearity.exposures_s, "signals": linearity.signals},
        good_enough=2 * noise,
    )


def _probe_exposure_s(beam: PlainBeam) -> float:
    """The plain beam is no guide where a lens or a print gathers it into spots, and probes spread it out."""
    config = beam.config
    if needs_spreading(config):
        drives = np.zeros((len(config.layers), *config.neurons))
        drives[-1] = with_lens(config, drives[-1])
        inputs = [even_input(config, 1)]
    elif config.has_print:
        rng = np.random.default_rng(0)
        drives = random_drives(config, rng, [TYPICAL_PROBE])[0] / 255
        inputs = [
            input_pattern(config, each / 255) for each in random_amplitudes(config, rng, 1, inputs=2)[0]
        ]
    else:
        return beam.exposure_s
    layers = list(config.panel_planes)[1:]
    beam.imager.show([drive_pattern(config, layer - 1, drives[layer - 1]) for layer in layers])
    found = beam.imager.find_exposure(
        inputs, TARGET_FILL, beam.exposure_s, inside=~beam.spot, longest_s=LONGEST_PROBE_S
    )
    return found.exposure_s
