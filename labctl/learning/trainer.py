"""The training loop, one step at a time, with a state that can be saved between any two."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labctl.errors import LabctlError
from labctl.learning.adam import Adam
from labctl.learning.batches import choose_batches
from labctl.learning.blocks import block_variance
from labctl.learning.datasets import Split
from labctl.learning.electronics import StoredElectronics, first_electronics, label_weights
from labctl.learning.losses import cross_entropy, dimness, softmax_mse, wrong_share
from labctl.learning.recipes import Recipe
from labctl.learning.roughness import roughness
from labctl.learning.sparsity import SurrogateLagrangian
from labctl.learning.training_optics import TrainingOptics
from labctl.optics.heads import Electronics, head_with

LOSSES = {"cross-entropy": cross_entropy, "softmax-mse": softmax_mse}
FIRST_TEMPERATURE = 6
# A linear head's own weights set how sharp it is.
FIRST_TEMPERATURE_OF_LINEAR_HEAD = 2
# The electronics' learning rate, as a share of the phases'.
ELECTRONICS_RATE_SHARE = 0.05
# Over this part of the training, ever more pixels are held at the nearest level, where there are few.
SNAPPING = (0.25, 0.95)
TEMPERATURE_LEARNING_RATE = 0.05
# By method. A direct batch has few images, so its gradients are averaged for longer.
ADAM_BETAS = {"basis": (0.8, 0.95), "direct": (0.9, 0.99)}
ADAM_EPSILON = 1e-12
# The learning rate falls to zero over this last share of the steps.
DECAYING_SHARE = 0.6
# A random start is smoothed first, by a far heavier penalty, or its vortices would stay for good.
SMOOTHING_SHARE = 0.15
SMOOTHING_WEIGHT = 100
# Large steps roughen a mask by themselves, so the limit starts this much higher and falls with them.
LIMIT_SLACK = 0.4
LIMIT_RESPONSE = 0.2
LIMIT_AIM = 0.95
# Beyond this, single precision no longer holds a phase to a hundredth of a radian.
MAX_PHASE_RAD = 1e5

# Given a step's phases and their transmission, a term to add to its loss.
ExtraLoss = Callable[[Tensor, Tensor], Tensor]


class Trainer:
    """Adam on the phases and the electronics of one network.

    Args:
        optics: The model of the optics to train through.
        train: The training images and their labels.
        recipe: The training's settings.
        seed: The seed of the first phases and of every random draw.
        electronics: Those to start from. None starts afresh.

    Attributes:
        live_electronics: The tensors that are being trained, by name.
    """

    def __init__(
        self,
        optics: TrainingOptics,
        train: Split,
        recipe: Recipe,
        seed: int = 0,
        electronics: Electronics | None = None,
    ) -> None:
        self.recipe = recipe
        self.seed = seed
        self.steps_done = 0
        self._optics = optics
        phase = optics.first_phase(np.random.default_rng(seed))
        self.batches = choose_batches(optics.path, train, recipe, str(phase.device))
        self._sparsity = None if recipe.sparsity == "none" else SurrogateLagrangian(phase, recipe)
        self._phase = phase.requires_grad_()
        self._frozen = recipe.kept_layers(optics.frozen_layers)
        self._frozen_rad = phase.detach()[self._frozen]
        geometry = optics.geometry
        self.live_electronics = {}
        for name, values in (electronics or first_electronics(geometry, seed)).items():
            self.live_electronics[name] = phase.new_tensor(values).requires_grad_()
        self._head = head_with(geometry.head, self.live_electronics)
        self._class_weights = None
        if recipe.class_weights == "balanced":
            self._class_weights = phase.new_tensor(label_weights(train.labels, geometry.classes))
        temperature = FIRST_TEMPERATURE_OF_LINEAR_HEAD if self._head.size else FIRST_TEMPERATURE
        self._log_temperature = phase.new_tensor(math.log(recipe.temperature or temperature)).requires_grad_()
        self._roughness_weight = recipe.roughness_weight
        betas = ADAM_BETAS[self.batches.method]
        self._phase_adam = Adam(self._phase, betas, ADAM_EPSILON)
        self._temperature_adam = Adam(self._log_temperature, betas, ADAM_EPSILON)
        self._electronics_adams = [Adam(each, betas, ADAM_EPSILON) for each in self.live_electronics.values()]

    @property
    def phase_rad(self) -> NDArray[np.float32]:
        """A copy of the present phases in radians, (layers, rows, columns)."""
        return self._phase.detach().cpu().numpy().copy()

    @property
    def electronics(self) -> StoredElectronics:
        """A copy of the present electronics."""
        return {name: values.numpy(force=True).copy() for name, values in self.live_electronics.items()}

    @property
    def temperature(self) -> float:
        """The loss's present temperature."""
        return self._log_temperature.exp().item()

    def step(self, correction: ExtraLoss | None = None) -> None:
        """Takes one step, with the term that `correction` returns added to its loss.

        Raises:
            LabctlError: The training has diverged. The phases are then those of the step before.
        """
        phase = self._phase
        progress = self.steps_done / self.recipe.steps
        rate_share = min(1, (1 - progress) / DECAYING_SHARE)
        # Seeded by the step, so that a resumed run draws what an unbroken one would.
        rng = np.random.default_rng([self.seed, 1, self.steps_done])
        transmission = self._optics.transmission(phase, progress, rng)
        readings, labels = self.batches.read(transmission, self.live_electronics, progress, rng)
        loss = self.task_loss(readings, labels) + self._penalties(progress, rate_share)
        if correction:
            loss = loss + correction(phase, transmission)
        objective = loss + self._sparsity.penalty(phase) if self._sparsity else loss
        torch.autograd.backward(objective)
        self._require_sound_step(loss)
        self._phase_adam.step(self.recipe.learning_rate * rate_share)
        self._temperature_adam.step(0 if self.recipe.temperature else TEMPERATURE_LEARNING_RATE)
        for adam in self._electronics_adams:
            adam.step(ELECTRONICS_RATE_SHARE * self.recipe.learning_rate * rate_share)
        self.steps_done += 1
        self._optics.constrain(phase.detach())
        if self._sparsity:
            self._sparsity.after_step(phase, loss.item(), self.steps_done)
        self._snap_to_levels(phase.detach())
        if self._frozen:
            phase.detach()[self._frozen] = self._frozen_rad

    def _snap_to_levels(self, phase: Tensor) -> None:
        """Puts the pixels that are nearest to a level on it. The others make up for them while they can."""
        start, end = SNAPPING
        share = (self.steps_done / self.recipe.steps - start) / (end - start)
        nearest = self._optics.nearest_levels(phase) if share > 0 else None
        if nearest is not None:
            distances = (nearest - phase).abs()
            phase.copy_(torch.where(distances <= share * distances.max(), nearest, phase))

    def _require_sound_step(self, loss: Tensor) -> None:
        recipe = self.recipe
        # One step of Adam moves a phase by about the learning rate.
        reach_rad = self._phase.detach().abs().max().item() + recipe.learning_rate
        # Adam squares the gradient. If that overflows, the phases stop moving and nothing else shows it.
        gradient = self._phase.grad
        assert gradient is not None
        if not reach_rad < MAX_PHASE_RAD:
            cause = (
                f"phases beyond {MAX_PHASE_RAD:,.0f} rad. Lower learning_rate from {recipe.learning_rate:g}"
            )
        elif not (loss + gradient.square().sum()).isfinite():
            cause = "a loss or a gradient that is not finite. Lower the penalties' weights, or learning_rate"
        else:
            return
        raise LabctlError(f"Training diverged at step {self.steps_done + 1}, with {cause}.")

    def task_loss(self, readings: Tensor, labels: Tensor) -> Tensor:
        """Returns the loss without the mask's penalties, for (images, detectors) `readings`."""
        losses = LOSSES[self.recipe.loss](self._head, readings, labels, self._log_temperature.exp())
        if self._class_weights is not None:
            losses = losses * self._class_weights[labels]
        loss = losses.mean() + self.recipe.efficiency_weight * dimness(self._head, readings, labels)
        if self.recipe.contrast_weight:
            loss = loss + self.recipe.contrast_weight * wrong_share(self._head, readings, labels)
        return loss

    def _penalties(self, progress: float, rate_share: float) -> Tensor | float:
        recipe = self.recipe
        phase = self._phase
        total: Tensor | float = 0.0
        if self._roughness_weight:
            per_pixel = roughness(phase, recipe.neighbours) / phase[0].numel()
            smoothing_share = max(0, 1 - progress / SMOOTHING_SHARE) if recipe.start == "random" else 0
            total = total + self._roughness_weight * (1 + SMOOTHING_WEIGHT * smoothing_share) * per_pixel
            if recipe.roughness_limit:
                aim_rad = LIMIT_AIM * recipe.roughness_limit * (1 + LIMIT_SLACK * rate_share)
                excess = per_pixel.item() / aim_rad - 1
                changed = self._roughness_weight * math.exp(LIMIT_RESPONSE * min(excess, 1))
                self._roughness_weight = max(recipe.roughness_weight, changed)
        if recipe.smoothness_weight:
            total = total + recipe.smoothness_weight * block_variance(phase, recipe.block_size)
        return total

    def state(self) -> dict[str, Any]:
        """Returns all that `restore` needs, as tensors and plain values. The tensors are not copies."""
        return {
            "steps_done": self.steps_done,
            "phase_adam": self._phase_adam.state(),
            "temperature_adam": self._temperature_adam.state(),
            "electronics_adams": [adam.state() for adam in self._electronics_adams],
            "roughness_weight": self._roughness_weight,
            "sparsity": self._sparsity and self._sparsity.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Goes back to a `state` of a trainer with the same arguments.

        Raises:
            KeyError: Another version of labctl saved the state. Nothing has then been changed.
        """
        for adam, own in zip(self._electronics_adams, state["electronics_adams"], strict=True):
            adam.restore(own)
        self._phase_adam.restore(state["phase_adam"])
        self._temperature_adam.restore(state["temperature_adam"])
        self.steps_done = state["steps_done"]
        self._roughness_weight = state["roughness_weight"]
        if self._sparsity:
            self._sparsity.load_state_dict(state["sparsity"])
