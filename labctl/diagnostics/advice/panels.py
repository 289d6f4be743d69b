"""Advice on the phase panels themselves: their stroke, their crosstalk and the light that they leave be."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.polynomial.legendre import leggrid2d

from labctl.acquire.patterns import layer_slms
from labctl.devices.config import BenchConfig
from labctl.devices.levels import typed_response
from labctl.diagnostics.advice.item import Advice, Harm, Observation, advice_on
from labctl.store.calibration import Curve
from labctl.store.twin_parameters import TwinParameters

# As shares: of the stroke that is wanted, of the mean stroke, and of the light's amplitude.
SHORTFALL_TOLERANCE = 0.08
UNEVENNESS_TOLERANCE = 0.03
UNMODULATED_TOLERANCE = 0.14
# The width of the blur at a pixel's wider edge, in neurons.
CROSSTALK_TOLERANCE = 0.38


def stroke_advice(config: BenchConfig, responses: Mapping[str, Curve]) -> list[Advice]:
    """Returns advice on the panels that reach neither a whole wave nor the stroke that is typed."""
    seen = []
    for name in layer_slms(config):
        slm = config.slms[name]
        whole_rad = math.tau * slm.top_level / (slm.top_level + 1)
        wanted_rad = min(whole_rad, abs(float(typed_response(slm)[-1])))
        stroke_rad = abs(responses[name].phase_rad[-1])
        clause = f"{stroke_rad / math.pi:.2f}π on {name}"
        seen.append(Observation(1 - stroke_rad / wanted_rad, clause))
    action = (
        "Phases beyond the stroke are clipped. Load the vendor's look-up table for "
        f"{config.wavelength_nm:g} nm, or widen the panel's range of voltages."
    )
    return advice_on(seen, SHORTFALL_TOLERANCE, Harm.CHANGES_THE_LIGHT, action, "the stroke is only")


def pixel_advice(config: BenchConfig, model: TwinParameters) -> list[Advice]:
    """Returns advice on strong crosstalk, a stroke that varies over a panel, and unmodulated light."""
    layers = list(config.panel_planes)[1:]
    blurs = [_crosstalk(model, number) for number in layers]
    strokes = [_unevenness(model, number) for number in layers]
    leftovers = []
    for name, field in zip(layer_slms(config), model.responses.unmodulated, strict=False):
        amplitude = math.hypot(*field)
        leftovers.append(Observation(amplitude, f"{amplitude**2:.0%} on {name}"))
    sharpen = "Give a neuron more pixels, or train with the recipe robust."
    level = "The liquid crystal's thickness varies. Use a more even part of the panel, or adapted masks."
    polarise = (
        "Check the polarisation against the panel's axis, or move that light away by a carrier grating."
    )
    return [
        *advice_on(
            blurs,
            CROSSTALK_TOLERANCE,
            Harm.CHANGES_THE_LIGHT,
            sharpen,
            "crosstalk blurs a step of phase over up to",
        ),
        *advice_on(strokes, UNEVENNESS_TOLERANCE, Harm.CHANGES_THE_LIGHT, level, "the stroke varies by"),
        *advice_on(
            leftovers,
            UNMODULATED_TOLERANCE,
            Harm.CHANGES_THE_LIGHT,
            polarise,
            "the unmodulated light is roughly",
        ),
    ]


def _crosstalk(model: TwinParameters, number: int) -> Observation:
    widths = model.crosstalk_widths()[number - 1]
    asymmetries = np.abs(np.array(model.asymmetry)[number - 1, :, 0])
    wider_edges = widths * (1 + asymmetries)
    return Observation(float(wider_edges.max()), f"{wider_edges.max():.2f} neuron on layer {number}")


def _unevenness(model: TwinParameters, number: int) -> Observation:
    terms = model.stroke_maps()[number - 1]
    unit_rms = np.sqrt(2 * np.arange(len(terms)) + 1)
    # Little light tests the very edge, so the fit is loose there.
    places = np.linspace(-0.9, 0.9, 19)
    shares = leggrid2d(places, places, terms * np.outer(unit_rms, unit_rms))
    reach = float(np.ptp(shares)) / 2
    return Observation(reach, f"±{reach:.0%} over layer {number}")
