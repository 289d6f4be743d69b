"""Training towards a sparse pattern by surrogate Lagrangian relaxation (Gurevin et al., IJCAI 2021).

W is the phase, Z its sparse copy and Λ the multipliers. Norms are means over a layer's pixels, summed over
the layers, so that ρ weighs the same against the loss at any mask size.
"""

import torch
from torch import Tensor, nn

from labctl.learning.blocks import circulant, kept_pixels
from labctl.learning.recipes import Recipe

RHO, M, R, FIRST_STEP_SIZE = 0.1, 300, 0.1, 0.01
STEPS_PER_UPDATE = 5
# From this point of the training the pattern is fixed and enforced, and the free pixels make up for it.
RELAXED_UNTIL = 0.5


class SurrogateLagrangian(nn.Module):
    """A module only so that its state is saved and moved with the rest of the training."""

    sparse: Tensor
    multipliers: Tensor
    kept: Tensor
    # Step size, ‖W − Z‖ and the Lagrangian at the last update.
    last: Tensor

    def __init__(self, phase: Tensor, recipe: Recipe) -> None:
        super().__init__()
        self._recipe = recipe
        self.register_buffer("kept", self._kept_pixels(phase))
        self.register_buffer("sparse", self._project(phase))
        self.register_buffer("multipliers", torch.zeros_like(phase))
        self.register_buffer("last", phase.new_tensor([FIRST_STEP_SIZE, self._distance(phase), torch.inf]))

    def penalty(self, phase: Tensor) -> Tensor:
        gap = phase - self.sparse
        return (self.multipliers * gap + RHO / 2 * gap.square()).mean((1, 2)).sum()

    @torch.no_grad()
    def after_step(self, phase: Tensor, loss: float, steps_done: int) -> None:
        """`loss` is all of the objective but this penalty."""
        if steps_done >= RELAXED_UNTIL * self._recipe.steps:
            phase.copy_(self._project(phase))
            self.sparse.copy_(phase)
            self.multipliers.zero_()
        elif steps_done % STEPS_PER_UPDATE == 0:
            k = steps_done // STEPS_PER_UPDATE
            alpha = 1 - 1 / (M * k ** (1 - 1 / k**R))
            if loss + self.penalty(phase) < self.last[2]:
                self._step_multipliers(phase, alpha)
            target = phase + self.multipliers / RHO
            with_old_copy = self.penalty(phase)
            self.kept.copy_(self._kept_pixels(target))
            self.sparse.copy_(self._project(target))
            if self.penalty(phase) < with_old_copy:
                self._step_multipliers(phase, alpha)
            self.last[2] = loss + self.penalty(phase)

    def _step_multipliers(self, phase: Tensor, alpha: float) -> None:
        if distance := self._distance(phase):
            self.last[0] *= alpha * (self.last[1] / distance if self.last[1] else 1)
            self.last[1] = distance
            self.multipliers += self.last[0] * (phase - self.sparse)

    def _distance(self, phase: Tensor) -> float:
        return float((phase - self.sparse).norm())

    def _kept_pixels(self, phase: Tensor) -> Tensor:
        recipe = self._recipe
        return kept_pixels(phase, recipe.sparsity, recipe.sparsity_ratio, recipe.block_size).clone()

    def _project(self, phase: Tensor) -> Tensor:
        if self._recipe.sparsity == "block-circulant":
            return circulant(phase, self._recipe.block_size)
        return phase * self.kept
