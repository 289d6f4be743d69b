"""The Adam optimiser (Kingma and Ba, 2015). Making one of torch's own imports its compiler, which is slow."""

import math
from typing import Any

import torch
from torch import Tensor


class Adam:
    """Moves one tensor against its gradient, as `torch.optim.Adam` does.

    Args:
        values: The real tensor to change in place.
        betas: How much of the running means of the gradient and of its square each step keeps.
        epsilon: Is added to the gradient's root mean square before dividing by it.
    """

    def __init__(
        self, values: Tensor, betas: tuple[float, float] = (0.9, 0.999), epsilon: float = 1e-8
    ) -> None:
        self._values = values
        self._betas = betas
        self._epsilon = epsilon
        self._steps = 0
        self._mean = torch.zeros_like(values)
        self._mean_square = torch.zeros_like(values)

    def step(self, learning_rate: float) -> None:
        """Takes one step along the tensor's gradient, and then clears that gradient."""
        gradient = self._values.grad
        assert gradient is not None
        self._values.grad = None
        self._steps += 1
        first, second = self._betas
        self._mean.lerp_(gradient, 1 - first)
        self._mean_square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
        # Both means start from zero, which these divisions make up for.
        rms = self._mean_square.sqrt() / math.sqrt(1 - second**self._steps)
        rate = learning_rate / (1 - first**self._steps)
        self._values.detach().addcdiv_(self._mean, rms.add_(self._epsilon), value=-rate)

    def state(self) -> dict[str, Any]:
        """Returns the tensor's values and all else that `restore` needs. The tensors are not copies."""
        return {
            "values": self._values.detach(),
            "steps": self._steps,
            "mean": self._mean,
            "mean_square": self._mean_square,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Brings the tensor and the running means back to a `state`."""
        self._values.detach().copy_(state["values"])
        self._steps = state["steps"]
        self._mean.copy_(state["mean"])
        self._mean_square.copy_(state["mean_square"])
