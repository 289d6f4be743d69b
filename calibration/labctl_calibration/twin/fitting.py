"""Fitting a twin to probe frames by gradient descent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from labctl.acquire.probes import Probes
from labctl.learning.adam import Adam
from labctl.optics.torch_threads import drawing_panels
from labctl_calibration.twin.frames import FINAL_BLUR, FramePair, ProbeComparison
from labctl_calibration.twin.model import Resolution, Twin

# About a tenth of the error that each may start with.
LEARNING_RATES = {
    "shift": 0.08,
    "rotation_rad": 6e-4,
    "scale": 5e-4,
    "stretch": 5e-4,
    "camera_shift": 0.08,
    "distance_error": 2e-3,
    "wavefront": 0.03,
    "profile": 0.01,
    "stop": 0.3,
    "crosstalk": 0.05,
    "asymmetry": 0.03,
    "stroke_map": 0.002,
    "ripples": 0.006,
    "camera_blur": 0.02,
    "responses.stroke_rad": 0.15,
    "responses.bends": 0.05,
    "responses.losses": 0.015,
    "responses.unmodulated": 0.015,
    "responses.input_leak": 0.005,
    "responses.input_bends": 0.015,
    "input_stroke_rad": 0.15,
    "input_phase_bends": 0.05,
    "input_losses": 0.015,
}
ADAM_BETAS = (0.85, 0.97)
# The learning rates rise over the first steps, and fall to zero over this last share of them. A short fit
# warms up no sooner than a long one, since it has no time to recover from a bold start.
WARMING_STEPS = 10
DECAYING_SHARE = 0.85
# Keeps shot noise from ruling the dark parts, as a share of a frame's mean.
DARK_FLOOR = 0.1
# A lens and a change of scale look alike. This prefers the lens.
SCALE_PRIOR = 3000
# Keeps the ripples from following noise, most of all where little light falls.
RIPPLE_PRIOR = 150


@dataclass(frozen=True, kw_only=True)
class FitStage:
    """One run of gradient descent, with one scene a step.

    Attributes:
        steps: How many steps it takes.
        resolution: How finely the twin computes.
        free: The names of the parameters that it changes.
        rate_factor: Scales their `LEARNING_RATES`.
        first_blur: In neurons. A blur that starts wide lets a plane that is far off find its way.
        free_camera: Whether a turn or scale that all modulators share is put down to the camera.
    """

    steps: int
    resolution: Resolution
    free: tuple[str, ...]
    rate_factor: float
    first_blur: float = FINAL_BLUR
    free_camera: bool = False


def fit_twin(
    twin: Twin,
    probes: Probes,
    stage: FitStage,
    advance: Callable[[], None] = lambda: None,
    held: Mapping[str, Any] | None = None,
) -> None:
    """Changes `twin` in place to give the frames of `probes`, and calls `advance` after each step.

    `held` gives, for some of the free parameters, the rows that must stay as they are.
    """
    optimisers = {}
    for name in stage.free:
        optimisers[name] = Adam(twin.get_parameter(name).requires_grad_(), ADAM_BETAS, epsilon=1e-12)
    comparison = ProbeComparison(twin, probes, stage.resolution)
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(probes)) for _ in range(stage.steps // len(probes) + 1)])
    with drawing_panels(twin.neurons):
        for step, scene in enumerate(order[: stage.steps]):
            progress = step / stage.steps
            blur = FINAL_BLUR + (stage.first_blur - FINAL_BLUR) * max(0, 1 - 2 * progress)
            misfit = _misfit(comparison.scene(scene, blur, stage.free_camera))
            prior = SCALE_PRIOR * twin.scale.var(correction=0) + RIPPLE_PRIOR * twin.ripples.square().mean()
            torch.autograd.backward(misfit.log() + prior)
            rate_share = min(1, (step + 1) / WARMING_STEPS, (1 - progress) / DECAYING_SHARE)
            for name, optimiser in optimisers.items():
                gradient = twin.get_parameter(name).grad
                if gradient is None:
                    # This table has nothing that the parameter describes.
                    continue
                if held and name in held:
                    gradient[held[name]] = 0
                optimiser.step(LEARNING_RATES[name] * stage.rate_factor * rate_share)
            advance()
    twin.requires_grad_(False)


def _misfit(frames: FramePair) -> Tensor:
    """Returns the mean square difference of the frames' roots, in which shot noise is the same everywhere."""
    floor = DARK_FLOOR * frames.seen.sum((1, 2), keepdim=True) / frames.known.sum((1, 2), keepdim=True)
    predicted = (frames.predicted.clamp_min(0) / floor + 1).sqrt()
    seen = (frames.seen.clamp_min(0) / floor + 1).sqrt()
    return (predicted - seen).square().sum() / frames.known.sum()
