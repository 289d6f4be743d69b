"""The training loop, one step at a time, with a state that can be saved between any two."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.learning.batches import choose_batches
from labctl.learning.blocks import block_variance
from labctl.learning.datasets import Split
from labctl.learning.imperfections import MAX_PHASE_RAD, imperfect_transmission
from labctl.learning.losses import cross_entropy, dimness, softmax_mse
from labctl.learning.recipes import Recipe
from labctl.learning.roughness import roughness
from labctl.learning.scoring import transmission_of
from labctl.learning.sparsity import SurrogateLagrangian
from labctl.optics.geometry import Geometry
from labctl.optics.light_path import LightPath

LOSSES = {"cross-entropy": cross_entropy, "softmax-mse": softmax_mse}


class Trainer:
    def __init__(
        self, geometry: Geometry, train: Split, recipe: Recipe, seed: int = 0, device: str = "cpu"
    ) -> None:
        self.recipe, self.seed, self.steps_done = recipe, seed, 0
        path = LightPath(geometry, train.images.shape[1:], device=device)
        self.batches = choose_batches(path, train, recipe, device)
        start = np.random.default_rng(seed).uniform(0, math.tau, (geometry.layers, *geometry.shape))
        phase = torch.tensor(start * (recipe.start == "random"), dtype=torch.float32, device=device)
        self._sparsity = None if recipe.sparsity == "none" else SurrogateLagrangian(phase, recipe)
        self._phase = phase.requires_grad_()
        self._log_temperature = torch.tensor(
            math.log(recipe.x.get("T", 6)), device=device, requires_grad=True
        )
        self._optimiser = torch.optim.Adam(
            [{"params": [self._phase]}, {"params": [self._log_temperature], "lr": recipe.x.get("Tlr", 0.05)}],
            betas=recipe.x.get("betas", (0.8, 0.95)),
            eps=1e-12,
        )

    @property
    def phase_rad(self) -> NDArray[np.float32]:
        return self._phase.detach().cpu().numpy().copy()

    def step(self) -> float:
        """Returns the accuracy on this step's batch, as a sign of progress."""
        recipe, phase = self.recipe, self._phase
        progress = self.steps_done / recipe.steps
        # Seeded by the step, so that a resumed run draws what an unbroken one would.
        rng = np.random.default_rng([self.seed, 1, self.steps_done])
        if recipe.imperfection:
            transmission = imperfect_transmission(phase, recipe.imperfection, rng)
        else:
            transmission = transmission_of(phase)
        readings, labels = self.batches.read(transmission, progress, rng)
        loss = self._loss(readings, labels)
        self._optimiser.zero_grad()
        torch.autograd.backward(loss + self._sparsity.penalty(phase) if self._sparsity else loss)
        self._optimiser.param_groups[0]["lr"] = recipe.learning_rate * min(
            1, (1 - progress) / recipe.x.get("decay", 0.6), (self.steps_done + 1) / recipe.x.get("warm", 1)
        )
        self._optimiser.step()
        self.steps_done += 1
        if recipe.imperfection:
            phase.detach().clamp_(-MAX_PHASE_RAD, MAX_PHASE_RAD)
        if self._sparsity:
            self._sparsity.after_step(phase, loss.item(), self.steps_done)
        return float((readings.argmax(dim=1) == labels).float().mean())

    def _loss(self, readings: Tensor, labels: Tensor) -> Tensor:
        recipe, phase = self.recipe, self._phase
        loss = LOSSES[recipe.loss](readings, labels, self._log_temperature.exp())
        if recipe.efficiency_weight:
            loss = loss + recipe.efficiency_weight * dimness(readings, labels)
        if recipe.roughness_weight:
            loss = loss + recipe.roughness_weight * roughness(phase, recipe.neighbours) / phase[0].numel()
        if recipe.smoothness_weight:
            loss = loss + recipe.smoothness_weight * block_variance(phase, recipe.block_size)
        return loss

    def state(self) -> dict[str, Any]:
        return {
            "steps_done": self.steps_done,
            "phase": self._phase.detach(),
            "log_temperature": self._log_temperature.detach(),
            "optimiser": self._optimiser.state_dict(),
            "sparsity": self._sparsity and self._sparsity.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps_done = state["steps_done"]
        self._phase.detach().copy_(state["phase"])
        self._log_temperature.detach().copy_(state["log_temperature"])
        self._optimiser.load_state_dict(state["optimiser"])
        if self._sparsity:
            self._sparsity.load_state_dict(state["sparsity"])
