"""Training towards a sparse pattern by surrogate Lagrangian relaxation (Gurevin et al., IJCAI 2021).

W is the phase, Z its sparse copy and Λ the multipliers. Norms are means over a layer's pixels, summed over
the layers, so that ρ weighs the same against the loss at any mask size.
"""

import torch
from torch import Tensor, nn

from labctl.learning.blocks import circulant, kept_pixels
from labctl.learning.recipes import Recipe

# The weight of the quadratic penalty.
RHO = 0.1
# The method's two constants that set how fast the step size shrinks.
M = 300
R = 0.1
FIRST_STEP_SIZE = 0.01
STEPS_PER_UPDATE = 5
# From this point of the training the pattern is fixed and enforced, and the free pixels make up for it.
RELAXED_UNTIL = 0.5
# Positions in the buffer `last`.
STEP_SIZE = 0
DISTANCE = 1
LAGRANGIAN = 2


class SurrogateLagrangian(nn.Module):
    """Draws the phases towards a recipe's sparse pattern during one training.

    It is a module so that its state is saved and moved with the rest of the training.

    Args:
        phase: The (layers, rows, columns) phases at the start, in radians.
        recipe: Gives the pattern, its ratio and block size, and the number of steps.
    """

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
        """Returns the scalar to add to the loss, for the distance of `phase` from its sparse copy."""
        gap = phase - self.sparse
        return (self.multipliers * gap + RHO / 2 * gap.square()).mean((1, 2)).sum()

    @torch.no_grad()
    def after_step(self, phase: Tensor, loss: float, steps_done: int) -> None:
        """Updates the sparse copy and the multipliers or, late in training, makes `phase` sparse in place.

        Call it after each step of the optimiser. `loss` is that step's objective without `penalty`.
        """
        if steps_done >= RELAXED_UNTIL * self._recipe.steps:
            phase.copy_(self._project(phase))
            self.sparse.copy_(phase)
            self.multipliers.zero_()
        elif steps_done % STEPS_PER_UPDATE == 0:
            update = steps_done // STEPS_PER_UPDATE
            alpha = 1 - 1 / (M * update ** (1 - 1 / update**R))
            if loss + self.penalty(phase) < self.last[LAGRANGIAN]:
                self._step_multipliers(phase, alpha)
            target = phase + self.multipliers / RHO
            with_old_copy = self.penalty(phase)
            self.kept.copy_(self._kept_pixels(target))
            self.sparse.copy_(self._project(target))
            if self.penalty(phase) < with_old_copy:
                self._step_multipliers(phase, alpha)
            self.last[LAGRANGIAN] = loss + self.penalty(phase)

    def _step_multipliers(self, phase: Tensor, alpha: float) -> None:
        distance = self._distance(phase)
        if not distance:
            return
        ratio = self.last[DISTANCE] / distance if self.last[DISTANCE] else 1
        self.last[STEP_SIZE] *= alpha * ratio
        self.last[DISTANCE] = distance
        self.multipliers += self.last[STEP_SIZE] * (phase - self.sparse)

    def _distance(self, phase: Tensor) -> float:
        return float((phase - self.sparse).norm())

    def _kept_pixels(self, phase: Tensor) -> Tensor:
        recipe = self._recipe
        return kept_pixels(phase, recipe.sparsity, recipe.sparsity_ratio, recipe.block_size).clone()

    def _project(self, phase: Tensor) -> Tensor:
        if self._recipe.sparsity == "block-circulant":
            return circulant(phase, self._recipe.block_size)
        return phase * self.kept
