"""Fitting a twin to probe frames by gradient descent, and scoring it on others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from labctl.acquire.probes import Probes
from labctl_calibration.twin.model import Detail, Twin
from labctl_calibration.twin.sampling import centres, gaussian_rows

# About a tenth of the error that each may start with.
LEARNING_RATES = {
    "shift": 0.08,
    "rotation_rad": 6e-4,
    "scale": 5e-4,
    "distance_error": 2e-3,
    "wavefront": 0.03,
    "profile": 0.01,
    "stop": 0.15,
    "crosstalk": 0.05,
    "camera_blur": 0.02,
    "responses.stroke_rad": 0.15,
    "responses.bends": 0.05,
    "responses.losses": 0.015,
    "responses.unmodulated": 0.015,
    "responses.input_leak": 0.005,
    "responses.input_bends": 0.015,
}
# Frames are compared after this much blur, in neurons, which hides how the camera's pixels fell.
FINAL_BLUR = 0.7
# Keeps shot noise from ruling the dark parts, as a share of a frame's mean.
DARK_FLOOR = 0.1
# A lens and a change of scale look alike. This prefers the lens.
SCALE_PRIOR = 3000


@dataclass(frozen=True)
class Stage:
    steps: int
    detail: Detail
    free: tuple[str, ...]
    pace: float = 1
    # A blur that starts wide lets a plane that is far off find its way.
    first_blur: float = FINAL_BLUR
    # Whether a turn or scale that all modulators share is put down to the camera.
    free_camera: bool = False


def fit(
    twin: Twin,
    probes: Probes,
    stage: Stage,
    advance: Callable[[], None],
    held: Mapping[str, Any] | None = None,
) -> None:
    """`held` names rows of free parameters that must stay as they are."""
    parameters = dict(twin.named_parameters())
    for name, parameter in parameters.items():
        parameter.requires_grad_(name in stage.free)
    rates = [stage.pace * LEARNING_RATES[name] for name in stage.free]
    optimiser = torch.optim.Adam(
        [{"params": [parameters[name]]} for name in stage.free], betas=(0.85, 0.97), eps=1e-12
    )
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(probes)) for _ in range(stage.steps // len(probes) + 1)])
    for step, scene in enumerate(order[: stage.steps]):
        progress = step / stage.steps
        blur = FINAL_BLUR + (stage.first_blur - FINAL_BLUR) * max(0, 1 - 2 * progress)
        model, seen, known = _compared(twin, probes, scene, stage.detail, blur, stage.free_camera)
        floor = DARK_FLOOR * seen.sum((1, 2), keepdim=True) / known.sum((1, 2), keepdim=True)
        roots = [(each.clamp_min(0) / floor + 1).sqrt() for each in (model, seen)]
        misfit = (known * (roots[0] - roots[1]).square()).sum() / known.sum()
        optimiser.zero_grad()
        torch.autograd.backward(misfit.log() + SCALE_PRIOR * twin.scale.var(correction=0))
        for name, rows in (held or {}).items():
            if (gradient := parameters[name].grad) is not None:
                gradient[rows] = 0
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * min(1, (step + 1) / 10, (1 - progress) / 0.6)
        optimiser.step()
        advance()
    twin.requires_grad_(False)


@torch.no_grad()
def predicted_frames(twin: Twin, probes: Probes, detail: Detail) -> tuple[Tensor, Tensor]:
    """The twin's frames and the camera's, as (frames, rows, columns), zero where the camera has none."""
    pairs = [_compared(twin, probes, scene, detail, FINAL_BLUR, False)[:2] for scene in range(len(probes))]
    model, seen = map(torch.cat, zip(*pairs, strict=True))
    return model, seen


def frame_error(model: Tensor, seen: Tensor) -> float:
    return float(((model - seen).norm(dim=(1, 2)) / seen.norm(dim=(1, 2))).mean())


@torch.no_grad()
def counts_per_intensity(twin: Twin, probes: Probes, detail: Detail) -> float:
    """What a camera pixel counts in the probes' exposure, where the twin's intensity is 1."""
    drives, amplitudes, frames = _scene(probes, 0)
    model = twin.on_camera(twin(drives, amplitudes, detail), FINAL_BLUR)
    return float(frames.nansum() / model[~frames.isnan()].sum())


def _scene(probes: Probes, scene: int) -> tuple[Tensor, Tensor, Tensor]:
    drives, amplitudes, frames = (
        torch.tensor(a[scene]) for a in (probes.drives, probes.amplitudes, probes.frames)
    )
    return drives / 255, amplitudes / 255, frames


def _compared(
    twin: Twin, probes: Probes, scene: int, detail: Detail, blur: float, free_camera: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The twin's frames scaled to the camera's, since a laser is never steady; those; and where they hold."""
    drives, amplitudes, frames = _scene(probes, scene)
    if free_camera:
        turn_rad, scale = twin.rotation_rad.mean(), twin.scale.mean()
        own = {"rotation_rad": twin.rotation_rad - turn_rad, "scale": twin.scale / scale}
        model = twin.on_camera(
            functional_call(twin, own, (drives, amplitudes, detail)), blur, turn_rad, scale
        )
    else:
        model = twin.on_camera(twin(drives, amplitudes, detail), blur)
    rows, columns = (gaussian_rows(centres(side), centres(side), blur) for side in frames.shape[1:])
    known = (rows @ frames.isnan().float() @ columns.T < 0.01).float()
    seen, model = known * (rows @ frames.nan_to_num() @ columns.T), known * model
    return (
        model * (seen.sum((1, 2), keepdim=True) / model.sum((1, 2), keepdim=True).clamp_min(1e-9)),
        seen,
        known,
    )
